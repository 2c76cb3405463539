"""BPR: matrix factorisation with a pairwise ranking loss."""

from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from prefs_recs.calibration.early_stopping import EarlyStopping, Weights
from prefs_recs.calibration.holdout import ScoreRows, ValidationEvaluator
from prefs_recs.data.interactions import Interactions
from prefs_recs.embedding.warm_start import FineTuningSchedule
from prefs_recs.models.base import Recommender
from prefs_recs.models.common.factors import FactorMixin, Factors
from prefs_recs.models.common.implicit_solver import run_implicit_solver, to_factors
from prefs_recs.models.epochs import EarlyStoppingParams
from prefs_recs.models.hyperparameters import Range, define_param, model_params
from prefs_recs.retrieval.knn import normalise_rows
from prefs_recs.runtime.arrays import Array
from prefs_recs.runtime.errors import import_dependency
from prefs_recs.runtime.resources import resolve_thread_count
from prefs_recs.runtime.validation import (
    validate_non_negative,
    validate_positive,
    validate_positive_int,
)

MIN_EPOCHS = 20  # the factors start near 0, and the first epochs can rank worse than the prior
NORM_SAMPLE_USERS = 1000
POST_STOPPING_RATE_FRACTION = 0.5  # of the run on all data that follows early stopping
PEAK_BYTES_PER_FACTOR = 12
PEAK_BYTES_PER_INTERACTION = 24


@model_params
class BPR(FactorMixin, EarlyStoppingParams, Recommender, built_in=True):
    """Bayesian personalised ranking (Rendle et al. 2009), trained by `implicit`.

    It learns to score a liked item above a sampled negative. `implicit` samples negatives by
    popularity, which removes popularity from the scores, so prior_power × log count(i) is added.
    The result is reproducible only on one thread.
    """

    dim: int | None = define_param(
        default=None, validator=validate_positive_int, doc="The number of factors."
    )
    epochs: int | None = define_param(
        default=None, validator=validate_positive_int, doc="The number of passes over the data."
    )
    learning_rate: float = define_param(
        default=0.05, validator=validate_positive, doc="The step size."
    )
    l2: float | None = define_param(
        default=None, validator=validate_non_negative, doc="The L2 penalty on the factors."
    )
    prior_power: float | None = define_param(
        default=None,
        validator=validate_non_negative,
        doc="The weight of log popularity in the score. 0 gives implicit's own scores.",
    )

    name = "bpr"
    collaborative = True
    fixed_trend_params: ClassVar[dict[str, Any]] = {"link": "log"}
    memory_advice = "Use a lower value for dim."

    def learn(self, data: Interactions) -> None:
        stopping = self._create_early_stopping(
            self._create_validation_scorer, min_epochs=MIN_EPOCHS
        )
        if stopping is None:
            self.factors = self._train(data, self._get_epoch_count())
            return
        self._train(stopping.holdout.train, self.resolved["epochs"], stopping=stopping)
        factors = to_factors(self._finish_early_stopping(stopping), self.get_compute_device())
        self.factors = self._train(data, stopping.best_epoch, factors, POST_STOPPING_RATE_FRACTION)

    def learn_more(self, data: Interactions, before: Interactions) -> None:
        epochs = FineTuningSchedule.from_update(data, before).scale_epochs(self._get_epoch_count())
        initial_factors = self.factors.extend(data, self.seed)
        initial_factors.user_factors[:, -1] = 1  # the constant that multiplies the item bias
        self.factors = self._train(data, epochs, initial_factors)

    def score(self, users: np.ndarray) -> Array:
        return self._add_popularity(super().score(users), self.data)

    def score_profiles(self, ratings: sparse.csr_array) -> Array:
        """A cold-start user's vector is the sum of their items', scaled to a typical length."""
        typical_norm = np.linalg.norm(self.vectors("user")[:NORM_SAMPLE_USERS], axis=1).mean()
        vectors = typical_norm * normalise_rows(self.data.weigh(ratings) @ self.vectors("item"))
        scores = self.factors.score(np.column_stack([vectors, np.ones(len(vectors))]))
        return self._add_popularity(scores, self.data)

    def get_factor_model(self) -> None:
        return None  # the popularity term is not among the factors

    def vectors(self, side: str) -> Array:
        return super().vectors(side)[:, :-1]  # the last factor is the item bias

    def derived_settings(self, data: Interactions) -> dict[str, Any]:
        # These constants were tuned on validation splits. Dense or small data needs a larger l2.
        density_factor = data.density_factor
        small_data_factor = float(np.clip((5e5 / len(data)) ** 0.25, 0.7, 4))
        return {
            "dim": 64 if density_factor > 0.5 else 128,
            "epochs": round(np.clip(1e8 / len(data), MIN_EPOCHS, 300)),
            "l2": 0.003 + 0.02 * density_factor**1.3 * small_data_factor,
            "prior_power": min(1, (0.4 + 0.6 * density_factor) * data.short_profile_factor),
        }

    def probe_settings(self) -> dict[str, Any]:
        return {"epochs": max(1, self._get_epoch_count() // 3)}

    def search_space(self) -> dict[str, Any]:
        return {
            "dim": Range(16, 512, log=True),
            "epochs": Range(30, 600, log=True),
            "learning_rate": Range(0.005, 0.2, log=True),
            "l2": Range(0.0003, 0.1, log=True),
            "prior_power": Range(0.0, 1.5),
        }

    def memory_needed(self, data: Interactions) -> float:
        factor_count = (self.resolved["dim"] + 1) * (data.n_users + data.n_items)
        return PEAK_BYTES_PER_FACTOR * factor_count + PEAK_BYTES_PER_INTERACTION * len(data)

    def _create_validation_scorer(
        self, holdout: ValidationEvaluator, weights: Weights
    ) -> ScoreRows:
        factors = to_factors(weights, self.get_compute_device())
        user_factors = factors.user_factors[holdout.users]
        return lambda rows: self._add_popularity(factors.score(user_factors[rows]), holdout.train)

    def _add_popularity(self, scores: Array, data: Interactions) -> Array:
        log_prior = self.resolved["prior_power"] * np.log(data.item_counts + 0.1)
        scores += np.asarray(log_prior.astype(np.float32), like=scores)
        return scores

    def _train(
        self,
        data: Interactions,
        epochs: int,
        initial_factors: Factors | None = None,
        rate_fraction: float = 1,
        stopping: EarlyStopping | None = None,
    ) -> Factors:
        params = self.resolved
        solver = import_dependency("implicit.cpu.bpr").BayesianPersonalizedRanking(
            factors=params["dim"],
            learning_rate=rate_fraction * params["learning_rate"],
            regularization=params["l2"],
            iterations=epochs if data.weights.nnz else 0,
            num_threads=resolve_thread_count(self.threads),
            random_state=int(self.seed),
        )
        return run_implicit_solver(
            solver,
            sparse.csr_matrix(data.weights),
            initial_factors,
            self.get_compute_device(),
            divergence_message=f"Training {self.spec} diverged. Lower learning_rate.",
            stopping=stopping,
        )
