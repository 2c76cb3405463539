"""The relevance labels of a test set, and their lookup for recommendation lists."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import find_entries, iter_rows
from prefs_recs.data.id_map import IdMap
from prefs_recs.data.interactions import Interactions
from prefs_recs.evaluation.config import EvaluationConfig
from prefs_recs.evaluation.metrics import RelevanceBatch
from prefs_recs.runtime.arrays import compute_stable_order

_MAX_INT32 = 2**31 - 1


class LabelledPairs(NamedTuple):
    """The test pairs, as one array per attribute.

    Attributes:
        users: The index of the user, or -1 for one who gets no list.
        items: The index in the training set's `candidate_items`, or -1 for an unknown item.
        raw_items: The index in the test set's items.
        ratings: The rating or count.
        revenues: Price × quantity, or None if the test set has no prices.
        has_history: Whether the model knows of an earlier event of this user with this item.
    """

    users: np.ndarray
    items: np.ndarray
    raw_items: np.ndarray
    ratings: np.ndarray
    revenues: np.ndarray | None
    has_history: np.ndarray

    def take(self, mask: np.ndarray) -> "LabelledPairs":
        columns: list[Any] = [None if column is None else column[mask] for column in self]
        return LabelledPairs(*columns)


class RelevanceLabels:
    """Which items are relevant to each user, and their gains.

    Attributes:
        n_items: The number of candidate items, including new items that have only features.
    """

    def __init__(
        self,
        train: Interactions,
        config: EvaluationConfig,
        pairs: LabelledPairs,
        user_count: int,
        raw_items: IdMap,
    ) -> None:
        self.train, self.config, self.pairs = train, config, pairs
        self.n_users, self.n_items = user_count, len(train.candidate_items)
        self._raw_items = raw_items

    def select_pairs(self, mask: np.ndarray) -> "RelevanceLabels":
        """Return labels in which only the pairs where `mask` is true can be relevant."""
        pairs = self.pairs.take(mask)
        return RelevanceLabels(self.train, self.config, pairs, self.n_users, self._raw_items)

    @cached_property
    def relevant_pairs(self) -> LabelledPairs:
        """The relevant pairs of the users who get a list, including those with unknown items."""
        return self.pairs.take(self.is_relevant(self.pairs.ratings) & (self.pairs.users >= 0))

    @cached_property
    def relevant_counts(self) -> np.ndarray:
        """The number of relevant test items of each user, including unknown items."""
        return np.bincount(self.relevant_pairs.users, minlength=self.n_users)

    @cached_property
    def users(self) -> np.ndarray:
        """The sorted indices of the evaluated users: those with a relevant test rating."""
        return np.flatnonzero(self.relevant_counts).astype(np.int32)

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """The test ratings of the candidate items."""
        return self._build_matrix(self.pairs.ratings)

    @cached_property
    def item_popularity(self) -> np.ndarray:
        """The number of training users who rated each item."""
        return np.bincount(self.train.matrix.indices, minlength=self.n_items)

    def is_relevant(self, ratings: np.ndarray) -> np.ndarray:
        threshold = np.float32(self.config.relevant_from or 0)
        return (ratings > 0) & (ratings >= threshold)

    def compute_relevance(
        self, users: np.ndarray, recommended_items: np.ndarray, k: int
    ) -> RelevanceBatch:
        """Look up the recommended items in the test ratings.

        Args:
            users: User indices.
            recommended_items: Item indices of shape (len(users), at most k), padded with -1.
            k: The cut-off.
        """
        ratings = _look_up_entries(self.matrix[users], recommended_items)
        return RelevanceBatch(
            k,
            gains=self._compute_gains(ratings),
            hits=self.is_relevant(ratings),
            ideal_gains=self._ideal_gains[users][:, :k].toarray(),
            relevant_counts=self.relevant_counts[users],
            self_information=self._self_information[recommended_items],
        )

    def compute_revenues(self, users: np.ndarray, recommended_items: np.ndarray) -> np.ndarray:
        """Return the total value of each user's relevant test purchases that their list has."""
        return _look_up_entries(self._revenue_matrix[users], recommended_items).sum(axis=1)

    def iter_relevant_ids(self, users: np.ndarray) -> Iterator[set[str]]:
        """Yield the ids of the relevant items of each of `users`."""
        for raw_items, _ in iter_rows(self._raw_item_matrix[users]):
            yield set(self._raw_items[raw_items].tolist())

    def _build_matrix(self, values: np.ndarray) -> sparse.csr_array:
        users, items = self.pairs.users, self.pairs.items
        is_indexed = (users >= 0) & (items >= 0)
        coordinates = (users[is_indexed], items[is_indexed])
        return sparse.csr_array((values[is_indexed], coordinates), (self.n_users, self.n_items))

    @cached_property
    def _revenue_matrix(self) -> sparse.csr_array:
        assert self.pairs.revenues is not None
        return self._build_matrix(self.pairs.revenues * self.is_relevant(self.pairs.ratings))

    @cached_property
    def _raw_item_matrix(self) -> sparse.csr_array:
        pairs, shape = self.relevant_pairs, (self.n_users, len(self._raw_items))
        return sparse.csr_array((pairs.ratings, (pairs.users, pairs.raw_items)), shape)

    def _compute_gains(self, ratings: np.ndarray) -> np.ndarray:
        if self.config.gain == "rating":
            return ratings.clip(0)
        return self.is_relevant(ratings).astype(np.float32)

    @cached_property
    def _ideal_gains(self) -> sparse.csr_array:
        """Each user's gains in descending order, starting at column 0."""
        is_known_user = self.pairs.users >= 0
        users = self.pairs.users[is_known_user]
        gains = self._compute_gains(self.pairs.ratings[is_known_user])
        # Sort by (user, descending gain) with one integer key, for speed. A non-negative float32
        # has the same order as its bit pattern, and abs() clears the sign bit of -0.0.
        gain_keys = _MAX_INT32 - np.abs(gains).view(np.int32)
        order = compute_stable_order((users.astype(np.int64) << 31) | gain_keys)
        indptr = np.searchsorted(users[order], np.arange(self.n_users + 1))
        ranks = np.arange(len(users)) - indptr[users[order]]
        return sparse.csr_array((gains[order], ranks, indptr), (self.n_users, ranks.max() + 1))

    @cached_property
    def _self_information(self) -> np.ndarray:
        """The self-information of each item, followed by 0 for the padding index -1."""
        return np.append(-np.log(self.item_popularity.clip(1) / self.train.n_users), 0)


def _look_up_entries(matrix: sparse.csr_array, columns: np.ndarray) -> np.ndarray:
    """Return the entries of each row of `matrix` in that row of `columns`, or 0 if absent."""
    rows = np.repeat(np.arange(len(columns), dtype=np.int32), columns.shape[1])
    positions = find_entries(matrix, rows, columns.ravel())
    # A missing entry has position -1, which selects the appended 0.
    return np.append(matrix.data, np.float32(0))[positions].reshape(columns.shape)
