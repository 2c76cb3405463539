"""The stages after the filter: the order of items with no evidence, and the fallback flags."""

from typing import NamedTuple, Self

import numpy as np

from prefs_recs.inference.scorer import Scorer
from prefs_recs.retrieval.topk import TopK, select_top_k
from prefs_recs.runtime.arrays import Array


class RankedItems(NamedTuple):
    """One row of recommendations for each user, best first.

    Attributes:
        indices: Item indices. A row with too few candidates is padded with -1.
        scores: The items' final scores.
        is_fallback: Whether each item is recommended only because it is popular.
    """

    indices: np.ndarray
    scores: np.ndarray
    is_fallback: np.ndarray

    def assign_rows(self, rows: np.ndarray, other: Self) -> None:
        """Overwrite `rows` with the rows of `other`."""
        for destination, source in zip(self, other, strict=True):
            destination[rows] = source


def select_top_items(scores: Array, k: int, scorer: Scorer) -> TopK:
    """Return the top `k` items. Those with no contributing neighbour are ordered by popularity."""
    top = select_top_k(scores, k)
    if not scorer.model.sums_evidence or scorer.trend:  # the trend already orders these items
        return top
    is_zero = top.scores == 0
    rows = np.flatnonzero(is_zero.any(axis=1))
    if len(rows):
        list_length = is_zero.shape[1]
        popularity_of_ties = np.where(scores[rows] == 0, scorer.popularity, -np.inf)
        most_popular = select_top_k(popularity_of_ties, list_length).indices
        is_needed = np.arange(list_length) < is_zero[rows].sum(axis=1, keepdims=True)
        top.indices[is_zero] = most_popular[is_needed]
    return top


def mark_fallback_items(
    items: np.ndarray, scores: np.ndarray, is_fallback_user: np.ndarray, scorer: Scorer
) -> np.ndarray:
    """Return a mask of the items whose score depends only on their popularity.

    Args:
        scores: The final score of each of `items`.
        is_fallback_user: Broadcasts to `items`. A repeat purchase of such a user is no fallback.
    """
    is_fallback = np.zeros(items.shape, dtype=bool)
    if is_fallback_user.any():
        is_fallback |= is_fallback_user & (scores == scorer.popularity[items])
    if scorer.model.sums_evidence:
        is_fallback |= scores == scorer.zero_evidence_scores[items]
    return is_fallback
