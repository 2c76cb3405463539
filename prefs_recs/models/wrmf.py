"""WRMF: weighted matrix factorisation by alternating least squares."""

from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from prefs_recs.calibration.coordinate_search import Params, run_coordinate_search
from prefs_recs.calibration.early_stopping import EarlyStopping, Weights
from prefs_recs.calibration.holdout import ScoreRows, ValidationEvaluator
from prefs_recs.data.csr import iter_rows
from prefs_recs.data.interactions import Interactions
from prefs_recs.embedding.warm_start import FineTuningSchedule
from prefs_recs.models.base import Recommender
from prefs_recs.models.common.factors import FactorMixin, Factors
from prefs_recs.models.common.implicit_solver import run_implicit_solver, to_factors
from prefs_recs.models.epochs import EarlyStoppingParams
from prefs_recs.models.hyperparameters import Range, define_param, model_params
from prefs_recs.runtime.arrays import Array
from prefs_recs.runtime.errors import import_dependency
from prefs_recs.runtime.progress import name_phase
from prefs_recs.runtime.resources import resolve_thread_count
from prefs_recs.runtime.threads import limit_blas_threads
from prefs_recs.runtime.validation import (
    validate_non_negative,
    validate_positive,
    validate_positive_int,
)

L2_MULTIPLIERS = (0.2, 0.4, 0.7, 1, 1.35, 1.8, 2.4, 3.2)  # of the derived default
PROXY_DIM = 64
PROXY_EPOCHS = 6
MIN_WARM_START_EPOCHS = 2
PEAK_BYTES_PER_FACTOR = 16
PEAK_BYTES_PER_INTERACTION = 24


