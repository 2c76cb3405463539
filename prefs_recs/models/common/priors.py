"""Prior probabilities of items, for PRIN. Each is computed on the weighted user-item graph."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from prefs_recs.data.id_map import normalise_ids
from prefs_recs.data.interactions import Interactions
from prefs_recs.runtime.errors import PrefsError, require_choice
from prefs_recs.runtime.type_checks import require_type

PAGERANK_DAMPING = 0.85
KATZ_ATTENUATION_FRACTION = 0.5  # of the largest attenuation at which the series converges
MIN_PRIOR_FRACTION = 0.01  # of the smallest positive prior, so that every log prior is finite
MAX_ITERATIONS = 500
CONVERGENCE_TOLERANCE = 1e-10


def validate_prior(name: str, prior: Any) -> None:
    require_type(name, prior, str | Mapping[Any, float])
    if not isinstance(prior, dict):
        require_choice(name, prior, _PRIOR_FUNCTIONS)


def compute_log_prior(prior: str | dict[Any, float], data: Interactions) -> np.ndarray:
    """Return log p(item), from the name of a prior or from weights by item id."""
    if isinstance(prior, str):
        weights = _PRIOR_FUNCTIONS[prior](data.weights.astype(np.float64))
    else:
        weights = _convert_custom_prior(prior, data)
    weights = np.maximum(weights, MIN_PRIOR_FRACTION * weights[weights > 0].min(initial=1))
    return np.log(weights / weights.sum())


def _convert_custom_prior(prior: dict[Any, float], data: Interactions) -> np.ndarray:
    items = data.items.get_indices(normalise_ids(list(prior)))
    weights, is_known = np.array(list(prior.values()), dtype=float), items >= 0
    if not (np.isfinite(weights) & (weights >= 0)).all() or not weights[is_known].any():
        raise PrefsError(
            "The weights in prior must be finite and 0 or more, and at least one known item "
            "must have a weight above 0."
        )
    return np.bincount(items[is_known], weights[is_known], minlength=data.n_items)


def _find_fixed_point(update: Callable[[np.ndarray], np.ndarray], size: int) -> np.ndarray:
    vector = np.ones(size)
    for _ in range(MAX_ITERATIONS):
        previous, vector = vector, update(vector)
        if np.abs(vector - previous).sum() <= CONVERGENCE_TOLERANCE * vector.sum():
            break
    return vector


def _compute_pagerank(graph: sparse.csr_array) -> np.ndarray:
    user_degrees = np.maximum(graph.sum(axis=1), 1e-300)
    item_degrees = np.maximum(graph.sum(axis=0), 1e-300)

    def update(item_scores: np.ndarray) -> np.ndarray:
        user_scores = 1 + PAGERANK_DAMPING * (graph @ (item_scores / item_degrees))
        return 1 + PAGERANK_DAMPING * (graph.T @ (user_scores / user_degrees))

    return _find_fixed_point(update, graph.shape[1])


def _compute_hits(graph: sparse.csr_array) -> np.ndarray:
    """Return the items' authority scores, with the users as hubs."""

    def update(item_scores: np.ndarray) -> np.ndarray:
        item_scores = graph.T @ (graph @ item_scores)
        return item_scores / np.linalg.norm(item_scores)

    # Outside the dominant connected component the scores tend to 0, so they are clipped.
    return np.maximum(_find_fixed_point(update, graph.shape[1]), 1e-12)


def _compute_katz(graph: sparse.csr_array) -> np.ndarray:
    """Return the attenuated count of the walks, of length 1 or more, that end at each item."""
    attenuation = KATZ_ATTENUATION_FRACTION / np.linalg.norm(graph @ _compute_hits(graph))

    def update(item_scores: np.ndarray) -> np.ndarray:
        user_scores = attenuation * (graph @ (1 + item_scores))
        return attenuation * (graph.T @ (1 + user_scores))

    return _find_fixed_point(update, graph.shape[1])


_PRIOR_FUNCTIONS: dict[str, Callable[[sparse.csr_array], np.ndarray]] = {
    "uniform": lambda graph: np.ones(graph.shape[1]),
    "frequency": lambda graph: np.bincount(graph.indices, minlength=graph.shape[1]).astype(float),
    "rating-sum": lambda graph: graph.sum(axis=0),
    "pagerank": _compute_pagerank,
    "katz": _compute_katz,
    "hits": _compute_hits,
}
