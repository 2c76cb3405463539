"""The adapter between the standalone `nnmf` package and the `Recommender` interface."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import numpy as np
from scipy import sparse

import nnmf
from prefs_recs.calibration.holdout import HOLDOUT_FRACTION, MIN_HOLDOUT_PAIRS
from prefs_recs.data.csr import iter_rows
from prefs_recs.data.interactions import Interactions
from prefs_recs.models.base import Recommender
from prefs_recs.models.epochs import EarlyStoppingParams
from prefs_recs.models.hyperparameters import Range, model_params
from prefs_recs.runtime.arrays import Array
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.progress import track_progress
from prefs_recs.runtime.resources import resolve_thread_count

PEAK_BYTES_PER_WEIGHT = 16
PEAK_BYTES_PER_RATING = 20
MISSING_RMSE = -1  # replaces NaN in the saved state, which must be finite


@model_params
class NNMF(EarlyStoppingParams, Recommender, nnmf.Settings, built_in=True):
    """A biased factorisation network that predicts ratings. With dim=0 it has only biases."""

    name = "nnmf"
    trend_policy = "never"
    history_policy = "never"
    feature_usage = "none"
    memory_advice = "Use a lower value for dim."

    def __post_init__(self) -> None:
        super().__post_init__()
        with _translate_errors(ValueError):
            nnmf.Settings.__post_init__(self)
        if (rounds := self.early_stopping_rounds) is None:
            return
        if self.patience not in (nnmf.Settings.patience, rounds):
            raise PrefsError(
                f"early_stopping_rounds={rounds} contradicts patience={self.patience}, which has "
                "the same meaning. Omit one of them."
            )
        if not (self.holdout and self.epochs):
            raise PrefsError("early_stopping_rounds needs holdout and epochs above 0.")

    def learn(self, data: Interactions) -> None:
        if self._needs_early_stopping() and HOLDOUT_FRACTION * len(data) < MIN_HOLDOUT_PAIRS:
            self._skip_early_stopping()
        # The package has its own holdout and stopping rule, which `patience` controls.
        if stops_early := self._needs_early_stopping():
            self._extend_fitted_state({"patience": self.early_stopping_rounds})
        pairs, max_epochs = data.get_pairs(), self.epochs + self.cooldown_epochs
        with (
            _translate_errors(nnmf.DivergenceError),
            track_progress("Training", max_epochs) as advance,
        ):
            network = self._create_network()
            self.network = network.fit(pairs.users, pairs.items, pairs.values, on_epoch=advance)
        # One row for the training RMSE and one for the holdout RMSE, with a column for each epoch.
        self.rmse_history = np.array([epoch[1:] for epoch in self.network.history], dtype=float).T
        if stops_early:
            epoch_count = int(np.isfinite(self.rmse_history[1]).sum())
            self._record_best_epoch(self.network.best_epoch, epoch_count)

    def learn_more(self, data: Interactions, before: Interactions) -> None:
        pairs, network = data.get_pairs(), self._create_network().restore(self.network.state())
        with _translate_errors(nnmf.DivergenceError):
            self.network = network.refine(pairs.users, pairs.items, pairs.values)

    def score(self, users: np.ndarray) -> Array:
        return self.network.predict_all(self.network.user_rows[users])

    def score_profiles(self, ratings: sparse.csr_array) -> Array:
        user_rows = [self.network.fold_in(items, values) for items, values in iter_rows(ratings)]
        return self.network.predict_all(np.array(user_rows))

    def predict_ratings(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.network.predict(users, items)

    def vectors(self, side: str) -> Array:
        if self.resolved["dim"] == 0:
            return super().vectors(side)
        return self.network.user_factors if side == "user" else self.network.item_factors

    def state(self) -> dict[str, Array]:
        return self.network.state() | {"errors": np.nan_to_num(self.rmse_history, nan=MISSING_RMSE)}

    def restore(self, state: dict[str, Array]) -> None:
        self.network = self._create_network().restore(state)
        self.rmse_history = state["errors"]

    def derived_settings(self, data: Interactions) -> dict[str, Any]:
        return {
            "batch_size": nnmf.get_default_batch_size(len(data)),
            "min_improvement": 0 if self.early_stopping_rounds else self.resolve_min_improvement(),
        }

    def learning_curve(self) -> dict[str, list[float]]:
        holdout_name = "validation RMSE" if self.resolved.get("best_epoch") else "holdout RMSE"
        series = zip(("training RMSE", holdout_name), self.rmse_history, strict=True)
        curves = {name: errors[errors >= 0].tolist() for name, errors in series}
        return {name: curve for name, curve in curves.items() if curve}

    def search_space(self) -> dict[str, Any]:
        return {
            "dim": Range(16, 400, log=True),
            "l2": Range(0.015, 0.2, log=True),
            "l2_power": Range(0.0, 0.7),
            "learning_rate": Range(0.004, 0.02, log=True),
            "rmsprop_rate": Range(0.002, 0.015, log=True),
        }

    def memory_needed(self, data: Interactions) -> float:
        weight_count = (self.dim + 2) * (data.n_users + data.n_items)  # factors and biases
        return PEAK_BYTES_PER_WEIGHT * weight_count + PEAK_BYTES_PER_RATING * len(data)

    def _create_network(self) -> nnmf.BiasedMF:
        resolved = self.resolved
        params = {field.name: resolved[field.name] for field in fields(nnmf.Settings)}
        return nnmf.BiasedMF(**params, seed=self.seed, threads=resolve_thread_count(self.threads))


@contextmanager
def _translate_errors(error_type: type[Exception]) -> Iterator[None]:
    """Re-raise as `PrefsError`, which the standalone package cannot import."""
    try:
        yield
    except error_type as error:
        raise PrefsError(str(error)) from error
