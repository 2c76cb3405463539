"""PRIN: probabilistic ranking with the user-side CBOW network (Landin et al.)."""

from functools import cache, partial
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from prefs_recs.calibration.coordinate_search import ParamGrids, Params, run_coordinate_search
from prefs_recs.calibration.early_stopping import Weights
from prefs_recs.calibration.half_life import resolve_half_life
from prefs_recs.calibration.holdout import ScoreRows, ValidationEvaluator
from prefs_recs.data.interactions import Interactions
from prefs_recs.embedding.fold_in import FoldInSolver, compute_fold_in_offsets
from prefs_recs.embedding.log_partition import MAX_EXACT_PARTITION_USERS
from prefs_recs.embedding.network import NetworkWeights
from prefs_recs.models.cbow import CBOW
from prefs_recs.models.common.factors import FactorMixin, Factors
from prefs_recs.models.common.priors import compute_log_prior, validate_prior
from prefs_recs.models.hyperparameters import Range, define_param, model_params
from prefs_recs.runtime.arrays import Array
from prefs_recs.runtime.errors import logger
from prefs_recs.runtime.validation import validate_non_negative

PARAM_GRIDS = {
    "prior_power": (0.4, 0.55, 0.7, 0.85, 1, 1.15, 1.3, 1.5),
    "temperature": (0.7, 0.85, 1, 1.2, 1.4, 1.7, 2),
}
# The two hyperparameters trade off, so the default has neighbours that are equally good on the
# holdout. This is a one-sided test at 5% for its four neighbours together.
MIN_Z_SCORE = 2.24

# A user's factors are [output embedding, bias, 1], and an item's are
# [hidden layer, 1, prior term - log-partition]. Their dot product is the score.
_EMBEDDING_FACTORS = slice(-2)
_USER_BIAS_FACTOR = -2


