"""Array operations that NumPy lacks or performs slowly."""

from typing import Any

import numpy as np
from scipy import sparse

from prefs_recs.runtime.threads import run_concurrently

type Array = Any  # NumPy or CuPy, dense or sparse.

MIN_PARALLEL_SORT_SIZE = 2**22  # The key count from which sorting on two threads is faster.
_GATHER_CHUNK_SIZE = 2**16


def make_slices(length: int, slice_length: int) -> list[slice]:
    """Partition `range(length)` into consecutive slices of at most `slice_length`."""
    starts = range(0, length, slice_length)
    return [slice(start, min(start + slice_length, length)) for start in starts]


def expand_ranges(starts: Array, stops: Array) -> tuple[Array, Array]:
    """Return the range index and the value of each integer in the ranges [start, stop)."""
    lengths = stops - starts
    range_indices = np.repeat(np.arange(len(starts), dtype=np.int32, like=lengths), lengths)
    offsets = stops - np.cumsum(lengths)
    return range_indices, np.arange(len(range_indices), like=lengths) + offsets[range_indices]


def to_host(array: Array) -> np.ndarray:
    """Copy a GPU array to host memory. A NumPy array is returned unchanged."""
    return array.get() if hasattr(array, "__cuda_array_interface__") else array


def gather(values: np.ndarray, indices: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Return `values[indices]`, without a bounds check.

    NumPy copies all indices to int64 first. Gathering in chunks keeps that copy in the CPU cache.
    """
    result = np.empty(len(indices), dtype=values.dtype) if out is None else out
    for chunk in make_slices(len(indices), _GATHER_CHUNK_SIZE):
        # The default mode, "raise", would buffer the output.
        values.take(indices[chunk], out=result[chunk], mode="wrap")
    return result


def compute_stable_order(keys: np.ndarray) -> np.ndarray:
    """Return the stable argsort of non-negative int64 `keys`, which it may overwrite."""
    index_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + index_bits > 63:
        return np.argsort(keys, kind="stable")
    # NumPy's sort is several times faster than its argsort, so pack the index into the low bits.
    keys <<= index_bits
    keys |= np.arange(len(keys), dtype=np.int32)
    if len(keys) < MIN_PARALLEL_SORT_SIZE:
        keys.sort()
    else:
        middle = len(keys) // 2
        keys.partition(middle)
        run_concurrently(keys[:middle].sort, keys[middle:].sort)
    keys &= (1 << index_bits) - 1
    return keys


def is_all_finite(array: Array) -> bool:
    values = array.data if sparse.issparse(array) else np.asarray(array)
    return values.dtype.kind != "f" or bool(np.isfinite(values).all())
