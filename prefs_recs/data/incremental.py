"""Appending events to existing data, with stable indices and without counting an event twice."""

from collections import Counter
from dataclasses import replace

import numpy as np

from prefs_recs.data.deduplication import find_overlap, get_matching_times, truncate_times
from prefs_recs.data.events import EventLog, Events, merge_duplicate_pairs, sort_by_pair
from prefs_recs.data.id_map import IdMap
from prefs_recs.data.interactions import Interactions
from prefs_recs.data.netting import mark_interactions
from prefs_recs.data.order_lines import align_guest_times
from prefs_recs.data.schema import Schema, TimeFormat
from prefs_recs.data.times import TICKS_PER_UNIT, format_time_range, rank_candidate_times
from prefs_recs.runtime.errors import PrefsError, logger


def append_events(
    data: Interactions,
    update: EventLog,
    schema: Schema,
    update_time_format: TimeFormat,
    *,
    has_anonymous_users: bool,
) -> Interactions:
    """Return `data` extended with the new events in `update`, or `data` itself if there are none.

    Args:
        data: The existing data. Its users and items keep their indices.
        schema: The schema of `data`, extended by the event types that `update` indexes.
        has_anonymous_users: Whether the users in `update` are anonymous, as numbered baskets are.
            If so, they get the next unused integer ids.
    """
    if not len(update.events):
        return data
    old_log, fingerprints = data.get_event_log(), data.source_fingerprints
    new_log = update
    if has_anonymous_users:
        new_log = update._replace(users=_allocate_integer_ids(old_log.users, len(update.users)))
    users, items, new_events = new_log.remap(old_log.users, old_log.items)
    old_events = old_log.events

    if _are_times_comparable(data, update.events, update_time_format):
        time_format, old_events, new_events = _align_times(
            schema.time, old_events, update_time_format, new_events
        )
        schema = replace(schema, time=time_format)
        comparable = truncate_times(old_events, new_events) if schema.has_timestamps else old_events
        is_known, is_revised = find_overlap(
            *_unify_target_types(comparable, new_events, schema), schema.allows_revisions
        )
        old_events = old_events.take(~is_revised) if is_revised.any() else old_events
        new_events = new_events.take(~is_known)
    elif schema.sums_duplicates or schema.event_types:
        # Without times, identical rows can be distinct events, so deduplicate only whole sources.
        fingerprints = fingerprints or (old_log.compute_fingerprint(),)
        update_fingerprint = update.compute_fingerprint()
        # The fingerprints in a model of format 2 do not cover quantities.
        candidates = {update_fingerprint, update.compute_fingerprint(ignore_quantities=True)}
        # Rows with the value 0 do not affect a fingerprint, so it alone does not prove a match.
        if not candidates.isdisjoint(fingerprints) and not _has_new_zeros(data, update):
            return data
        fingerprints = (*fingerprints, update_fingerprint)
        new_events = _assign_later_times(new_events, old_events, len(users), data)
    elif _has_same_values(data, update):
        return data
    else:
        new_events = _assign_later_times(new_events, old_events, len(users), data)
    if not len(new_events):
        return data

    if (
        not schema.has_values
        and old_events.times is None
        and not mark_interactions(new_events, schema).all()
    ):
        old_events = _expand_counts(old_events)
    events = Events.concatenate([old_events, new_events])
    if events.candidate_times is not None:
        events = replace(events, times=rank_candidate_times(events.candidate_times))
        time_format = replace(schema.time, kind="none" if events.times is None else "ordinal")
        schema = replace(schema, time=time_format)
    row_counts = Counter(data.load_report.row_counts)
    row_counts.update(updates=1, rows_from_updates=len(new_events))
    load_report = replace(data.load_report, row_counts=dict(row_counts))
    data = replace(data, source_fingerprints=fingerprints, load_report=load_report)
    return rebuild_data(data, EventLog(users, items, events), schema)


def rebuild_data(data: Interactions, log: EventLog, schema: Schema) -> Interactions:
    """Return `data` with other events or another schema. Users and items keep their indices."""
    rebuilt = Interactions.from_log(
        log,
        schema,
        known_ids=(data.users, data.items),
        split_method=data.split_method,
        permission_mask=data.permission_mask,
        item_metadata=data.item_metadata,
        blocklist=data.blocklist,
        source_fingerprints=data.source_fingerprints,
        load_report=data.load_report,
    )
    rebuilt.guest_log = data.guest_log and align_guest_times(data.guest_log, rebuilt.times)
    return rebuilt


def _unify_target_types(
    old_events: Events, new_events: Events, schema: Schema
) -> tuple[Events, Events]:
    """Return both tables for matching. An event without a type can equal only a target event."""
    tables = old_events, new_events
    has_types = [
        events.event_types is not None and events.event_types.min() >= 0 for events in tables
    ]
    if all(has_types) or not schema.event_types:
        return tables

    def unify(events: Events) -> Events:
        types = np.full(len(events), len(schema.event_types), np.int16)
        if events.event_types is not None:
            types = np.where(
                schema.mark_targets(events) | events.is_return, types, events.event_types
            )
        return replace(events, event_types=types)

    return unify(old_events), unify(new_events)


def _allocate_integer_ids(existing: IdMap, count: int) -> IdMap:
    start = max((int(raw_id) + 1 for raw_id in existing.ids if raw_id.isdecimal()), default=0)
    return IdMap([str(integer) for integer in range(start, start + count)])


