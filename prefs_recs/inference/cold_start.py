"""Scores and vectors for cold-start items, which have features but no events. Any model works.

1. A cold-start item starts from the weighted mean score of its content neighbours: the training
   items with the most similar features.
2. The score moves towards the user's best score, in proportion to the square root of the cosine
   between the item's features and those of the user's history.
3. `score_scale` shrinks the result towards a baseline below the user's top 10, which limits the
   exposure: the fraction of the top-10 positions that cold-start items take.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import get_row_indices, replace_values
from prefs_recs.data.interactions import Interactions
from prefs_recs.retrieval.knn import MAX_EXACT_SEARCH_SIZE, CosineIndex, normalise_rows
from prefs_recs.retrieval.sparse_matmul import multiply_to_dense
from prefs_recs.retrieval.topk import select_top_k
from prefs_recs.runtime.arrays import Array
from prefs_recs.runtime.device import Device

CONTENT_NEIGHBOUR_COUNT = 10
EXPOSURE_CUTOFF = 10  # exposure is measured on lists of this length
# Below 1, because rounding would decide a tie with the best training item.
MAX_INTERPOLATION_WEIGHT = np.float32(0.99)


@dataclass(frozen=True)
class ColdStartScorer:
    content_neighbours: sparse.csr_array  # cold-start × training items; rows sum to 1 or are empty
    training_features: sparse.csr_array  # training items × feature terms
    cold_start_features: sparse.csr_array  # feature terms × cold-start items
    score_scale: float

    @classmethod
    def fit(cls, data: Interactions, feature_columns: list[str], device: Device) -> Self:
        """Find the content neighbours of each cold-start item. `score_scale` starts at 1."""
        training_features, cold_start_features = _split_features(data, feature_columns)
        is_large = len(data.candidate_items) > MAX_EXACT_SEARCH_SIZE
        index = CosineIndex(training_features, device, approximate=is_large)
        cosines = index.search(cold_start_features, CONTENT_NEIGHBOUR_COUNT).to_matrix(data.n_items)
        rows, squares = get_row_indices(cosines), cosines.data**2
        weights = (squares / np.bincount(rows, squares)[rows]).astype(np.float32)
        neighbours = replace_values(cosines, weights)
        return cls(neighbours, training_features, cold_start_features.T.tocsr(), score_scale=1)

    @classmethod
    def restore(
        cls,
        data: Interactions,
        feature_columns: list[str],
        content_neighbours: sparse.csr_array,
        score_scale: float,
    ) -> Self:
        training_features, cold_start_features = _split_features(data, feature_columns)
        return cls(
            content_neighbours, training_features, cold_start_features.T.tocsr(), score_scale
        )

    @cached_property
    def has_neighbours(self) -> np.ndarray:
        """For each cold-start item, whether it shares a feature term with a training item."""
        return np.diff(self.content_neighbours.indptr) > 0

    def score(
        self, training_scores: np.ndarray, weights: sparse.csr_array, shrink_to_baseline: bool
    ) -> np.ndarray:
        """Return users × cold-start items scores.

        Args:
            training_scores: The users' scores for the training items.
            weights: The same users' weighted histories.
            shrink_to_baseline: If false, shrink towards the mean score instead. A model file that
                stores no `max_exposure` has a `score_scale` that was calibrated that way.
        """
        summary = summarise_scores(training_scores, weights)
        origin = summary.baseline if shrink_to_baseline else summary.mean
        margins = self.score_unscaled(summary, weights) - origin
        scores = origin + np.float32(self.score_scale) * margins
        scores[:, ~self.has_neighbours] = -np.inf
        return scores

    def score_unscaled(self, summary: "ScoreSummary", weights: sparse.csr_array) -> np.ndarray:
        """Return the scores before `score_scale`, for the items that have neighbours."""
        scores = np.ascontiguousarray((self.content_neighbours @ summary.capped_scores.T).T)
        user_features = normalise_rows(weights @ self.training_features)
        cosines = multiply_to_dense(user_features, self.cold_start_features)
        interpolation_weights = np.minimum(np.sqrt(cosines), MAX_INTERPOLATION_WEIGHT)
        scores += interpolation_weights * (summary.best_unseen - scores)
        return scores

    def convert_ratings(self, profile: sparse.csr_array, power: float) -> sparse.csr_array:
        """Divide each positive rating of a cold-start item among its content neighbours.

        Args:
            profile: One row of ratings for the training items and the cold-start items.
            power: `Weighting.power`. The neighbours together get the weight of one item.
        """
        item_count = self.content_neighbours.shape[1]
        ratings = profile[:, :item_count]
        is_liked = (profile.indices >= item_count) & (profile.data > 0)
        if not is_liked.any():
            return ratings
        fractions = self.content_neighbours[profile.indices[is_liked] - item_count]
        values = fractions.T.power(1 / power) @ profile.data[is_liked]
        values[ratings.indices] = ratings.data
        return sparse.csr_array(values[None])

    def convert_items(self, items: np.ndarray) -> np.ndarray:
        """Replace each cold-start item with its nearest content neighbour, or drop it."""
        neighbours, items = self.content_neighbours, items.copy()
        if (is_cold_start := items >= neighbours.shape[1]).any():
            nearest = select_top_k(neighbours[items[is_cold_start] - neighbours.shape[1]], 1)
            items[is_cold_start] = nearest.indices[:, 0]
        return items[items >= 0]

    def append_vectors(self, training_vectors: Array) -> Array:
        """Return the training items' vectors followed by those of the cold-start items."""
        cold_start_vectors = self.content_neighbours @ normalise_rows(training_vectors)
        if sparse.issparse(training_vectors):
            return sparse.vstack([training_vectors, cold_start_vectors], format="csr")
        return np.vstack([training_vectors, cold_start_vectors])


class ScoreSummary(NamedTuple):
    best_unseen: np.ndarray  # users × 1: the highest score of an unseen item
    mean: np.ndarray  # users × 1
    baseline: np.ndarray  # users × 1: at most `mean`, and below the user's top 10
    capped_scores: np.ndarray  # users × items: finite, and at most `best_unseen`


def summarise_scores(scores: np.ndarray, seen_items: sparse.csr_array) -> ScoreSummary:
    is_finite = np.isfinite(scores)  # a plugin excludes an item with -inf
    capped_scores = np.where(is_finite, scores, scores.min(initial=0, where=is_finite))
    mean = capped_scores.mean(axis=1, keepdims=True)
    rows, columns = get_row_indices(seen_items), seen_items.indices
    seen_scores = capped_scores[rows, columns]
    capped_scores[rows, columns] = -np.inf
    top_scores = select_top_k(capped_scores, EXPOSURE_CUTOFF).scores
    best_unseen = np.maximum(top_scores[:, :1], mean)
    max_scores = best_unseen[rows, 0]
    capped_scores[rows, columns] = np.minimum(seen_scores, max_scores)
    # With sparse scores or few items, the mean itself is in the top 10, so that no scale could
    # keep an item out. The baseline is then the mean reflected about the tenth score.
    tenth_scores = top_scores[:, -1:]
    threshold = np.where(np.isfinite(tenth_scores), tenth_scores, mean)
    return ScoreSummary(best_unseen, mean, np.minimum(mean, 2 * threshold - mean), capped_scores)


def _split_features(
    data: Interactions, feature_columns: list[str]
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return the unit-length feature rows of the training items and of the cold-start items."""
    features = normalise_rows(
        data.item_metadata.get_features(data.candidate_items, feature_columns)
    )
    return features[: data.n_items], features[data.n_items :]
