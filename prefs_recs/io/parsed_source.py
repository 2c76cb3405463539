"""Conversion of a table's rows to an `EventLog` and its `Schema`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from prefs_recs.data.deduplication import mark_partition_overlap
from prefs_recs.data.events import EventLog, Events
from prefs_recs.data.interactions import Interactions
from prefs_recs.data.order_lines import clear_times
from prefs_recs.data.schema import LoadReport, Schema, TimeFormat
from prefs_recs.io.column_patterns import SEQUENCE_HEADER, can_be_rating, normalise_header
from prefs_recs.io.event_parser import EventParser
from prefs_recs.io.feedback import parse_feedback
from prefs_recs.io.id_consistency import require_compatible_ids, require_consistent_partitions
from prefs_recs.io.label_columns import parse_event_types, parse_orders
from prefs_recs.io.options import ReadOptions
from prefs_recs.io.schema_inference import classify_values, infer_column_roles
from prefs_recs.io.stored_schema import apply_column_roles, get_expected_time_format, get_id_formats
from prefs_recs.io.table import TableSource
from prefs_recs.io.timestamps import TIME_ROLES, ParsedTimes, parse_times
from prefs_recs.runtime.errors import PrefsError, format_truncated_list, logger
from prefs_recs.runtime.filesystem import DEFAULT_PERMISSION_MASK
from prefs_recs.runtime.threads import run_concurrently

# A higher ratio in a table without a header suggests that the two id columns are swapped.
_MAX_TYPICAL_ITEM_USER_RATIO = 3


class ParsedSource(NamedTuple):
    """The events of a source, before duplicate user-item pairs are merged.

    Attributes:
        permission_mask: The widest permissions that a file derived from the source may have.
        items_path: The item metadata file that belongs to the dataset, if any.
        partition_indices: For a source of several files, the file index of each event.
        guest_log: The rows with an order id but no user. Their types index `schema.event_types`.
    """

    log: EventLog
    schema: Schema
    report: LoadReport
    permission_mask: int = DEFAULT_PERMISSION_MASK
    items_path: Path | None = None
    partition_indices: np.ndarray | None = None
    guest_log: EventLog | None = None

    def remap_event_types(self, schema: Schema) -> "ParsedSource":
        """Return the same events with the types of `schema`, which must include their own."""

        def remap(log: EventLog) -> EventLog:
            return log._replace(
                events=schema.remap_event_types(log.events, self.schema.event_types)
            )

        return self._replace(
            log=remap(self.log),
            schema=replace(self.schema, event_types=schema.event_types),
            guest_log=self.guest_log and remap(self.guest_log),
        )


def parse_table(
    table: TableSource, options: ReadOptions, training_data: Interactions | None = None
) -> ParsedSource:
    """Parse the rows of `table` as events, with the schema of `training_data` if it is given."""
    if training_data is None:
        roles, id_formats = infer_column_roles(table, options), None
    else:
        roles, options = apply_column_roles(table, options, training_data.schema)
        id_formats = get_id_formats(training_data)
    parser = EventParser(table, options, roles.indices, id_formats)
    column_indices, details = parser.column_indices, dict(table.metadata)
    source_format, encoding = details.pop("format"), details.pop("encoding", None)
    report = LoadReport(
        source=table.source, format=source_format, row_counts=parser.skipped_row_counts
    )
    if training_data is not None:
        if not len(parser.user_indices):
            events = Events(parser.user_indices, parser.item_indices, np.empty(0, np.float32))
            log = EventLog(parser.users, parser.items, events)
            parsed = ParsedSource(log, training_data.schema, replace(report, details=details))
            return _add_guest_lines(parsed, parser.guest_parser)
        require_compatible_ids(parser, training_data)
    if (partition_indices := parser.get_partition_indices()) is not None:
        require_consistent_partitions(parser, partition_indices)

    quantities, prices = parser.parse_amounts("quantity"), parser.parse_amounts("price")
    (values, schema), times = run_concurrently(
        partial(parse_feedback, parser, quantities, training_data),
        partial(_parse_times, parser, get_expected_time_format(training_data)),
    )
    event_names, event_types = parse_event_types(parser)
    events = Events(
        parser.user_indices,
        parser.item_indices,
        values,
        times.ticks,
        event_types=event_types,
        orders=parse_orders(parser),
        quantities=quantities,
        prices=prices,
        candidate_times=times.candidate_ticks,
    )
    pa.default_memory_pool().release_unused()

    ignored_indices = [
        index
        for index in range(table.width)
        if index not in column_indices.values() and table.get_label(index)
    ]
    if training_data is None:
        if table.names and not {"rating", "weight"} & {*column_indices}:
            _warn_of_rating_candidates(parser, ignored_indices)
        if table.names is None and "user_col" not in options and "item_col" not in options:
            _log_assumed_id_columns(parser)
    details["ignored_columns"] = [table.get_label(index) for index in ignored_indices]
    ambiguity_message = roles.ambiguity_message or times.format.ambiguity_message
    schema = replace(
        schema,
        columns={role: table.get_label(index) for role, index in column_indices.items()},
        ignored_columns=tuple(details["ignored_columns"]),
        id_formats=parser.id_formats,
        time=replace(times.format, ambiguity_message=ambiguity_message),
        event_types=event_names,
        encoding=encoding,
    )
    parsed = ParsedSource(
        EventLog(parser.users, parser.items, events),
        schema,
        replace(report, details=details),
        partition_indices=partition_indices,
    )
    return _add_guest_lines(parsed, parser.guest_parser)


def _add_guest_lines(parsed: ParsedSource, parser: EventParser | None) -> ParsedSource:
    """Parse the guests' rows separately, so that they affect neither inference nor errors."""
    if parser is None:
        return parsed
    time_format, ticks = parsed.schema.time, None
    if not time_format.ambiguity_message:
        if len(time_format.date_orders) == 1:
            parser.options = {"date_order": time_format.date_orders[0], **parser.options}
        try:
            times = _parse_times(parser, time_format)
            ticks = times.ticks if times.candidate_ticks is None else None
        except PrefsError as error:
            logger.warning("The times of guests' orders are not used. %s", error)
    event_names, event_types = parse_event_types(parser)
    events = Events(
        parser.user_indices,
        parser.item_indices,
        np.ones(len(parser.user_indices), np.float32),
        ticks,
        event_types=event_types,
        orders=parse_orders(parser),
        quantities=parser.parse_amounts("quantity"),
    )
    if (partition_indices := parser.get_partition_indices()) is not None:
        events = events.take(~mark_partition_overlap(clear_times(events), partition_indices, False))
    schema = parsed.schema.add_event_types(event_names)
    events = schema.remap_event_types(events, event_names)
    return parsed._replace(schema=schema, guest_log=EventLog(parser.users, parser.items, events))


