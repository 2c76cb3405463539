"""Sparse row updates with RMSProp or momentum (equation 7)."""

from typing import NamedTuple

import numpy as np


class OptimiserConfig(NamedTuple):
    learning_rate: float
    momentum: float
    uses_rmsprop: bool
    rmsprop_decay: float
    rmsprop_damping: float
    max_row_count: int | None  # the `crowd` hyperparameter


class RowwiseOptimiser:
    """A weight matrix with its optimiser state. Only the rows in a batch are updated.

    Args:
        l2: The L2 coefficient per rating, for each row.
        constant_column: The index of a column that is never updated.
    """

    def __init__(
        self, weights: np.ndarray, l2: np.ndarray, constant_column: int | None = None
    ) -> None:
        self.weights = weights
        self.l2 = l2
        self.constant_column = constant_column
        self.velocity = np.zeros_like(weights)
        # Unlike np.zeros_like, np.zeros uses no physical memory until it is written.
        self.mean_square = np.zeros(weights.shape, weights.dtype)

    def update(
        self,
        row_indices: np.ndarray,
        rows: np.ndarray,
        negative_gradients: np.ndarray,
        counts: np.ndarray,
        config: OptimiserConfig,
    ) -> None:
        """Apply one optimiser step to `weights[row_indices]`.

        Args:
            rows: A copy of `weights[row_indices]`. It is overwritten.
            negative_gradients: Summed over each row's ratings. It is overwritten.
            counts: The number of ratings of each row in the batch.
        """
        counts = counts.astype(np.float32)
        delta = negative_gradients  # transformed in place, to avoid allocations
        buffer = np.einsum("ij,i->ij", rows, counts * self.l2.take(row_indices))
        delta -= buffer
        if config.max_row_count:
            frequent_rows = np.flatnonzero(counts > config.max_row_count)
            if frequent_rows.size:  # saves time with small batches
                delta[frequent_rows] *= config.max_row_count / counts[frequent_rows, None]
        if self.constant_column is not None:
            delta[:, self.constant_column] = 0
        if config.uses_rmsprop:
            mean_square = self.mean_square.take(row_indices, 0)
            mean_square *= config.rmsprop_decay
            np.square(delta, out=buffer)
            buffer *= 1 - config.rmsprop_decay
            mean_square += buffer
            _write_rows(self.mean_square, row_indices, mean_square)
            mean_square += config.rmsprop_damping
            delta /= np.sqrt(mean_square, out=mean_square)
        delta *= config.learning_rate
        if config.momentum:
            if not config.uses_rmsprop:
                # In its default mode, `take` copies to `out` through a temporary array.
                velocity = self.velocity.take(row_indices, 0, out=buffer, mode="clip")
                velocity *= config.momentum
                delta += velocity
            _write_rows(self.velocity, row_indices, delta)
        rows += delta
        _write_rows(self.weights, row_indices, rows)


def _write_rows(matrix: np.ndarray, row_indices: np.ndarray, rows: np.ndarray) -> None:
    """Assign `matrix[row_indices] = rows`, faster, by treating each row as one element."""
    row_dtype = np.dtype((np.void, matrix.shape[1] * matrix.itemsize))
    matrix.view(row_dtype).put(row_indices, rows.view(row_dtype))
