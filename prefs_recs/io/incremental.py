"""Incremental updates: new events and items, read with the schema of the training data."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from prefs_recs.data.incremental import append_events, rebuild_data
from prefs_recs.data.interactions import Interactions
from prefs_recs.data.order_lines import align_guest_times, append_guest_lines
from prefs_recs.data.schema import Schema
from prefs_recs.io.event_options import EVENT_OPTION_FLAGS
from prefs_recs.io.event_rules import log_event_rules, merge_event_options, validate_event_options
from prefs_recs.io.interactions_builder import drop_partition_overlap, require_finite_values
from prefs_recs.io.item_metadata import attach_item_metadata
from prefs_recs.io.loader import Source, parse_source, reject_unused_options, replace_blocklist
from prefs_recs.io.options import (
    LoadOptions,
    forward_unused_options,
    split_load_options,
    validate_options,
)
from prefs_recs.io.parsed_source import ParsedSource
from prefs_recs.io.schema_inference import DETAIL_ROLES
from prefs_recs.runtime.errors import PrefsError, logger


def apply_update(
    data: Interactions, source: Source | None, options: Mapping[str, Any]
) -> Interactions:
    """Return `data` extended by the events in `source` and the item table in `options`.

    The result is the same object as `data` if the update adds nothing.
    """
    read_options, item_options = split_load_options(validate_options(options, LoadOptions))
    if source is None and not item_options and read_options.keys().isdisjoint(EVENT_OPTION_FLAGS):
        raise PrefsError(
            "An update requires new events or items. Pass --data, --items or both, or --blocklist."
        )
    merge_rule = data.schema.merge_rule
    if read_options.get("duplicates", merge_rule) != merge_rule:
        raise PrefsError(
            f"--duplicates {read_options['duplicates']} conflicts with the training data, which "
            f"was merged with --duplicates {merge_rule}. Remove the option."
        )
    parsed = None if source is None else parse_source(source, read_options, data)
    formats = [parsed.report.format] if parsed else []
    read_options, item_options = forward_unused_options(read_options, item_options, formats)
    schema = _extend_schema(data.schema, parsed, read_options)
    updated = data
    if source is not None and parsed is not None:
        reject_unused_options(read_options, [(source, parsed.report)])
        parsed = drop_partition_overlap(parsed, data.schema).remap_event_types(schema)
        updated = _append_guest_lines(_append_events(data, parsed, schema), parsed)
    if updated.schema.event_rules != schema.event_rules:  # no user has a new event
        updated = rebuild_data(updated, data.get_event_log(), schema)
    if schema.event_rules != data.schema.event_rules:
        log_event_rules(schema, "After the update")
        _warn_of_new_targets(data.schema, schema)
    blocklist = item_options.pop("blocklist", None)
    updated = replace_blocklist(
        attach_item_metadata(updated, item_options, read_options), blocklist
    )
    return data if updated is data else replace(updated, fixed_weighting=data.weighting)


def _extend_schema(
    schema: Schema, parsed: ParsedSource | None, options: Mapping[str, Any]
) -> Schema:
    """Return `schema` with the event options, and the update's new event types and columns."""
    extended = merge_event_options(schema, options)
    if parsed is not None:
        extended = extended.add_event_types(parsed.schema.event_types)
    validate_event_options(extended, options)
    extended = extended.resolve_event_rules(schema)
    new_columns = {
        role: header
        for role, header in (parsed.schema.columns if parsed else {}).items()
        if role in (*DETAIL_ROLES, "quantity") and role not in schema.columns
    }
    # Later updates must read these columns too, even if the training data ignored them.
    stale_options = {f"{role}_col" for role in new_columns}
    return replace(
        extended,
        columns={**schema.columns, **new_columns},
        ignored_columns=tuple(h for h in schema.ignored_columns if h not in new_columns.values()),
        read_options={k: v for k, v in extended.read_options.items() if k not in stale_options},
    )


def _append_events(data: Interactions, parsed: ParsedSource, schema: Schema) -> Interactions:
    if not len(parsed.log.events):
        return data
    _require_same_feedback(data, parsed)
    ambiguity_message = parsed.schema.time.ambiguity_message
    if ambiguity_message and data.schema.has_timestamps:
        raise PrefsError(f"{parsed.report.source}: {ambiguity_message}")
    if parsed.log.events.event_types is None and data.has_auxiliary_events:
        logger.warning(
            "%s has no event type column, so every row is a target event. If it has other events, "
            "select their type column with --event-col.",
            parsed.report.source,
        )
    are_baskets = parsed.report.format == "baskets"
    updated = append_events(
        data, parsed.log, schema, parsed.schema.time, has_anonymous_users=are_baskets
    )
    if updated is data:
        return data
    require_finite_values(updated, parsed.report.source)
    return replace(updated, permission_mask=data.permission_mask & parsed.permission_mask)


def _append_guest_lines(data: Interactions, parsed: ParsedSource) -> Interactions:
    if parsed.guest_log is None:
        return data
    guest_log = append_guest_lines(data.guest_log, align_guest_times(parsed.guest_log, data.times))
    if guest_log is data.guest_log:
        return data
    permission_mask = data.permission_mask & parsed.permission_mask
    return replace(data, guest_log=guest_log, permission_mask=permission_mask)


def _warn_of_new_targets(old_schema: Schema, schema: Schema) -> None:
    rules = schema.event_rules
    if any(
        rule.is_target != rules[name].is_target for name, rule in old_schema.event_rules.items()
    ):
        logger.warning(
            "The update changed the target event types, but the hyperparameters were chosen for "
            "the previous ones. Train a new model for the best accuracy."
        )


def _require_same_feedback(data: Interactions, parsed: ParsedSource) -> None:
    source, has_values = parsed.report.source, parsed.schema.has_values
    is_matrix = parsed.report.format in ("matrix", "mtx", "npz")
    is_binary_matrix = is_matrix and (parsed.log.events.values == 1).all()
    if has_values == data.schema.has_values or is_binary_matrix:
        return
    if has_values:
        raise PrefsError(
            f"{source} has ratings, but the model's training data does not. "
            "Ignore them with --rating-col none."
        )
    raise PrefsError(
        f"{source} has no ratings, but the model's training data does. "
        "Select the rating column with --rating-col NAME."
    )
