"""Exact top-k of each row of a dense matrix product, without materialising the product.

1. A sample of the columns gives each query a threshold that slightly more than k scores exceed.
2. The product is computed in tiles that fit in the CPU cache, and only the scores above the
   threshold are kept.
3. The columns are sorted by descending norm. A score is at most the product of the two norms
   (Cauchy-Schwarz), so a query skips the tiles whose norms are too small to reach its threshold.
4. A query with fewer than k scores above its threshold is recomputed in full.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import get_row_indices
from prefs_recs.retrieval.topk import BLOCK_ELEMENTS, TopK, select_top_k, select_top_k_entries
from prefs_recs.runtime.arrays import make_slices

TILE_ROWS = 512
TILE_COLUMNS = 512
SAMPLE_STRIDE = 16
SAMPLE_GROUPS_PER_RANK = 16
THRESHOLD_MARGIN_STDS = 2.5
THRESHOLD_MARGIN_RANKS = 2
NORM_BOUND_MARGIN = 1.001  # rounding can make a float32 score exceed the exact bound
FIRST_PASS_QUANTILE = 0.9
MIN_DROPPED_FRACTION = 0.1  # excluding fewer columns does not justify new tiles

# Below any of these sizes, one untiled product is as fast.
MIN_QUERIES = 256
MIN_COLUMNS = 8192
MIN_COLUMNS_PER_RESULT = 100


class _Entries(NamedTuple):
    """Candidate scores in COO format."""

    rows: np.ndarray
    columns: np.ndarray
    scores: np.ndarray


class TiledTopK:
    """Selects the top k of `queries @ columns`, for fixed `columns` of shape (dim, candidates).

    Args:
        untiled_mask: True for the columns that every call excludes, and that need no tile.
    """

    def __init__(self, columns: np.ndarray, untiled_mask: np.ndarray | None = None) -> None:
        self._columns = columns
        norms = np.sqrt(np.einsum("ij,ij->j", columns, columns, dtype=float))
        norm_order = np.argsort(-norms, kind="stable").astype(np.int32)
        if untiled_mask is not None:
            norm_order = norm_order[~untiled_mask[norm_order]]
        self._tile_indices = [
            norm_order[tile] for tile in make_slices(len(norm_order), TILE_COLUMNS)
        ]
        # An untiled column has a rank beyond the last tile.
        self._norm_ranks = np.full(len(norms), len(self._tile_indices) * TILE_COLUMNS, np.int32)
        self._norm_ranks[norm_order] = np.arange(len(norm_order))
        # `take` would copy the whole of a transposed matrix for each tile.
        self._tiles = [columns[:, indices].copy() for indices in self._tile_indices]
        self._tile_max_norms = NORM_BOUND_MARGIN * norms[norm_order[::TILE_COLUMNS]]
        self._sampled_columns = np.ascontiguousarray(columns[:, ::SAMPLE_STRIDE])

    @staticmethod
    def is_tiling_faster(query_count: int, column_count: int, k: int) -> bool:
        min_columns = max(MIN_COLUMNS, MIN_COLUMNS_PER_RESULT * k)
        return query_count >= MIN_QUERIES and column_count >= min_columns

    def drop_columns(self, excluded_mask: np.ndarray | None) -> "TiledTopK":
        """Return an instance that is faster for many queries, which must all pass this mask."""
        if excluded_mask is None or not MIN_DROPPED_FRACTION <= excluded_mask.mean() < 1:
            return self
        return TiledTopK(self._columns, excluded_mask)

    def select_top_k(
        self,
        queries: np.ndarray,
        k: int,
        seen_items: sparse.csr_array | None,
        excluded_mask: np.ndarray | None,
    ) -> TopK:
        """Return the same result as `select_top_k(queries @ columns, k)` after masking.

        Args:
            queries: Shape (queries, dim).
            seen_items: Shape (queries, candidates). Its stored entries are masked.
            excluded_mask: True for the columns that are masked for all queries.
        """
        query_count, column_count = len(queries), self._columns.shape[1]
        if seen_items is None:
            seen_items = sparse.csr_array((query_count, column_count))
        is_allowed = np.ones(column_count, dtype=bool) if excluded_mask is None else ~excluded_mask
        thresholds = self._estimate_thresholds(queries, k, seen_items, is_allowed)

        # The first pass covers the tiles that nearly all queries need. Its results then raise the
        # thresholds, so that the second pass skips more tiles.
        min_norms = np.sort(_compute_min_column_norms(thresholds, queries))
        first_pass_norm = min_norms[int(FIRST_PASS_QUANTILE * query_count)]
        first_pass_count = max(1, int(np.count_nonzero(self._tile_max_norms >= first_pass_norm)))
        first_tiles = range(first_pass_count)
        entries = self._scan_tiles(first_tiles, queries, thresholds, seen_items, excluded_mask)
        top = _merge_entries(entries, query_count, k)

        if remaining_tiles := range(first_pass_count, len(self._tiles)):
            # Just below the k-th score, because a tie with a lower column index must pass.
            kth_scores = top.scores[:, -1:]
            below_kth_scores = np.nextafter(kth_scores, -np.inf)
            thresholds = np.maximum(thresholds, below_kth_scores)
            is_valid = top.indices >= 0
            entries = [
                _Entries(is_valid.nonzero()[0], top.indices[is_valid], top.scores[is_valid]),
                *self._scan_tiles(remaining_tiles, queries, thresholds, seen_items, excluded_mask),
            ]
            top = _merge_entries(entries, query_count, k)

        incomplete_rows = np.flatnonzero(top.indices[:, -1] < 0)  # the threshold was too high
        for block in make_slices(len(incomplete_rows), max(1, BLOCK_ELEMENTS // column_count)):
            rows = incomplete_rows[block]
            scores = np.where(is_allowed, queries[rows] @ self._columns, -np.inf)
            scores[seen_items[rows].tocoo().coords] = -np.inf
            top.indices[rows], top.scores[rows] = select_top_k(scores, k)
        return top

    def _scan_tiles(
        self,
        tiles: range,
        queries: np.ndarray,
        thresholds: np.ndarray,
        seen_items: sparse.csr_array,
        excluded_mask: np.ndarray | None,
    ) -> list[_Entries]:
        """Return, for each of `tiles`, the unmasked scores that exceed their query's threshold."""
        min_norms = _compute_min_column_norms(thresholds, queries)
        # In this order, the queries that need a tile are a prefix of `queries`.
        order = np.argsort(min_norms)
        queries, thresholds = queries[order], thresholds[order]
        active_counts = np.searchsorted(min_norms[order], self._tile_max_norms, side="right")
        seen_coordinates = self._split_by_tile(seen_items[order])
        mask_buffer = np.empty(len(queries) * TILE_COLUMNS, dtype=bool)
        entries = []
        with np.errstate():  # restores the ufunc buffer size on exit
            # With a buffer longer than a tile's row, NumPy would copy the thresholds into it.
            np.setbufsize(TILE_COLUMNS // 2)
            for tile in tiles:
                active_count, column_indices = active_counts[tile], self._tile_indices[tile]
                scores = queries[:active_count] @ self._tiles[tile]
                # The mask has a row for every query, so that all seen coordinates are in bounds.
                mask = mask_buffer[: len(queries) * len(column_indices)].reshape(len(queries), -1)
                is_candidate = mask[:active_count]
                np.greater(scores, thresholds[:active_count], out=is_candidate)
                mask[seen_coordinates[tile]] = False
                if excluded_mask is not None and excluded_mask[column_indices].any():
                    is_candidate &= ~excluded_mask[column_indices]
                flat_indices = np.flatnonzero(is_candidate)
                rows, columns = np.divmod(flat_indices, len(column_indices))
                entries.append(
                    _Entries(order[rows], column_indices[columns], scores.take(flat_indices))
                )
        return entries

    def _split_by_tile(self, matrix: sparse.csr_array) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return, for each tile, the (row, column in the tile) coordinates of the entries in it."""
        tiles, columns = np.divmod(self._norm_ranks[matrix.indices], TILE_COLUMNS)
        order = _compute_radix_order(tiles, len(self._tiles))
        rows, columns = get_row_indices(matrix)[order], columns[order]
        indptr = np.searchsorted(tiles[order], np.arange(len(self._tiles) + 1)).tolist()
        return [(rows[start:stop], columns[start:stop]) for start, stop in pairwise(indptr)]

    def _estimate_thresholds(
        self, queries: np.ndarray, k: int, seen_items: sparse.csr_array, is_allowed: np.ndarray
    ) -> np.ndarray:
        """Return a score that is probably below each query's k-th highest, shape (queries, 1)."""
        scores = queries @ self._sampled_columns
        scores[:, ~is_allowed[::SAMPLE_STRIDE]] = -np.inf
        is_sampled = seen_items.indices % SAMPLE_STRIDE == 0
        seen_rows = get_row_indices(seen_items)[is_sampled]
        scores[seen_rows, seen_items.indices[is_sampled] // SAMPLE_STRIDE] = -np.inf

        # The number of a query's top k columns in the sample is roughly Poisson distributed.
        expected_count = k / SAMPLE_STRIDE
        count_std = expected_count**0.5
        rank = int(expected_count + THRESHOLD_MARGIN_STDS * count_std + THRESHOLD_MARGIN_RANKS)
        # `partition` is slow on some CPUs, so it runs on the maxima of groups of scores.
        group_size = max(1, scores.shape[1] // (SAMPLE_GROUPS_PER_RANK * rank))
        group_count = scores.shape[1] // group_size
        groups = scores[:, : group_count * group_size].reshape(len(queries), group_size, -1)
        return np.partition(groups.max(axis=1), -rank, axis=1)[:, -rank, None].copy()


def _compute_min_column_norms(thresholds: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return, for each query, the column norm below which no score can exceed its threshold."""
    query_norms = np.linalg.norm(queries.astype(float), axis=1)
    return np.asarray(thresholds[:, 0] / (query_norms + 1e-100))


def _merge_entries(entries: list[_Entries], row_count: int, k: int) -> TopK:
    rows, columns, scores = map(np.concatenate, zip(*entries, strict=True))
    order = _compute_radix_order(rows, row_count)
    return select_top_k_entries(rows[order], columns[order], scores[order], row_count, k)


def _compute_radix_order(keys: np.ndarray, max_key: int) -> np.ndarray:
    """Return a stable argsort. NumPy uses a linear-time radix sort for keys of up to 16 bits."""
    return np.argsort(keys.astype(np.min_scalar_type(max_key)), kind="stable")
