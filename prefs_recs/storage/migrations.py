"""Migration of older model files to the current format.

Format 1 (release 0.1.0) stored no resolved hyperparameters and derived them from the ratings on
each load. The formulas here are a frozen copy of that release's defaults: do not update them
when the current defaults change.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from prefs_recs.data.times import MIN_UNIX_TIME, to_ticks
from prefs_recs.data.weights import compute_liked_value

# Format 1 stored these defaults as if the user had passed them.
_FORMAT_1_CONSTANT_DEFAULTS: dict[str, dict[str, Any]] = {
    "wrmf": {"dim": 64},
    "prin": {"prior": "frequency"},
}
# The entries of format 2's "reading" that count rows.
_FORMAT_2_ROW_COUNTS = (
    *("blank_rows", "incomplete_rows", "repeated_headers", "returns", "returned_purchases"),
    *("rows_read", "rows_left_out", "rows", "duplicates_merged", "updates", "rows_from_updates"),
)
# The values that give the behaviour of format 2. A model is recognised by its hyperparameters,
# because a plugin that subclasses it has another name.
_PARAMS_ADDED_IN_FORMAT_3: dict[tuple[str, ...], dict[str, Any]] = {
    ("engine", "input_speed"): {"initialisation": "random"},
    ("side", "sharpness"): {"popularity_power": 0, "density_power": 0},
    ("rmsprop_rate", "cooldown_epochs"): {"min_improvement": 0},
}


class _DatasetStatistics(NamedTuple):
    n_users: int
    n_items: int
    n_ratings: int

    @property
    def density(self) -> float:
        return self.n_ratings / (self.n_users * self.n_items)

    @property
    def density_factor(self) -> float:
        return min(1.0, (self.density / 0.04) ** 0.5)

    @property
    def short_profile_factor(self) -> float:
        return min(max(10 * self.n_users / self.n_ratings, 1.0), 2.5)

    def count_entities(self, side: str) -> int:
        return self.n_users if side == "user" else self.n_items


def migrate_format_1(description: dict[str, Any], ratings: sparse.csr_array) -> dict[str, Any]:
    """Return the format 2 equivalent of a format 1 `description`."""
    model_name = description["model"]
    n_users, n_items = ratings.shape
    statistics = _DatasetStatistics(n_users, n_items, ratings.nnz)

    resolved = {name: value for name, value in description["settings"].items() if name != "seed"}
    for name, default in _compute_defaults(model_name, resolved, statistics).items():
        if resolved.get(name) is None:
            resolved[name] = default
    if model_name not in ("popularity", "nnmf"):
        resolved["half_life"] = None

    settings = dict(description["settings"])
    for name, default in _FORMAT_1_CONSTANT_DEFAULTS.get(model_name, {}).items():
        if settings[name] == default:
            settings[name] = None  # Keeps the default out of the model's spec.

    data = dict(description["data"])
    titles = data.pop("titles")
    return description | {
        "settings": settings,
        "resolved": resolved,
        "weighting": {
            "unit": description["median"],
            "knee": 5.0,
            "power": 1,
            "liked": compute_liked_value(ratings.data),
        },
        "data": data,
        "item_table": {
            "items": list(titles),
            "columns": {"title": list(titles.values())} if titles else {},
            "title_col": "title" if titles else None,
            "features": None,
        },
        "batches": [],
    }


def migrate_format_2(
    description: dict[str, Any], arrays: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the format 3 equivalents of a format 2 `description` and its `arrays`.

    Format 2 has flags and a "reading" dictionary in place of a schema, float times in place of
    ticks, and no quantities: a return is an event whose value is NaN.
    """
    flags, reading = description["data"], dict(description["data"]["reading"])
    if flags.get("is_sequential"):
        time_kind = "sequence"
    elif "times" in arrays:
        time_kind = "timestamp" if np.abs(arrays["times"]).max() >= MIN_UNIX_TIME else "ordinal"
    else:
        time_kind = "none"
    value_feedback = "counts" if flags["sums_repeats"] else "ratings"
    schema = {
        "feedback": value_feedback if flags["has_ratings"] else "events",
        "merge_rule": "sum" if flags["sums_repeats"] else "latest",
        "columns": reading.pop("columns", {}),
        "ignored_columns": reading.get("ignored_columns", []),
        "encoding": reading.pop("encoding", None),
        "read_options": reading.pop("options", {}),
        "time": {
            "kind": time_kind,
            "date_orders": [reading.pop("date_order")] if "date_order" in reading else [],
            "ambiguity_message": reading.pop("unclear_times", None),
        },
    }
    reading.pop("merged_by", None)
    load_report = {
        "source": reading.pop("source", None),
        "dataset_name": reading.pop("name", None),
        "format": reading.pop("format", None),
        "row_counts": {key: reading.pop(key) for key in _FORMAT_2_ROW_COUNTS if key in reading},
        "details": reading,
    }

    arrays = dict(arrays)
    for key in arrays.keys() & {"times", "history.times", "log.times"}:
        arrays[key] = to_ticks(arrays[key])
    if "log.values" in arrays:
        is_return = np.isnan(arrays["log.values"])
        arrays["log.quantities"] = np.where(is_return, np.float32(-1), np.float32("nan"))
        arrays["log.values"] = np.nan_to_num(arrays["log.values"], nan=1)
    resolved = _convert_repeat_term(description["resolved"])
    for marker_params, added_params in _PARAMS_ADDED_IN_FORMAT_3.items():
        if all(name in resolved for name in marker_params):
            resolved = resolved | added_params
    return description | {
        "schema": schema,
        "load_report": load_report,
        "resolved": resolved,
    }, arrays


