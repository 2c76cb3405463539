"""The recent popularity baseline."""

from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from prefs_recs.inference.scorer import Terms
from prefs_recs.models.hyperparameters import model_params
from prefs_recs.models.popularity import Popularity


@model_params
class Trending(Popularity, built_in=True):
    """The items with the most recent events, in the same order for every user.

    An item's score is its fraction of all events, each decayed exponentially with `half_life`.
    """

    name = "trending"
    trend_policy = "always"
    fixed_trend_params: ClassVar[dict[str, Any]] = {"link": "linear", "strength": 1, "mix": 1}

    def score_terms(
        self, user: int | None, ratings: sparse.csr_array, items: np.ndarray
    ) -> list[Terms]:
        # The trend contributes the whole score, so the model has no terms of its own.
        return [Terms("item", items[:0], np.empty(0))] * len(items)
