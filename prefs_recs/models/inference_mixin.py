"""The public methods that query a fitted model. Each delegates to the `inference` package."""

from collections.abc import Iterator, Mapping

import pandas as pd

from prefs_recs.data.id_map import Id, OneOrMoreIds
from prefs_recs.inference.audience import find_audience
from prefs_recs.inference.item_lists import find_popular
from prefs_recs.inference.predictions import predict_pairs, score_pairs
from prefs_recs.inference.profiles import Profile
from prefs_recs.inference.query import (
    DEFAULT_LIST_LENGTH,
    ItemFilter,
    PairSource,
    Query,
    Where,
)
from prefs_recs.inference.recommend import generate_recommendations
from prefs_recs.inference.result_batch import ResultBatch, concatenate_batches
from prefs_recs.inference.scorer import Scorer
from prefs_recs.inference.similarity import find_similar
from prefs_recs.inference.together import find_all_together, find_together
from prefs_recs.runtime.type_checks import check_types


class InferenceMixin:
    def create_scorer(self) -> Scorer:
        raise NotImplementedError

    @check_types
    def recommend(
        self,
        users: OneOrMoreIds | None = None,
        n: int = DEFAULT_LIST_LENGTH,
        *,
        only: ItemFilter | None = None,
        exclude: ItemFilter | None = None,
        where: Where | None = None,
        max_per: Mapping[str, int] | None = None,
        exclude_pairs: PairSource | None = None,
        candidates: PairSource | None = None,
        include_seen: bool | None = None,
        explain: bool = False,
        scheduler: str | None = None,
    ) -> pd.DataFrame:
        """Return the top `n` items for each user.

        The columns are user, item, rank, score and fallback, and title if the items have titles.

        Args:
            users: One user id or several. The default is the users of `candidates`, or else all
                users. An unknown user gets popular items.
            n: The number of items for each user.
            only: Recommend only these items. The list applies to all users.
            exclude: Never recommend these items. The list applies to all users.
            where: Recommend only items with these values in the item table, such as
                {"colour": ["red", "blue"], "in_stock": "yes"}. A value may be a comparison with
                !=, <, <=, > or >=, such as {"price": [">=2", "<5"]}.
            max_per: The most items in a list for each value of a column, such as {"brand": 2}.
            exclude_pairs: Never recommend these user-item pairs: a table with user and item
                columns, such as an earlier result, its path, or a dict of item ids by user.
            candidates: Rank only these user-item pairs, in any form that `exclude_pairs` accepts.
            include_seen: Allow the items in the user's history.
            explain: Add the column `because`, which explains each score.
            scheduler: The address of a Dask scheduler whose workers compute the lists.
        """
        query = Query(
            users=users,
            n=n,
            only=only,
            exclude=exclude,
            where=where,
            max_per=max_per,
            exclude_pairs=exclude_pairs,
            candidates=candidates,
            include_seen=include_seen,
            explain=explain,
        )
        return concatenate_batches(generate_recommendations(self.create_scorer(), query, scheduler))

    @check_types
    def recommend_for(
        self,
        profile: Profile,
        n: int = DEFAULT_LIST_LENGTH,
        *,
        user: Id | None = None,
        only: ItemFilter | None = None,
        exclude: ItemFilter | None = None,
        where: Where | None = None,
        max_per: Mapping[str, int] | None = None,
        exclude_pairs: PairSource | None = None,
        candidates: PairSource | None = None,
        include_seen: bool | None = None,
        explain: bool = False,
    ) -> pd.DataFrame:
        """Return the top `n` items for a cold-start user, or for a known user with a basket.

        The filters and the columns are those of `recommend`.

        Args:
            profile: Ratings by item id, or the ids of liked items. An item with no events is
                represented by its features. Unknown items are ignored, and listed in the result's
                `attrs["unknown_items"]`.
            n: The number of items.
            user: The id of a known user whose current basket is `profile`. The basket's items are
                never recommended.
            include_seen: Allow the items in the user's history or, without `user`, in `profile`.
                By default it is true only with `user`, and only if repurchases are common.
        """
        query = Query(
            users=user,
            profile=profile,
            n=n,
            only=only,
            exclude=exclude,
            where=where,
            max_per=max_per,
            exclude_pairs=exclude_pairs,
            candidates=candidates,
            include_seen=include_seen,
            explain=explain,
        )
        return concatenate_batches(generate_recommendations(self.create_scorer(), query))

    @check_types
    def recommend_popular(
        self,
        n: int = DEFAULT_LIST_LENGTH,
        *,
        only: ItemFilter | None = None,
        exclude: ItemFilter | None = None,
        where: Where | None = None,
        max_per: Mapping[str, int] | None = None,
    ) -> pd.DataFrame:
        """Return the `n` most popular items, with the columns item, rank, score and any title.

        This is the list for an anonymous visitor. The score is the item's fraction of recent events
        if the model has a trend, and otherwise its user count. See `recommend` for the filters.
        """
        query = Query(n=n, only=only, exclude=exclude, where=where, max_per=max_per)
        return find_popular(self.create_scorer(), query).to_frame()

    @check_types
    def recommend_together(
        self,
        items: OneOrMoreIds | None = None,
        n: int = DEFAULT_LIST_LENGTH,
        *,
        only: ItemFilter | None = None,
        exclude: ItemFilter | None = None,
        where: Where | None = None,
        max_per: Mapping[str, int] | None = None,
    ) -> pd.DataFrame:
        """Return the `n` items that are most likely to be in the same order as `items`.

        The columns are item, rank, score and fallback, and title if the items have titles. The
        list depends on the training data's orders, not on the model. See `recommend` for the
        filters.

        Args:
            items: One item id, or the ids of one basket. They are never listed. Unknown ids are
                ignored, and listed in the result's `attrs["unknown_items"]`, but one must be known.
                By default every item gets a list, and the first column, `source`, holds that item.
        """
        query = Query(n=n, only=only, exclude=exclude, where=where, max_per=max_per)
        if items is None:
            return concatenate_batches(find_all_together(self.create_scorer(), query))
        return find_together(self.create_scorer(), items, query).to_frame()

    @check_types
    def score_pairs(self, pairs: PairSource) -> pd.DataFrame:
        """Return the columns user, item, score and fallback for each pair, in the input's order.

        The score is that of `recommend(include_seen=True)`, which changes only the scores of seen
        items. An unknown user gets the item's popularity, and an item that the model cannot score
        gets NaN. `fallback` is true for both.

        Args:
            pairs: A table with user and item columns, its path, or a list of (user, item) tuples.
        """
        return score_pairs(self.create_scorer(), pairs).to_frame()

    @check_types
    def answer(self, query: Query, scheduler: str | None = None) -> Iterator[pd.DataFrame]:
        """Yield the recommendations for a `Query` in batches of users, which bounds the memory."""
        batches = generate_recommendations(self.create_scorer(), query, scheduler)
        return map(ResultBatch.to_frame, batches)

    @check_types
    def similar_items(
        self,
        item: OneOrMoreIds | None = None,
        n: int = DEFAULT_LIST_LENGTH,
        *,
        only: ItemFilter | None = None,
        exclude: ItemFilter | None = None,
        where: Where | None = None,
        max_per: Mapping[str, int] | None = None,
    ) -> pd.DataFrame:
        """Return the `n` most similar items, with the columns item, rank, score and any title.

        The score is a cosine. For several items, or by default for all items, the first column,
        `source`, holds the item whose neighbour the row is. The filters are those of `recommend`,
        and apply to the neighbours.
        """
        query = Query(n=n, only=only, exclude=exclude, where=where, max_per=max_per)
        return concatenate_batches(find_similar(self.create_scorer(), "item", item, query))

    @check_types
    def similar_users(self, user: OneOrMoreIds, n: int = DEFAULT_LIST_LENGTH) -> pd.DataFrame:
        """Return the `n` most similar users, with the columns user, rank and score (a cosine)."""
        return concatenate_batches(find_similar(self.create_scorer(), "user", user, Query(n=n)))

    @check_types
    def audience(
        self, item: OneOrMoreIds, n: int = DEFAULT_LIST_LENGTH, *, include_seen: bool = False
    ) -> pd.DataFrame:
        """Return the `n` users with the highest scores for each item.

        The columns are item, user, rank and score. The score is the item's score in the user's own
        list, multiplied by the user's recent activity if the model has a trend. The limit on the
        exposure of new items does not apply. Users who already have the item are excluded unless
        `include_seen` is true. Several items cost as much as one.
        """
        return find_audience(self.create_scorer(), item, n, include_seen).to_frame()

    @check_types
    def predict(self, users: OneOrMoreIds, items: OneOrMoreIds) -> pd.DataFrame:
        """Predict a rating for each pair of ids. `fallback` marks pairs with an unknown id."""
        return predict_pairs(self.create_scorer().model, users, items)
