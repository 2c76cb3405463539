"""Weighted orders, from which `together` computes its scores.

For one item i, the score of item j is

    (weight of the orders with i and j) / (weight of the orders with i) × √(lift of j)

An order's weight is 1 / its item count, and halves over the time span of the data. The lift is
the ratio of an item's recent order count to the count that its long-term sales predict. For a
basket, an order's weight is also multiplied by the square of its overlap with the basket, in
which a rare item counts more than a common one.
"""

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import filter_entries, get_row_indices, replace_values
from prefs_recs.data.interactions import Interactions
from prefs_recs.data.order_lines import OrderLines
from prefs_recs.data.times import compute_max_times, find_end_time
from prefs_recs.runtime.errors import PrefsError

RECENT_HALF_LIFE = 0.03  # relative to the time span
MAX_AGE = 10  # relative to the time span, so that no weight underflows
PRIOR_ORDER_COUNT = 10  # added to an item's counts, so that a few orders have little effect
# These bound the cost of one item's list, and make that of all lists linear in the line count.
MAX_ORDER_ITEMS = 500
MAX_ORDERS_PER_ITEM = 5000  # the latest ones
# Every co-occurrence scores above this, and every item without one below it.
MAX_FALLBACK_SCORE = 1e-25
_TIE_BREAK_FACTOR = 1e-6


class OrderIndex:
    """The orders of a dataset, indexed by item.

    Attributes:
        fallback_scores: Positive scores below `MAX_FALLBACK_SCORE` that rank all items by their
            decayed order count times their lift.
    """

    def __init__(self, data: Interactions, item_count: int) -> None:
        lines = data.get_order_lines()
        shape = (lines.orders.max(initial=-1) + 1, item_count)
        matrix = sparse.csr_array((np.ones(len(lines.items), bool), lines[:2]), shape)
        sizes = np.diff(matrix.indptr)
        orders = np.flatnonzero((sizes > 1) & (sizes <= MAX_ORDER_ITEMS))
        if not len(orders):
            raise PrefsError(
                f"The training data has no order with 2 to {MAX_ORDER_ITEMS} different items, so "
                "no items were bought together. Train with --order-col COL (in Python, order_col), "
                "or with --time-col COL if a user's events with the same time are one order."
            )
        ages = _compute_ages(lines, len(sizes)) if data.has_global_time_order else 0.0 * sizes
        decay = np.exp2(-ages)
        counts, recent_counts = decay @ matrix, np.exp2(-ages / RECENT_HALF_LIFE) @ matrix
        expected_counts = counts * (recent_counts.sum() / counts.sum())
        lifts = (recent_counts + PRIOR_ORDER_COUNT) / (expected_counts + PRIOR_ORDER_COUNT)
        ranks = 1 + np.argsort(np.argsort(-counts * lifts, kind="stable"))
        self.fallback_scores = (MAX_FALLBACK_SCORE / (1 + ranks)).astype(np.float32)
        item_factors = np.sqrt(lifts) * (1 - _TIE_BREAK_FACTOR * np.log2(ranks))

        # Orders of equal age are shuffled, so that the first ones of an item are a fair sample.
        orders = np.random.default_rng(0).permutation(orders)
        orders = orders[np.argsort(ages[orders], kind="stable")]
        matrix, self._order_weights = matrix[orders], (decay / sizes)[orders]
        self._items_by_order = replace_values(matrix, item_factors[matrix.indices])
        totals = self._order_weights @ matrix + PRIOR_ORDER_COUNT * self._order_weights.mean()
        self._overlap_weights = totals**-0.5
        matrix = matrix.T.tocsr()
        positions = np.arange(matrix.nnz) - matrix.indptr[get_row_indices(matrix)]
        self._orders_by_item = filter_entries(matrix, positions < MAX_ORDERS_PER_ITEM)

    @property
    def max_row_length(self) -> int:
        """An upper bound on the number of entries in a row of `score_items`."""
        term_counts = self._orders_by_item @ np.diff(self._items_by_order.indptr)
        return min(int(term_counts.max()), len(self.fallback_scores))

    def score_basket(self, basket: np.ndarray) -> np.ndarray:
        """Return the score of every item, with any fallback score, for distinct item indices."""
        entries = self._orders_by_item[basket]
        orders, positions = np.unique(entries.indices, return_inverse=True)
        overlaps = np.bincount(positions, self._overlap_weights[basket][get_row_indices(entries)])
        weights = self._order_weights[orders] * overlaps**2
        scores = (weights / weights.sum()) @ self._items_by_order[orders]
        return np.maximum(scores, self.fallback_scores, dtype=np.float32)

    def score_items(self, items: np.ndarray) -> sparse.csr_array:
        """Return `score_basket` for each of `items` alone, without the fallback scores."""
        entries = self._orders_by_item[items]
        rows, weights = get_row_indices(entries), self._order_weights[entries.indices]
        weights /= np.bincount(rows, weights)[rows]
        return (replace_values(entries, weights) @ self._items_by_order).astype(np.float32)


def _compute_ages(lines: OrderLines, order_count: int) -> np.ndarray:
    """Return the age of each order relative to the time span, which ignores wrong dates."""
    assert lines.times is not None
    times = compute_max_times(lines.orders, lines.times, order_count)
    ages = np.maximum(find_end_time(times) - times, 0)
    time_span = 2 * float(np.median(ages)) or float(ages.max()) or 1
    return np.minimum(ages / time_span, MAX_AGE)
