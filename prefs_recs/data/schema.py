"""What a dataset's columns mean. It is inferred once, and applied to updates and test files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from prefs_recs.data.event_types import (
    EventRule,
    find_event_type,
    normalise_event_name,
    resolve_event_rules,
)
from prefs_recs.data.events import Events

# "ratings" are explicit, "counts" are implicit values such as plays, and "events" have no value.
type Feedback = Literal["ratings", "counts", "events"]
type MergeRule = Literal["sum", "latest"]
type DateOrder = Literal["dmy", "mdy", "ymd"]
# Unix time in one of four units, a spreadsheet's number of days, or digits such as 20240131.
type TimeUnit = Literal["s", "ms", "us", "ns", "serial_date", "compact_date"]

_SESSION_HEADER_PATTERN = r".*(session|visit)(id|idx|no|nr|num|number|key|code|uuid|token|hash)*"


@dataclass(frozen=True, kw_only=True)
class IdFormat:
    """How the ids of the user or item column are written.

    Attributes:
        is_integer: Whether nearly all ids are integers. If so, every word such as "NULL" or "guest"
            marks a missing id.
        keeps_float_suffix: Whether some id ends in ".0". Otherwise "7.0" is the id "7".
        padded_width: The number of digits of every integer id, if leading zeros pad them to it.
        missing_markers: The words that marked a missing id.
        literal_markers: The words that could mark a missing id, but are ids in this column.
    """

    is_integer: bool = False
    keeps_float_suffix: bool = False
    padded_width: int | None = None
    missing_markers: tuple[str, ...] = ()
    literal_markers: tuple[str, ...] = ()

    def describe(self) -> str:
        description = "integers" if self.is_integer else "text"
        if self.padded_width:
            description += f", padded to {self.padded_width} digits"
        if self.missing_markers:
            description += f"; missing if {' or '.join(self.missing_markers)}"
        return description


@dataclass(frozen=True, kw_only=True)
class TimeFormat:
    """How the time column is written.

    Attributes:
        kind: "timestamp" for points in time, "ordinal" for numbers that only order all events,
            "sequence" for positions within each user's events, or "none".
        unit: The unit of timestamps that are written as numbers.
        date_orders: The orders of day, month and year that fit every date so far. If there are
            several, `Events.candidate_times` has a column for each.
        ambiguity_message: The explanation and the remedy, if the times cannot be determined. It
            becomes an error only when an operation needs them.
    """

    kind: Literal["timestamp", "ordinal", "sequence", "none"] = "none"
    unit: TimeUnit | None = None
    date_orders: tuple[DateOrder, ...] = ()
    ambiguity_message: str | None = None


@dataclass(frozen=True, kw_only=True)
class Schema:
    """The meaning of a source's columns and values.

    Attributes:
        columns: The header of the column that has each role, such as "user" or "time".
        ignored_columns: The headers of the columns that have no role.
        id_formats: The format of the "user" and "item" columns, if the source was a table.
        merge_rule: How the values of a repeated user-item pair are merged.
        imputed_rating: The rating given to the rows that have the value of the option `unrated`.
        event_types: The names that `Events.event_types` indexes.
        event_rules: How each of those types is used. The default is `EventRule()`.
        read_options: The options that the user passed. Updates and test files inherit them.
    """

    feedback: Feedback = "ratings"
    merge_rule: MergeRule = "latest"
    columns: Mapping[str, str] = field(default_factory=dict)
    ignored_columns: tuple[str, ...] = ()
    id_formats: Mapping[str, IdFormat] = field(default_factory=dict)
    imputed_rating: float | None = None
    time: TimeFormat = TimeFormat()
    event_types: tuple[str, ...] = ()
    event_rules: Mapping[str, EventRule] = field(default_factory=dict)
    encoding: str | None = None
    read_options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def has_values(self) -> bool:
        """Whether a column holds a rating or a count."""
        return self.feedback != "events"

    @property
    def is_implicit(self) -> bool:
        """Whether the feedback is implicit (counts or events) rather than explicit ratings."""
        return self.feedback != "ratings"

    @property
    def sums_duplicates(self) -> bool:
        return self.merge_rule == "sum"

    @property
    def allows_revisions(self) -> bool:
        """Whether the values are totals, such as a day's plays, that a later export may correct."""
        return self.has_values and self.sums_duplicates

    @property
    def is_sequential(self) -> bool:
        return self.time.kind == "sequence"

    @property
    def has_timestamps(self) -> bool:
        return self.time.kind == "timestamp"

    @property
    def has_sessions(self) -> bool:
        """Whether the user column is a session id, according to its header."""
        header = re.sub(r"[\W_]+", "", self.columns.get("user", "").casefold())
        return bool(re.fullmatch(_SESSION_HEADER_PATTERN, header))

    def list_event_rules(self) -> list[EventRule]:
        """Return the rule of each type and then, at index -1, that of an event without a type."""
        return [
            *(self.event_rules.get(name, EventRule()) for name in self.event_types),
            EventRule(),
        ]

    def mark_targets(self, events: Events) -> np.ndarray:
        """Return a mask of the events to predict. An event without a type is one."""
        if events.event_types is None:
            return np.ones(len(events), dtype=bool)
        return np.array([rule.is_target for rule in self.list_event_rules()])[events.event_types]

    def get_event_weights(self, events: Events) -> np.ndarray:
        """Return the training weight of each event's type, or 1 for an event without a type."""
        if events.event_types is None:
            return np.ones(len(events), np.float32)
        weights = np.array([rule.weight for rule in self.list_event_rules()], np.float32)
        return np.asarray(weights[events.event_types])

    def find_event_type(self, name: str) -> int:
        """Return the index of `name` in `event_types`, ignoring case and separators."""
        return find_event_type(name, self.event_types)

    def add_event_types(self, names: Sequence[str]) -> Self:
        """Return a schema that also has `names`. Another spelling of a type is not a new type."""
        known_keys = set(map(normalise_event_name, self.event_types))
        new_names = {normalise_event_name(name): name for name in names}
        added = [name for key, name in new_names.items() if key not in known_keys]
        return replace(self, event_types=(*self.event_types, *added))

    def remap_event_types(self, events: Events, names: Sequence[str]) -> Events:
        """Return `events`, whose types index `names`, with types that index `event_types`."""
        if events.event_types is None:
            return events
        indices = {normalise_event_name(name): i for i, name in enumerate(self.event_types)}
        mapping = np.array([*(indices[normalise_event_name(name)] for name in names), -1], np.int16)
        return replace(events, event_types=mapping[events.event_types])

    def resolve_event_rules(self, previous: "Schema | None" = None) -> Self:
        """Return a schema with a rule for each type, from its name and the read options.

        Args:
            previous: The schema that this one extends. Its rules are kept if nothing is new.
        """
        if (
            previous
            and previous.event_rules
            and (previous.event_types, previous.read_options)
            == (self.event_types, self.read_options)
        ):
            return replace(self, event_rules=previous.event_rules)
        rules = resolve_event_rules(
            self.event_types,
            self.read_options,
            has_untyped_targets=previous is not None
            and not any(rule.is_target for rule in previous.event_rules.values()),
            has_ratings=not self.is_implicit,
        )
        return replace(self, event_rules=rules)

    def summarise_event_rules(self, events: Events) -> dict[str, dict[str, Any]]:
        """Return the number of rows of each event type, and how they are used."""
        names, types = self.event_types, events.event_types
        if types is None:
            return {}
        row_counts = np.bincount(types[types >= 0], minlength=len(names)).tolist()
        rules = self.list_event_rules()
        return {
            name: {
                "rows": row_count,
                "weight": rule.weight,
                "is_target": rule.is_target,
                "cancels": list(filter(None, rule.cancels)),
                "description": rule.describe(),
            }
            for name, row_count, rule in zip(names, row_counts, rules, strict=False)
        }

    def summarise(self) -> dict[str, Any]:
        """Return the entries that `prefs info` shows. The keys are part of its JSON output."""
        date_orders = self.time.date_orders
        entries = {
            "feedback": self.feedback,
            "columns": dict(self.columns),
            **{f"{role}_ids": id_format.describe() for role, id_format in self.id_formats.items()},
            "imputed_rating": self.imputed_rating,
            "event_types": list(self.event_types),
            "encoding": self.encoding,
            "time_kind": self.time.kind,
            "time_unit": self.time.unit,
            "date_order": date_orders[0] if len(date_orders) == 1 else None,
            "unclear_times": self.time.ambiguity_message,
            "options": dict(self.read_options),
            "merged_by": self.merge_rule,
        }
        return {key: value for key, value in entries.items() if value}


@dataclass(frozen=True, kw_only=True)
class LoadReport:
    """Where a dataset came from and what became of its rows. It never affects a result.

    Attributes:
        source: The path, or a description such as "The DataFrame".
        dataset_name: The name that was passed in place of a path, such as "ml-1m".
        format: The detected format, such as "delimited" or "parquet".
        details: Facts about the file for display, such as its separator or its ignored columns.
        row_counts: The number of rows by what happened to them, such as "blank_rows".
    """

    source: str | None = None
    dataset_name: str | None = None
    format: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    row_counts: Mapping[str, int] = field(default_factory=dict)

    def summarise(self) -> dict[str, Any]:
        """Return the entries that `prefs info` shows. The keys are part of its JSON output."""
        origin = {"source": self.source, "format": self.format, "name": self.dataset_name}
        known_origin = {key: value for key, value in origin.items() if value is not None}
        return {**known_origin, **self.details, **self.row_counts}
