"""Selection of informative item features, and calibration of cold-start items' exposure."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import get_row_indices
from prefs_recs.data.interactions import Interactions
from prefs_recs.inference.candidates import CandidateFilter
from prefs_recs.inference.cold_start import EXPOSURE_CUTOFF, ColdStartScorer, summarise_scores
from prefs_recs.inference.rescoring import apply_trend
from prefs_recs.inference.score_input import UserBatch
from prefs_recs.inference.scorer import Scorer
from prefs_recs.retrieval.topk import map_row_blocks, select_top_k
from prefs_recs.runtime.arrays import to_host
from prefs_recs.runtime.errors import logger

SAMPLED_PAIR_COUNT = 20_000
PERMUTATION_COUNT = 30
MIN_Z_SCORE = 3
MIN_SIMILARITY_RATIO = 1.05
MAX_COLD_START_EXPOSURE = 0.1  # as a fraction of the slots in top-10 lists
MAX_CALIBRATION_SCORES = 5_000_000
MIN_CALIBRATION_USERS = 500
SCALE_MARGIN = 1e-4  # a relative reduction, so that items tied at the limit stay out

# What a model does with item features. "training" implies "cold_start".
type FeatureUsage = Literal["training", "cold_start", "none"]


class FeatureSettings(NamedTuple):
    columns: list[str]
    informative_columns: list[str]
    score_scale: float = 1  # of the `ColdStartScorer`

    @classmethod
    def from_resolved(cls, resolved: dict[str, Any]) -> Self | None:
        """Read the entry "features", whose keys are part of the model file format."""
        entry = resolved.get("features")
        return cls(entry["given"], entry["telling"], entry["reach"]) if entry else None

    def to_resolved(self) -> dict[str, Any]:
        entry = {"given": self.columns, "telling": self.informative_columns}
        return {"features": entry | {"reach": self.score_scale, "max_exposure": self.max_exposure}}

    @property
    def max_exposure(self) -> float:
        return MAX_COLD_START_EXPOSURE if self.informative_columns else 0.0

    @property
    def cold_start_columns(self) -> list[str]:
        """The informative columns, or all columns if none is informative."""
        return self.informative_columns or self.columns


def select_features(data: Interactions, usage: FeatureUsage, spec: str) -> FeatureSettings | None:
    """Return the feature settings of the model `spec`, or None if it uses no features."""
    features = data.item_metadata.features
    if features is None or not len(features.terms):
        return None
    if usage == "none":
        logger.warning("%s cannot use item features, so it recommends no new items.", spec)
        return None
    if usage == "cold_start":
        logger.warning(
            "%s uses item features only to score new items. prin also trains on them.", spec
        )
    return FeatureSettings(features.columns, _find_informative_columns(data, features.columns))


def fit_cold_start(scorer: Scorer, settings: FeatureSettings) -> ColdStartScorer | None:
    """Return a calibrated scorer for the items that have no events, or None if there are none."""
    data = scorer.data
    item_count = len(data.candidate_items)
    if item_count == data.n_items:
        return None
    cold_start = ColdStartScorer.fit(data, settings.cold_start_columns, scorer.device)
    max_exposure = min(settings.max_exposure, 1 - data.n_items / item_count)
    return replace(cold_start, score_scale=_calibrate_score_scale(scorer, cold_start, max_exposure))


def _find_informative_columns(data: Interactions, columns: list[str]) -> list[str]:
    """Run a permutation test on each column: are two items of one user unusually similar in it?"""
    rng = np.random.default_rng(0)
    first_items, second_items = _sample_co_rated_items(data.weights, rng)
    identity = np.arange(data.n_items)
    permutations = [rng.permutation(data.n_items) for _ in range(PERMUTATION_COUNT)]
    informative_columns = []
    for column in columns:
        features = data.item_metadata.get_features(data.items, [column])
        observed, *permuted = (
            features[order[first_items]].multiply(features[order[second_items]]).sum()
            for order in (identity, *permutations)
        )
        expected = np.mean(permuted)
        if observed > max(
            expected + MIN_Z_SCORE * np.std(permuted), MIN_SIMILARITY_RATIO * expected
        ):
            informative_columns.append(column)
        else:
            logger.warning("The feature column %r does not predict user preferences.", column)
    return informative_columns


def _sample_co_rated_items(
    weights: sparse.csr_array, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample pairs of different items that one user rated."""
    if not weights.nnz:
        return weights.indices, weights.indices
    first_entries = rng.integers(weights.nnz, size=SAMPLED_PAIR_COUNT)
    users = get_row_indices(weights)[first_entries]
    second_entries = rng.integers(weights.indptr[users], weights.indptr[users + 1])
    is_distinct = first_entries != second_entries
    return weights.indices[first_entries[is_distinct]], weights.indices[second_entries[is_distinct]]


