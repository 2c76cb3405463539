"""Parsing of the options that set the meaning of event types."""

from collections.abc import Iterable, Mapping
from typing import Any

from prefs_recs.runtime.errors import PrefsError

EVENT_OPTION_FLAGS = {
    "target_events": "--target-event",
    "event_weights": "--event-weight",
    "cancel_events": "--cancel-event",
}
_MIN_WEIGHT, _MAX_WEIGHT = 1e-9, 1e9  # Sums of weights are float32.


def parse_event_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the event options in `options` as a list of names and two dictionaries."""
    parsed: dict[str, Any] = {}
    if "target_events" in options:
        parsed["target_events"] = list(map(str, _to_list(options["target_events"])))
        if not parsed["target_events"]:
            raise PrefsError("target_events is empty. Name an event type, or omit the option.")
    if "event_weights" in options:
        entries = _parse_entries(options["event_weights"], "--event-weight", "view=0.1")
        parsed["event_weights"] = {name: _parse_weight(name, entries[name]) for name in entries}
    if "cancel_events" in options:
        entries = _parse_entries(options["cancel_events"], "--cancel-event", "refund=purchase")
        parsed["cancel_events"] = {name: str(entries[name]) for name in entries}
    return parsed


def _to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _parse_entries(value: Any, flag: str, example: str) -> dict[str, Any]:
    """Return a mapping, or the CLI's list of NAME=VALUE strings, as a dictionary."""
    if isinstance(value, Mapping):
        return {str(name): entry for name, entry in value.items()}
    entries = {}
    for text in _to_list(value):
        name, _, entry = map(str.strip, str(text).partition("="))
        if not (name and entry) or "=" in entry:
            raise PrefsError(
                f"Invalid {flag} {text!r}. Write it as in {flag} {example}, and repeat the option "
                "for each type. In Python, pass a dict."
            )
        entries[name] = entry
    return entries


def _parse_weight(name: str, value: Any) -> float:
    try:
        weight = float(value)
    except (TypeError, ValueError):
        weight = -1
    if weight != 0 and not _MIN_WEIGHT <= weight <= _MAX_WEIGHT:
        raise PrefsError(
            f"Invalid --event-weight {name}={value}. The weight must be a number from "
            f"{_MIN_WEIGHT:g} to {_MAX_WEIGHT:g}, or 0 to ignore the type."
        )
    return weight
