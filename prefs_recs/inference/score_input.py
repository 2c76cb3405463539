"""The inputs of the pipeline: a batch of training users, a batch of profiles, or one session."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import iter_rows
from prefs_recs.data.event_types import classify_event_name
from prefs_recs.data.events import Events, merge_duplicate_pairs, sort_by_pair
from prefs_recs.data.interactions import Interactions
from prefs_recs.data.netting import compute_net_events, merge_weighted_events
from prefs_recs.data.schema import Schema
from prefs_recs.data.times import compute_max_times
from prefs_recs.inference.history import HistoryStage, PairLogits
from prefs_recs.inference.scorer import Scorer
from prefs_recs.runtime.arrays import Array, to_host


@dataclass(frozen=True)
class UserBatch:
    """Training users, by index. Each gets one row of scores."""

    users: np.ndarray

    def score(self, scorer: Scorer) -> Array:
        return scorer.score_users(self.users)

    def get_ratings(self, data: Interactions) -> sparse.csr_array:
        return data.matrix[self.users]

    def list_seen_items(self, data: Interactions) -> list[np.ndarray]:
        # SciPy's row indexing costs more than scoring one user, so this slices the CSR arrays.
        indices, indptr = data.target_matrix.indices, data.target_matrix.indptr
        return [indices[indptr[user] : indptr[user + 1]] for user in self.users.tolist()]

    def mark_fallback_rows(self, scorer: Scorer) -> np.ndarray:
        return scorer.fallback_user_mask[self.users]

    def get_history_logits(self, stage: HistoryStage) -> PairLogits:
        return stage.get_user_logits(self.users)


@dataclass(frozen=True)
class ProfileBatch:
    """Users or sessions that the model was not trained on. Each gets one row of scores.

    Attributes:
        events: Their events with training items. `events.users` are row numbers.
    """

    events: Events
    row_count: int

    @cached_property
    def _sorted_events(self) -> Events:
        return sort_by_pair(self.events)

    def score(self, scorer: Scorer) -> Array:
        if scorer.model.supports("score_session"):
            return scorer.score_sequences(self.events, self.row_count)
        return scorer.score_profiles(self.get_ratings(scorer.data))

    def get_ratings(self, data: Interactions) -> sparse.csr_array:
        pairs = merge_weighted_events(self._sorted_events, data.schema)
        return pairs.to_matrix((self.row_count, data.n_items))

    def list_seen_items(self, data: Interactions) -> list[np.ndarray]:
        targets = self._sorted_events.take(data.schema.mark_targets(self._sorted_events))
        pairs = merge_duplicate_pairs(targets, sum_values=False)
        return [items for items, _ in iter_rows(pairs.to_matrix((self.row_count, data.n_items)))]

    def mark_fallback_rows(self, scorer: Scorer) -> np.ndarray:
        liked_rows = self.events.users[self.events.values > 0]
        return np.bincount(liked_rows, minlength=self.row_count) == 0

    def get_history_logits(self, stage: HistoryStage) -> PairLogits:
        """The present of a row is the time of its latest event."""
        events = self._sorted_events
        if events.times is not None:
            end_times = compute_max_times(events.users, events.times, self.row_count)
            events = replace(events, times=events.times - end_times[events.users])
        return stage.compute_logits(events, self.row_count)


class ScoreComponent(NamedTuple):
    """One term of a session's scores: those of `user`, or of `ratings` if `user` is None."""

    user: int | None
    ratings: sparse.csr_array

    def score(self, scorer: Scorer) -> Array:
        if self.user is None:
            return scorer.score_profiles(self.ratings)
        return scorer.score_users(np.array([self.user]))


