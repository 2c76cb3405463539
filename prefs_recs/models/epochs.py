"""`early_stopping_rounds` for the models that train by epochs, built-in or plugin."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from prefs_recs.calibration.early_stopping import EarlyStopping, Weights
from prefs_recs.calibration.holdout import (
    MIN_HOLDOUT_PAIRS,
    ScoreRows,
    ValidationEvaluator,
    compute_holdout_size,
    create_last_event_holdout,
    create_random_holdout,
)
from prefs_recs.data.interactions import Interactions
from prefs_recs.inference.scorer import Scorer
from prefs_recs.models.configurable import ConfigurableModel
from prefs_recs.models.hyperparameters import define_param, model_params
from prefs_recs.runtime.errors import PrefsError, logger
from prefs_recs.runtime.validation import validate_positive_int

# Stored among the resolved hyperparameters, but not part of `Recommender.resolved`.
VALIDATION_CURVE_KEY = "validation_curve"
# Every epoch ranks all items for the holdout's users, so its size follows the cost of an epoch.
VALIDATION_FRACTION = 0.01
FINE_TUNING_FRACTION = 0.1  # of the best epoch: the epochs on all data in `iter_epochs`


@model_params
class EarlyStoppingParams(ConfigurableModel):
    early_stopping_rounds: int | None = define_param(
        default=None,
        validator=validate_positive_int,
        doc="Stop after this many epochs without improvement on a holdout of the training data, "
        "and restore the best epoch. epochs is then the maximum.",
    )

    def settings(self) -> dict[str, Any]:
        """Return each hyperparameter's value as it was given, or its default."""
        settings = super().settings()
        if self.early_stopping_rounds is None:  # it means no early stopping, not a derived value
            settings.pop("early_stopping_rounds", None)
        return settings


class EpochMixin(ConfigurableModel):
    """Runs `EarlyStopping` once in a fit, and stores its result with the model."""

    if TYPE_CHECKING:  # `Recommender` implements these
        _fitted_state: Any

        def create_scorer(self) -> Scorer: ...
        def _extend_fitted_state(self, resolved: dict[str, Any], **components: Any) -> None: ...
        def _record_chosen_params(self, names: Iterable[str]) -> None: ...

    def iter_epochs(self, epochs: int) -> Iterator[Interactions]:
        """Yield the training data once for each epoch of `learn`, with early stopping.

        If the hyperparameter `early_stopping_rounds` is set, the data lacks a holdout, on which
        `score` is validated after each epoch. The best epoch's `state` is then restored, and a
        tenth as many epochs follow on all data. User and item indices are the same throughout.

        Args:
            epochs: The maximum number of epochs before the best one is restored.
        """

        def create_scorer(holdout: ValidationEvaluator, _: Weights) -> ScoreRows:
            return lambda rows: self.create_scorer().score_users(holdout.users[rows])

        data = self.data
        stopping = self._create_early_stopping(create_scorer, averages_weights=False)
        if stopping is None or epochs < 1:
            yield from [data] * min(epochs, self.resolved.get("best_epoch") or epochs)
            return
        if not self.supports("state"):
            raise PrefsError(
                f"early_stopping_rounds cannot restore the best epoch of {self.spec}, which has no "
                "state() method. Implement state(), or omit early_stopping_rounds."
            )
        # `score` may read `self.data`, which must not contain the holdout.
        self._extend_fitted_state({}, data=stopping.holdout.train)
        try:
            for epoch_index in range(epochs):
                yield stopping.holdout.train
                if stopping.record_epoch(epoch_index, self.state()):
                    break
        finally:
            self._extend_fitted_state({}, data=data)
        self.restore(self._finish_early_stopping(stopping))
        yield from [data] * max(1, round(FINE_TUNING_FRACTION * stopping.best_epoch))

    def learning_curve(self) -> dict[str, list[float]]:
        """Return named series with one value for each epoch.

        The default is the validation curve of early stopping, if it ran.
        """
        curve = self._fitted_state and self._fitted_state.resolved.get(VALIDATION_CURVE_KEY)
        return {"validation log-AUC": list(curve)} if curve else {}

    def _get_epoch_count(self) -> int:
        """Return the length of a training run, on which proxy models and updates base theirs."""
        return int(self.resolved.get("best_epoch") or self.resolved["epochs"])

    def _get_fixed_epoch_settings(self) -> dict[str, Any]:
        """Return the hyperparameter changes with which a proxy model skips early stopping."""
        resolved = self.resolved
        if "best_epoch" not in resolved:
            return {}
        changes = {"epochs": self._get_epoch_count()} if "epochs" in resolved else {}
        return {"early_stopping_rounds": None, **changes}

    def _needs_early_stopping(self) -> bool:
        """Return whether it is requested and has not run. An update inherits "best_epoch"."""
        resolved = self.resolved
        return resolved.get("early_stopping_rounds") is not None and "best_epoch" not in resolved

    def _create_early_stopping(
        self,
        create_scorer: Callable[[ValidationEvaluator, Weights], ScoreRows],
        holdout: ValidationEvaluator | None = None,
        averages_weights: bool = True,
        min_epochs: int = 1,
    ) -> EarlyStopping | None:
        """Return None if training must run all of its epochs. `holdout` replaces a new one."""
        if not self._needs_early_stopping():
            return None
        rounds = self.resolved["early_stopping_rounds"]
        validate_positive_int("early_stopping_rounds", rounds)  # a plugin declares no validator
        is_sequential = self.supports("score_session") and self.data.times is not None
        create_holdout = create_last_event_holdout if is_sequential else create_random_holdout
        size = compute_holdout_size(self.data, VALIDATION_FRACTION)
        holdout = holdout or create_holdout(self.data, self.seed, self.get_compute_device(), size)
        if holdout:
            return EarlyStopping(holdout, rounds, create_scorer, averages_weights, min_epochs)
        self._skip_early_stopping()
        return None

    def _skip_early_stopping(self) -> None:
        logger.warning(
            "early_stopping_rounds is ignored for %s: the data is too small for a holdout of %d "
            "pairs.",
            self.spec,
            MIN_HOLDOUT_PAIRS,
        )
        self._extend_fitted_state({"best_epoch": None})

    def _finish_early_stopping(self, stopping: EarlyStopping) -> Weights:
        """Store the curve and the best epoch, and return that epoch's weights."""
        self._extend_fitted_state({VALIDATION_CURVE_KEY: stopping.curve})
        self._record_best_epoch(stopping.best_epoch, len(stopping.curve))
        return stopping.best_weights

    def _record_best_epoch(self, best_epoch: int, epoch_count: int) -> None:
        logger.info("Early stopping: the best epoch is %d of %d.", best_epoch, epoch_count)
        self._extend_fitted_state({"best_epoch": best_epoch})
        self._record_chosen_params(["best_epoch"])
