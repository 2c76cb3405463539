"""Application of the event options to a schema, and the message that reports the result."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from prefs_recs.data.event_types import find_event_type, normalise_event_name
from prefs_recs.data.schema import Schema
from prefs_recs.io.event_options import EVENT_OPTION_FLAGS
from prefs_recs.runtime.errors import PrefsError, logger

_MAX_LISTED_TYPES = 30


def merge_event_options(schema: Schema, options: Mapping[str, Any]) -> Schema:
    """Return `schema` with the event options of an update or a test set among its read options."""
    merged = dict(schema.read_options)
    for option in options.keys() & EVENT_OPTION_FLAGS.keys():
        value = options[option]
        merged[option] = value if option == "target_events" else merged.get(option, {}) | value
    return replace(schema, read_options=merged)


def validate_event_options(schema: Schema, options: Mapping[str, Any]) -> None:
    """Raise if `options` names a type that `schema` lacks, or its read options conflict."""
    for option, flag in EVENT_OPTION_FLAGS.items():
        value = options.get(option, {})
        for name in (*value, *(value.values() if option == "cancel_events" else ())):
            try:
                find_event_type(name, schema.event_types)
            except PrefsError as error:
                raise PrefsError(f"Invalid {flag}. {error}") from None

    stored = schema.read_options
    targets = set(map(normalise_event_name, stored.get("target_events", ())))
    weights = {normalise_event_name(k): v for k, v in stored.get("event_weights", {}).items()}
    for name, cancelled in stored.get("cancel_events", {}).items():
        key = normalise_event_name(name)
        if key in targets or weights.get(key) or key == normalise_event_name(cancelled):
            raise PrefsError(
                f"With --cancel-event {name}={cancelled}, {name!r} cannot be a target, have a "
                "weight or be the cancelled type. Remove one of these options."
            )
    for name in stored.get("target_events", ()):
        if weights.get(normalise_event_name(name)) == 0:
            raise PrefsError(
                f"The target event {name!r} has --event-weight 0, which ignores it. "
                "Use a positive weight, or another --target-event."
            )


def log_event_rules(schema: Schema, source: str | None) -> None:
    """List the types and how each is used. The message is a warning if a name is unknown."""
    rules = schema.event_rules
    if not rules:
        return
    has_unknown_names = len(rules) > 1 and not all(rule.is_recognised for rule in rules.values())
    entries = [f"{name} ({rule.describe()})" for name, rule in rules.items()]
    if (omitted_count := len(entries) - _MAX_LISTED_TYPES) > 0:
        entries[_MAX_LISTED_TYPES:] = [f"and {omitted_count:,} more"]
    logger.log(
        logging.WARNING if has_unknown_names else logging.INFO,
        "%s: the event types are %s.%s",
        source,
        "; ".join(entries),
        " To change this, use --target-event NAME, --event-weight NAME=WEIGHT or "
        "--cancel-event NAME=TYPE." * has_unknown_names,
    )
