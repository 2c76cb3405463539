"""Early stopping: the validation curve of a training run, and the weights of its best epoch."""

from collections.abc import Callable

import numpy as np

from prefs_recs.calibration.holdout import ScoreRows, ValidationEvaluator
from prefs_recs.runtime.arrays import Array, is_all_finite

# Epoch t has a weight of about t ** AVERAGING_POWER in the average (Shamir and Zhang 2013).
AVERAGING_POWER = 3

type Weights = dict[str, Array]


class EarlyStopping:
    """Validates each epoch, until `rounds` consecutive epochs have not improved on the best.

    Args:
        create_scorer: Returns the function that scores slices of `holdout.users` with some weights.
        averages_weights: Whether to validate and keep a running average of the weights. The raw
            weights of SGD are noisy until its learning rate has decayed, so their curve is too low
            and has spurious maxima.
        min_epochs: The number of epochs before training can stop.

    Attributes:
        curve: The mean validation log-AUC of each epoch.
        best_weights: The weights that gave the maximum of `curve`.
    """

    def __init__(
        self,
        holdout: ValidationEvaluator,
        rounds: int,
        create_scorer: Callable[[ValidationEvaluator, Weights], ScoreRows],
        averages_weights: bool,
        min_epochs: int,
    ) -> None:
        self.holdout = holdout
        self.curve: list[float] = []
        self.best_weights: Weights = {}
        self._latest_weights: Weights = {}
        self._rounds = rounds
        self._min_epochs = min_epochs
        self._create_scorer = create_scorer
        self._averages_weights = averages_weights

    @property
    def best_epoch(self) -> int:
        """The first epoch with the highest log-AUC, counted from 1."""
        return int(np.argmax(self.curve)) + 1

    def record_epoch(self, epoch_index: int, weights: Weights) -> bool:
        """Validate a copy of `weights`, and return whether training should stop.

        An `epoch_index` of 0 starts a new curve, as after a restart at a lower learning rate.
        """
        del self.curve[epoch_index:]
        if self._averages_weights and epoch_index:
            rate = (AVERAGING_POWER + 1) / (AVERAGING_POWER + 1 + epoch_index)
            with np.errstate(invalid="ignore", over="ignore"):  # the trainer reports divergence
                weights = {
                    name: average + rate * (weights[name] - average)
                    for name, average in self._latest_weights.items()
                }
        else:
            weights = {name: array.copy() for name, array in weights.items()}
        self._latest_weights = weights
        self.curve.append(self._compute_metric(weights))
        if self.best_epoch == len(self.curve):
            self.best_weights = weights
        return len(self.curve) >= max(self.best_epoch + self._rounds, self._min_epochs)

    def _compute_metric(self, weights: Weights) -> float:
        if not all(map(is_all_finite, weights.values())):
            return 0
        score_rows = self._create_scorer(self.holdout, weights)
        return float(self.holdout.compute_log_auc(score_rows).mean())
