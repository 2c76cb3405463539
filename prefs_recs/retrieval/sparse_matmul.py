"""Products of two sparse matrices whose result is nearly dense.

A *term* is one scalar product `left[i, j] * right[j, k]`. The cost is proportional to their count.
"""

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import filter_entries
from prefs_recs.runtime.arrays import Array

MIN_BLAS_ROW_DENSITY = 0.09  # BLAS is faster than scatter-add if both factors are this dense
MAX_DENSE_ELEMENTS = 2**27
MAX_TERMS_PER_BLOCK = 2**19
MAX_SPARSE_TERMS_PER_ELEMENT = 1 / 16  # below it, SciPy's sparse product is faster


def multiply_to_dense(left: sparse.csr_array, right: sparse.csr_array) -> np.ndarray:
    """Return `(left @ right).toarray()` as float32, without building the sparse result.

    Each block of rows is stored as a CSR matrix with one entry per term, and `toarray` sums the
    duplicate entries.
    """
    product = np.empty((left.shape[0], right.shape[1]), dtype=np.float32)
    term_counts = right.indptr.take(left.indices + 1) - right.indptr.take(left.indices)
    term_indptr = np.concatenate([[0], np.cumsum(term_counts)])[left.indptr]
    start = 0
    while start < left.shape[0]:
        term_limit = term_indptr[start] + MAX_TERMS_PER_BLOCK
        stop = max(start + 1, int(np.searchsorted(term_indptr, term_limit, side="right")) - 1)
        entries = slice(left.indptr[start], left.indptr[stop])
        terms = right[left.indices[entries]]
        terms.data *= np.repeat(left.data[entries], term_counts[entries])
        indptr = (term_indptr[start : stop + 1] - term_indptr[start]).astype(terms.indices.dtype)
        block = product[start:stop]
        sparse.csr_array((terms.data, terms.indices, indptr), block.shape).toarray(out=block)
        start = stop
    return product


class SparseMultiplier:
    """Computes `left @ right` for a fixed `right` with heavy-tailed row lengths.

    The densest rows of `right` are stored as a dense matrix and multiplied with BLAS.
    """

    def __init__(self, right: sparse.csr_array) -> None:
        self._right = right
        self._row_lengths = np.diff(right.indptr)
        row_count, column_count = right.shape
        max_dense_rows = MAX_DENSE_ELEMENTS // column_count
        longest_rows = np.argsort(-self._row_lengths, kind="stable")[:max_dense_rows]
        is_dense = self._row_lengths[longest_rows] > MIN_BLAS_ROW_DENSITY * column_count
        self._dense_row_indices = np.sort(longest_rows[is_dense])
        self._dense_rows = right[self._dense_row_indices].toarray()
        self._is_sparse_row = np.ones(row_count, dtype=bool)
        self._is_sparse_row[self._dense_row_indices] = False

    def multiply_auto(self, left: sparse.csr_array) -> Array:
        """Return `left @ right`, as a sparse matrix if it has few terms and otherwise dense."""
        term_count = self._row_lengths[left.indices].sum()
        if term_count < MAX_SPARSE_TERMS_PER_ELEMENT * left.shape[0] * self._right.shape[1]:
            return left @ self._right
        return self.multiply_dense(left)

    def multiply_dense(self, left: sparse.csr_array) -> np.ndarray:
        """Return `left @ right` as a dense float32 array."""
        sparse_left = filter_entries(left, self._is_sparse_row[left.indices])
        product = multiply_to_dense(sparse_left, self._right)
        if len(self._dense_row_indices):
            product += left[:, self._dense_row_indices].toarray() @ self._dense_rows
        return product
