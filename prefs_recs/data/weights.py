"""Conversion of ratings or counts to the weights that top-N models train on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import filter_entries, replace_values

DEFAULT_KNEE = 5.0
COUNT_POWER = 0.2


@dataclass(frozen=True)
class Weighting:
    """The transform `(value / unit) ** power`, compressed logarithmically above `knee`.

    The field names are public: they are the keys of `model.resolved["weighting"]`.

    Attributes:
        unit: The value that gets weight 1, by default the median positive value.
        knee: The weight above which growth is logarithmic, which limits the effect of outliers.
        liked: The value assumed for an item that a profile lists without a rating.
        power: 1 for ratings. Lower for counts, where doubling is only slightly more evidence.
    """

    unit: float
    knee: float
    liked: float
    power: float = 1

    @classmethod
    def from_values(cls, values: np.ndarray, are_counts: bool) -> Self:
        """Fit the transform to `values`. Heavy-tailed ratings are treated as counts."""
        positive = values[values > 0]
        median = float(np.median(positive, overwrite_input=True)) if len(positive) else 1.0
        weighting = cls(unit=median, knee=DEFAULT_KNEE, liked=compute_liked_value(values))
        if are_counts or weighting.exceeds_knee(values):
            return replace(weighting, power=COUNT_POWER)
        return weighting

    def exceeds_knee(self, values: np.ndarray) -> bool:
        return bool(values.max() > self.knee * self.unit)

    def apply(self, ratings: sparse.csr_array) -> sparse.csr_array:
        """Return the weights of `ratings`. Entries with a value of 0 or less are dropped."""
        weights = (ratings.data / np.float32(self.unit)).clip(0)
        if self.power != 1:
            weights **= np.float32(self.power)
        is_above_knee = weights > self.knee
        weights[is_above_knee] = self.knee * (1 + np.log(weights[is_above_knee] / self.knee))
        matrix = replace_values(ratings, weights)
        is_positive = weights > 0
        return matrix if is_positive.all() else filter_entries(matrix, is_positive)


def compute_liked_value(values: np.ndarray) -> float:
    """Return the 90th percentile of `values`, which is robust to outliers.

    If it is not positive, return that of the positive values, or 1 if there are none.
    """
    percentile = float(np.quantile(values, 0.9, method="higher"))
    if percentile > 0:
        return percentile
    return compute_liked_value(values[values > 0]) if (values > 0).any() else 1.0
