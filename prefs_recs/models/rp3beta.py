"""RP3beta: item-to-item similarities from a random walk."""

from typing import Any

import numpy as np
from scipy import sparse

from prefs_recs.calibration.coordinate_search import Params, run_coordinate_search
from prefs_recs.data.csr import get_row_indices, replace_values
from prefs_recs.data.interactions import Interactions
from prefs_recs.models.common.neighbourhood import (
    NeighbourhoodModel,
    estimate_neighbourhood_bytes,
    get_neighbours_grid,
)
from prefs_recs.models.hyperparameters import Range, define_param, model_params
from prefs_recs.retrieval.sparse_matmul import SparseMultiplier, multiply_to_dense
from prefs_recs.retrieval.topk import TopK, concatenate_blocks, map_row_blocks, select_top_k
from prefs_recs.runtime.device import Device
from prefs_recs.runtime.progress import name_phase
from prefs_recs.runtime.validation import (
    validate_boolean,
    validate_non_negative,
    validate_positive_int,
)

PARAM_GRIDS = {
    "beta": (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1),
    "alpha": (0.2, 0.4, 0.6, 0.8, 1, 1.3),
}
MAX_PAIRS_TO_CALIBRATE_ALPHA = 3_000_000  # each value of alpha needs its own fit


@model_params
class RP3Beta(NeighbourhoodModel, built_in=True):
    """A three-step random walk with a penalty on popular items (Paudel et al. 2016).

    W(j, i) = Σ over users v of (P(j → v) P(v → i))^alpha / count(i)^beta, where P is an edge's
    weight divided by its source node's total. Each row j keeps its `neighbours` largest
    off-diagonal entries, and score(u, i) = Σ r(u, j) W(j, i). Unless they are given, `alpha` and
    `beta` are chosen on a holdout.
    """

    alpha: float | None = define_param(
        default=None,
        validator=validate_non_negative,
        doc="The exponent of each transition probability.",
    )
    beta: float | None = define_param(
        default=None, validator=validate_non_negative, doc="The exponent of the popularity penalty."
    )
    neighbours: int | None = define_param(
        default=None, validator=validate_positive_int, doc="The number of neighbours of each item."
    )
    normalise: bool = define_param(
        default=False, validator=validate_boolean, doc="Whether each row of W sums to 1."
    )

    name = "rp3beta"

    def learn(self, data: Interactions) -> None:
        self.similarities = self._compute_similarities(data, self.resolved)

    def derived_settings(self, data: Interactions) -> dict[str, Any]:
        return {
            "alpha": 0.6,
            "beta": 0.5 if data.density_factor > 0.5 else 0.3,
            "neighbours": min(400, get_neighbours_grid("item", data)[-1]),
        }

    def probe_settings(self) -> dict[str, Any]:
        return {name: self.resolved[name] for name in PARAM_GRIDS}

    def search_space(self) -> dict[str, Any]:
        return {
            "alpha": Range(0.0, 1.6),
            "beta": Range(0.0, 1.0),
            "neighbours": Range(20, 2000, log=True),
            "normalise": [False, True],
        }

    def memory_needed(self, data: Interactions) -> float:
        return estimate_neighbourhood_bytes("item", self.resolved["neighbours"], data)

    def _calibrate_params(self, data: Interactions) -> dict[str, Any]:
        grids = self._filter_unset_params(PARAM_GRIDS)
        if len(data) > MAX_PAIRS_TO_CALIBRATE_ALPHA:
            grids.pop("alpha", None)
        if not grids or not (holdout := self._create_holdout(data)):
            return {}
        initial_params, profiles = self.resolved, holdout.train.weights[holdout.users]
        item_counts = holdout.train.item_counts.clip(1).astype(np.float32)
        scores_by_alpha: dict[float, np.ndarray] = {}

        def evaluate_params(params: Params) -> np.ndarray:
            alpha = params["alpha"]
            if alpha not in scores_by_alpha:
                scores_by_alpha.clear()  # each entry takes up to 400 MB
                fit_params = initial_params | {"alpha": alpha}
                similarities = self._compute_similarities(holdout.train, fit_params)
                scores_by_alpha[alpha] = multiply_to_dense(profiles, similarities)
            # With the neighbours held fixed, a change of beta only rescales the columns.
            column_scales = item_counts ** np.float32(initial_params["beta"] - params["beta"])
            return holdout.evaluate(lambda rows: scores_by_alpha[alpha][rows] * column_scales)

        with name_phase("Choosing hyperparameters"):
            return run_coordinate_search(evaluate_params, initial_params, grids)

    def _compute_similarities(self, data: Interactions, params: Params) -> sparse.csr_array:
        item_to_user = _compute_transitions(data.weights.T.tocsr(), params["alpha"])
        user_to_item = _compute_transitions(data.weights, params["alpha"])
        penalties = data.item_counts.clip(1).astype(np.float32) ** np.float32(params["beta"])
        penalised_values = user_to_item.data / penalties[user_to_item.indices]
        multiplier = SparseMultiplier(replace_values(user_to_item, penalised_values))

        def select_neighbours(rows: slice) -> TopK:
            walk_weights = multiplier.multiply_auto(item_to_user[rows])
            nearest = select_top_k(walk_weights, params["neighbours"] + 1)
            nearest.indices[nearest.scores <= 0] = -1
            return nearest.remove_self_matches(np.arange(rows.start, rows.stop))

        shape, device = (data.n_items, data.n_items), Device.from_name("cpu", self.threads)
        blocks = map_row_blocks(select_neighbours, shape, device, "Finding neighbours")
        similarities = concatenate_blocks(blocks).to_matrix(data.n_items)
        return _compute_transitions(similarities, 1) if params["normalise"] else similarities


def _compute_transitions(weights: sparse.csr_array, alpha: float) -> sparse.csr_array:
    """Normalise each row to sum to 1, and raise the probabilities to `alpha`."""
    probabilities = weights.data / weights.sum(axis=1)[get_row_indices(weights)]
    return replace_values(weights, probabilities ** np.float32(alpha))
