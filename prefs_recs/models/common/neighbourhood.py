"""Scores that are weighted sums over nearest neighbours: `wsr`, `rp3beta` and `prefs2vec`."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from prefs_recs.calibration.coordinate_search import ParamGrids, Params, run_coordinate_search
from prefs_recs.calibration.holdout import ScoreRows, ValidationEvaluator
from prefs_recs.data.interactions import Interactions
from prefs_recs.inference.scorer import Side, Terms
from prefs_recs.models.base import Recommender
from prefs_recs.models.hyperparameters import Range, define_param, model_params
from prefs_recs.retrieval.knn import CosineIndex
from prefs_recs.retrieval.sparse_matmul import multiply_to_dense
from prefs_recs.retrieval.topk import TopK
from prefs_recs.runtime.arrays import Array, make_slices
from prefs_recs.runtime.validation import (
    make_choice_validator,
    make_number_validator,
    validate_non_negative,
    validate_positive,
    validate_positive_int,
)

NEIGHBOURS_GRID = (25, 50, 100, 200, 400, 800, 1600)
SHARPNESS_GRID = (1, 1.5, 2, 3, 4.5, 6, 8, 11)
COSINE_SEARCH_SPACE = {
    "neighbours": Range(10, 2000, log=True),
    "sharpness": Range(1.0, 12.0, log=True),
    "popularity_power": Range(-0.2, 0.5),
    "density_power": Range(0.0, 1.0),
}
# A default keeps at most this many similarities in total, unless that leaves too few neighbours.
MAX_DEFAULT_SIMILARITIES = 25_000_000
MIN_NEIGHBOUR_LIMIT = 100
MAX_SMALL_REQUEST_USER_FRACTION = 0.1  # of all users, as the request's number of neighbours
SCALE_ARRAYS = ("item_scales", "neighbour_scales")
SCALING_CHUNK_SIZE = 2**16  # bounds the temporaries
PEAK_BYTES_PER_SIMILARITY = 20
PEAK_BYTES_PER_INTERACTION = 40


@model_params
class CosineNeighbourParams:
    side: Side = define_param(
        default="user",
        validator=make_choice_validator("user", "item"),
        doc="Whether the sum is over the neighbours of the user or of the candidate item.",
    )
    neighbours: int | None = define_param(
        default=None, validator=validate_positive_int, doc="The number of neighbours."
    )
    sharpness: float | None = define_param(
        default=None,
        validator=validate_positive,
        doc="The exponent applied to the cosine. The paper uses 1.",
    )
    popularity_power: float | None = define_param(
        default=None,
        validator=make_number_validator(lambda value: -1 <= value <= 1, "from -1 to 1"),
        doc="Each score is divided by the item's user count to this power. If sharpness is given, "
        "the default is 0, as in the paper.",
    )
    density_power: float | None = define_param(
        default=None,
        validator=validate_non_negative,
        doc="Each neighbour's similarity is divided by 1 + its total similarity as a neighbour, to "
        "this power. If sharpness is given, the default is 0, as in the paper.",
    )

    def _get_cosine_param_grids(
        self, data: Interactions, popularity_powers: Sequence[float]
    ) -> dict[str, Any]:
        grids = {"sharpness": SHARPNESS_GRID, "neighbours": get_neighbours_grid(self.side, data)}
        if self.sharpness is not None:
            return grids
        return grids | {"popularity_power": popularity_powers}


class NeighbourhoodModel(Recommender):
    """Implements scoring and saving for a model whose `learn` sets `similarities`.

    On the user side, the scores are `similarities @ weights`, and row u of `similarities` holds
    the neighbours of user u. On the item side they are `weights @ similarities`, and row j holds
    the candidates to which item j contributes.

    Attributes:
        item_scales: A factor on each item's score, if `popularity_power` is not 0.
        neighbour_scales: The factor on each neighbour that `similarities` includes, if
            `density_power` is not 0.
    """

    similarities: sparse.csr_array
    item_scales: np.ndarray | None = None
    neighbour_scales: np.ndarray | None = None

    collaborative = True
    sums_evidence = True
    fixed_trend_params: ClassVar[dict[str, Any]] = {"link": "linear"}
    memory_advice = "Use a lower value for neighbours."

    def score(self, users: np.ndarray) -> Array:
        return self._compute_scores(self._get_user_coefficients(users))

    def score_profiles(self, ratings: sparse.csr_array) -> Array:
        return self._compute_scores(self._compute_profile_coefficients(ratings))

    def score_terms(
        self, user: int | None, ratings: sparse.csr_array, items: np.ndarray
    ) -> list[Terms]:
        if user is None:
            coefficients = self._compute_profile_coefficients(ratings)
        else:
            coefficients = self._get_user_coefficients(np.array([user]))
        contributions = self._get_contributions(coefficients.indices)[:, items].toarray().T
        if self.item_scales is not None:
            contributions *= self.item_scales[items, None]
        side = self._neighbour_side
        return [Terms(side, coefficients.indices, coefficients.data * row) for row in contributions]

    def state(self) -> dict[str, Array]:
        scales = {name: getattr(self, name) for name in SCALE_ARRAYS}
        state = {name: array for name, array in scales.items() if array is not None}
        return {"similarities": self.similarities} | state

    @property
    def _neighbour_side(self) -> Side:
        return self.resolved.get("side", "item")

    def _set_cosine_similarities(self, index: CosineIndex, data: Interactions) -> None:
        """Set `similarities` from the cosines between the vectors in `index`, and `item_scales`."""
        params = self.resolved
        entities = np.arange(count_entities(params["side"], data), dtype=np.int32)
        nearest = index.find_neighbours(entities, params["neighbours"])
        del index  # lowers the peak memory
        similarities = _convert_to_similarities(nearest, params, len(entities))
        if power := params["density_power"]:
            self.neighbour_scales = (1 + similarities.sum(axis=0)) ** np.float32(-power)
            _scale_neighbours(similarities, self.neighbour_scales)
        self.similarities = similarities if params["side"] == "user" else similarities.T.tocsr()
        self.item_scales = _compute_item_scales(data, params["popularity_power"])

    def _embed_profiles(self, weights: sparse.csr_array) -> Array:
        """Map cold-start users into the space of `vectors("user")`."""
        return weights

    def _get_user_coefficients(self, users: np.ndarray) -> sparse.csr_array:
        """Return the left factor of the scores: the users' neighbours, or their own weights."""
        if self._neighbour_side == "user":
            return self.similarities[users]
        return self.data.weigh(self.data.matrix[users])

    def _compute_profile_coefficients(self, ratings: sparse.csr_array) -> sparse.csr_array:
        weights = self.data.weigh(ratings)
        if self._neighbour_side == "item":
            return weights
        index = self.create_scorer().get_index("user")
        nearest = index.search(self._embed_profiles(weights), self.resolved["neighbours"])
        similarities = _convert_to_similarities(nearest, self.resolved, self.data.n_users)
        if self.neighbour_scales is not None:
            _scale_neighbours(similarities, self.neighbour_scales)
        return similarities

    def _get_contributions(self, neighbours: np.ndarray) -> sparse.csr_array:
        """Return some rows of the right factor of the scores."""
        if self._neighbour_side == "item":
            return self.similarities[neighbours]
        return self.data.weigh(self.data.matrix[neighbours])

    def _compute_scores(self, coefficients: sparse.csr_array) -> np.ndarray:
        return _scale_columns(self._sum_contributions(coefficients), self.item_scales)

    def _sum_contributions(self, coefficients: sparse.csr_array) -> np.ndarray:
        if self._neighbour_side == "item":
            return multiply_to_dense(coefficients, self.similarities)
        is_small_request = coefficients.nnz < MAX_SMALL_REQUEST_USER_FRACTION * self.data.n_users
        if not is_small_request or "weights" in vars(self.data):  # a cached property
            return multiply_to_dense(coefficients, self.data.weights)
        # A small request needs few users' weights, so it avoids computing all of `data.weights`.
        neighbours, columns = np.unique(coefficients.indices, return_inverse=True)
        shape = (coefficients.shape[0], len(neighbours))
        compacted = sparse.csr_array((coefficients.data, columns, coefficients.indptr), shape)
        return multiply_to_dense(compacted, self._get_contributions(neighbours))


