"""The `BiasedMF` estimator: early stopping, cooldown and prediction."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from nnmf.network import ACTIVATIONS, FACTORS, ITEM_BIAS, USER_BIAS, compute_hidden_layer, forward
from nnmf.optimiser import OptimiserConfig
from nnmf.parallel import ParallelMap, open_parallel_map
from nnmf.ratings import Ratings, compute_mean_and_std, to_index_array, validate_ratings
from nnmf.schedule import Batch, build_schedule
from nnmf.settings import NON_NEGATIVE_INTEGER, OPTIONAL_POSITIVE_INTEGER, Settings
from nnmf.training import Regularisation, Trainer, fit_user_row

MIN_HOLDOUT_RATINGS, MAX_HOLDOUT_RATINGS = 500, 200_000
SMALL_DATA_HOLDOUT_FRACTION = 0.1  # replaces MIN_HOLDOUT_RATINGS if it gives fewer ratings
REFINE_RATE_SCALE = 0.5
DIVERGENCE_RMSE = 3.0  # in standard deviations of the ratings; predicting the mean gives 1


class DivergenceError(ValueError):
    """The training error became too large, or a weight became non-finite."""


class Epoch(NamedTuple):
    """An entry of `BiasedMF.history`. The RMSEs are on the original rating scale."""

    method: str  # "rmsprop", "momentum" or "cooldown"
    training_rmse: float
    validation_rmse: float | None


type EpochCallback = Callable[[Epoch], object]


@dataclass(kw_only=True, eq=False)
class BiasedMF(Settings):
    """Predict a rating as user factors · item factors + user, item and global biases.

    Training runs up to `epochs` epochs at a constant learning rate: the first `rmsprop_epochs`
    with RMSProp and the rest with momentum. It stops when the validation RMSE has not improved
    by `min_improvement` for `patience` epochs, and restores the best weights. It then runs
    `cooldown_epochs` epochs on all ratings, including the holdout, while the learning rate decays
    linearly to 0.

    Ratings are standardised internally, so the same hyperparameters work on any rating scale.
    """

    seed: int = 0
    threads: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        NON_NEGATIVE_INTEGER.validate("seed", self.seed)
        OPTIONAL_POSITIVE_INTEGER.validate("threads", self.threads)

    def fit(
        self,
        users: Any,
        items: Any,
        ratings: Any,
        *,
        validation: tuple[Any, Any, Any] | None = None,
        on_epoch: EpochCallback | None = None,
    ) -> Self:
        """Train from random initial weights. If this fails, the model is left unfitted.

        Args:
            users: The zero-based user index of each rating.
            items: The zero-based item index of each rating.
            ratings: The rating values, on any scale.
            validation: (users, items, ratings) for early stopping, used instead of the holdout.
                The model is never trained on them.
            on_epoch: Called after each epoch with its `history` entry.
        """
        self._mark_unfitted()
        data = validate_ratings(users, items, ratings)
        if validation is None:
            validation_data, holdout_fraction = None, self._get_holdout_fraction(len(data.values))
        else:
            validation_data, holdout_fraction = validate_ratings(*validation, allow_unknown=True), 0
        self.rating_mean, self.rating_std = (
            compute_mean_and_std(data.values) if self.standardise else (0.0, 1.0)
        )
        with open_parallel_map(self.threads) as parallel_map:
            trainer = self._prepare_training(data, holdout_fraction, parallel_map)
            self.user_rows, self.item_rows = trainer.get_rows()
            # The holdout needs at least one cooldown epoch, or it would never be trained on.
            min_cooldown_epochs = 1 if trainer.schedule.holdout_batches else 0
            cooldown_epochs = max(self.cooldown_epochs, min_cooldown_epochs)
            try:
                self._run_constant_rate_epochs(trainer, validation_data, on_epoch)
                self._run_cooldown(trainer, cooldown_epochs, 1, validation_data, on_epoch)
            except BaseException:
                self._mark_unfitted()
                raise
        return self

    def refine(self, users: Any, items: Any, ratings: Any) -> Self:
        """Continue from the current weights with another cooldown, at half the learning rate.

        Pass the previous ratings together with the new ones. The indices of new users and items
        must follow the existing indices. If training fails, the model is left unchanged.
        """
        data = validate_ratings(users, items, ratings)
        refined = copy.copy(self)
        with open_parallel_map(self.threads) as parallel_map:
            trainer = refined._prepare_training(data, 0, parallel_map)
            trainer.warm_start(self.user_rows, self.item_rows, self.global_bias)
            refined.user_rows, refined.item_rows = trainer.get_rows()
            refined._run_cooldown(trainer, max(self.cooldown_epochs, 1), REFINE_RATE_SCALE)
        vars(self).update(vars(refined))
        return self

    def predict(self, users: Any, items: Any, *, clip: bool = True) -> np.ndarray:
        """Predict a rating for each pair of `users` and `items`, which are broadcast together.

        If an index is negative or did not occur in training, only the known biases are used.
        With `clip`, predictions are clipped to the range of the training ratings.
        """
        if not hasattr(self, "user_rows"):
            raise ValueError("This BiasedMF is not fitted. Call fit() before predict().")
        users, items = np.broadcast_arrays(
            to_index_array(users, "users"), to_index_array(items, "items")
        )
        shape, users, items = users.shape, users.ravel(), items.ravel()
        is_known_user = (users >= 0) & (users < len(self.user_rows))
        is_known_item = (items >= 0) & (items < len(self.item_rows))
        outputs = np.zeros(len(users), dtype=np.float32)
        outputs[is_known_user] += self.user_rows[users[is_known_user], USER_BIAS]
        outputs[is_known_item] += self.item_rows[items[is_known_item], ITEM_BIAS]
        is_known_pair = is_known_user & is_known_item
        activation = ACTIVATIONS[self.activation]
        hidden = compute_hidden_layer(self.user_rows, activation)
        outputs[is_known_pair], _ = forward(
            hidden, users[is_known_pair], self.item_rows, items[is_known_pair], activation
        )
        ratings = self._to_ratings(outputs).reshape(shape)
        return ratings.clip(self.min_rating, self.max_rating) if clip else ratings

    def predict_all(self, user_rows: np.ndarray) -> np.ndarray:
        """Return unclipped ratings of all items, with shape (len(user_rows), n_items).

        Args:
            user_rows: Rows of `self.user_rows`, or rows returned by `fold_in`.
        """
        activation = ACTIVATIONS[self.activation]
        outputs = compute_hidden_layer(user_rows, activation) @ self.item_rows.T
        if activation is not None:
            biases = user_rows[:, USER_BIAS, None] + self.item_rows[:, ITEM_BIAS]
            outputs = activation.apply(outputs - biases) + biases
        return self._to_ratings(outputs)

    def fold_in(self, items: Any, ratings: Any) -> np.ndarray:
        """Return a new user's weight row, fitted to `ratings` with all other weights frozen."""
        targets = self._standardise(np.asarray(ratings, dtype=np.float32)) - self.global_bias
        activation = ACTIVATIONS[self.activation]
        return fit_user_row(self.item_rows[items], targets, self._regularisation, activation)

    def state(self) -> dict[str, np.ndarray]:
        """Return the fitted arrays, in the format that `restore` accepts."""
        scalars = np.array(
            [self.rating_mean, self.rating_std, self.min_rating, self.max_rating, self.global_bias]
        )
        return {"user_rows": self.user_rows, "item_rows": self.item_rows, "scalars": scalars}

    def restore(self, state: dict[str, np.ndarray]) -> Self:
        self.user_rows, self.item_rows = state["user_rows"], state["item_rows"]
        self.rating_mean, self.rating_std, self.min_rating, self.max_rating, self.global_bias = (
            state["scalars"].tolist()
        )
        return self

    @property
    def user_factors(self) -> np.ndarray:
        return self.user_rows[FACTORS]

    @property
    def item_factors(self) -> np.ndarray:
        return self.item_rows[FACTORS]

    @property
    def _regularisation(self) -> Regularisation:
        return Regularisation(self.l2, self.l2_power, self.dropout)

    def _mark_unfitted(self) -> None:
        vars(self).pop("user_rows", None)

    def _standardise(self, ratings: np.ndarray) -> np.ndarray:
        return ((ratings - self.rating_mean) / self.rating_std).astype(np.float32, copy=False)

    def _to_ratings(self, outputs: np.ndarray) -> np.ndarray:
        """Add the global bias to `outputs` and undo the standardisation, in place."""
        outputs *= self.rating_std
        outputs += self.rating_mean + self.global_bias * self.rating_std
        return outputs

    def _get_holdout_fraction(self, n_ratings: int) -> float:
        if not (self.patience and self.holdout and self.epochs):
            return 0.0
        min_fraction = min(SMALL_DATA_HOLDOUT_FRACTION, MIN_HOLDOUT_RATINGS / n_ratings)
        return min(max(self.holdout, min_fraction), MAX_HOLDOUT_RATINGS / n_ratings)

    def _prepare_training(
        self, data: Ratings, holdout_fraction: float, parallel_map: ParallelMap
    ) -> Trainer:
        """Reset the rating range and the history, and return a trainer for `data`."""
        self.min_rating, self.max_rating = float(data.values.min()), float(data.values.max())
        self.history: list[Epoch] = []
        self.best_epoch = self.epochs
        rng = np.random.default_rng(self.seed)
        schedule = build_schedule(
            data, self._standardise, self.batch_size, holdout_fraction, rng, parallel_map
        )
        activation = ACTIVATIONS[self.activation]
        return Trainer(schedule, self.dim, activation, self._regularisation, rng, parallel_map)

    def _run_constant_rate_epochs(
        self, trainer: Trainer, validation: Ratings | None, on_epoch: EpochCallback | None
    ) -> None:
        """Train until early stopping or `epochs`, and restore the best weights."""
        best_rmse, best_weights = math.inf, None
        min_improvement, last_improving_epoch = self.resolve_min_improvement(), 0
        target_range = self._standardise(np.array([self.min_rating, self.max_rating]))
        for epoch in range(self.epochs):
            training_rmse = self._train_epoch(trainer, trainer.schedule.steps, epoch)
            if trainer.schedule.holdout_batches:
                rmse: float | None = self.rating_std * trainer.compute_holdout_rmse(*target_range)
            else:
                rmse = self._compute_validation_rmse(validation)
            method = "rmsprop" if epoch < self.rmsprop_epochs else "momentum"
            self._record_epoch(Epoch(method, training_rmse, rmse), on_epoch)
            if rmse is None or not self.patience:
                continue
            if rmse < best_rmse * (1 - min_improvement):
                last_improving_epoch = epoch
            if rmse < best_rmse:
                best_rmse, self.best_epoch = rmse, epoch + 1
                best_weights = trainer.copy_weights(best_weights)
            if epoch - last_improving_epoch >= self.patience:
                break
        if best_weights is not None:
            trainer.restore_weights(best_weights)
            self.global_bias = trainer.global_bias

    def _run_cooldown(
        self,
        trainer: Trainer,
        n_epochs: int,
        rate_scale: float,
        validation: Ratings | None = None,
        on_epoch: EpochCallback | None = None,
    ) -> None:
        """Train on all ratings, while the rate multiplier decays from `rate_scale` to 0."""
        steps = trainer.schedule.steps + [[batch] for batch in trainer.schedule.holdout_batches]
        for index in range(n_epochs):
            start_scale = rate_scale * (1 - index / n_epochs)
            end_scale = rate_scale * (1 - (index + 1) / n_epochs)
            epoch = self.best_epoch + index
            training_rmse = self._train_epoch(trainer, steps, epoch, start_scale, end_scale)
            validation_rmse = self._compute_validation_rmse(validation)
            self._record_epoch(Epoch("cooldown", training_rmse, validation_rmse), on_epoch)

    def _train_epoch(
        self,
        trainer: Trainer,
        steps: list[list[Batch]],
        epoch: int,
        start_scale: float = 1,
        end_scale: float = 1,
    ) -> float:
        """Train for one epoch, and return the training RMSE on the original rating scale.

        The learning rate multiplier changes linearly from `start_scale` to `end_scale`.
        """
        uses_rmsprop = epoch < self.rmsprop_epochs
        rate = self.rmsprop_rate if uses_rmsprop and self.rmsprop_rate else self.learning_rate
        config = OptimiserConfig(
            learning_rate=rate * start_scale,
            momentum=self.momentum,
            uses_rmsprop=uses_rmsprop,
            rmsprop_decay=self.rmsprop_decay,
            rmsprop_damping=self.rmsprop_damping,
            max_row_count=self.crowd,
        )
        rmse = trainer.train_epoch(steps, config, rate * end_scale)
        target_scale = 1 if self.standardise else max(abs(self.min_rating), abs(self.max_rating))
        if not (rmse < DIVERGENCE_RMSE * target_scale and trainer.has_finite_weights()):
            raise DivergenceError(
                f"Training diverged in epoch {len(self.history) + 1}. Decrease learning_rate "
                f"(currently {self.learning_rate}) or momentum (currently {self.momentum})."
            )
        self.global_bias = trainer.global_bias
        return self.rating_std * rmse

    def _compute_validation_rmse(self, validation: Ratings | None) -> float | None:
        if validation is None:
            return None
        errors = self.predict(validation.users, validation.items) - validation.values
        return float(np.sqrt(np.mean(errors**2, dtype=float)))

    def _record_epoch(self, epoch: Epoch, on_epoch: EpochCallback | None) -> None:
        self.history.append(epoch)
        if on_epoch is not None:
            on_epoch(epoch)
