"""Matching of events between overlapping exports, so that each event counts once."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.util import hash_array

from prefs_recs.data.events import MISSING_VALUES, Events
from prefs_recs.data.times import TICKS_PER_UNIT

# A row is revised only if the update repeats this fraction of the other rows with the same time.
MIN_REEXPORTED_FRACTION = 0.5
_TIME_RESOLUTIONS = [round(seconds * TICKS_PER_UNIT) for seconds in (86_400, 60, 1, 0.001)]


class Overlap(NamedTuple):
    is_known: np.ndarray  # for each new event, whether the old events already have it
    is_revised: np.ndarray  # for each old event, whether a new event replaces its value


def get_matching_times(events: Events) -> np.ndarray | None:
    """Return the times that events are matched by. Ambiguous dates use the first date order."""
    return events.times if events.candidate_times is None else events.candidate_times[:, 0]


def truncate_times(old_events: Events, new_events: Events) -> Events:
    """Return `old_events` with the precision of the timestamps in `new_events`, for matching.

    An export may omit the fraction of a second, the seconds, or the whole time of day.
    """
    if old_events.times is not None and new_events.times is not None:
        for resolution in _TIME_RESOLUTIONS:
            if not (new_events.times % resolution).any():
                return replace(old_events, times=old_events.times // resolution * resolution)
    return old_events


def find_overlap(old_events: Events, new_events: Events, allow_revisions: bool) -> Overlap:
    """Match the events one to one: a row that occurs twice in `old_events` matches at most twice.

    Args:
        allow_revisions: Whether the values are totals, such as a day's plays, that a later export
            may correct.
    """
    old_times, new_times = get_matching_times(old_events), get_matching_times(new_events)
    assert old_times is not None and new_times is not None
    old_rows = np.flatnonzero((old_times >= new_times.min()) & (old_times <= new_times.max()))
    events = Events.concatenate([old_events.take(old_rows), new_events])
    is_new = np.arange(len(events)) >= len(old_rows)
    is_matched = _build_occurrence_keys(events, is_new).duplicated(keep=False).to_numpy()
    is_revised = np.zeros(len(old_events), dtype=bool)
    if allow_revisions and is_matched.any():
        is_revised[old_rows] = _mark_revised_events(events, is_new, is_matched)[~is_new]
    return Overlap(is_matched[is_new], is_revised)


def mark_partition_overlap(
    events: Events, partition_indices: np.ndarray, allow_revisions: bool
) -> np.ndarray:
    """Return a mask of the timed events that an earlier partition has, or a later one revises."""
    is_repeated, times = np.zeros(len(events), dtype=bool), get_matching_times(events)
    assert times is not None
    # Sorting hashes finds the few candidates far faster than grouping all rows would.
    hashes = _hash_pairs(events) ^ times.view(np.uint64)
    sorted_hashes = np.sort(hashes)
    repeated_hashes = sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]
    rows = np.flatnonzero(pd.Series(hashes).isin(repeated_hashes))
    is_repeated[rows] = _build_occurrence_keys(
        events.take(rows), partition_indices[rows]
    ).duplicated()
    if not (allow_revisions and is_repeated.any()):
        return is_repeated
    # A revision depends on the other rows of its time, so apply those partitions as updates.
    rows = np.flatnonzero(np.isin(times, times[rows]))
    kept_rows, *partitions = np.split(rows, np.flatnonzero(np.diff(partition_indices[rows])) + 1)
    for new_rows in partitions:
        overlap = find_overlap(events.take(kept_rows), events.take(new_rows), allow_revisions)
        kept_rows = np.concatenate([kept_rows[~overlap.is_revised], new_rows[~overlap.is_known]])
    is_repeated[rows], is_repeated[kept_rows] = True, False
    return is_repeated


def mark_duplicate_partitions(events: Events, partition_indices: np.ndarray) -> np.ndarray:
    """Return a mask of the events whose partition has the same rows as an earlier partition."""
    hashes = _hash_pairs(events)
    for name, column in events.columns.items():
        if name not in ("users", "items"):
            hashes = hash_array(hashes + hash_array(column))
    starts = np.flatnonzero(np.diff(partition_indices, prepend=-1))
    is_duplicate = pd.Index(np.add.reduceat(hashes, starts)).duplicated()
    return np.repeat(is_duplicate, np.diff(starts, append=len(events)))


def _hash_pairs(events: Events) -> np.ndarray:
    return np.asarray(hash_array((events.users.astype(np.int64) << 32) | events.items))


def _build_occurrence_keys(events: Events, source_indices: np.ndarray) -> pd.DataFrame:
    """Return the columns that identify each event, and its number among its source's equal rows."""
    keys = _get_pair_time_keys(events).assign(value=events.values)
    # A column cannot tell events apart if one of the sources lacks it.
    for name, missing_value in MISSING_VALUES.items():
        column = getattr(events, name)
        if column is not None and name != "prices":
            is_present = ~(pd.isna(column) | (column == missing_value))
            if len(np.unique(source_indices[is_present])) == len(np.unique(source_indices)):
                keys[name] = column
    groups = keys.assign(source=source_indices).groupby([*keys, "source"], dropna=False, sort=False)
    return keys.assign(copy=groups.cumcount())


def _mark_revised_events(events: Events, is_new: np.ndarray, is_matched: np.ndarray) -> np.ndarray:
    """Mark the old events that a new event with the same pair, time and type replaces.

    An update that has only the later events of a day adds to that day's totals instead. It differs
    from a revision in that it does not repeat the day's other rows.
    """
    keys = _get_pair_time_keys(events)
    if events.event_types is not None:
        keys["event_type"] = events.event_types
    pair_times = keys.groupby(list(keys), sort=False).ngroup().to_numpy()
    is_changed = ~is_new & ~is_matched & np.isin(pair_times, pair_times[is_new & ~is_matched])
    time_indices, distinct_times = pd.factorize(keys["time"])
    is_other_row = ~is_new & ~is_changed
    other_counts = np.bincount(time_indices, is_other_row, len(distinct_times))
    repeated_counts = np.bincount(time_indices, is_other_row & is_matched, len(distinct_times))
    is_reexported = repeated_counts >= MIN_REEXPORTED_FRACTION * other_counts
    return np.asarray(is_changed & is_reexported[time_indices])


def _get_pair_time_keys(events: Events) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "user": events.users,
            "item": events.items,
            "time": get_matching_times(events),
            "is_return": events.is_return,
        }
    )
