"""The lines of orders, from known users and from guests."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from prefs_recs.data.deduplication import find_overlap
from prefs_recs.data.events import MISSING_VALUES, EventLog, Events
from prefs_recs.data.netting import compute_net_events
from prefs_recs.data.schema import Schema
from prefs_recs.data.times import find_end_time


class OrderLines(NamedTuple):
    """A table with one row per order line. An order may have several lines of one item.

    Attributes:
        orders: Order indices, from 0 and without gaps.
        items: Item indices.
        times: The time of each line in ticks, if the data has times.
    """

    orders: np.ndarray
    items: np.ndarray
    times: np.ndarray | None


def collect_order_lines(log: EventLog, guest_log: EventLog | None, schema: Schema) -> OrderLines:
    """Return the target events of `log` and of `guest_log` that belong to an order."""
    events = log.events
    if guest_log is not None:
        guests = guest_log.events
        # The order is all that links a guest's return to a purchase.
        order_indices = pd.factorize(guests.orders)[0].astype(np.int32)
        guests = compute_net_events(replace(guests, users=order_indices), schema)
        items = log.items.get_indices(guest_log.items.ids)[guests.items]
        guests = replace(guests, users=np.full_like(items, -1), items=items)
        events = Events.concatenate([events, guests.take(items >= 0)])
    hashes = np.zeros(len(events), np.uint64) if events.orders is None else events.orders
    has_order = hashes != MISSING_VALUES["orders"]
    is_line = schema.mark_targets(events) & (events.values > 0)
    # The user is part of the key, because some exports number each user's orders from 1.
    keys = pd.DataFrame({"user": events.users, "order": hashes})
    if events.times is None:
        is_line &= has_order
    else:
        keys["time"] = np.where(has_order, 0, events.times)
    orders = keys[is_line].groupby(list(keys), sort=False).ngroup().to_numpy(np.int32)
    times = None if events.times is None else events.times[is_line]
    return OrderLines(orders, events.items[is_line], times)


def append_guest_lines(old_log: EventLog | None, new_log: EventLog) -> EventLog:
    """Return `old_log` with the lines that it lacks, or `old_log` itself if there are none.

    Lines are matched by order, item, quantity and type, so they need no times.
    """
    if old_log is None:
        return new_log
    users, items, new_events = new_log.remap(old_log.users, old_log.items)
    is_known, _ = find_overlap(
        clear_times(old_log.events), clear_times(new_events), allow_revisions=False
    )
    if is_known.all():
        return old_log
    return EventLog(users, items, Events.concatenate([old_log.events, new_events.take(~is_known)]))


def clear_times(events: Events) -> Events:
    return replace(events, times=np.zeros(len(events), np.int64))


def align_guest_times(guest_log: EventLog, user_times: np.ndarray | None) -> EventLog:
    """Return `guest_log` with times exactly if there are `user_times`.

    A missing time is the end time, so that the line is in no training set of a time split.
    """
    times = None if user_times is None else guest_log.events.times
    if user_times is not None and times is None:
        times = np.full(len(guest_log.events), find_end_time(user_times))
    return guest_log._replace(events=replace(guest_log.events, times=times))