def _calibrate_score_scale(
    scorer: Scorer, cold_start: ColdStartScorer, max_exposure: float
) -> float:
    """Return the largest scale, up to 1, that keeps cold-start exposure within `max_exposure`.

    Without this limit, coarse features would fill the lists with a category's unsold items.
    """
    data = scorer.data
    user_count = max(MIN_CALIBRATION_USERS, MAX_CALIBRATION_SCORES // len(data.candidate_items))
    users = np.random.default_rng(0).permutation(data.n_users)[:user_count]
    blocks = map_row_blocks(
        lambda rows: _compute_entry_scales(scorer, cold_start, UserBatch(users[rows])),
        (len(users), len(data.candidate_items)),
        scorer.device.host,
    )
    entry_scales = np.concatenate(list(blocks))
    sorted_scales = np.sort(entry_scales, axis=None)
    slot_count = max_exposure * EXPOSURE_CUTOFF * len(users)

    def get_scale(slot_count: float) -> float:
        return float(sorted_scales[int(np.clip(slot_count, 0, len(sorted_scales) - 1))])

    # The limit must also hold for the users outside the sample, so subtract two standard errors.
    slots_per_user = (entry_scales < get_scale(slot_count)).sum(axis=1)
    variance = slots_per_user.var() * len(users) * (1 - len(users) / data.n_users)
    return min(1.0, get_scale(slot_count - 2 * variance**0.5) * (1 - SCALE_MARGIN))


def _compute_entry_scales(
    scorer: Scorer, cold_start: ColdStartScorer, batch: UserBatch
) -> np.ndarray:
    """Return users × 10: the scale above which a user's list has 1, 2, … 10 cold-start items."""
    scores = batch.score(scorer)
    if scorer.trend:
        scores = apply_trend(scores, batch, scorer)
    scores, weights = to_host(scores), scorer.data.weights[batch.users]
    summary = summarise_scores(scores, weights)
    cold_start_scores = cold_start.score_unscaled(summary, weights)
    cold_start_scores[:, ~cold_start.has_neighbours] = -np.inf
    unseen_scores = CandidateFilter().mask_scores(scores, batch, scorer.data)
    cutoff = min(EXPOSURE_CUTOFF, scorer.data.n_items)
    margins = select_top_k(cold_start_scores, cutoff).scores - summary.baseline
    # The best cold-start item must beat the tenth training item, the second the ninth, and so on.
    thresholds = select_top_k(unseen_scores, cutoff).scores[:, ::-1][:, : margins.shape[1]]
    required_margins = thresholds - summary.baseline
    # No scale controls a slot that lacks a training item, or the list of a fallback user.
    can_enter = (margins > 0) & (required_margins > 0) & ~batch.mark_fallback_rows(scorer)[:, None]
    entry_scales = np.full((len(scores), EXPOSURE_CUTOFF), np.inf)
    rows, positions = can_enter.nonzero()
    entry_scales[rows, positions] = required_margins[can_enter] / margins[can_enter]
    return entry_scales
