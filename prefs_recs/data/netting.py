"""Reduction of an event log to net values: returns, cancelling events and type weights."""

from dataclasses import replace

import numpy as np
import pandas as pd

from prefs_recs.data.event_types import NO_TYPE, classify_event_name
from prefs_recs.data.events import (
    Events,
    compute_pair_indices,
    merge_duplicate_pairs,
    sort_by_pair,
)
from prefs_recs.data.schema import Schema

_QUANTITY_SCALE = 10_000  # Quantities are netted as integers, so that 0.1 + 0.2 - 0.3 is 0.
_MAX_QUANTITY = 1e9


def mark_interactions(events: Events, schema: Schema) -> np.ndarray:
    """Return a mask of the events that are neither returns nor of a type with the weight 0."""
    if events.event_types is None:
        return ~events.is_return
    return ~events.is_return & (schema.get_event_weights(events) > 0)


def mark_cancelling_events(events: Events, schema: Schema) -> np.ndarray:
    """Return a mask of the events whose type cancels another type."""
    if events.event_types is None:
        return np.zeros(len(events), dtype=bool)
    return np.array([bool(rule.cancels) for rule in schema.list_event_rules()])[events.event_types]


def compute_net_events(events: Events, schema: Schema) -> Events:
    """Apply returns and cancelling events, and return the interactions that remain.

    The result is `events` itself if every event is an interaction.
    """
    if mark_interactions(events, schema).all():
        return events
    if events.event_types is None:
        return apply_returns(events)
    groups = _list_cancelled_types(schema)
    for group in dict.fromkeys(groups):
        types = events.event_types
        assert types is not None
        is_in_group = np.array([other == group for other in groups])[types]
        is_cancellation = is_in_group & (mark_cancelling_events(events, schema) | events.is_return)
        if is_cancellation.any():
            is_cancellable = np.isin(types, group) & ~events.is_return & ~is_cancellation
            events = _apply_cancellations(events, is_cancellation, is_cancellable)
    return events.take(mark_interactions(events, schema))


def apply_returns(events: Events) -> Events:
    """Subtract each return from its pair's earlier purchases, latest first, and remove it.

    A purchase is removed once its whole quantity is returned. If the quantity of any purchase of a
    pair is unknown or 0, each return of that pair cancels one purchase instead.
    """
    return sort_by_pair(_apply_cancellations(events, events.is_return, ~events.is_return))


def _list_cancelled_types(schema: Schema) -> list[tuple[int, ...]]:
    """Return, for each type and then for no type, the types that its cancellations apply to.

    A negative quantity makes a cancellation of an event of any type.
    """
    names, rules = (*schema.event_types, NO_TYPE), schema.list_event_rules()
    indices = dict(zip(names, [*range(len(names) - 1), -1], strict=True))
    targets = [name for name, rule in zip(names, rules, strict=True) if rule.is_target]
    groups = []
    for name, rule in zip(names, rules, strict=True):
        category, _ = classify_event_name(name)
        is_purchase_return = category is None or (category == "purchase" and rule.is_target)
        cancelled = rule.cancels or (targets if is_purchase_return else [name])
        groups.append(tuple(indices[other] for other in cancelled))
    return groups


def _apply_cancellations(
    events: Events, is_cancellation: np.ndarray, is_cancellable: np.ndarray
) -> Events:
    """Return `events` without the cancellations and what they cancel. The order is kept.

    A cancellation with a negative quantity is a return. Any other cancels one whole event.
    """
    is_return = events.is_return
    rows = np.flatnonzero(is_cancellation | is_cancellable)
    # At equal times a cancellation sorts last. Without times only a return does.
    is_last = is_return if events.times is None else is_cancellation
    rows = rows[np.argsort(is_last[rows], kind="stable")]
    indexed = sort_by_pair(
        Events(events.users, events.items, np.arange(len(events)), events.times).take(rows)
    )
    pairs = compute_pair_indices(indexed)
    is_affected = (np.bincount(pairs, is_cancellation[indexed.values]) > 0)[pairs]
    pairs, rows = pairs[is_affected], indexed.values[is_affected]

    quantities = np.zeros(len(rows))
    if events.quantities is not None:
        quantities = np.where(is_cancellation & ~is_return, 0, events.quantities)[rows].astype(
            float
        )
    units = np.rint(np.nan_to_num(quantities).clip(-_MAX_QUANTITY, _MAX_QUANTITY) * _QUANTITY_SCALE)
    is_counted_by_row = (np.bincount(pairs, units == 0) > 0)[pairs]
    signs = np.where(is_cancellation[rows], -1, 1)
    units = np.where(is_counted_by_row, signs, units).astype(np.int64)

    # The units of a purchase that remain are those below every later balance of its pair.
    balance = pd.Series(units).groupby(pairs).cumsum()
    lowest_later_balance = balance[::-1].groupby(pairs[::-1]).cummin()[::-1].to_numpy()
    remaining_units = lowest_later_balance - (balance.to_numpy() - units)
    is_kept = np.ones(len(events), dtype=bool)
    is_kept[rows] = remaining_units > 0
    if events.quantities is not None:
        net_quantities = events.quantities.copy()
        net_quantities[rows[~is_counted_by_row]] = (
            remaining_units[~is_counted_by_row] / _QUANTITY_SCALE
        )
        events = replace(events, quantities=net_quantities)
    return events.take(is_kept)


def merge_weighted_events(events: Events, schema: Schema) -> Events:
    """Merge the duplicate pairs of `events`, which are sorted by pair, with their type weights."""
    if events.event_types is None:
        return merge_duplicate_pairs(events, schema.sums_duplicates)
    values = events.values * schema.get_event_weights(events)
    weighted = Events(events.users, events.items, values, events.times)
    pairs = merge_duplicate_pairs(weighted, schema.sums_duplicates)
    if schema.sums_duplicates:
        return pairs
    # A later view must not replace the rating that came with a purchase.
    is_target, pair_indices = schema.mark_targets(events), compute_pair_indices(events)
    has_target = np.bincount(pair_indices, is_target) > 0
    eligible = weighted.take(is_target | ~has_target[pair_indices])
    return replace(pairs, values=merge_duplicate_pairs(eligible, sum_values=False).values)
