"""The all-time popularity baseline."""

from typing import ClassVar

import numpy as np
from scipy import sparse

from prefs_recs.calibration.half_life import TrendPolicy
from prefs_recs.calibration.history import HistoryPolicy
from prefs_recs.data.interactions import Interactions
from prefs_recs.models.base import Recommender
from prefs_recs.models.common.factors import Factors
from prefs_recs.models.hyperparameters import model_params
from prefs_recs.runtime.arrays import Array


@model_params
class Popularity(Recommender, built_in=True):
    """The items that the most users liked, in the same order for every user."""

    name = "popularity"
    trend_policy: ClassVar[TrendPolicy] = "never"
    history_policy: ClassVar[HistoryPolicy] = "never"
    feature_usage = "none"

    def learn(self, data: Interactions) -> None:
        self.restore({"counts": data.item_popularity})

    def score(self, users: np.ndarray) -> Array:
        return np.tile(self.counts, (len(users), 1))

    def score_profiles(self, ratings: sparse.csr_array) -> Array:
        return np.tile(self.counts, (ratings.shape[0], 1))

    def get_factor_model(self) -> Factors:
        return self._factors

    def state(self) -> dict[str, Array]:
        return {"counts": self.counts}

    def restore(self, state: dict[str, Array]) -> None:
        self.counts = state["counts"]
        # As a rank-1 factorisation, the model ranks many users with the tiled top-k.
        ones = np.ones((self.data.n_users, 1))
        self._factors = Factors(ones, self.counts[None], self.get_compute_device())
