"""Recent popularity, applied on top of any model's scores.

Let p be an item's fraction of all events, q its fraction of recent events, and s the model's
scores converted to a probability distribution. The item's final score is

    (1 - mix) × normalise(s^strength × p^(1 - strength) × q / p) + mix × q
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from prefs_recs.data.interactions import Interactions
from prefs_recs.data.times import TICKS_PER_UNIT
from prefs_recs.runtime.arrays import Array

ALL_TIME_WEIGHT = 0.1  # the weight of p in q, so that an item with no recent event has q > 0

# How scores become probabilities: proportionally, by a softmax, or by a softmax of z-scores.
type Link = Literal["linear", "log", "standard"]


@dataclass(frozen=True, kw_only=True)
class TrendSettings:
    """The trend's parameters. The field names are the keys of `resolved["trend"]`.

    Half-lives are in the data's time unit, and None disables the decay.
    """

    half_life: float | None
    link: Link = "linear"
    strength: float = 1
    mix: float = 0
    activity_half_life: float | None = None  # of a user's event count, for `audience`


class Trend:
    """Per-item statistics of the training data for one `TrendSettings`.

    Attributes:
        item_fractions: p and the unsmoothed q, with shape (2, items). They take a pass over all
            events, so a model file stores them.
        recent_popularity: q.
        lift: q / p.
        baseline: mix × q, the final score of an item whose model probability is 0.
    """

    def __init__(
        self, data: Interactions, settings: TrendSettings, item_fractions: np.ndarray | None = None
    ) -> None:
        self.settings = settings
        self._data = data
        if item_fractions is None:
            half_lives = (None, settings.half_life)
            item_fractions = np.stack(list(map(self._compute_item_fractions, half_lives)))
        self.item_fractions = item_fractions.reshape(2, data.n_items)
        all_time, recent = self.item_fractions
        smoothed_recent = (1 - ALL_TIME_WEIGHT) * recent + ALL_TIME_WEIGHT * all_time
        self.recent_popularity = smoothed_recent.astype(np.float32)
        self.lift = (self.recent_popularity / all_time).astype(np.float32)
        self.baseline = np.float32(settings.mix) * self.recent_popularity
        self._item_weights = (all_time ** (1 - settings.strength) * self.lift).astype(np.float32)

    def apply(self, scores: Array) -> Array:
        """Overwrite a users × items block of finite model scores with the final scores."""
        probabilities = self._apply_link(scores)
        probabilities *= np.asarray(self._item_weights, like=scores)
        totals = probabilities.sum(axis=1, keepdims=True)
        model_weight = np.float32(1 - self.settings.mix)
        probabilities *= model_weight / np.where(totals > 0, totals, np.float32(1))
        probabilities += np.asarray(self.baseline, like=scores)
        return probabilities

    @cached_property
    def user_activity(self) -> np.ndarray:
        """Each user's time-decayed event count relative to the mean. It is always positive."""
        weights = self._compute_event_weights(self.settings.activity_half_life)
        counts = np.bincount(self._data.get_events().users, weights, self._data.n_users) + 1e-9
        return np.asarray(counts / counts.mean(), dtype=np.float32)

    def _apply_link(self, scores: Array) -> Array:
        """Overwrite `scores` with s^strength, up to a constant factor in each row."""
        link, strength = self.settings.link, np.float32(self.settings.strength)
        if link == "linear":
            np.maximum(scores, 0, out=scores)
            return scores if strength == 1 else np.power(scores, strength, out=scores)
        if link == "standard":
            scores /= scores.std(axis=1, keepdims=True) + np.float32(1e-30)
        scores -= scores.max(axis=1, keepdims=True)
        scores *= strength
        return np.exp(scores, out=scores)

    def _compute_event_weights(self, half_life: float | None) -> np.ndarray:
        """Return each event's count, decayed to the data's end time."""
        events = self._data.get_events()
        counts = (events.values > 0) if self._data.schema.has_values else events.values
        if events.event_types is not None:
            counts = counts * self._data.schema.get_event_weights(events)
        if half_life is None or events.times is None:
            return counts.astype(float)
        ages = (self._data.end_time - events.times) / TICKS_PER_UNIT
        decay = np.exp2(-np.maximum(ages, 0) / half_life)
        # An event after the end time is wrongly dated, so it counts as much as an average one.
        decay[ages < 0] = decay.mean(where=ages >= 0)
        return counts * decay

    def _compute_item_fractions(self, half_life: float | None) -> np.ndarray:
        weights = self._compute_event_weights(half_life)
        totals = np.bincount(self._data.get_events().items, weights, self._data.n_items)
        # p is a denominator, so it needs real smoothing. q only needs a non-zero sum.
        smoothed = totals + (1e-3 * (totals.mean() or 1) if half_life is None else 1e-300)
        return np.asarray(smoothed / smoothed.sum())
