"""prefs2vec: k-nearest neighbours on CBOW embeddings (Landin et al.)."""

from typing import Any

import numpy as np
from scipy import sparse

from prefs_recs.calibration.coordinate_search import Params
from prefs_recs.calibration.early_stopping import Weights
from prefs_recs.calibration.holdout import ScoreRows, ValidationEvaluator
from prefs_recs.data.interactions import Interactions
from prefs_recs.embedding.fold_in import FoldInSolver, compute_fold_in_offsets
from prefs_recs.embedding.log_partition import MAX_EXACT_PARTITION_USERS
from prefs_recs.embedding.network import NetworkWeights, compute_hidden_layer
from prefs_recs.models.cbow import CBOW
from prefs_recs.models.common.neighbourhood import (
    COSINE_SEARCH_SPACE,
    SCALE_ARRAYS,
    CosineNeighbourParams,
    NeighbourhoodModel,
    calibrate_cosine_params,
    estimate_neighbourhood_bytes,
    get_neighbours_grid,
    prepare_holdout_scorers,
)
from prefs_recs.models.hyperparameters import define_param, model_params
from prefs_recs.retrieval.knn import CosineIndex, normalise_rows
from prefs_recs.runtime.arrays import Array
from prefs_recs.runtime.validation import make_choice_validator

# The weights of the parts of a neighbour vector, relative to its unit-length output embedding.
SUMMED_INPUT_WEIGHT = 0.6
JOINED_INPUT_WEIGHT = 0.5
LOG_POPULARITY_WEIGHT = 0.3

# Where the search on the holdout starts. Short profiles are better served by many neighbours.
USER_SIDE_PARAMS = {
    "neighbours": 400,
    "sharpness": 3,
    "popularity_power": 0.2,
    "density_power": 0.7,
}
SHORT_PROFILE_PARAMS = {
    "neighbours": 800,
    "sharpness": 2,
    "popularity_power": 0,
    "density_power": 0.3,
}
ITEM_SIDE_PARAMS = {"neighbours": 400, "sharpness": 1.5, "popularity_power": 0, "density_power": 0}
POPULARITY_POWER_GRID = (-0.3, -0.2, -0.1, 0, 0.1, 0.2, 0.3, 0.4, 0.5)
SHORT_PROFILE_THRESHOLD = 1.25  # of short_profile_factor, which is 8 interactions per user

_STATE_ARRAYS = ("similarities", "inputs", "outputs", "hidden", "totals", "offsets", "losses")


