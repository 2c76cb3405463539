"""A minimal CSR matrix whose arrays are all on the CPU or all on a GPU."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
from scipy import sparse

from prefs_recs.runtime.arrays import Array, expand_ranges, to_host
from prefs_recs.runtime.errors import import_extra


class SparseRows:
    """A CSR matrix without a column count. A row may have unsorted or duplicate columns.

    CuPy's sparse matrices synchronise with the GPU on each construction, slice and product, and
    SciPy's copy and validate each slice. Here, a slice is a view, and only the first slice of a
    matrix, `take_rows` and `filter_entries` synchronise.
    """

    def __init__(self, values: Array, columns: Array, indptr: Array) -> None:
        self.values = values
        self.columns = columns
        self.indptr = indptr

    @classmethod
    def from_entries(
        cls, values: Array, rows: Array, columns: Array, row_count: int
    ) -> "SparseRows":
        """Build a matrix from entries that are sorted by row."""
        row_starts = np.arange(row_count + 1, dtype=rows.dtype, like=rows)
        matrix = cls(values, columns, np.searchsorted(rows, row_starts))
        matrix.rows = rows
        return matrix

    @cached_property
    def rows(self) -> Array:
        """The row index of each entry."""
        entries = np.arange(len(self.values), like=self.indptr)
        return np.searchsorted(self.indptr[1:], entries, side="right")

    @cached_property
    def host_indptr(self) -> np.ndarray:
        return to_host(self.indptr)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, rows: slice) -> "SparseRows":
        if rows.stop - rows.start == len(self):
            return self
        entries, bounds = self.get_entry_slice(rows), slice(rows.start, rows.stop + 1)
        indptr = self.indptr[bounds] - entries.start
        matrix = SparseRows(self.values[entries], self.columns[entries], indptr)
        matrix.host_indptr = self.host_indptr[bounds] - entries.start
        return matrix

    def __matmul__(self, dense: Array) -> Array:
        """Multiply by a 2-D array with the dtype of `values`."""
        if isinstance(dense, np.ndarray):
            return self.to_csr(len(dense)) @ dense
        product = np.empty_like(dense, shape=(len(self), dense.shape[1]), order="C")
        kernel = _create_product_kernel()
        return kernel(self.values, self.columns, self.indptr, dense, dense.shape[1], product)

    def to_csr(self, column_count: int) -> sparse.csr_array:
        """Return a SciPy view of a matrix on the host."""
        return sparse.csr_array((self.values, self.columns, self.indptr), (len(self), column_count))

    def get_entry_slice(self, rows: slice) -> slice:
        return slice(int(self.host_indptr[rows.start]), int(self.host_indptr[rows.stop]))

    def replace_values(self, values: Array) -> "SparseRows":
        """Return a matrix of `values` that shares the index arrays, including the cached ones."""
        matrix = SparseRows(values, self.columns, self.indptr)
        vars(matrix).update(vars(self), values=values)
        return matrix

    def take_rows(self, row_indices: Array) -> "SparseRows":
        rows, entries = expand_ranges(self.indptr[row_indices], self.indptr[row_indices + 1])
        values, columns = self.values.take(entries), self.columns.take(entries)
        return self.from_entries(values, rows, columns, len(row_indices))

    def filter_entries(self, mask: Array) -> "SparseRows":
        entries = np.flatnonzero(mask)
        values, rows = self.values.take(entries), self.rows.take(entries)
        return self.from_entries(values, rows, self.columns.take(entries), len(self))

    def sum_rows(self) -> Array:
        """Unlike `bincount`, `add.at` does not synchronise."""
        sums = np.zeros(len(self), like=self.values)
        np.add.at(sums, self.rows, self.values.astype(float))
        return sums.astype(self.values.dtype)

    def scale_rows(self, factors: Array) -> "SparseRows":
        return self.replace_values(self.values * factors.take(self.rows))

    def fill_entries(self, dense: Array, fill_value: float) -> None:
        """Set `dense` to `fill_value` at the positions of the entries."""
        dense[self.rows, self.columns] = fill_value


@cache
def _create_product_kernel() -> Callable[..., Array]:
    """Return a CuPy kernel with one thread for each element `i` of the product."""
    kernel: Callable[..., Array] = import_extra("cupy", "cuda").ElementwiseKernel(
        "raw T values, raw C columns, raw P indptr, raw T dense, int64 width",
        "T product",
        """
        const long long row = i / width, column = i % width;
        T total = 0;
        for (P entry = indptr[row]; entry < indptr[row + 1]; entry++) {
            total += values[entry] * dense[columns[entry] * width + column];
        }
        product = total;
        """,
        "multiply_sparse_rows",
    )
    return kernel
