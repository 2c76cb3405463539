"""The baseline that reminds users of their own items."""

from typing import Any

from prefs_recs.models.hyperparameters import model_params
from prefs_recs.models.trending import Trending


@model_params
class Repeat(Trending, built_in=True):
    """The user's own items, ordered by recency and frequency, followed by those of `trending`.

    Events of every type count, each with its training weight. Without auxiliary types, the model
    differs from `trending` only if seen items are candidates.
    """

    name = "repeat"
    history_policy = "repeat"

    @property
    def fixed_trend_params(self) -> dict[str, Any]:  # type: ignore[override]
        """Unlike `trending`, this model is useful without times, so it does not warn about them."""
        is_untimed = self.half_life == "default" and not self.data.has_global_time_order
        return Trending.fixed_trend_params | ({"half_life": None} if is_untimed else {})
