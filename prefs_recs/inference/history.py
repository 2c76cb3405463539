"""The history stage, which rescores the items that a user already has events with.

Let r be an item's score on a linear scale on which the user's mean score is 0, and their best item
without history has 1. An item with history gets the logit

    z = Σ weights[f] × f(pair) + Σ type_weights[type][f] × f(pair, type)

over the features f and the event types of its pair. The feature "base" is log r. The item's new r
is exp(z), or 1 + z if z is positive. The scores of all other items do not change.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from prefs_recs.data.csr import find_entries
from prefs_recs.data.events import Events
from prefs_recs.data.interactions import Interactions
from prefs_recs.inference.history_features import (
    FeatureContext,
    History,
    HistoryFeatures,
    select_events,
)
from prefs_recs.runtime.arrays import Array, expand_ranges, make_slices, to_host

MIN_RELATIVE_SCORE = 0.003
_PAIRS_PER_BLOCK = 50_000

type FeatureWeights = Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class HistorySettings:
    """The stage's parameters. The field names are the keys of `resolved["history_stage"]`.

    Attributes:
        weights: The weight of each feature of a pair.
        type_weights: The weights of each event type. "" stands for events without a type.
        half_life: The unit of the age features, in the data's time unit.
        floor: None for a learned stage. Otherwise the stage is additive: floor + exp(z) is added to
            the score. The `repeat` baseline and models of format 2 have such a stage.
    """

    weights: FeatureWeights
    type_weights: Mapping[str, FeatureWeights] = field(default_factory=dict)
    half_life: float | None = None
    floor: float | None = None


class ScoreScale(NamedTuple):
    """For each row, the scores at which r is 0 and by which r grows by 1."""

    origins: np.ndarray
    units: np.ndarray

    @classmethod
    def from_scores(cls, scores: Array, rows: np.ndarray, items: np.ndarray) -> "ScoreScale":
        """Measure `scores`, and set the history pairs (`rows`, `items`) in them to -inf."""
        origins = to_host(scores.mean(axis=1))
        if not np.isfinite(origins).all():  # A plugin or a cold-start item may score -inf.
            is_finite = np.isfinite(scores)
            totals = np.where(is_finite, scores, 0).sum(axis=1)
            origins = to_host(totals / is_finite.sum(axis=1).clip(1))
        scores[np.asarray(rows, like=scores), np.asarray(items, like=scores)] = -np.inf
        units = to_host(scores.max(axis=1)) - origins
        # If no item without history is above the mean, any positive unit gives the same order.
        is_valid = np.isfinite(units) & (units > 0)
        default_units = np.abs(origins) + (origins == 0)
        return cls(origins, np.where(is_valid, units, default_units))

    def to_logits(self, scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
        relative_scores = (scores - self.origins[rows]) / self.units[rows]
        return np.log(np.maximum(relative_scores, MIN_RELATIVE_SCORE))

    def to_scores(self, logits: np.ndarray, rows: np.ndarray) -> np.ndarray:
        relative_scores = np.exp(np.minimum(logits, 0)) + np.maximum(logits, 0)
        return np.asarray(self.origins[rows] + self.units[rows] * relative_scores)


class PairLogits(NamedTuple):
    """The history pairs of a block, sorted by row, and their z without the "base" term."""

    rows: np.ndarray
    items: np.ndarray
    logits: np.ndarray


class HistoryStage:
    """Applies one `HistorySettings` with the statistics of the training data."""

    def __init__(
        self, data: Interactions, settings: HistorySettings, lift: np.ndarray | None
    ) -> None:
        """`lift` is that of the model's trend, if it has one."""
        self.settings, self._data = settings, data
        self.context = FeatureContext(data, lift, settings.half_life)
        type_weights = [settings.type_weights.get(name, {}) for name in list_type_names(data)]
        self._weights_by_feature = {
            feature: np.array([weights.get(feature, 0) for weights in type_weights])
            for feature in dict.fromkeys(name for weights in type_weights for name in weights)
        }

    def state(self) -> dict[str, np.ndarray]:
        """Return the arrays that are too slow to compute when a model is loaded."""
        if self.settings.floor is not None:
            return {}
        arrays = {"user_logits": self._user_logits}
        if "target_similarity" in self.settings.weights:
            arrays["item_vectors"] = self.context.item_vectors
        return arrays

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Load the result of `state`."""
        if "user_logits" in state:
            self._user_logits = state["user_logits"].reshape(len(self._data))
        if "item_vectors" in state:
            item_count = len(self._data.candidate_items)
            self.context.item_vectors = state["item_vectors"].reshape(item_count, -1)

    def get_user_events(self, users: np.ndarray) -> Events:
        """Return the events of training users, with row numbers and times relative to now."""
        all_events, indptr = self._training_events
        rows, positions = expand_ranges(indptr[users], indptr[users + 1])
        events = select_events(all_events, positions)
        if events.times is None or not len(events):
            return replace(events, users=rows)
        now = self._data.end_time if self._data.has_global_time_order else events.times.max()
        return replace(events, users=rows, times=events.times - now)

    def get_user_logits(self, users: np.ndarray) -> PairLogits:
        """Return the result of `compute_logits` for training users, from a cache."""
        indptr = self._data.matrix.indptr
        rows, positions = expand_ranges(indptr[users], indptr[users + 1])
        logits = self._user_logits[positions]
        is_positive = ~np.isnan(logits)
        items = self._data.matrix.indices[positions[is_positive]]
        return PairLogits(rows[is_positive], items, logits[is_positive])

    def compute_logits(self, events: Events, row_count: int) -> PairLogits:
        """`events` are sorted by pair and time, with row numbers and times relative to now."""
        features = HistoryFeatures(events, row_count, self.context)
        logits = features.history.sum_by_pair(self.compute_entry_logits(features)).astype(float)
        for name, weight in self.settings.weights.items():
            if name != "base":
                logits += weight * features.compute_pair_feature(name)
        return PairLogits(features.history.rows, features.history.items, logits.astype(np.float32))

    def compute_entry_logits(self, features: HistoryFeatures) -> np.ndarray:
        """Return each entry's part of z."""
        types = features.history.entry_types
        logits = np.zeros(len(types))
        for name, weights in self._weights_by_feature.items():
            logits += weights[types] * features.compute_entry_feature(name)
        return logits

    def apply(self, scores: Array, pairs: PairLogits, strength: float = 1) -> None:
        """Overwrite the history pairs in a block of scores. An infinite score does not change.

        A `strength` below 1 moves a learned stage's z towards the model's own log r.
        """
        rows, items, logits = pairs
        positions = (np.asarray(rows, like=scores), np.asarray(items, like=scores))
        pair_scores = to_host(scores[positions])
        if self.settings.floor is None:
            scale = ScoreScale.from_scores(scores, rows, items)
            is_finite = np.isfinite(pair_scores)
            base_logits = scale.to_logits(np.where(is_finite, pair_scores, 0), rows)
            logits = logits + self.settings.weights.get("base", 0) * base_logits
            logits = strength * logits + (1 - strength) * base_logits
            pair_scores = np.where(is_finite, scale.to_scores(logits, rows), pair_scores)
        else:
            pair_scores += self.settings.floor + np.exp(logits.astype(float))
        scores[positions] = np.asarray(pair_scores.astype(np.float32), like=scores)

    @cached_property
    def _training_events(self) -> tuple[Events, np.ndarray]:
        """The training events, and the position of each user's first one."""
        events = self._data.get_events()
        return events, events.users.searchsorted(np.arange(self._data.n_users + 1, dtype=np.int32))

    @cached_property
    def _user_logits(self) -> np.ndarray:
        """The logit of each training pair, or NaN if the pair has no positive event."""
        data = self._data
        logits = np.full(len(data), np.nan, np.float32)
        block_size = math.ceil(_PAIRS_PER_BLOCK * data.n_users / len(data))
        for block in make_slices(data.n_users, block_size):
            users = np.arange(block.start, block.stop)
            pairs = self.compute_logits(self.get_user_events(users), len(users))
            positions = find_entries(data.matrix[block], pairs.rows, pairs.items)
            logits[data.matrix.indptr[block.start] + positions] = pairs.logits
        return logits


def list_type_names(data: Interactions) -> list[str]:
    """Return the key in `HistorySettings.type_weights` of each type index."""
    return [*data.schema.event_types, ""]


def compute_repurchase_fraction(data: Interactions) -> float:
    """Return the fraction of the target events that repeat an earlier one of their pair."""
    if not (data.has_timed_repeats and data.schema.sums_duplicates):
        return 0
    counts = History(data.get_events(), data.n_users, data.schema).target_counts
    return float((counts - 1).clip(0).sum() / max(counts.sum(), 1))