def _convert_repeat_term(resolved: dict[str, Any]) -> dict[str, Any]:
    """Express the repeat term of a format 2 trend as a history stage that adds the same amount.

    The term is weight × decayed count × lift^a × repeat rate^b + floor.
    """
    if not isinstance(resolved.get("trend"), dict) or "repeat_weight" not in resolved["trend"]:
        return resolved
    trend = dict(resolved["trend"])
    half_life = trend["activity_half_life"] = trend.pop("repeat_half_life")
    weight, floor = trend.pop("repeat_weight"), trend.pop("repeat_floor")
    exponents = {
        "item_lift": trend.pop("repeat_lift"),
        "item_repeat_rate": trend.pop("repeat_rate"),
    }
    if not weight:
        return resolved | {"trend": trend}
    weights = {"bias": math.log(weight), "decayed_count": 1, **exponents}
    history = {"weights": weights, "half_life": half_life, "floor": floor}
    return resolved | {"trend": trend, "history_stage": history}


def _compute_defaults(
    model_name: str, user_params: dict[str, Any], statistics: _DatasetStatistics
) -> dict[str, Any]:
    side = user_params.get("side", "user")
    n_ratings, short_profile_factor = statistics.n_ratings, statistics.short_profile_factor
    match model_name:
        case "wrmf":
            return {
                "alpha": 0.8 / statistics.density**0.5 / short_profile_factor**2.5,
                "l2": 2 * n_ratings**0.25 * short_profile_factor**1.3,
            }
        case "ease":
            return {"l2": max(200, 8 * n_ratings / statistics.n_users)}
        case "nnmf":
            return _compute_nnmf_defaults(n_ratings)
        case "wsr":
            return _compute_neighbourhood_defaults(60 if side == "user" else 100, side, statistics)
        case "prefs2vec":
            return (
                _compute_training_defaults(user_params["engine"], side, statistics)
                | _compute_neighbourhood_defaults(100 if side == "user" else 150, side, statistics)
                | {"neighbour_vectors": "joined"}
            )
        case "prin":
            defaults = _compute_training_defaults(user_params["engine"], side, statistics)
            return defaults | {"prior_power": 1 + 0.15 * statistics.density_factor}
    return {}


def _compute_nnmf_defaults(n_ratings: int) -> dict[str, Any]:
    if n_ratings < 200_000:
        stratum_count = 1
    elif n_ratings < 4_000_000:
        stratum_count = 2
    else:
        stratum_count = 4
    return {
        "rmsprop_decay": 0.9,
        "rmsprop_damping": 1e-6,
        "crowd": 30,
        "standardise": True,
        "batch_size": int(np.clip(n_ratings // (20 * stratum_count), 32, 32_768)),
    }


def _compute_neighbourhood_defaults(
    base_neighbours: int, side: str, statistics: _DatasetStatistics
) -> dict[str, Any]:
    max_neighbours = max(base_neighbours, 20_000_000 // statistics.count_entities(side))
    neighbours = min(round(base_neighbours * statistics.short_profile_factor**3), max_neighbours)
    return {"neighbours": neighbours, "sharpness": 1, "approximate": False}


def _compute_training_defaults(
    engine: str, side: str, statistics: _DatasetStatistics
) -> dict[str, Any]:
    n_ratings, density_factor = statistics.n_ratings, statistics.density_factor
    short_profile_factor = statistics.short_profile_factor
    common_defaults: dict[str, Any] = {
        "weight_decay": 0,
        "batch_size": 0,
        "kept_weight": 0,
        "size_power": 0,
        "temperature": 1,
        "biases": True,
        "weighted_targets": True,
        "approximate": False,
        "input_speed": 3 if engine == "exact" else 1,
        "activity_power": 0,
        "window": 0 if engine == "exact" else 40,
    }
    if engine == "exact":
        has_large_vocabulary = statistics.count_entities(side) > 10_000
        profile_count = statistics.count_entities("item" if side == "user" else "user")
        use_large_dim = has_large_vocabulary and short_profile_factor == 1 and n_ratings < 5e6
        decay_scale = max(short_profile_factor**1.5, min(5, (60_000 / n_ratings) ** 0.8))
        epochs = round(np.clip(2e8 / n_ratings, 10, 40))
        return common_defaults | {
            "dim": 256 if use_large_dim else 128,
            "epochs": epochs,
            "dropout": 0.5,
            "negatives": 2048 if has_large_vocabulary else 0,
            "learning_rate": 0.018 + 0.017 * density_factor,
            "weight_decay": (0.27 + 0.3 * density_factor) * decay_scale,
            "noise_power": 0.75,
            "batch_size": int(np.clip(profile_count * epochs // 560, 32, 2048)),
            "kept_weight": 0.5 + 0.5 * density_factor,
            "size_power": 0.1 + 0.05 * density_factor,
        }
    if side == "item":
        return common_defaults | {
            "dim": 64,
            "epochs": round(np.clip(3300 / n_ratings**0.4, 6, 50)),
            "dropout": 0.2,
            "negatives": 10,
            "learning_rate": 0.12,
            "noise_power": 0.3,
        }
    max_epochs = min(25, 2e8 / n_ratings)
    return common_defaults | {
        "dim": 128,
        "epochs": round(max(10, min(0.15 * n_ratings**0.38 * short_profile_factor, max_epochs))),
        "dropout": 0.5,
        "negatives": 5 + round(3 * density_factor),
        "learning_rate": 0.12,
        "weight_decay": 0.7 * density_factor,
        "noise_power": 0.75,
        "size_power": 0.12 * density_factor,
        "temperature": 1 + 0.18 * density_factor,
    }
