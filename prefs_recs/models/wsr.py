"""The weighted sum recommender: k-nearest neighbours on rating vectors."""

from typing import Any

from prefs_recs.data.interactions import Interactions
from prefs_recs.models.common.neighbourhood import (
    COSINE_SEARCH_SPACE,
    CosineNeighbourParams,
    NeighbourhoodModel,
    calibrate_cosine_params,
    count_entities,
    estimate_neighbourhood_bytes,
)
from prefs_recs.models.hyperparameters import define_param, model_params
from prefs_recs.retrieval.knn import MAX_EXACT_SEARCH_SIZE, CosineIndex
from prefs_recs.runtime.progress import name_phase
from prefs_recs.runtime.validation import validate_boolean

# Negative values can win on the holdout, but lose on validation splits.
POPULARITY_POWER_GRID = (0, 0.1, 0.2, 0.3, 0.4, 0.5)


@model_params
class WSR(NeighbourhoodModel, CosineNeighbourParams, built_in=True):
    """A weighted sum of ratings over the nearest neighbours by the cosine of rating vectors.

    User side: score(u, i) = Σ s(u, v) r(v, i), over the neighbours v of u.
    Item side: score(u, i) = Σ s(i, j) r(u, j), over the neighbours j of the candidate i.
    s is the cosine raised to `sharpness`, and the sum is divided by count(i)^`popularity_power`.
    Unless they are given, both exponents and `neighbours` are chosen on a holdout.
    """

    approximate: bool | None = define_param(
        default=None,
        validator=validate_boolean,
        doc="Whether the neighbour search uses only the largest weights of each popular item.",
    )

    name = "wsr"

    def learn(self, data: Interactions) -> None:
        self._set_cosine_similarities(self._build_index(data), data)

    def derived_settings(self, data: Interactions) -> dict[str, Any]:
        is_large = count_entities(self.side, data) > MAX_EXACT_SEARCH_SIZE
        exponents = {"sharpness": 2, "popularity_power": 0, "density_power": 0}
        return {"neighbours": 100, "approximate": is_large, **exponents}

    def probe_settings(self) -> dict[str, Any]:
        return {name: self.resolved[name] for name in COSINE_SEARCH_SPACE}

    def search_space(self) -> dict[str, Any]:
        return COSINE_SEARCH_SPACE

    def memory_needed(self, data: Interactions) -> float:
        return estimate_neighbourhood_bytes(self.side, self.neighbours, data)

    def _calibrate_params(self, data: Interactions) -> dict[str, Any]:
        grids = self._filter_unset_params(self._get_cosine_param_grids(data, POPULARITY_POWER_GRID))
        if not grids or not (holdout := self._create_holdout(data)):
            return {}
        with name_phase("Choosing hyperparameters"):
            index = self._build_index(holdout.train)
            return calibrate_cosine_params(holdout, index, self.resolved, grids)

    def _build_index(self, data: Interactions) -> CosineIndex:
        vectors = data.weights if self._neighbour_side == "user" else data.weights.T.tocsr()
        return CosineIndex(vectors, self.get_compute_device(), self.resolved["approximate"])