@model_params
class WRMF(FactorMixin, EarlyStoppingParams, Recommender, built_in=True):
    """Weighted matrix factorisation (Hu, Koren and Volinsky 2008), solved by `implicit`.

    It minimises Σ c (p - x·y)² + l2 (|X|² + |Y|²) over all pairs. The preference p is 1 for a
    liked item and 0 otherwise, and the confidence c is 1 + alpha × weight. Unless it is given,
    `l2` is chosen on a holdout.
    """

    dim: int | None = define_param(
        default=None, validator=validate_positive_int, doc="The number of factors."
    )
    epochs: int = define_param(
        default=15,
        validator=validate_positive_int,
        doc="The number of iterations of alternating least squares.",
    )
    alpha: float | None = define_param(
        default=None, validator=validate_non_negative, doc="The confidence per unit of weight."
    )
    l2: float | None = define_param(
        default=None, validator=validate_positive, doc="The L2 penalty on the factors."
    )

    name = "wrmf"
    collaborative = True
    fixed_trend_params: ClassVar[dict[str, Any]] = {"link": "linear"}
    memory_advice = "Use a lower value for dim."

    def learn(self, data: Interactions) -> None:
        epochs, initial_factors = self._get_epoch_count(), None
        # Alternating least squares has no gradient noise to average out.
        if stopping := self._create_early_stopping(
            self._create_validation_scorer, averages_weights=False
        ):
            self._solve(stopping.holdout.train, self.resolved, stopping=stopping)
            weights = self._finish_early_stopping(stopping)
            epochs, initial_factors = (
                MIN_WARM_START_EPOCHS,
                to_factors(weights, self.get_compute_device()),
            )
        self.factors = self._solve(data, self.resolved | {"epochs": epochs}, initial_factors)

    def learn_more(self, data: Interactions, before: Interactions) -> None:
        epochs = FineTuningSchedule.from_update(data, before).scale_epochs(self._get_epoch_count())
        params = self.resolved | {"epochs": max(MIN_WARM_START_EPOCHS, epochs)}
        self.factors = self._solve(data, params, self.factors.extend(data, self.seed))

    def score_profiles(self, ratings: sparse.csr_array) -> Array:
        return self.factors.score(self.fold_in(ratings))

    def compute_confidences(self, weights: sparse.csr_array) -> sparse.csr_matrix:
        values = 1 + np.float32(self.resolved["alpha"]) * weights.data
        return sparse.csr_matrix((values, weights.indices, weights.indptr), weights.shape)

    def fold_in(self, ratings: sparse.csr_array) -> np.ndarray:
        """Solve for the factors of cold-start users, with the item factors fixed."""
        gram = self.factors.item_gram
        regularised_gram = gram + self.resolved["l2"] * np.eye(len(gram))
        user_factors = []
        for items, confidences in iter_rows(self.compute_confidences(self.data.weigh(ratings))):
            columns = self.factors.item_columns[:, items]
            normal_matrix = regularised_gram + (columns * (confidences - 1)) @ columns.T
            user_factors.append(np.linalg.solve(normal_matrix, columns @ confidences))
        return np.array(user_factors)

    def derived_settings(self, data: Interactions) -> dict[str, Any]:
        # These constants were tuned on validation splits.
        # Sparser data has more zeros, so each positive needs more confidence.
        alpha = 0.5 / data.density**0.62 if self.alpha is None else self.alpha
        # All factors shrink to 0 once l2 exceeds the largest singular value of the confidences.
        # That value is at least half of this estimate, which a random matrix would roughly have.
        sum_of_squares = np.square(1 + alpha * data.weights.data, dtype=float).sum() or 1
        noise_norm = np.sqrt(sum_of_squares / data.n_users) + np.sqrt(sum_of_squares / data.n_items)
        # Sparse data has many small clusters, which need more factors if the cost allows it.
        sparse_dim = 256 if len(data) < 5e6 else 128
        dim = 64 if data.density > 0.02 else sparse_dim
        return {"dim": dim, "alpha": alpha, "l2": float(0.45 * noise_norm)}

    def probe_settings(self) -> dict[str, Any]:
        return {"epochs": max(1, self._get_epoch_count() // 3), "l2": self.resolved["l2"]}

    def search_space(self) -> dict[str, Any]:
        return {
            "dim": Range(16, 512, log=True),
            "alpha": Range(0.3, 300.0, log=True),
            "l2": Range(1.0, 1000.0, log=True),
        }

    def memory_needed(self, data: Interactions) -> float:
        dim = self.resolved["dim"]
        factor_count = dim * (data.n_users + data.n_items + dim)
        return PEAK_BYTES_PER_FACTOR * factor_count + PEAK_BYTES_PER_INTERACTION * len(data)

    def _calibrate_params(self, data: Interactions) -> dict[str, Any]:
        """The best `l2` barely depends on `dim`, so small, warm-started models can find it."""
        if self.l2 is not None or not (holdout := self._create_holdout(data)):
            return {}
        initial_l2 = self.resolved["l2"]
        proxy_params = {"dim": min(self.resolved["dim"], PROXY_DIM), "l2": initial_l2}
        grids = {"l2": [initial_l2 * multiplier for multiplier in L2_MULTIPLIERS]}

        def evaluate_params(params: Params) -> np.ndarray:
            params = proxy_params | params | {"epochs": PROXY_EPOCHS // 2}
            factors = self._solve(holdout.train, params, initial_factors)
            return holdout.evaluate(_create_row_scorer(holdout, factors))

        with name_phase("Choosing hyperparameters"):
            initial_factors = self._solve(holdout.train, proxy_params | {"epochs": PROXY_EPOCHS})
            return run_coordinate_search(evaluate_params, {"l2": initial_l2}, grids)

    def _create_validation_scorer(
        self, holdout: ValidationEvaluator, weights: Weights
    ) -> ScoreRows:
        return _create_row_scorer(holdout, to_factors(weights, self.get_compute_device()))

    def _solve(
        self,
        data: Interactions,
        params: Params,
        initial_factors: Factors | None = None,
        stopping: EarlyStopping | None = None,
    ) -> Factors:
        als = import_dependency("implicit.cpu.als")
        with limit_blas_threads(1):  # implicit runs its own threads
            solver = als.AlternatingLeastSquares(
                factors=params["dim"],
                regularization=params["l2"],
                iterations=params["epochs"],
                num_threads=resolve_thread_count(self.threads),
                random_state=int(self.seed),
            )
            return run_implicit_solver(
                solver,
                self.compute_confidences(data.weights),
                initial_factors,
                self.get_compute_device(),
                divergence_message=f"Training {self.spec} diverged. Lower alpha or raise l2.",
                stopping=stopping,
            )


def _create_row_scorer(holdout: ValidationEvaluator, factors: Factors) -> ScoreRows:
    return lambda rows: factors.score(factors.user_factors[holdout.users[rows]])
