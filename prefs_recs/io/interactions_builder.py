"""Conversion of parsed events to `Interactions`, with an account of every row."""

from dataclasses import replace

import numpy as np

from prefs_recs.data.deduplication import (
    get_matching_times,
    mark_duplicate_partitions,
    mark_partition_overlap,
)
from prefs_recs.data.interactions import Interactions
from prefs_recs.data.netting import mark_cancelling_events, mark_interactions
from prefs_recs.data.order_lines import align_guest_times
from prefs_recs.data.schema import Schema
from prefs_recs.io.event_rules import log_event_rules, merge_event_options, validate_event_options
from prefs_recs.io.options import ReadOptions
from prefs_recs.io.parsed_source import ParsedSource
from prefs_recs.runtime.errors import PrefsError, format_truncated_list, logger

# The keys of `LoadReport.row_counts` that count rows which did not become events.
SKIPPED_ROW_KINDS = (
    "blank_rows",
    "incomplete_rows",
    "repeated_headers",
    "overlapping_rows",
    "returns",
    "returned_purchases",
    "cancelling_events",
    "cancelled_events",
    "ignored_events",
)


def build_interactions(
    parsed: ParsedSource, options: ReadOptions, training_schema: Schema | None = None
) -> Interactions:
    """Apply returns, merge duplicate pairs, and record the row counts in the load report.

    Args:
        training_schema: For a test set, the schema whose event types and rules it extends.
    """
    schema, source = parsed.schema, parsed.report.source
    merge_rule = (options.get("duplicates") or schema.merge_rule) if schema.has_values else "sum"
    schema = replace(schema, merge_rule=merge_rule, read_options=dict(options))  # type: ignore[arg-type]
    if training_schema is None:
        validate_event_options(schema, options)
        schema = schema.resolve_event_rules()
    else:
        extended = merge_event_options(training_schema, options).add_event_types(schema.event_types)
        validate_event_options(extended, options)
        rules = extended.resolve_event_rules(training_schema).event_rules
        schema = replace(schema, event_types=extended.event_types, event_rules=rules)
        parsed = parsed.remap_event_types(schema)
    if training_schema is None or schema.event_rules != training_schema.event_rules:
        log_event_rules(schema, source)
    parsed = drop_partition_overlap(parsed, schema)
    if (
        parsed.log.events.event_types is not None
        and len(parsed.log.events)
        and not schema.get_event_weights(parsed.log.events).any()
    ):
        raise PrefsError(
            f"{source} has only event types that are ignored or that cancel others: "
            f"{format_truncated_list(schema.event_types)}. To use one, pass --event-weight NAME=1."
        )
    data = Interactions.from_log(parsed.log, schema, permission_mask=parsed.permission_mask)
    require_finite_values(data, source)

    if parsed.guest_log is not None:
        data.guest_log = align_guest_times(parsed.guest_log, data.times)

    row_counts, event_count = dict(parsed.report.row_counts), len(parsed.log.events)
    if data.log_with_returns is not None:
        event_count = len(data.get_net_event_log().events)
        row_counts |= _count_removed_rows(parsed, schema, event_count)
    duplicate_count = event_count - len(data)
    if duplicate_count and merge_rule == "latest":
        if data.times is None and schema.time.ambiguity_message:
            raise PrefsError(
                f"{source} has duplicate user-item pairs, and their latest ratings "
                f"cannot be determined: {schema.time.ambiguity_message}"
            )
        logger.warning(
            "%s: %s rows repeat a user-item pair. The latest rating of each pair was kept; "
            "use --duplicates sum to add the ratings instead.",
            source,
            f"{duplicate_count:,}",
        )
    skipped_count = sum(row_counts.get(kind, 0) for kind in SKIPPED_ROW_KINDS)
    row_counts |= {
        "rows_read": event_count + skipped_count,
        "rows_left_out": skipped_count,
        "rows": event_count,
        "duplicates_merged": duplicate_count,
    }
    data.load_report = replace(parsed.report, row_counts=row_counts)
    return data


def _count_removed_rows(parsed: ParsedSource, schema: Schema, net_count: int) -> dict[str, int]:
    """Count the rows that are not interactions, and the interactions that they cancelled."""
    events = parsed.log.events
    interaction_count = int(mark_interactions(events, schema).sum())
    is_cancelling = mark_cancelling_events(events, schema)
    cancelling_count = int(is_cancelling.sum())
    return_count = int((events.is_return & ~is_cancelling).sum())
    counts = {
        "returns": return_count,
        "cancelling_events": cancelling_count,
        "ignored_events": len(events) - interaction_count - cancelling_count - return_count,
    }
    counts = {kind: count for kind, count in counts.items() if count}
    if cancelling_count:
        counts["cancelled_events"] = interaction_count - net_count
    elif return_count:
        counts["returned_purchases"] = interaction_count - net_count
        logger.info(
            "%s: %s rows are returns, which cancelled %s purchases in full.",
            parsed.report.source,
            f"{return_count:,}",
            f"{interaction_count - net_count:,}",
        )
    return counts


def drop_partition_overlap(parsed: ParsedSource, schema: Schema) -> ParsedSource:
    """Remove the events that an earlier file of the same source already has, as an update would."""
    events, partition_indices = parsed.log.events, parsed.partition_indices
    if partition_indices is None:
        return parsed
    if get_matching_times(events) is not None:
        is_repeated = mark_partition_overlap(events, partition_indices, schema.allows_revisions)
    elif schema.sums_duplicates:
        # Without times, identical rows can be distinct events, so only whole files are compared.
        is_repeated = mark_duplicate_partitions(events, partition_indices)
    else:
        return parsed
    if not (repeated_count := int(is_repeated.sum())):
        return parsed
    logger.info(
        "%s: %s rows are in more than one file, and count once.",
        parsed.report.source,
        f"{repeated_count:,}",
    )
    row_counts = {**parsed.report.row_counts, "overlapping_rows": repeated_count}
    report = replace(parsed.report, row_counts=row_counts)
    return parsed._replace(log=parsed.log.take(~is_repeated), report=report)


def require_finite_values(data: Interactions, source: str | None) -> None:
    if not np.isfinite(data.matrix.data).all():
        raise PrefsError(
            f"{source} has a rating or count, or a sum of them for one user-item pair, that is "
            "not finite in float32 (maximum 3.4e38). Correct or rescale the values."
        )