@dataclass(frozen=True)
class Session:
    """The items that one user has just rated or liked. It gets one row of scores.

    Attributes:
        user: The index of a training user, or None for a cold-start user.
        items: The indices of the positively rated items, oldest first.
        ratings: One row with all ratings of this session.
        profile: The same row for `scorer.items`. In `items` and `ratings`, which the model
            receives, a cold-start item is replaced with its content neighbours.
        events: The events of `profile` and any cancelling events, oldest first. The last one has
            the time 0.
        basket_items: The items of `profile` that have a rating or a target event.
    """

    user: int | None
    items: np.ndarray
    ratings: sparse.csr_array
    profile: sparse.csr_array
    events: Events
    basket_items: np.ndarray

    @classmethod
    def create_empty(cls, user: int | None, data: Interactions) -> Self:
        ratings = sparse.csr_array((1, data.n_items), dtype=np.float32)
        no_items = ratings.indices
        events = Events(no_items, no_items, ratings.data)
        return cls(user, no_items, ratings, ratings, events, no_items)

    @classmethod
    def from_events(
        cls, user: int | None, events: Events, ratings: dict[int, float], scorer: Scorer
    ) -> Self:
        """`events.items` and the keys of `ratings` are indices of `scorer.items`."""
        net_events = compute_net_events(events, scorer.data.schema)
        items = net_events.items[net_events.values > 0]
        columns = np.array(sorted(ratings), np.int32)
        basket_items = np.unique(net_events.items[scorer.data.schema.mark_targets(net_events)])
        values = np.array([ratings[index] for index in columns.tolist()], np.float32)
        indptr = np.array([0, len(columns)], np.int32)
        profile = sparse.csr_array((values, columns, indptr), (1, len(scorer.items)))
        if (cold_start := scorer.cold_start) is None:
            return cls(user, items, profile, profile, events, basket_items)
        model_ratings = cold_start.convert_ratings(profile, scorer.data.weighting.power)
        model_items = cold_start.convert_items(items)
        return cls(user, model_items, model_ratings, profile, events, basket_items)

    @property
    def has_user_and_basket(self) -> bool:
        return self.user is not None and len(self.basket_items) > 0

    def score(self, scorer: Scorer) -> Array:
        if self.mark_fallback_rows(scorer)[0]:
            # The fallback stage replaces these, and the model may not support profiles at all.
            return np.zeros((1, scorer.data.n_items), np.float32)
        if scorer.model.supports("score_session"):
            return scorer.score_sequence(self.user, self.items)
        component_scores = [component.score(scorer) for component in self.list_components(scorer)]
        if len(component_scores) == 1:
            return component_scores[0]
        weights = compute_blend_weights(component_scores, len(self.items))
        history_weight, basket_weight = map(np.float32, weights)
        return history_weight * component_scores[0] + basket_weight * component_scores[1]

    def list_components(self, scorer: Scorer) -> list[ScoreComponent]:
        """Return what the scores are blended from: the user's history, the basket, or both."""
        basket = ScoreComponent(None, self.ratings)
        if self.user is None:
            return [basket]
        history = ScoreComponent(self.user, scorer.data.matrix[[self.user]])
        can_score_basket = len(self.items) > 0 and scorer.model.supports("score_profiles")
        return [history, basket] if can_score_basket else [history]

    def get_ratings(self, data: Interactions) -> sparse.csr_array:
        """Return the user's training ratings merged with this session's, which take precedence."""
        if self.user is None:
            return self.ratings
        history = data.matrix[[self.user]]
        values = np.concatenate([self.ratings.data, history.data])
        all_items = np.concatenate([self.ratings.indices, history.indices])
        items, first_positions = np.unique(all_items, return_index=True)
        return sparse.csr_array((values[first_positions], items, [0, len(items)]), history.shape)

    def list_seen_items(self, data: Interactions) -> list[np.ndarray]:
        if self.user is None:
            return [self.basket_items]
        [user_items] = UserBatch(np.array([self.user])).list_seen_items(data)
        return [np.union1d(user_items, self.basket_items)]

    def list_liked_items(self, data: Interactions) -> np.ndarray:
        """Return the positively rated items of the history and the profile."""
        liked_items = self.profile.indices[self.profile.data > 0]
        if self.user is None:
            return liked_items
        history = data.matrix[[self.user]]
        liked_earlier = np.setdiff1d(history.indices[history.data > 0], self.profile.indices)
        return np.union1d(liked_earlier, liked_items)

    def mark_fallback_rows(self, scorer: Scorer) -> np.ndarray:
        """Top-N models need a positive rating. A rating predictor can use any rating."""
        has_evidence = (
            (self.ratings.data > 0).any()
            or (self.ratings.nnz > 0 and scorer.model.supports("predict_ratings"))
            or (self.user is not None and not scorer.fallback_user_mask[self.user])
        )
        return np.array([not has_evidence])

    def get_history_logits(self, stage: HistoryStage) -> PairLogits:
        return stage.compute_logits(self.get_events(stage), row_count=1)

    def get_events(self, stage: HistoryStage) -> Events:
        """Return the user's training events and this session's, with times relative to now."""
        events = self.events
        if self.user is not None:
            past = stage.get_user_events(np.array([self.user]))
            if past.times is not None and len(events):  # The past ends before the session starts.
                past = replace(past, times=np.minimum(past.times, 0) - len(events))
            events = Events.concatenate([past, events]) if len(events) else past
        return sort_by_pair(compute_net_events(events, stage.context.data.schema))

    def list_cart_items(self, schema: Schema) -> np.ndarray:
        """Return `basket_items`, and the items that this session's events leave in the cart."""
        events = compute_net_events(self.events, schema)
        if events.event_types is None:
            return self.basket_items
        is_cart_type = [classify_event_name(name)[0] == "cart" for name in schema.event_types]
        is_in_cart = np.array([*is_cart_type, False])[events.event_types]
        return np.union1d(self.basket_items, events.items[is_in_cart])


type ScoreInput = UserBatch | ProfileBatch | Session


def compute_blend_weights(component_scores: list[Array], basket_size: int) -> list[float]:
    """Return the weights of the history and the basket, which is scaled to the history's variance.

    The history then matters as much as one item of the basket, however long the history is.
    """
    history_std, basket_std = (
        float(scores[np.isfinite(scores)].std()) for scores in map(to_host, component_scores)
    )
    scale = history_std / basket_std if history_std and basket_std else 1
    history_weight = 1 / (1 + basket_size)
    return [history_weight, (1 - history_weight) * scale]
