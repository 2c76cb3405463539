"""The methods and class attributes that a model can override."""

from inspect import getmembers, isfunction
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy import sparse

from prefs_recs.calibration.feature_selection import FeatureUsage
from prefs_recs.calibration.half_life import TrendPolicy
from prefs_recs.calibration.history import HistoryPolicy
from prefs_recs.data.events import Events
from prefs_recs.data.interactions import Interactions
from prefs_recs.inference.scorer import FactorModel, Terms
from prefs_recs.runtime.arrays import Array
from prefs_recs.runtime.device import Device
from prefs_recs.runtime.errors import PrefsError, make_unknown_name_error
from prefs_recs.runtime.type_checks import check_types


class ModelInterface:
    """Only `learn` and `score` are required."""

    name: ClassVar[str] = ""
    # Whether `score` may run on several threads at once.
    thread_safe: ClassVar[bool] = False
    # Whether a user who shares no liked item with any other user gets popular items.
    collaborative: ClassVar[bool] = False
    # Whether a score is a sum over neighbours, so that 0 means no evidence.
    sums_evidence: ClassVar[bool] = False
    # When the trend applies. Built-in models default to "event_logs".
    trend_policy: ClassVar[TrendPolicy] = "on_request"
    # The fields of `TrendSettings` that are not calibrated.
    fixed_trend_params: ClassVar[dict[str, Any]] = {}
    # When the history stage applies. Built-in models default to "learned".
    history_policy: ClassVar[HistoryPolicy] = "on_request"
    feature_usage: ClassVar[FeatureUsage] = "cold_start"
    # The end of the error message if a fit needs more memory than is available.
    memory_advice: ClassVar[str] = "Reduce the model's size."

    if TYPE_CHECKING:  # `Recommender` implements these

        @property
        def spec(self) -> str: ...
        @property
        def data(self) -> Interactions: ...
        @property
        def resolved(self) -> dict[str, Any]: ...
        def get_compute_device(self) -> Device: ...

    def learn(self, data: Interactions) -> None:
        """Fit the model to the training data, which remains available as `self.data`."""
        raise NotImplementedError

    def learn_more(self, data: Interactions, before: Interactions) -> None:
        """Continue training after an update. The default calls `learn`.

        Args:
            data: All training data, including the update.
            before: The data before the update. Its user and item indices are valid in `data`.
        """
        self.learn(data)

    def score(self, users: np.ndarray) -> Array:
        """Return a users × items array of scores for user indices. Higher is better."""
        raise NotImplementedError

    def score_profiles(self, ratings: sparse.csr_array) -> Array:
        """Return scores like those of `score` for cold-start users, given as rows of ratings."""
        raise PrefsError(f"The model {self.spec} cannot recommend for a new profile.")

    def score_session(self, user: int | None, items: np.ndarray) -> Array:
        """Return one row of scores for what follows `items`. A sequential model implements this.

        Args:
            user: The index of a training user whose history precedes `items`, or None.
            items: The indices of the items that were just liked, oldest first.
        """
        raise NotImplementedError

    def score_sequences(self, events: Events, row_count: int) -> Array:
        """Return a row of `score_session` for each sequence. `events.users` are row numbers."""
        times = np.arange(len(events)) if events.times is None else events.times
        order = np.lexsort((times, events.users))
        is_positive: np.ndarray = events.values > 0
        positive_order: np.ndarray = np.compress(is_positive.take(order), order)
        row_starts = np.searchsorted(events.users.take(positive_order), np.arange(1, row_count))
        sequences = np.split(events.items.take(positive_order), row_starts)
        no_scores = np.zeros((1, self.data.n_items), np.float32)
        return np.vstack(
            [self.score_session(None, items) if len(items) else no_scores for items in sequences]
        )

    def predict_ratings(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return a rating for each pair of indices. An index of -1 is an unknown id."""
        raise PrefsError(f"The model {self.spec} cannot predict ratings; nnmf can.")

    def state(self) -> dict[str, Array]:
        """Return the learned parameters as named NumPy arrays or CSR matrices, for saving."""
        raise PrefsError(f"The model {self.spec} cannot be saved: it has no state() method.")

    def restore(self, state: dict[str, Array]) -> None:
        """Load the result of `state`. The default sets one attribute for each array."""
        for name, values in state.items():
            setattr(self, name, values)

    def vectors(self, side: str) -> Array:
        """Return one vector for each "user" or "item", for cosine similarity.

        The default is the rows or the columns of `data.weights`.
        """
        return self.data.weights if side == "user" else self.data.weights.T.tocsr()

    def score_terms(
        self, user: int | None, ratings: sparse.csr_array, items: np.ndarray
    ) -> list[Terms] | None:
        """Return the terms that sum to the score of each of `items`, or None if it is not a sum.

        Args:
            user: The index of a training user, or None for a cold-start user.
            ratings: One row with that user's ratings.
            items: Item indices.
        """
        return None

    def derived_settings(self, data: Interactions) -> dict[str, Any]:
        """Return data-dependent values for the hyperparameters that are None. See `resolved`."""
        return {}

    def probe_settings(self) -> dict[str, Any]:
        """Return hyperparameter changes that make the trend's proxy model quicker to fit."""
        return {}

    def search_space(self) -> dict[str, Any]:
        """Return a `Range` or a list of choices for each hyperparameter that `tune` searches."""
        return {}

    def memory_needed(self, data: Interactions) -> float:
        """Estimate the number of bytes that `learn` allocates."""
        return 0

    def learning_curve(self) -> dict[str, list[float]]:
        """Return named series with one value for each epoch."""
        return {}

    @check_types
    def supports(self, method: str) -> bool:
        """Return whether the model implements an optional method, such as "predict_ratings"."""
        if not hasattr(ModelInterface, method):
            methods = (name for name, _ in getmembers(ModelInterface, isfunction) if name[0] != "_")
            raise make_unknown_name_error("method", method, methods)
        return getattr(type(self), method) is not getattr(ModelInterface, method)

    # Only built-in models override the following methods.

    def get_factor_model(self) -> FactorModel | None:
        """Return the factors if `score` is exactly their product, which enables tiled top-k."""
        return None

    def _calibrate_params(self, data: Interactions) -> dict[str, Any]:
        """Return hyperparameter values chosen on a holdout. `fit` resolves them before `learn`."""
        return {}