@model_params
class PRIN(FactorMixin, CBOW, built_in=True):
    """Bayes' rule applied to the user-side network's p(user | item).

    score(u, i) = log p(u | i) + prior_power × log p(i). Unless they are given, `prior_power` and
    `temperature` are chosen on a holdout. Any other hyperparameter that is None is derived from
    the data. After `fit`, `resolved` has its value.
    """

    prior: str | dict[Any, float] | None = define_param(
        default=None,
        validator=validate_prior,
        doc="p(i): uniform, frequency, rating-sum, pagerank, katz, hits, or weights by item id.",
    )
    prior_power: float | None = define_param(
        default=None,
        validator=validate_non_negative,
        doc="The exponent of the prior. Lower values favour less popular items.",
    )

    name = "prin"
    fixed_trend_params: ClassVar[dict[str, Any]] = {"link": "log"}

    def learn(self, data: Interactions) -> None:
        self._set_network(self._get_trained_network(data), data)

    def learn_more(self, data: Interactions, before: Interactions) -> None:
        if self.inputs is None:
            logger.info("The model file has no input embeddings, so this update refits the model.")
            self.learn(data)
            return
        biases = self.factors.user_factors[:, _USER_BIAS_FACTOR]
        network = NetworkWeights(self.inputs, self.fold_in.outputs, biases)
        self._set_network(self._warm_start_network(network, self.fold_in, before), data)

    def score_profiles(self, ratings: sparse.csr_array) -> Array:
        """A user's bias does not affect their ranking, so a cold-start user's is 0."""
        outputs = self.fold_in(self.data.weigh(ratings))
        return self.factors.score(np.hstack([outputs, np.tile([0, 1], (len(outputs), 1))]))

    def vectors(self, side: str) -> Array:
        vectors = super().vectors(side)[:, _EMBEDDING_FACTORS]
        return vectors - vectors.mean(axis=0)

    def state(self) -> dict[str, Array]:
        state = super().state() | {"offsets": self.fold_in.offsets, "losses": self.losses}
        return state if self.inputs is None else state | {"inputs": self.inputs}

    def restore(self, state: dict[str, Array]) -> None:
        super().restore(state)
        self.losses = state["losses"]
        # Only updates need the input embeddings, which model format 1 does not store.
        self.inputs: np.ndarray | None = state.get("inputs")
        self.fold_in = self._create_fold_in_solver(state["offsets"])

    def derived_settings(self, data: Interactions) -> dict[str, Any]:
        is_dense = data.density_factor > 0.5
        return super().derived_settings(data) | {
            "approximate": data.n_users > MAX_EXACT_PARTITION_USERS,
            "prior": "frequency" if data.count_like else "rating-sum",
            "prior_power": 1.15 if is_dense and not self._uses_trend(data) else 1,
        }

    def probe_settings(self) -> dict[str, Any]:
        return super().probe_settings() | {"prior_power": self.resolved["prior_power"]}

    def search_space(self) -> dict[str, Any]:
        return super().search_space() | {"prior_power": Range(0.6, 1.4)}

    def _uses_trend(self, data: Interactions) -> bool:
        half_life = resolve_half_life(self.half_life, self.trend_policy, data)
        return data.has_global_time_order and bool(half_life)

    def _calibrate_params(self, data: Interactions) -> dict[str, Any]:
        grids = self._filter_unset_params(PARAM_GRIDS)
        if self._uses_trend(data):
            # The trend replaces the prior with recent popularity, but only if prior_power is 1.
            grids.pop("prior_power", None)
        return self._train_and_calibrate(data, grids, partial(self._search_grids, grids))

    def _search_grids(
        self, grids: ParamGrids, holdout: ValidationEvaluator, network: NetworkWeights
    ) -> Params:
        initial_params = self.resolved
        log_prior = compute_log_prior(initial_params["prior"], holdout.train)

        @cache
        def compute_softmax_terms(temperature: float) -> tuple[np.ndarray, np.ndarray]:
            params = initial_params | {"temperature": temperature}
            return self._compute_item_softmax_terms(network, holdout.train, params, is_coarse=True)

        # The logits are inversely proportional to the temperature, so one product is enough.
        initial_hidden, _ = compute_softmax_terms(initial_params["temperature"])
        upload = self.get_compute_device().upload
        initial_logits = upload(network.outputs[holdout.users]) @ upload(initial_hidden).T

        def evaluate_params(params: Params) -> np.ndarray:
            scale = np.float32(initial_params["temperature"] / params["temperature"])
            _, log_partition = compute_softmax_terms(params["temperature"])
            prior_terms = params["prior_power"] * log_prior
            item_terms = upload((prior_terms - log_partition).astype(np.float32))
            return holdout.evaluate(lambda rows: initial_logits[rows] * scale + item_terms)

        return run_coordinate_search(evaluate_params, initial_params, grids, MIN_Z_SCORE)

    def _create_validation_scorer(
        self, holdout: ValidationEvaluator, weights: Weights
    ) -> ScoreRows:
        network = NetworkWeights(**weights)
        params: Params = self.resolved | {"approximate": True}
        hidden, log_partition = self._compute_item_softmax_terms(network, holdout.train, params)
        prior_terms = params["prior_power"] * compute_log_prior(params["prior"], holdout.train)
        upload = self.get_compute_device().upload
        item_terms = upload((prior_terms - log_partition).astype(np.float32))
        outputs, item_columns = upload(network.outputs[holdout.users]), upload(hidden).T
        return lambda rows: outputs[rows] @ item_columns + item_terms

    def _set_network(self, network: NetworkWeights, data: Interactions) -> None:
        """Derive everything that inference needs from a trained network."""
        params = self.resolved
        hidden, log_partition = self._compute_item_softmax_terms(network, data, params)
        prior_terms = params["prior_power"] * compute_log_prior(params["prior"], data)
        item_terms = (prior_terms - log_partition).astype(np.float32)
        self.factors = Factors(
            np.column_stack([network.outputs, network.biases, np.ones(data.n_users, np.float32)]),
            np.vstack([hidden.T, np.ones(data.n_items, np.float32), item_terms]),
            self.get_compute_device(),
        )
        self.inputs = network.inputs
        self.fold_in = self._create_fold_in_solver(compute_fold_in_offsets(data, log_partition))

    def _create_fold_in_solver(self, offsets: np.ndarray) -> FoldInSolver:
        outputs = self.factors.user_factors[:, _EMBEDDING_FACTORS]
        return FoldInSolver(outputs, self.factors.item_columns[_EMBEDDING_FACTORS].T, offsets)
