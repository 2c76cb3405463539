"""Row-wise top-k selection, used for both neighbours and recommendations.

Ties are broken by ascending column index, independently of the block size and the thread count.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import get_row_indices
from prefs_recs.runtime.arrays import Array, make_slices, to_host
from prefs_recs.runtime.device import Device
from prefs_recs.runtime.progress import track_iterable

BLOCK_ELEMENTS = 4_000_000  # 16 MB of float32 scores, which fit in a last-level CPU cache
MIN_BLOCK_ROWS = 96
MAX_CPU_BLOCK_ROWS = 256
SELF_MATCH_BLOCK_ROWS = 2**14  # bounds the temporaries: a result can have 100 million entries

# Column groups in `_select_candidates`. Grouping is skipped if it cannot meet the minimums.
MIN_GROUP_SIZE = 3
MAX_GROUP_SIZE = 10
MIN_GROUP_COUNT = 256
MIN_GROUPS_PER_RESULT = 4
MIN_GROUPED_ELEMENTS = 2**16

TIE_WINDOW_GROWTH = 8
_PADDING_KEY = np.iinfo(np.int64).max  # sorts last, and its low 32 bits decode to index -1


class TopK(NamedTuple):
    """Column indices and scores, each of shape (rows, k), by descending score.

    A row with fewer than k results is padded with index -1 and score -inf.
    """

    indices: np.ndarray
    scores: np.ndarray

    def remove_self_matches(self, query_indices: np.ndarray) -> "TopK":
        """Remove `query_indices[i]` from row i, or the row's last result if it is absent.

        This overwrites the arrays, and returns views of them with k - 1 columns.
        """
        for rows in make_slices(len(query_indices), SELF_MATCH_BLOCK_ROWS):
            is_removed = self.indices[rows] == query_indices[rows, None]
            is_removed[:, -1] |= ~is_removed.any(axis=1)
            for array in (self.indices, self.scores):
                array[rows, :-1] = array[rows][~is_removed].reshape(len(is_removed), -1)
        return TopK(self.indices[:, :-1], self.scores[:, :-1])

    def to_matrix(self, column_count: int) -> sparse.csr_array:
        """Return the scores as a CSR matrix of shape (rows, column_count), without the padding."""
        is_valid = self.indices >= 0
        indptr = np.concatenate([[0], np.cumsum(is_valid.sum(axis=1))]).astype(np.int32)
        entries = (self.scores[is_valid], self.indices[is_valid], indptr)
        return sparse.csr_array(entries, (len(is_valid), column_count))


def select_top_k(scores: Array, k: int) -> TopK:
    """Return the k highest scores of each row, as host arrays.

    Args:
        scores: A float32 matrix, either dense (host or device) or CSR. A score of -inf and an
            entry that is not stored are never selected.
        k: Capped at the column count.
    """
    row_count, column_count = scores.shape
    k = min(k, column_count)
    if sparse.issparse(scores):
        rows = get_row_indices(scores)
        return select_top_k_entries(rows, scores.indices, scores.data, row_count, k)
    thresholds, flat_indices = _select_candidates(scores, k)
    rows = to_host(flat_indices // column_count)
    # A row with fewer than k scores above a finite threshold is completed with scores equal to it.
    missing_counts = k - np.bincount(rows, minlength=row_count)
    tied_rows = np.flatnonzero((missing_counts > 0) & (to_host(thresholds)[:, 0] > -np.inf))
    if len(tied_rows):
        ties = _iter_threshold_ties(scores, thresholds, tied_rows, missing_counts[tied_rows])
        flat_indices = np.sort(np.concatenate([flat_indices, *ties]))
        rows = to_host(flat_indices // column_count)
    columns = to_host(flat_indices) - rows * column_count
    return select_top_k_entries(rows, columns, to_host(scores.take(flat_indices)), row_count, k)


def select_top_k_entries(
    rows: np.ndarray, columns: np.ndarray, scores: np.ndarray, row_count: int, k: int
) -> TopK:
    """Return the k highest scores of each row, from COO entries that are sorted by row."""
    entry_counts = np.bincount(rows, minlength=row_count)
    width = int(entry_counts.max(initial=k))
    # One int64 key holds the negated score in its high half and the column in its low half. A
    # plain sort then orders by descending score and ascending column, faster than an argsort.
    negated_scores = np.subtract(0, scores, dtype=np.float32)  # unlike -scores, never -0.0
    score_bits = _convert_sortable_bits(negated_scores.view(np.int32)).astype(np.int64)
    keys = np.full((row_count, width), _PADDING_KEY)
    keys[np.arange(width) < entry_counts[:, None]] = (score_bits << 32) | columns
    if width > 2 * k:
        keys.partition(k, axis=1)
        keys = keys[:, :k]
    keys.sort(axis=1)

    top_indices = keys[:, :k].astype(np.int32)
    top_bits = (keys[:, :k] >> 32).astype(np.int32)
    top_scores = np.float32(0) - _convert_sortable_bits(top_bits).view(np.float32)
    top_scores[top_indices < 0] = -np.inf
    return TopK(top_indices, top_scores)


def map_row_blocks[Result](
    function: Callable[[slice], Result],
    shape: tuple[int, int],
    device: Device,
    label: str = "",
    block_rows: int | None = None,
) -> Iterator[Result]:
    """Yield `function(rows)` for consecutive row slices, in parallel and with bounded memory.

    Args:
        shape: Shape of the full score matrix.
        label: Progress label. If it is empty, no progress is reported.
        block_rows: Rows per slice. By default it follows from the column count and the device.
    """
    row_count, column_count = shape
    if not block_rows:
        block_rows = max(MIN_BLOCK_ROWS, device.get_rows_per_task(column_count, BLOCK_ELEMENTS))
        if not device.is_gpu:
            block_rows = min(block_rows, MAX_CPU_BLOCK_ROWS)
    blocks = make_slices(row_count, block_rows)
    if len(blocks) == 1:
        yield function(blocks[0])
        return
    with device.open_thread_pool() as pool:
        results = pool.map(function, blocks)
        yield from track_iterable(results, label, len(blocks)) if label else results


def concatenate_blocks[Block: tuple[Any, ...]](blocks: Iterator[Block]) -> Block:
    """Concatenate one or more named tuples of arrays, such as `TopK`, field by field."""
    first, *rest = blocks
    if not rest:
        return first
    return type(first)(*map(np.concatenate, zip(first, *rest, strict=True)))


def _select_candidates(scores: Array, k: int) -> tuple[Array, Array]:
    """Return a threshold per row, and the sorted flat indices of the few scores above it.

    More than k scores in each row are at or above its threshold, unless the threshold is -inf.

    A wide matrix is first reduced to the maxima of interleaved groups of columns. A threshold for
    the maxima is also valid for the scores, and only the groups above it are read a second time.
    """
    row_count, column_count = scores.shape
    min_group_count = max(MIN_GROUPS_PER_RESULT * k, MIN_GROUP_COUNT)
    group_size = min(MAX_GROUP_SIZE, column_count // min_group_count)
    if group_size < MIN_GROUP_SIZE or scores.size < MIN_GROUPED_ELEMENTS:
        if k >= column_count:
            thresholds = np.full_like(scores[:, :1], -np.inf)
        else:
            position = column_count - k - 1
            thresholds = np.partition(scores, position, axis=1)[:, position, None].copy()
        return thresholds, np.flatnonzero(scores > thresholds)

    # Column c is in group c % group_count, so the first `remainder` groups have an extra column.
    group_count, remainder = divmod(column_count, group_size)
    grouped_width = group_size * group_count
    maxima = scores[:, :grouped_width].reshape(row_count, group_size, group_count).max(axis=1)
    np.maximum(maxima[:, :remainder], scores[:, grouped_width:], out=maxima[:, :remainder])
    thresholds, flat_groups = _select_candidates(maxima, k)

    rows, groups = np.divmod(flat_groups, group_count)
    offsets = np.arange(group_size + 1, like=scores) * group_count
    flat_indices = offsets[:, None] + (rows * column_count + groups)
    has_extra_column = groups < remainder
    flat_indices[-1] *= has_extra_column  # an absent extra column reads index 0, and is masked
    is_above = scores.take(flat_indices) > thresholds.take(rows)
    is_above[-1] &= has_extra_column
    return thresholds, np.sort(flat_indices.take(np.flatnonzero(is_above)))


def _iter_threshold_ties(
    scores: Array, thresholds: Array, rows: Array, missing_counts: Array
) -> Iterator[Array]:
    """Yield the flat indices of the first `missing_counts` scores equal to each row's threshold.

    The ties are usually in the first columns, so the scan uses geometrically growing windows.
    """
    column_count = scores.shape[1]
    rows, missing_counts = np.asarray(rows, like=scores), np.asarray(missing_counts, like=scores)
    start, stop = 0, 2 * int(missing_counts.max())
    while len(rows) and start < column_count:
        ties = np.flatnonzero(scores[rows, start:stop] == thresholds[rows])
        tie_rows, offsets = np.divmod(ties, min(stop, column_count) - start)
        indptr = np.searchsorted(tie_rows, np.arange(len(rows) + 1, like=scores))
        ranks = np.arange(len(tie_rows), like=scores) - indptr[tie_rows]
        yield (rows[tie_rows] * column_count + start + offsets)[ranks < missing_counts[tie_rows]]
        missing_counts = missing_counts - np.diff(indptr)
        is_incomplete = missing_counts > 0
        rows, missing_counts = rows[is_incomplete], missing_counts[is_incomplete]
        start, stop = stop, TIE_WINDOW_GROWTH * stop


def _convert_sortable_bits(bits: np.ndarray) -> np.ndarray:
    """Map float32 bit patterns to int32 values with the same order. The map is its own inverse."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)
