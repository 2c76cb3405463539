"""Runs a solver of the `implicit` library, which `wrmf` and `bpr` are built on."""

from contextlib import suppress
from typing import Any

from scipy import sparse

from prefs_recs.calibration.early_stopping import EarlyStopping, Weights
from prefs_recs.models.common.factors import Factors
from prefs_recs.runtime.device import Device
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.progress import track_progress


class _StopTraining(Exception):
    """Ends `fit` from its callback, whose return value `implicit` ignores."""


def to_factors(weights: Weights, device: Device) -> Factors:
    """Convert the weights that `run_implicit_solver` gives to early stopping."""
    return Factors(weights["user_factors"], weights["item_factors"].T, device)


def run_implicit_solver(
    solver: Any,
    matrix: sparse.csr_matrix,
    initial_factors: Factors | None,
    device: Device,
    divergence_message: str,
    stopping: EarlyStopping | None = None,
) -> Factors:
    """Fit `solver` to a users × items matrix, from `initial_factors` if they are given."""
    from implicit.recommender_base import ModelFitError

    def get_weights() -> Weights:
        return {"user_factors": solver.user_factors, "item_factors": solver.item_factors}

    def finish_epoch(epoch_index: int, *_: Any) -> None:
        advance()
        if stopping and stopping.record_epoch(epoch_index, get_weights()):
            raise _StopTraining

    if initial_factors is not None:
        # The solver writes to these arrays.
        solver.user_factors = initial_factors.user_factors.copy()
        solver.item_factors = initial_factors.item_columns.T.copy()
    try:
        with track_progress("Training", solver.iterations) as advance, suppress(_StopTraining):
            solver.fit(matrix, show_progress=False, callback=finish_epoch)
    except ModelFitError as error:
        raise PrefsError(divergence_message) from error
    return to_factors(get_weights(), device)
