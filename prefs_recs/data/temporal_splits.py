"""Splits that follow the order of events: at one time, or at each user's last events."""

import numpy as np

from prefs_recs.data.csr import find_entries
from prefs_recs.data.events import EventLog, Events
from prefs_recs.data.interactions import Interactions
from prefs_recs.data.times import (
    MAX_TICKS,
    TICKS_PER_UNIT,
    compute_min_times,
    find_end_time,
    format_time_range,
)
from prefs_recs.runtime.errors import PrefsError

TrainTestSplit = tuple[Interactions, Interactions]


def get_times(log: EventLog) -> np.ndarray:
    assert log.events.times is not None
    return log.events.times


def has_ordered_profiles(data: Interactions) -> bool:
    """Return whether some target event is later than another event of its user."""
    events = data.get_events()
    if events.times is None:
        return False
    start_times = compute_min_times(events.users, events.times, data.n_users)
    return bool((events.times > start_times[events.users])[data.schema.mark_targets(events)].any())


def require_times(data: Interactions) -> None:
    if data.times is None and (ambiguity_message := data.schema.time.ambiguity_message):
        raise PrefsError(f"Cannot split by time: {ambiguity_message}")
    if data.times is None or np.ptp(get_times(data.get_event_log())) == 0:
        cause = "has no time column" if data.times is None else "has the same time in every row"
        raise PrefsError(
            f"Cannot split by time: the data {cause}. "
            "Specify a column with --time-col, or use --split random."
        )


def require_global_time_order(data: Interactions) -> None:
    require_times(data)
    if data.schema.is_sequential:
        raise PrefsError(
            "Cannot split by time: sequence positions are not comparable across users. "
            "Use --split last."
        )


def require_test_rows(is_test: np.ndarray) -> None:
    if not is_test.any():
        raise PrefsError(
            "The test set is empty, because users have too few distinct items. "
            "Use another --split, or specify a test file with --test."
        )


def find_test_start(data: Interactions, test_size: float, cut: float | None) -> int:
    """Return the first tick of the test period: `cut`, or that of the latest `test_size`."""
    require_global_time_order(data)
    times = get_times(data.get_event_log())
    if cut is None:
        # Start at the next distinct time, so that simultaneous events stay in the same set.
        train_end = np.quantile(times, 1 - test_size, method="lower")
        return int(times[times > train_end].min(initial=find_end_time(times)))
    if ambiguity_message := data.schema.time.ambiguity_message:
        raise PrefsError(f"Cannot apply --cut: {ambiguity_message}")
    if not times.min() < cut * TICKS_PER_UNIT <= times.max():
        raise PrefsError(
            "--cut must be within the time range of the data, "
            f"from {format_time_range(times, data.schema.has_timestamps)}."
        )
    return round(cut * TICKS_PER_UNIT)


def split_last_events(
    data: Interactions, event_counts: np.ndarray, tie_rng: np.random.Generator | None
) -> TrainTestSplit:
    """Hold out each user's last target events, but never their earliest event.

    Args:
        event_counts: The number of events to hold out, for each user.
        tie_rng: Orders simultaneous events. Without it, they stay in the same set.
    """
    require_times(data)
    log = data.get_net_event_log()
    users, times = log.events.users, get_times(log)
    is_target = data.schema.mark_targets(log.events)
    tie_keys = () if tie_rng is None else (tie_rng.random(len(users)),)
    order = np.lexsort((*tie_keys, is_target, times, users))
    target_rows = order[is_target[order]]
    target_ends = np.cumsum(np.bincount(users[target_rows]))
    reverse_ranks = target_ends[users[target_rows]] - np.arange(len(target_rows))
    is_test = np.zeros(len(users), dtype=bool)
    is_test[target_rows[reverse_ranks <= event_counts[users[target_rows]]]] = True
    if tie_rng is None:
        is_test = is_target & (
            times >= compute_min_times(users[is_test], times[is_test], data.n_users)[users]
        )
        is_test &= times > compute_min_times(users, times, data.n_users)[users]
    else:
        is_test[order[np.diff(users[order], prepend=-1) != 0]] = False
    if not data.schema.event_types:
        return build_temporal_split(data, log.take(~is_test), log.take(is_test))

    # Cancellations are applied after the cut, so that a later one removes no training event.
    test_starts = compute_min_times(users[is_test], times[is_test], data.n_users)
    full_log = data.get_event_log()
    full_log_starts = np.append(test_starts, MAX_TICKS)[data.get_event_indices(full_log)[0]]
    earlier_log = full_log.take(get_times(full_log) < full_log_starts)
    tied_targets = log.events.take(is_target & ~is_test & (times == test_starts[users]))
    all_users, all_items, earlier_events = earlier_log.remap(data.users, data.items)
    train_events = Events.concatenate([earlier_events, tied_targets])
    return build_temporal_split(
        data, EventLog(all_users, all_items, train_events), log.take(is_test)
    )


def build_temporal_split(
    data: Interactions, train_log: EventLog, test_log: EventLog
) -> TrainTestSplit:
    """Merge the duplicate pairs of each log separately, so that no test event affects training.

    The test set keeps repeat purchases of a training pair, but drops repeat ratings.
    """
    events = test_log.events
    is_target = data.schema.mark_targets(events)
    if data.schema.sums_duplicates:
        require_test_rows(is_target & (events.values > 0) & ~events.is_return)
        return data.replace_event_log(train_log), data.replace_event_log(test_log)
    train = data.replace_event_log(train_log)
    is_new_pair = find_entries(train.target_matrix, *train.get_event_indices(test_log)) < 0
    require_test_rows(is_new_pair & is_target)
    return train, data.replace_event_log(test_log.take(is_new_pair))