def count_entities(side: Side, data: Interactions) -> int:
    return data.n_users if side == "user" else data.n_items


def get_neighbours_grid(side: Side, data: Interactions) -> list[int]:
    """Return the values of `neighbours` that a default may take on data of this size."""
    limit = max(MIN_NEIGHBOUR_LIMIT, MAX_DEFAULT_SIMILARITIES // count_entities(side, data))
    return [neighbours for neighbours in NEIGHBOURS_GRID if neighbours <= limit]


def estimate_neighbourhood_bytes(side: Side, neighbours: int | None, data: Interactions) -> float:
    entity_count = count_entities(side, data)
    neighbours = neighbours or get_neighbours_grid(side, data)[-1]
    similarity_count = entity_count * min(entity_count, neighbours)
    return PEAK_BYTES_PER_SIMILARITY * similarity_count + PEAK_BYTES_PER_INTERACTION * len(data)


def calibrate_cosine_params(
    holdout: ValidationEvaluator, index: CosineIndex, initial_params: Params, grids: ParamGrids
) -> Params:
    """Choose the values in `grids`. One search for the largest `neighbours` serves them all."""
    max_neighbours = max(grids.get("neighbours", [initial_params["neighbours"]]))
    create_scorer = prepare_holdout_scorers(holdout, index, initial_params["side"], max_neighbours)
    return run_coordinate_search(
        lambda params: holdout.evaluate(create_scorer(params)), initial_params, grids
    )


def prepare_holdout_scorers(
    holdout: ValidationEvaluator, index: CosineIndex, side: Side, max_neighbours: int
) -> Callable[[Params], ScoreRows]:
    """Search `index` once, and return a factory of scorers for any cosine hyperparameters."""
    train = holdout.train
    entity_count = count_entities(side, train)
    queries = holdout.users if side == "user" else np.arange(entity_count, dtype=np.int32)
    nearest = index.find_neighbours(queries, max_neighbours)

    def create_scorer(params: Params) -> ScoreRows:
        similarities = _convert_to_similarities(nearest, params, entity_count)
        if power := params["density_power"]:
            similarities.data *= (1 + _estimate_totals(similarities)) ** np.float32(-power)
        if side == "user":
            left, right = similarities, train.weights
        else:
            left, right = train.weights[holdout.users], similarities.T.tocsr()
        item_scales = _compute_item_scales(train, params["popularity_power"])
        return lambda rows: _scale_columns(multiply_to_dense(left[rows], right), item_scales)

    return create_scorer


def _estimate_totals(similarities: sparse.csr_array) -> np.ndarray:
    """Return each entry's column total in the square matrix of which the rows are a sample."""
    row_count, column_count = similarities.shape
    other_rows = similarities.sum(axis=0).take(similarities.indices) - similarities.data
    return similarities.data + other_rows.clip(0) * ((column_count - 1) / max(row_count - 1, 1))


def _scale_neighbours(similarities: sparse.csr_array, scales: np.ndarray) -> None:
    for chunk in make_slices(similarities.nnz, SCALING_CHUNK_SIZE):
        similarities.data[chunk] *= scales.take(similarities.indices[chunk])


def _compute_item_scales(data: Interactions, popularity_power: float) -> np.ndarray | None:
    if not popularity_power:
        return None
    return data.item_counts.clip(1).astype(np.float32) ** np.float32(-popularity_power)


def _scale_columns(scores: np.ndarray, item_scales: np.ndarray | None) -> np.ndarray:
    return scores if item_scales is None else np.multiply(scores, item_scales, out=scores)


def _convert_to_similarities(nearest: TopK, params: Params, column_count: int) -> sparse.csr_array:
    """Keep the first `neighbours` of each row, and raise their cosines to `sharpness`."""
    count = params["neighbours"]
    matrix = TopK(nearest.indices[:, :count], nearest.scores[:, :count]).to_matrix(column_count)
    if params["sharpness"] != 1:
        matrix.data **= np.float32(params["sharpness"])
    return matrix
