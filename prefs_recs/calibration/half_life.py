"""Parsing and formatting of the `half_life` hyperparameter."""

import re
from typing import Any, Literal

from prefs_recs.data.interactions import Interactions
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.type_checks import require_type

SECONDS_PER_UNIT = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400, "y": 365 * 86_400}
_DURATION_PATTERN = re.compile(rf"(\d+\.?\d*|\.\d+) ?({'|'.join(SECONDS_PER_UNIT)}|)")

# When a model applies the trend if `half_life` is left at its default.
type TrendPolicy = Literal["always", "event_logs", "on_request", "never"]


def validate_half_life(name: str, value: Any) -> None:
    require_type(name, value, str | float | None)
    if value not in (None, "none", "auto", "default") and not _parse_duration(value):
        raise PrefsError(
            f"{name} must be auto, none, or a positive duration such as 7d, not {value!r}. "
            f"The units are {', '.join(SECONDS_PER_UNIT)}. For ordinal times, omit the unit."
        )


def resolve_half_life(half_life: Any, policy: TrendPolicy, data: Interactions) -> Any:
    """Return "auto", a duration, or None if the model applies no trend to `data`."""
    if half_life == "default":
        is_enabled = policy == "always" or (policy == "event_logs" and data.expects_trend)
        return "auto" if is_enabled else None
    return None if half_life == "none" else half_life


def convert_half_life(half_life: Any, data: Interactions) -> float:
    """Convert a duration such as "7d" to the time unit of `data`."""
    length, unit = _parse_duration(half_life) or (0, "")
    if data.schema.has_timestamps and not unit:
        raise PrefsError(f"half_life={half_life} needs a unit, as in {half_life}d.")
    if unit and not data.schema.has_timestamps:
        cause = data.schema.time.ambiguity_message or (
            "the times are ordinal values. Use a number with no unit."
        )
        raise PrefsError(f"half_life={half_life} needs timestamps, but in this data {cause}")
    return length * SECONDS_PER_UNIT.get(unit, 1)


def format_half_life(half_life: float | None, data: Interactions) -> str | float | None:
    """Convert a half-life in the time unit of `data` to a value of the hyperparameter."""
    if half_life is None or not data.schema.has_timestamps:
        return half_life
    return f"{half_life / SECONDS_PER_UNIT['d']:.3g}d"


def _parse_duration(value: Any) -> tuple[float, str] | None:
    """Return the positive length and the unit, which may be empty, or None if it is invalid."""
    match = _DURATION_PATTERN.fullmatch(str(value).lower())
    return (float(match[1]), match[2]) if match and float(match[1]) else None
