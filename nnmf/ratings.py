"""Rating triples: input validation, and statistics that need little temporary memory."""

from typing import Any, NamedTuple

import numpy as np

CHUNK_SIZE = 2**22  # ratings per chunk; bounds the size of temporary arrays


class Ratings(NamedTuple):
    users: np.ndarray
    items: np.ndarray
    values: np.ndarray

    def select(self, indices: np.ndarray) -> "Ratings":
        return Ratings(*(column.take(indices) for column in self))


def to_index_array(values: Any, name: str) -> np.ndarray:
    """Convert `values` to signed integers. `name` identifies the parameter in the error message."""
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise ValueError(f"{name} must contain integer indices, but its dtype is {array.dtype}.")
    return array if array.size and array.dtype.kind == "i" else array.astype(np.int64)


def validate_ratings(users: Any, items: Any, ratings: Any, allow_unknown: bool = False) -> Ratings:
    """Return the inputs as arrays. With `allow_unknown`, indices may have any integer value."""
    users, items = to_index_array(users, "users"), to_index_array(items, "items")
    values = np.asarray(ratings, dtype=np.float32)
    if not users.shape == items.shape == values.shape or values.ndim != 1 or not len(values):
        raise ValueError(
            "users, items and ratings must be non-empty 1-D arrays of the same length, but their "
            f"shapes are {users.shape}, {items.shape} and {values.shape}."
        )
    if not np.isfinite(values).all():
        index = int(np.isfinite(values).argmin())
        raise ValueError(f"ratings must be finite, but ratings[{index}] is {values[index]}.")
    if not allow_unknown:
        _validate_index_range(users, "users")
        _validate_index_range(items, "items")
    return Ratings(users, items, values)


def _validate_index_range(indices: np.ndarray, name: str) -> None:
    max_index = max(10**7, 10 * len(indices))  # larger values are probably raw ids
    if indices.min() < 0 or indices.max() > max_index:
        raise ValueError(
            f"The indices in {name} range from {indices.min()} to {indices.max()}, but must be "
            f"between 0 and {max_index}, because a weight row is allocated for each index. "
            "Renumber them from 0, for example with np.unique(ids, return_inverse=True)."
        )


def count_occurrences(indices: np.ndarray) -> np.ndarray:
    """Compute `np.bincount(indices)` in chunks, since it copies its whole input to int64."""
    size = int(indices.max()) + 1
    return np.sum([np.bincount(chunk, minlength=size) for chunk in _split_chunks(indices)], axis=0)


def compute_mean_and_std(values: np.ndarray) -> tuple[float, float]:
    """Return the mean and the standard deviation, which is replaced by 1 if it is 0."""
    mean = values.mean(dtype=np.float64)
    squared_deviations = sum(np.square(chunk - mean).sum() for chunk in _split_chunks(values))
    return float(mean), float(np.sqrt(squared_deviations / len(values))) or 1.0


def _split_chunks(array: np.ndarray) -> list[np.ndarray]:
    return [array[start : start + CHUNK_SIZE] for start in range(0, len(array), CHUNK_SIZE)]
