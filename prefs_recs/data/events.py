"""Event logs, and the operations that reduce them to one value per (user, item) pair."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from pandas.util import hash_array
from scipy import sparse

from prefs_recs.data.id_map import IdMap
from prefs_recs.data.times import TICKS_PER_UNIT
from prefs_recs.runtime.arrays import compute_stable_order, gather
from prefs_recs.runtime.threads import run_concurrently

_FIXED_POINT_SCALE = 1023  # Fingerprints are stored in model files, so this must not change.
# The value of each optional column in the rows of a source that lacks the column.
MISSING_VALUES = {"event_types": -1, "orders": 0, "quantities": np.nan, "prices": np.nan}


@dataclass(frozen=True, eq=False)
class Events:
    """A columnar table with one row per event. A (user, item) pair may occur repeatedly.

    Attributes:
        users: int32 user indices.
        items: int32 item indices.
        values: float32 ratings or counts, or 1 for a plain event.
        times: int64 ticks. See `data.times`.
        event_types: int16 indices into `Schema.event_types`.
        orders: uint64 hashes of the order ids.
        quantities: float32 numbers of units. A row with a negative quantity is a return.
        prices: float32 unit prices.
        candidate_times: While the date order is ambiguous, the ticks under each order in
            `TimeFormat.date_orders`, with shape (events, orders).
    """

    users: np.ndarray
    items: np.ndarray
    values: np.ndarray
    times: np.ndarray | None = None
    event_types: np.ndarray | None = None
    orders: np.ndarray | None = None
    quantities: np.ndarray | None = None
    prices: np.ndarray | None = None
    candidate_times: np.ndarray | None = None

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """Stack the rows of `tables`. The result has times only if all of them do."""
        columns = {}
        for name in dict.fromkeys(name for table in tables for name in table.columns):
            parts = [getattr(table, name) for table in tables]
            if name in MISSING_VALUES:
                dtype = next(part.dtype for part in parts if part is not None)
                parts = [
                    np.full(len(table), MISSING_VALUES[name], dtype) if part is None else part
                    for table, part in zip(tables, parts, strict=True)
                ]
            if all(part is not None for part in parts):
                columns[name] = np.concatenate(parts)
        return cls(**columns)

    def __len__(self) -> int:
        return len(self.users)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """The columns that are present, by name."""
        return {name: column for name, column in vars(self).items() if column is not None}

    @property
    def has_optional_columns(self) -> bool:
        """Whether there is a column that a matrix of values and times cannot represent."""
        return bool(self.columns.keys() - {"users", "items", "values", "times"})

    @property
    def is_return(self) -> np.ndarray:
        if self.quantities is None:
            return np.zeros(len(self), dtype=bool)
        return self.quantities < 0

    def to_matrix(self, shape: tuple[int, int]) -> sparse.csr_array:
        """Return the values as a matrix. The events must be distinct pairs, in sorted order."""
        indptr = np.searchsorted(self.users, np.arange(shape[0] + 1, dtype=np.int32))
        return sparse.csr_array((self.values, self.items, indptr.astype(np.int32)), shape)

    def take(self, rows: np.ndarray | slice) -> Self:
        """Return the events that `rows` selects: a slice, an index array or a boolean mask."""
        columns = self.columns
        if isinstance(rows, slice):
            return type(self)(**{name: column[rows] for name, column in columns.items()})
        indices = np.flatnonzero(rows) if rows.dtype == bool else rows
        tasks = [
            partial(gather, column, indices)
            if column.ndim == 1
            else partial(column.take, indices, axis=0)
            for column in columns.values()
        ]
        return type(self)(**dict(zip(columns, run_concurrently(*tasks), strict=True)))


class EventLog(NamedTuple):
    """Events with the id maps that their indices refer to."""

    users: IdMap
    items: IdMap
    events: Events

    def take(self, rows: np.ndarray) -> "EventLog":
        return self._replace(events=self.events.take(rows))

    def compact(self) -> "EventLog":
        """Return a log without the ids that occur in no event."""
        users, user_indices = self.users.compact(self.events.users)
        items, item_indices = self.items.compact(self.events.items)
        return EventLog(users, items, replace(self.events, users=user_indices, items=item_indices))

    def remap(self, known_users: IdMap, known_items: IdMap) -> "EventLog":
        """Return the same events, with id maps that extend `known_users` and `known_items`."""
        users, user_mapping = known_users.add_ids(self.users)
        items, item_mapping = known_items.add_ids(self.items)
        user_indices, item_indices = (
            user_mapping[self.events.users],
            item_mapping[self.events.items],
        )
        return EventLog(users, items, replace(self.events, users=user_indices, items=item_indices))

    def compute_fingerprint(self, *, ignore_quantities: bool = False) -> str:
        """Return the value-weighted sum of the events' hashes, modulo 2**64.

        The sum is invariant to the order of events, and to summing a pair's duplicate rows.
        """
        events = self.events
        # User ids are hashed twice, so that (a, b) and (b, a) differ.
        keys = hash_array(hash_array(self.users.ids))[events.users]
        keys += hash_array(self.items.ids)[events.items]
        if events.times is not None:
            keys = hash_array(keys) + hash_array(events.times / TICKS_PER_UNIT)
        if (types := events.event_types) is not None:
            keys = np.where(types < 0, keys, hash_array(keys) + hash_array(types))
        quantities = None if ignore_quantities else events.quantities
        # A log that was migrated from format 2 has NaN as the quantity of each purchase.
        if quantities is not None and not np.isnan(quantities).any():
            keys = hash_array(keys) + hash_array(quantities)
        values = np.where(events.is_return, -1, events.values).astype(float).clip(-1e15, 1e15)
        weights = np.rint(_FIXED_POINT_SCALE * values).astype(np.int64).view(np.uint64)
        return f"{(hash_array(keys) * weights).sum():x}"


def sort_by_pair(events: Events) -> Events:
    """Sort stably by user, item and time."""
    keys = events.users.astype(np.int64)
    keys *= int(events.items.max(initial=0)) + 1
    keys += events.items
    if not (keys[1:] >= keys[:-1]).all():
        events = events.take(compute_stable_order(keys))
    del keys  # Lowers peak memory.
    times = events.times
    if times is None:
        return events
    is_pair_start = mark_pair_starts(events)
    is_repeat = ~is_pair_start
    is_decreasing = times[1:] < times[:-1]
    if not (is_repeat[1:] & is_decreasing).any():
        return events
    # lexsort is slow, so apply it only to the pairs that have several events.
    rows = np.flatnonzero(is_repeat | np.append(is_repeat[1:], False))
    pair_indices = np.cumsum(is_pair_start[rows])
    order = np.arange(len(times), dtype=np.int32)
    order[rows] = rows[np.lexsort((times[rows], pair_indices))]
    return events.take(order)


def mark_pair_starts(events: Events) -> np.ndarray:
    """Return a mask of each pair's first event. `events` must be sorted by pair."""
    is_start = np.ones(len(events.users), dtype=bool)
    is_start[1:] = (events.items[1:] != events.items[:-1]) | (events.users[1:] != events.users[:-1])
    return is_start


def compute_pair_indices(events: Events) -> np.ndarray:
    """Return the index of each event's pair. `events` must be sorted by pair."""
    return np.cumsum(mark_pair_starts(events)) - 1


def merge_duplicate_pairs(events: Events, sum_values: bool) -> Events:
    """Return each pair's last event, with the sum of the pair's values if `sum_values`.

    `events` must be sorted by pair. The result has no optional columns.
    """
    events = Events(events.users, events.items, events.values, events.times)
    starts = np.flatnonzero(mark_pair_starts(events))
    if len(starts) == len(events):
        return events
    last_events = events.take(np.append(starts[1:], len(events)) - 1)
    if not sum_values:
        return last_events
    totals = np.add.reduceat(events.values, starts, dtype=np.float64)
    with np.errstate(over="ignore"):  # The loader reports infinite values.
        return replace(last_events, values=totals.astype(np.float32))
