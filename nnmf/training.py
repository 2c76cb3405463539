"""The training loop over batches, and the fold-in of a new user."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from nnmf.network import (
    FACTORS,
    ITEM_BIAS,
    USER_BIAS,
    Activation,
    backward,
    compute_hidden_layer,
    forward,
)
from nnmf.optimiser import OptimiserConfig, RowwiseOptimiser
from nnmf.parallel import ParallelMap
from nnmf.schedule import Batch, Schedule

MAX_INITIAL_WEIGHT = 0.01
L2_REFERENCE_COUNT = 300  # a row with this many ratings has the penalty `l2`
_GLOBAL_BIAS_ROW = np.zeros(1, dtype=np.int32)


class Regularisation(NamedTuple):
    l2: float
    l2_power: float
    dropout: float

    def compute_row_l2(self, counts: np.ndarray) -> np.ndarray:
        """Return the L2 coefficient per rating, which is higher for rows with low `counts`."""
        scales = (L2_REFERENCE_COUNT / np.maximum(counts, 1)) ** self.l2_power
        return (self.l2 * scales).astype(np.float32)


class Trainer:
    """The weights and optimiser state of one training run."""

    def __init__(
        self,
        schedule: Schedule,
        dim: int,
        activation: Activation | None,
        regularisation: Regularisation,
        rng: np.random.Generator,
        parallel_map: ParallelMap,
    ) -> None:
        self.schedule = schedule
        self.activation = activation
        self.dropout = regularisation.dropout
        self.rng = rng
        self.parallel_map = parallel_map

        def create_optimiser(counts: np.ndarray, constant_column: int) -> RowwiseOptimiser:
            weights = np.zeros((len(counts), dim + 2), dtype=np.float32)
            shape = (len(counts), dim)
            weights[FACTORS] = (2 * rng.random(shape, np.float32) - 1) * MAX_INITIAL_WEIGHT
            weights[counts == 0] = 0
            weights[:, constant_column] = 1
            return RowwiseOptimiser(weights, regularisation.compute_row_l2(counts), constant_column)

        self.user_optimiser = create_optimiser(schedule.user_counts, constant_column=ITEM_BIAS)
        self.item_optimiser = create_optimiser(schedule.item_counts, constant_column=USER_BIAS)
        self.bias_optimiser = RowwiseOptimiser(
            np.zeros((1, 1), np.float32), l2=np.zeros(1, np.float32)
        )
        self.optimisers = (self.user_optimiser, self.item_optimiser, self.bias_optimiser)

    @property
    def global_bias(self) -> float:
        return float(self.bias_optimiser.weights[0, 0])

    def get_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the user rows and the item rows, which training updates in place."""
        return self.user_optimiser.weights, self.item_optimiser.weights

    @np.errstate(over="ignore", invalid="ignore")  # the caller reports divergence
    def train_epoch(
        self, steps: list[list[Batch]], config: OptimiserConfig, final_learning_rate: float
    ) -> float:
        """Train on `steps` in random order.

        The learning rate changes linearly from `config.learning_rate` to `final_learning_rate`.

        Returns:
            The training RMSE. Each rating's error is measured just before its update.
        """
        squared_error, rating_count = 0.0, 0
        rates = np.linspace(config.learning_rate, final_learning_rate, len(steps), endpoint=False)
        for index, rate in zip(self.rng.permutation(len(steps)), rates.tolist(), strict=True):
            errors = self._train_step(steps[index], config._replace(learning_rate=rate))
            squared_error += float(np.square(errors).sum())
            rating_count += len(errors)
            if not np.isfinite(squared_error):
                break
        return float(np.sqrt(squared_error / max(rating_count, 1)))

    def _train_step(self, batches: list[Batch], config: OptimiserConfig) -> np.ndarray:
        """Train on `batches` concurrently, update the global bias, and return the errors."""
        tasks = [(batch, config, int(self.rng.integers(2**63))) for batch in batches]
        batch_errors = self.parallel_map(lambda task: self._train_batch(*task), tasks)
        errors = np.concatenate(list(batch_errors))
        negative_gradient, counts = errors.sum().reshape(1, 1), np.array([len(errors)])
        self.bias_optimiser.update(
            _GLOBAL_BIAS_ROW, self.bias_optimiser.weights.copy(), negative_gradient, counts, config
        )
        return errors

    @np.errstate(over="ignore", invalid="ignore")  # worker threads do not inherit this state
    def _train_batch(self, batch: Batch, config: OptimiserConfig, dropout_seed: int) -> np.ndarray:
        user_rows = self.user_optimiser.weights.take(batch.users, 0)
        item_rows = self.item_optimiser.weights.take(batch.items, 0)
        dropout_mask = None
        if self.dropout:
            samples = np.random.default_rng(dropout_seed).random(user_rows.shape, np.float32)
            dropout_mask = (samples >= self.dropout) / np.float32(1 - self.dropout)
            dropout_mask[:, USER_BIAS:] = 1
        negative_gradients = backward(
            user_rows, item_rows, batch.to_csr(), self.global_bias, self.activation, dropout_mask
        )
        user_counts, item_counts = batch.indptr[1:] - batch.indptr[:-1], np.bincount(batch.columns)
        self.user_optimiser.update(
            batch.users, user_rows, negative_gradients.users, user_counts, config
        )
        self.item_optimiser.update(
            batch.items, item_rows, negative_gradients.items, item_counts, config
        )
        return negative_gradients.errors

    def warm_start(self, user_rows: np.ndarray, item_rows: np.ndarray, global_bias: float) -> None:
        """Use previous weights for the leading rows, including rows that now have no rating."""
        for optimiser, rows in ((self.user_optimiser, user_rows), (self.item_optimiser, item_rows)):
            optimiser.weights = np.vstack([rows, optimiser.weights[len(rows) :]])
        self.bias_optimiser.weights[:] = global_bias

    def has_finite_weights(self) -> bool:
        return all(np.isfinite(optimiser.weights.sum()) for optimiser in self.optimisers)

    def copy_weights(self, buffers: list[np.ndarray] | None) -> list[np.ndarray]:
        """Return a copy of the weights, reusing `buffers` from an earlier call if given."""
        buffers = buffers or [np.empty_like(optimiser.weights) for optimiser in self.optimisers]
        for buffer, optimiser in zip(buffers, self.optimisers, strict=True):
            buffer[:] = optimiser.weights
        return buffers

    def restore_weights(self, saved_weights: list[np.ndarray]) -> None:
        for weights, optimiser in zip(saved_weights, self.optimisers, strict=True):
            optimiser.weights[:] = weights

    def compute_holdout_rmse(self, min_target: float, max_target: float) -> float:
        """Return the RMSE on the holdout, with outputs clipped to the range of the targets."""

        def compute_errors(batch: Batch) -> np.ndarray:
            hidden = compute_hidden_layer(self.user_optimiser.weights[batch.users], self.activation)
            users = np.repeat(np.arange(len(hidden)), np.diff(batch.indptr))
            items = batch.items[batch.columns]
            outputs, _ = forward(hidden, users, self.item_optimiser.weights, items, self.activation)
            return batch.targets - np.clip(outputs + self.global_bias, min_target, max_target)

        batch_errors = self.parallel_map(compute_errors, self.schedule.holdout_batches)
        return float(np.sqrt(np.square(np.concatenate(list(batch_errors))).mean()))


def fit_user_row(
    item_rows: np.ndarray,
    targets: np.ndarray,
    regularisation: Regularisation,
    activation: Activation | None,
) -> np.ndarray:
    """Return the user row that minimises the training loss, given one target per item row."""
    from scipy.optimize import minimize  # slow to import

    n_items = len(item_rows)
    penalty = n_items * float(regularisation.compute_row_l2(np.array(n_items)))
    item_rows = item_rows.astype(np.float64)

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        # `weights` is the user row without its constant last column.
        matrix = sparse.csr_array((targets, np.arange(n_items), [0, n_items]), (1, n_items))
        user_row = np.append(weights, 1)[None]
        negative_gradients = backward(user_row, item_rows, matrix, 0, activation, None)
        errors = negative_gradients.errors
        loss = (errors @ errors + penalty * weights @ weights) / 2
        return loss, penalty * weights - negative_gradients.users[0, :-1]

    # Not 0, where the derivative of relu is 0.
    initial_weights = np.full(item_rows.shape[1] - 1, MAX_INITIAL_WEIGHT)
    solution = minimize(compute_loss_and_gradient, initial_weights, jac=True, method="L-BFGS-B")
    return np.append(solution.x, 1).astype(np.float32)
