"""The target events of a test set, and how each relates to what the model was given."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from prefs_recs.data.csr import find_entries
from prefs_recs.data.events import EventLog, Events, compute_pair_indices
from prefs_recs.data.interactions import Interactions
from prefs_recs.data.temporal_splits import get_times
from prefs_recs.data.times import compute_min_times


class Targets(NamedTuple):
    """What a model must predict. Each array has one element for each event of `log`.

    Attributes:
        log: The target pairs or, for session prefixes, the target events.
        users: The index of the list that is scored on the target, or -1 if there is none.
        revenues: Price × quantity, or None if there are no prices.
        has_history: Whether the model was given an event of this user with this item.
        is_repeat: Whether such an event is a target event.
        is_overlapping: Whether the target is not evaluated for that reason.
    """

    log: EventLog
    users: np.ndarray
    revenues: np.ndarray | None
    has_history: np.ndarray
    is_repeat: np.ndarray
    is_overlapping: np.ndarray


def apply_event_rules(test: Interactions, train: Interactions) -> Interactions:
    """Return `test` with the target types of `train`, in case it was loaded on its own."""
    rules = {
        name: train.schema.event_rules.get(name, rule)
        for name, rule in test.schema.event_rules.items()
    }
    if rules == test.schema.event_rules:
        return test
    return Interactions.from_log(test.get_event_log(), replace(test.schema, event_rules=rules))


def list_target_pairs(profiles: Interactions, test: Interactions, include_seen: bool) -> Targets:
    """Return the target pairs of `test`, for one list per user of `profiles`."""
    log = EventLog(test.users, test.items, test.get_target_pairs())
    users, items = profiles.get_event_indices(log)
    positions = find_entries(profiles.target_matrix, users, items)
    has_history = is_overlapping = is_repeat = positions >= 0
    if profiles.has_auxiliary_events:
        has_history = profiles.find_pair_positions(users, items) >= 0
    if include_seen:
        is_overlapping = is_repeat & ~_is_later_event(profiles, test, log.events, positions)
    revenues = None
    if test.history is not None and test.history.prices is not None:
        events = test.history.take(test.schema.mark_targets(test.history))
        pair_indices = compute_pair_indices(events)
        revenues = np.bincount(pair_indices, _compute_revenues(events, test))
    return Targets(log, users, revenues, has_history, is_repeat, is_overlapping)


def list_prefix_targets(test: Interactions) -> Targets:
    """Return each target event that follows an event of its session, for a list of its own.

    The targets are sorted by session and time.
    """
    log = test.get_net_event_log()
    events, times = log.events, get_times(log)
    is_target = test.schema.mark_targets(events)
    session_starts = compute_min_times(events.users, times, test.n_users)
    rows = np.flatnonzero(is_target & (times > session_starts[events.users]))
    rows = rows[np.lexsort((times[rows], events.users[rows]))]
    pairs = compute_pair_indices(events)

    def mark_earlier_events(mask: np.ndarray | slice) -> np.ndarray:
        first_times = compute_min_times(pairs[mask], times[mask], len(test))
        return np.asarray(first_times[pairs[rows]] < times[rows])

    log = log.take(rows)
    return Targets(
        log,
        users=np.arange(len(rows), dtype=np.int32),
        revenues=None if events.prices is None else _compute_revenues(log.events, test),
        has_history=mark_earlier_events(slice(None)),
        is_repeat=mark_earlier_events(is_target),
        is_overlapping=np.zeros(len(rows), dtype=bool),
    )


def _compute_revenues(events: Events, data: Interactions) -> np.ndarray:
    """Return price × quantity. A missing price is 0, and a missing quantity is the count or 1."""
    assert events.prices is not None
    quantities = events.values if data.schema.is_implicit else np.ones(len(events))
    if events.quantities is not None:
        quantities = np.where(np.isnan(events.quantities), quantities, events.quantities)
    return np.asarray(np.nan_to_num(events.prices).astype(float) * quantities)


def _is_later_event(
    train: Interactions, test: Interactions, test_pairs: Events, train_positions: np.ndarray
) -> np.ndarray:
    """Return whether each test pair is a repeat of its training pair, rather than the same event.

    Without timestamps, every pair counts as a repeat unless the two data sets are identical.
    """
    train_times = train.get_target_pairs().times
    if train_times is None or test_pairs.times is None:
        return np.full(len(test_pairs), train.compute_fingerprint() != test.compute_fingerprint())
    return np.asarray(test_pairs.times > np.append(train_times, 0)[train_positions])