def _are_times_comparable(data: Interactions, new_events: Events, new_format: TimeFormat) -> bool:
    """Return whether both sides' times are on one scale, rather than relative or missing."""
    old_format = data.schema.time
    if "sequence" in (old_format.kind, new_format.kind) or get_matching_times(new_events) is None:
        return False
    if data.history is not None and data.history.candidate_times is not None:
        return True
    # A model of format 2 stores ambiguous dates only as their ranks.
    return data.times is not None and not old_format.ambiguity_message


def _align_times(
    old_format: TimeFormat, old_events: Events, new_format: TimeFormat, new_events: Events
) -> tuple[TimeFormat, Events, Events]:
    """Keep the date orders that are valid for both sets of events, which may leave only one."""
    old_times, new_times = get_matching_times(old_events), get_matching_times(new_events)
    assert old_times is not None and new_times is not None
    are_old_dates, are_new_dates = (
        time_format.kind == "timestamp" or events.candidate_times is not None
        for time_format, events in ((old_format, old_events), (new_format, new_events))
    )
    if are_old_dates != are_new_dates and np.ptp(old_times) > 0:
        raise PrefsError(
            "Incompatible time columns: the training data has "
            f"{_describe_times(old_times, are_old_dates)}, but the update has "
            f"{_describe_times(new_times, are_new_dates)}. Use the same time format in both."
        )
    old_orders, new_orders = old_format.date_orders, new_format.date_orders
    date_orders = tuple(
        order for order in old_orders or new_orders if order in (new_orders or old_orders)
    )
    if old_orders and not date_orders:
        raise PrefsError(
            f"Incompatible dates: the order of day, month and year is {' or '.join(old_orders)} in "
            f"the training data, but {' or '.join(new_orders)} in the update. Use the same order."
        )
    is_old_ambiguous = old_events.candidate_times is not None
    if is_old_ambiguous and len(date_orders) > 1:
        time_format = replace(old_format, date_orders=date_orders)
    elif new_events.candidate_times is not None and len(date_orders) > 1:
        raise PrefsError(f"In the update, {new_format.ambiguity_message}")
    else:
        kind = "timestamp" if are_new_dates else old_format.kind
        time_format = replace(
            old_format, kind=kind, date_orders=date_orders, ambiguity_message=None
        )

    def select_orders(events: Events, orders: tuple[str, ...]) -> Events:
        if events.candidate_times is not None:
            columns = events.candidate_times[:, [orders.index(order) for order in date_orders]]
        elif time_format.ambiguity_message:
            columns = np.column_stack([events.times] * len(date_orders))
        else:
            return events
        if time_format.ambiguity_message:
            return replace(events, candidate_times=columns)
        return replace(events, times=columns[:, 0].copy(), candidate_times=None)

    return time_format, select_orders(old_events, old_orders), select_orders(new_events, new_orders)


def _describe_times(times: np.ndarray, are_dates: bool) -> str:
    if are_dates:
        return "timestamps"
    return f"ordinal values ({format_time_range(times, is_timestamp=False)})"


def _has_new_zeros(data: Interactions, update: EventLog) -> bool:
    zeros = update.take(update.events.values == 0)
    return bool((data.find_pair_positions(*data.get_event_indices(zeros)) < 0).any())


def _has_same_values(data: Interactions, update: EventLog) -> bool:
    """Return whether every pair in `update` already has the value that `update` would give it."""
    pairs = merge_duplicate_pairs(sort_by_pair(update.events), sum_values=False)
    positions = data.find_pair_positions(*data.get_event_indices(update._replace(events=pairs)))
    is_unchanged = (positions >= 0) & (data.matrix.data[positions] == pairs.values)
    return bool(is_unchanged.all() and not update.events.is_return.any())


def _assign_later_times(
    new_events: Events, old_events: Events, n_users: int, data: Interactions
) -> Events:
    """Return `new_events` with times that follow `old_events`, or with none if those have none."""
    if old_events.candidate_times is not None and new_events.times is None:
        latest_dates = old_events.candidate_times.max(axis=0)
        return replace(new_events, candidate_times=np.tile(latest_dates, (len(new_events), 1)))
    new_events = replace(new_events, candidate_times=None)
    if old_events.times is None:
        return replace(new_events, times=None)
    offsets = np.zeros(len(new_events), np.int64)
    if new_events.times is not None:
        offsets = new_events.times - new_events.times.min()
    if data.schema.is_sequential:
        last_positions = np.full(n_users, -TICKS_PER_UNIT)
        np.maximum.at(last_positions, old_events.users, old_events.times)
        start_times = last_positions[new_events.users] + TICKS_PER_UNIT
        return replace(new_events, times=start_times + offsets)
    if data.schema.has_timestamps:
        logger.warning("The update has no timestamps. Using the latest time in the training data.")
    # A replacement rating must sort after every old one, even after a wrongly dated one.
    end_time = data.end_time if data.schema.sums_duplicates else old_events.times.max()
    gap = TICKS_PER_UNIT if np.ptp(old_events.times) > 0 else 0  # constant times stay constant
    return replace(new_events, times=end_time + gap + offsets)


def _expand_counts(events: Events) -> Events:
    """Replace each count of n with n unit events, so that a return cancels only one purchase."""
    unit_events = replace(events, values=np.minimum(events.values, 1))
    return unit_events.take(np.repeat(np.arange(len(events)), events.values.astype(int)))
