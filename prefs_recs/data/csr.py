"""Operations on CSR matrices. An entry is a stored value, which may be an explicit zero."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy import sparse

from prefs_recs.runtime.arrays import Array


def get_row_indices(matrix: Array) -> np.ndarray:
    """Return the row index of each entry."""
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def iter_rows(matrix: Array) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the column indices and the values of each row."""
    for start, stop in pairwise(matrix.indptr):
        yield matrix.indices[start:stop], matrix.data[start:stop]


def replace_values(matrix: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    """Return a matrix of `values` that shares the index arrays of `matrix`."""
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def filter_entries(matrix: sparse.csr_array, mask: np.ndarray) -> sparse.csr_array:
    """Return a new matrix with the entries where `mask`, of shape (nnz,), is true."""
    positions = np.flatnonzero(mask)
    indptr = np.searchsorted(positions, matrix.indptr).astype(np.int32)
    return sparse.csr_array(
        (matrix.data[positions], matrix.indices[positions], indptr), matrix.shape
    )


def find_entries(matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the position of each (row, column) in `matrix.data`.

    The position is -1 if there is no such entry, or if either index is -1.
    """
    is_valid = (rows >= 0) & (columns >= 0)
    positions = np.full(len(rows), -1, dtype=np.int32)
    if is_valid.any():
        # The positions are 1-based here, because a missing entry reads as 0.
        position_matrix = replace_values(matrix, np.arange(1, matrix.nnz + 1, dtype=np.int32))
        positions[is_valid] = position_matrix[rows[is_valid], columns[is_valid]] - 1
    return positions