@model_params
class Prefs2Vec(CBOW, NeighbourhoodModel, CosineNeighbourParams, built_in=True):
    """A weighted sum of ratings over the nearest neighbours by the cosine of CBOW embeddings.

    A hyperparameter that is None is derived from the data. After `fit`, `resolved` has its value.
    """

    neighbour_vectors: str | None = define_param(
        default=None,
        validator=make_choice_validator("summed", "joined", "input"),
        doc="The vectors that the cosine compares: the sum (summed) or the concatenation (joined) "
        "of the input and output embeddings, or the input embeddings alone (input).",
    )

    name = "prefs2vec"
    memory_advice = "Use a lower value for dim, neighbours or batch_size."

    @property
    def embedded_side(self) -> str:
        return self._neighbour_side if self._fitted_state else self.side

    def learn(self, data: Interactions) -> None:
        self._set_network(self._get_trained_network(data), data)

    def learn_more(self, data: Interactions, before: Interactions) -> None:
        network = NetworkWeights(self.inputs, self.outputs, biases=np.empty(0))
        self._set_network(self._warm_start_network(network, self.fold_in, before), data)

    def vectors(self, side: str) -> Array:
        if side != self._neighbour_side:
            return self.hidden - self.hidden.mean(axis=0)
        return self._build_neighbour_vectors(self.inputs, self.outputs, self.totals)

    def state(self) -> dict[str, Array]:
        return super().state() | {name: getattr(self, name) for name in _STATE_ARRAYS}

    def restore(self, state: dict[str, Array]) -> None:
        super().restore({name: state[name] for name in _STATE_ARRAYS})
        super().restore({name: state.get(name) for name in SCALE_ARRAYS})
        self.fold_in = FoldInSolver(self.outputs, self.hidden, self.offsets)

    def derived_settings(self, data: Interactions) -> dict[str, Any]:
        is_item_side = self.side == "item"
        if is_item_side:
            params = ITEM_SIDE_PARAMS
        else:
            is_short = data.short_profile_factor > SHORT_PROFILE_THRESHOLD
            params = SHORT_PROFILE_PARAMS if is_short else USER_SIDE_PARAMS
        if self.sharpness is not None:
            params = params | {"popularity_power": 0, "density_power": 0}
        return {
            **super().derived_settings(data),
            **params,
            "neighbours": min(params["neighbours"], get_neighbours_grid(self.side, data)[-1]),
            "neighbour_vectors": "joined" if is_item_side and self.engine == "exact" else "summed",
        }

    def probe_settings(self) -> dict[str, Any]:
        calibrated_params = {name: self.resolved[name] for name in COSINE_SEARCH_SPACE}
        return super().probe_settings() | calibrated_params

    def search_space(self) -> dict[str, Any]:
        return super().search_space() | COSINE_SEARCH_SPACE

    def memory_needed(self, data: Interactions) -> float:
        neighbourhood_bytes = estimate_neighbourhood_bytes(self.side, self.neighbours, data)
        return super().memory_needed(data) + neighbourhood_bytes

    def _calibrate_params(self, data: Interactions) -> dict[str, Any]:
        grids = self._filter_unset_params(self._get_cosine_param_grids(data, POPULARITY_POWER_GRID))

        def calibrate(holdout: ValidationEvaluator, network: NetworkWeights) -> Params:
            index = self._build_index(network, self._sum_weights(data))
            return calibrate_cosine_params(holdout, index, self.resolved, grids)

        return self._train_and_calibrate(data, grids, calibrate)

    def _create_validation_scorer(
        self, holdout: ValidationEvaluator, weights: Weights
    ) -> ScoreRows:
        index = self._build_index(NetworkWeights(**weights), self._sum_weights(holdout.train))
        params = self.resolved
        return prepare_holdout_scorers(holdout, index, params["side"], params["neighbours"])(params)

    def _set_network(self, network: NetworkWeights, data: Interactions) -> None:
        """Derive everything that inference needs from a trained network."""
        self.inputs, self.outputs = network.inputs, network.outputs
        self.totals = self._sum_weights(data)
        if self._neighbour_side == "user":
            params = self.resolved | {"approximate": data.n_users > MAX_EXACT_PARTITION_USERS}
            self.hidden, log_partition = self._compute_item_softmax_terms(network, data, params)
            self.offsets = compute_fold_in_offsets(data, log_partition)
        else:
            self.hidden = compute_hidden_layer(network, data.weights, self.resolved)
            self.offsets = np.empty(0)
        self.fold_in = FoldInSolver(self.outputs, self.hidden, self.offsets)
        self._set_cosine_similarities(self._build_index(network, self.totals), data)

    def _sum_weights(self, data: Interactions) -> np.ndarray:
        """Return the total weight of each embedded user or item."""
        return np.asarray(data.weights.sum(axis=1 if self._neighbour_side == "user" else 0))

    def _build_index(self, network: NetworkWeights, totals: np.ndarray) -> CosineIndex:
        vectors = self._build_neighbour_vectors(network.inputs, network.outputs, totals)
        return CosineIndex(vectors, self.get_compute_device(), self.resolved["approximate"])

    def _build_neighbour_vectors(
        self, inputs: np.ndarray, outputs: np.ndarray, totals: np.ndarray
    ) -> np.ndarray:
        inputs = inputs[: len(outputs)]  # any further rows embed feature terms
        mode = self.resolved["neighbour_vectors"]
        if mode == "input":
            return inputs
        vectors = normalise_rows(outputs - _compute_weighted_mean(outputs, totals))
        input_directions = normalise_rows(inputs - _compute_weighted_mean(inputs, totals))
        if mode == "joined":
            vectors = np.hstack([vectors, JOINED_INPUT_WEIGHT * input_directions])
        else:
            input_directions *= SUMMED_INPUT_WEIGHT
            vectors += input_directions
        if self._neighbour_side == "user":
            return vectors
        # Without this coordinate, rare items get popular neighbours and inherit their many ratings.
        log_popularity = np.log1p(totals)
        centred = (log_popularity - log_popularity.mean())[:, None]
        return np.hstack([vectors, LOG_POPULARITY_WEIGHT * centred / max(log_popularity.std(), 1)])

    def _embed_profiles(self, weights: sparse.csr_array) -> np.ndarray:
        mode = self.resolved["neighbour_vectors"]
        if mode == "input":
            return np.asarray(weights @ self.hidden)  # averages the users who share these items
        # Only the output embedding is folded in: with all else fixed, the input has no gradient.
        outputs = self.fold_in(weights) - _compute_weighted_mean(self.outputs, self.totals)
        return np.hstack([outputs, np.zeros_like(outputs)]) if mode == "joined" else outputs


def _compute_weighted_mean(embeddings: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights @ embeddings / max(weights.sum(), 1e-30)
