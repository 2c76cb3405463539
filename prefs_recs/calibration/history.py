"""When a model gets a history stage, its default weights, and the `repeat` baseline's stage."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from prefs_recs.calibration.coordinate_search import Params, run_coordinate_search
from prefs_recs.calibration.history_learning import learn_history_weights
from prefs_recs.calibration.proxy import (
    HoldoutMethod,
    ProxyProvider,
    measure_validation_window,
)
from prefs_recs.calibration.trend import create_proxy_evaluator
from prefs_recs.data.interactions import Interactions
from prefs_recs.inference.history import (
    FeatureWeights,
    HistorySettings,
    HistoryStage,
    compute_repurchase_fraction,
    list_type_names,
)
from prefs_recs.inference.trend import Trend, TrendSettings

# When a model has a history stage if `rescore_history` is left at its default. "repeat" is the
# baseline's stage, which has fixed weights and ranks the history before all other items.
type HistoryPolicy = Literal["learned", "on_request", "repeat", "never"]

# The weights for data that is too small to learn from. Learning is regularised towards them.
PAIR_WEIGHTS = {
    "base": 0.2,
    "decayed_count": 0.6,
    "item_repeat_rate": 0.4,
    "item_lift": 0.5,
    "rank": -0.3,
    **dict.fromkeys(("bias", "short_age", "long_age", "target_similarity", "item_targets"), 0.0),
    **dict.fromkeys(("squared_item_targets", "user_items", "user_targets", "user_age"), 0.0),
}
TYPE_WEIGHTS = {
    "count": 0.3,
    **dict.fromkeys(("item_count", "squared_item_count", "item_conversion", "item_targets"), 0.0),
    **dict.fromkeys(("bias", "user_count", "short_age", "long_age", "rank", "is_last"), 0.0),
}
# Interest in an item that is not yet bought is high, and decays quickly.
AUXILIARY_WEIGHTS = {"bias": 7.0, "long_age": -2.0}
TARGET_BIAS = 2.5  # The log of the fraction of repeats is added to it.
REPURCHASE_FRACTION_FLOOR = 0.02
# The features that are used with only one holdout method.
METHOD_FEATURES = {
    "time": ("item_lift", "user_age", "short_age", "long_age"),
    "last": ("rank", "is_last"),
}
# Without auxiliary events, these repeat another feature or the model's score.
AUXILIARY_FEATURES = (
    *("target_similarity", "user_targets", "user_count"),
    *("item_count", "squared_item_count", "item_conversion"),
)

RELATIVE_HALF_LIFE = 4  # times the duration of the validation window
RELATIVE_REPEAT_HALF_LIVES = (1 / 16, 1 / 4, 1 / 2, 1, 2, 4, 8, 16, 64)


def needs_history_stage(data: Interactions) -> bool:
    """Return whether an item that a user has events with can have a later target event."""
    has_repeats = data.has_timed_repeats and data.schema.sums_duplicates
    # Sessions are ranked with their own items, so the stage must learn even that none repeats.
    is_useful = has_repeats or (data.schema.has_sessions and data.times is not None)
    return data.has_auxiliary_events or (is_useful and data.split_method != "random")


def calibrate_history(
    data: Interactions, policy: HistoryPolicy, trend: TrendSettings | None, get_proxy: ProxyProvider
) -> tuple[HistorySettings, bool]:
    """Return the stage's parameters, and whether they were chosen on a holdout."""
    method = _choose_holdout_method(data)
    window = measure_validation_window(data) if data.has_global_time_order else None
    if policy == "repeat" and (data.schema.has_sessions or data.schema.is_sequential):
        return HistorySettings(weights={"decayed_count": 1, "rank": -1}, floor=1), False
    if policy == "repeat":
        return _calibrate_repeat_baseline(method, window, trend, get_proxy)
    half_life = RELATIVE_HALF_LIFE * window if window and method == "time" else None
    defaults = create_default_settings(data, method, half_life)
    learned = (proxy := get_proxy(method)) and learn_history_weights(defaults, proxy, trend, method)
    return _round_weights(learned or defaults), bool(learned)


def _round_weights(settings: HistorySettings) -> HistorySettings:
    """Also drop the weights that are 0, so that their features are not computed."""

    def round_values(weights: FeatureWeights) -> FeatureWeights:
        return {name: value for name in weights if (value := round(weights[name], 4))}

    type_weights = {name: round_values(values) for name, values in settings.type_weights.items()}
    return replace(settings, weights=round_values(settings.weights), type_weights=type_weights)


def create_default_settings(
    data: Interactions, method: HoldoutMethod, half_life: float | None
) -> HistorySettings:
    unused_features = {
        name for other, names in METHOD_FEATURES.items() if other != method for name in names
    }

    if not data.has_auxiliary_events:
        unused_features.update(AUXILIARY_FEATURES)

    def drop_unused(weights: dict[str, float]) -> dict[str, float]:
        return {name: weight for name, weight in weights.items() if name not in unused_features}

    rules = zip(list_type_names(data), data.schema.list_event_rules(), strict=True)
    repurchase_fraction = max(compute_repurchase_fraction(data), REPURCHASE_FRACTION_FLOOR)
    shared_weights = AUXILIARY_WEIGHTS if data.has_auxiliary_events else {}
    target_weights = {name: -weight for name, weight in shared_weights.items()}
    target_weights["bias"] = (
        target_weights.get("bias", 0) + TARGET_BIAS + math.log(repurchase_fraction)
    )
    type_weights = {
        name: drop_unused(TYPE_WEIGHTS | (target_weights if rule.is_target else {}))
        for name, rule in rules
        if rule.weight
    }
    return HistorySettings(
        weights=drop_unused(PAIR_WEIGHTS | shared_weights),
        type_weights=type_weights,
        half_life=half_life,
    )


def _choose_holdout_method(data: Interactions) -> HoldoutMethod:
    """Return the holdout that resembles what the model will be asked."""
    if data.split_method == "random" or not (
        data.has_global_time_order or data.schema.is_sequential
    ):
        return "random"
    is_forecast = data.has_global_time_order and data.split_method in (None, "time")
    return "time" if is_forecast and not data.schema.has_sessions else "last"


def _calibrate_repeat_baseline(
    method: HoldoutMethod,
    window: float | None,
    trend: TrendSettings | None,
    get_proxy: ProxyProvider,
) -> tuple[HistorySettings, bool]:
    """Rank the history by its weighted and decayed count, and search only the half-life."""
    settings = HistorySettings(
        weights={"decayed_count": 1}, floor=1, half_life=window and 8 * window
    )
    if method != "time" or window is None or trend is None:
        return settings, False
    proxy = get_proxy(method)
    if proxy is None or not needs_history_stage(proxy.train):
        return settings, False
    data = proxy.scorer.data
    if (evaluator := create_proxy_evaluator(proxy, include_seen=True)) is None:
        return settings, False
    popularity = Trend(data, trend).recent_popularity

    def evaluate_params(params: Params) -> np.ndarray:
        stage = HistoryStage(data, replace(settings, **params), lift=None)

        def score_rows(rows: slice) -> np.ndarray:
            users = evaluator.users[rows]
            scores = np.tile(popularity, (len(users), 1))
            stage.apply(scores, stage.get_user_logits(users))
            return scores

        return evaluator.evaluate(score_rows)

    grids = {"half_life": [window * multiple for multiple in RELATIVE_REPEAT_HALF_LIVES]}
    params = run_coordinate_search(evaluate_params, {"half_life": settings.half_life}, grids)
    return replace(settings, **params), True