def _parse_times(parser: EventParser, expected_format: TimeFormat) -> ParsedTimes:
    roles = [role for role in TIME_ROLES if role in parser.column_indices]
    if not (columns := {role: parser.pop_column(role) for role in roles}):
        return ParsedTimes(None, TimeFormat())
    has_positions = (
        "time" in columns and normalise_header(columns["time"].header) == SEQUENCE_HEADER
    )
    if has_positions or parser.table.metadata["format"] == "sequences":
        expected_format = TimeFormat(kind="sequence")
    times = parse_times(columns, parser.options.get("date_order"), expected_format)
    if len(expected_format.date_orders) == len(times.format.date_orders) == 1:
        # --date-order may differ for this file. Return the stored order, so that
        # `append_events` does not reject the update as incompatible.
        return times._replace(format=replace(times.format, date_orders=expected_format.date_orders))
    return times


def _warn_of_rating_candidates(parser: EventParser, ignored_indices: list[int]) -> None:
    table = parser.table
    numeric_headers = [
        table.get_label(index)
        for index in ignored_indices
        if can_be_rating(table.get_label(index))
        and len(cells := table.get_sample_values(index)) == len(table.sample)
        and classify_values(cells) == "small_number"
    ]
    if numeric_headers and "rating_col" not in parser.options:
        logger.warning(
            "%s has no rating column, so each row counts as one event. To use a numeric column "
            "(%s) as the rating, select it with --rating-col.",
            table.source,
            format_truncated_list(numeric_headers),
        )


def _log_assumed_id_columns(parser: EventParser) -> None:
    user_column = parser.column_indices["user"] + 1
    item_column = parser.column_indices["item"] + 1
    user_count, item_count = len(parser.users), len(parser.items)
    may_be_swapped = item_count > _MAX_TYPICAL_ITEM_USER_RATIO * user_count
    log_message = logger.warning if may_be_swapped else logger.info
    log_message(
        f"%s has no header, so column {user_column} was read as the user ({user_count:,} distinct "
        f"ids) and column {item_column} as the item ({item_count:,} distinct ids). To swap them, "
        f"use --user-col {item_column} --item-col {user_column}.",
        parser.table.source,
    )
