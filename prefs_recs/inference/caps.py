"""Caps on the number of items in a list that share a value of the item table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import get_row_indices
from prefs_recs.data.interactions import Interactions
from prefs_recs.inference.item_columns import get_item_column
from prefs_recs.retrieval.topk import BLOCK_ELEMENTS, TopK, select_top_k
from prefs_recs.runtime.arrays import make_slices
from prefs_recs.runtime.validation import validate_positive_int

OVERFETCH_FACTOR = 3  # a capped list of k items is first selected from the top 3k
DEPTH_QUANTILE = 0.95


@dataclass(frozen=True)
class Caps:
    """Groups of items, and the most items of each group that a list may contain.

    A list is built greedily: in ranking order, an item is skipped if any of its groups is full.

    Attributes:
        membership: A boolean matrix of shape (candidate items, groups).
        limits: The cap of each group.
    """

    membership: sparse.csr_array
    limits: np.ndarray

    @classmethod
    def from_columns(cls, max_per: Mapping[str, int], data: Interactions) -> Self:
        """Make one group for each value of each column. An empty cell is in no group."""
        for name, limit in max_per.items():
            validate_positive_int(f"max_per for {name!r}", limit)
        matrices = [get_item_column(data, name, "--max-per").membership for name in max_per]
        limits = np.repeat(list(max_per.values()), [matrix.shape[1] for matrix in matrices])
        return cls(sparse.hstack(matrices, format="csr"), limits)

    def add_group(self, mask: np.ndarray, limit: int) -> Self:
        """Return caps that also allow at most `limit` of the items where `mask` is true."""
        membership = sparse.hstack([self.membership, sparse.csr_array(mask[:, None])], format="csr")
        return type(self)(membership, np.append(self.limits, limit))

    def select_top_k(
        self,
        top: TopK,
        k: int,
        score_rows: Callable[[np.ndarray], np.ndarray],
        select_top: Callable[[np.ndarray, int], TopK] = select_top_k,
    ) -> TopK:
        """Return the first `k` items of each row's whole ranking that fit the caps.

        Args:
            top: The start of each ranking, of any length. See `OVERFETCH_FACTOR`.
            score_rows: Returns a new matrix of all filtered scores for an array of row indices.
                It is called only for the rows that `top` cannot fill.
            select_top: The function that orders those scores.
        """
        item_count = self.membership.shape[0]
        result, is_incomplete, full_groups = self._scan_rankings(top, k)
        incomplete_rows = np.flatnonzero(is_incomplete)
        for block in make_slices(len(incomplete_rows), max(1, BLOCK_ELEMENTS // item_count)):
            rows = incomplete_rows[block]
            scores, new_full_groups = score_rows(rows), full_groups[rows]
            # Each pass adds an item or masks a group, in every row that it does not finish.
            while len(rows):
                selected = TopK(result.indices[rows], result.scores[rows])
                self._mask_items(scores, selected.indices, new_full_groups)
                remaining = select_top(scores, OVERFETCH_FACTOR * k)
                top = TopK(*map(np.hstack, zip(selected, remaining, strict=True)))
                top, is_incomplete, all_full_groups = self._scan_rankings(top, k)
                result.indices[rows], result.scores[rows] = top
                new_full_groups = all_full_groups[is_incomplete]
                rows, scores = rows[is_incomplete], scores[is_incomplete]
        return result

    def estimate_depth(self, sample: TopK, k: int) -> int:
        """Return how many top items fill nearly all of the lists that `sample` can fill."""
        last_items = self._scan_rankings(sample, k)[0].indices[:, -1:]
        depths = 1 + ((sample.indices == last_items) & (last_items >= 0)).argmax(axis=1)
        return max(k, int(np.quantile(depths, DEPTH_QUANTILE, method="higher")))

    @cached_property
    def _items_by_group(self) -> sparse.csr_array:
        return self.membership.T.tocsr()

    def _scan_rankings(self, top: TopK, k: int) -> tuple[TopK, np.ndarray, sparse.csr_array]:
        """Select up to `k` items from each row of `top`, for all rows at once.

        Returns:
            The selection, a mask of the short rows that may have candidates beyond `top`, and a
            boolean matrix of each row's full groups.
        """
        row_count, width = top.indices.shape
        group_count = len(self.limits)
        is_selected = (top.indices >= 0).T.copy()  # positions × rows
        entries = self.membership[top.indices.T.ravel()]  # padding selects a row that is not used
        entry_rows = get_row_indices(entries) % row_count
        # One counter for each pair of a row and a group that occurs.
        keys, counters = np.unique(
            entry_rows.astype(np.int64) * group_count + entries.indices, return_inverse=True
        )
        key_rows, key_groups = np.divmod(keys, max(1, group_count))
        capacities = self.limits[key_groups]
        lengths = np.zeros(row_count, dtype=int)
        bounds = entries.indptr[::row_count].tolist()
        for position in range(width):
            segment = slice(bounds[position], bounds[position + 1])
            rows, indices, fits = entry_rows[segment], counters[segment], is_selected[position]
            fits &= lengths < k
            fits[rows[capacities[indices] == 0]] = False
            capacities[indices] -= fits[rows]
            lengths += fits
        result = TopK(
            np.full((row_count, k), -1, np.int32), np.full((row_count, k), -np.inf, np.float32)
        )
        for destination, source in zip(result, top, strict=True):
            destination[np.arange(k) < lengths[:, None]] = source[is_selected.T]
        is_full = capacities == 0
        full_groups = sparse.csr_array(
            (is_full[is_full], (key_rows[is_full], key_groups[is_full])), (row_count, group_count)
        )
        return result, (lengths < k) & (top.indices[:, -1:] >= 0).any(axis=1), full_groups

    def _mask_items(
        self, scores: np.ndarray, selected_items: np.ndarray, full_groups: sparse.csr_array
    ) -> None:
        """Set the scores of each row's selected items and of its full groups to -inf."""
        is_selected = selected_items >= 0
        scores[is_selected.nonzero()[0], selected_items[is_selected]] = -np.inf
        indices, indptr = self._items_by_group.indices, self._items_by_group.indptr
        entry_rows = get_row_indices(full_groups)
        for group in np.unique(full_groups.indices):
            items = indices[indptr[group] : indptr[group + 1]]
            items = items[items < scores.shape[1]].astype(np.intp)
            for row in entry_rows[full_groups.indices == group].tolist():
                scores[row][items] = -np.inf
