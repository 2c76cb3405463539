"""Event times as integer ticks, and statistics of them that ignore wrongly dated events."""

import math

import numpy as np

# A tick is a microsecond of a timestamp, or a millionth of an ordinal time or of a position.
TICKS_PER_UNIT = 1_000_000
MIN_TICKS, MAX_TICKS = np.iinfo(np.int64).min, np.iinfo(np.int64).max
MIN_UNIX_TIME = 1e7  # seconds (April 1970). A column of smaller numbers holds ordinal times.

MAX_OUTLIER_FRACTION = 0.005
MIN_TAIL_EVENTS = 3
# A tail is the latest N events. Its expected duration is estimated from the events before it.
_REFERENCE_RATIO = 10  # the number of those events, relative to N
_SLOWDOWN_TOLERANCE = 5  # the maximum duration of a tail, relative to the expected one
# The minimum tolerance of a smaller tail, relative to the largest. It allows for weekends.
_MIN_TOLERANCE_FRACTION = 1 / 8


def to_ticks(times: np.ndarray) -> np.ndarray:
    """Convert Unix times in seconds, ordinal times or positions to int64 ticks."""
    if times.dtype.kind in "iu":
        return np.multiply(times, TICKS_PER_UNIT, dtype=np.int64)
    return np.rint(times * float(TICKS_PER_UNIT)).astype(np.int64)


def format_time(time: float, is_timestamp: bool) -> str:
    """Format a time that is given in seconds or in ordinal units."""
    return str(np.datetime64(int(time), "s")).replace("T", " ") if is_timestamp else f"{time:.15g}"


def format_time_range(ticks: np.ndarray, is_timestamp: bool) -> str:
    start, end = ticks.min() / TICKS_PER_UNIT, ticks.max() / TICKS_PER_UNIT
    return f"{format_time(start, is_timestamp)} to {format_time(end, is_timestamp)}"


def compute_min_times(groups: np.ndarray, times: np.ndarray, group_count: int) -> np.ndarray:
    """Return the earliest of `times` in each group, or `MAX_TICKS` for an empty group."""
    min_times = np.full(group_count, MAX_TICKS)
    np.minimum.at(min_times, groups, times)
    return min_times


def compute_max_times(groups: np.ndarray, times: np.ndarray, group_count: int) -> np.ndarray:
    """Return the latest of `times` in each group, or `MIN_TICKS` for an empty group."""
    max_times = np.full(group_count, MIN_TICKS)
    np.maximum.at(max_times, groups, times)
    return max_times


def find_end_time(times: np.ndarray) -> int:
    """Return the time of the latest event that is not an outlier. This is the data's "now".

    A tail of the latest events is compared with the events before it. If it lasts several times
    as long as their rate predicts, the events beyond that duration are outliers. Tails of several
    sizes are tested, so that neither one wrong date nor hundreds of them move the result.
    """
    max_tail_size = len(times) // (_REFERENCE_RATIO + 1)
    tail_size = min(
        max(math.ceil(MAX_OUTLIER_FRACTION * len(times)), MIN_TAIL_EVENTS), max_tail_size
    )
    if not tail_size:
        return int(times.max())
    recent_count = min(len(times), (_REFERENCE_RATIO + 1) * tail_size + 1)
    newest_first = np.sort(np.partition(times, -recent_count)[-recent_count:])[::-1]

    def compute_tolerance(size: int) -> float:
        reference_start = newest_first[min((_REFERENCE_RATIO + 1) * size, recent_count - 1)]
        return _SLOWDOWN_TOLERANCE * float(newest_first[size] - reference_start) / _REFERENCE_RATIO

    # Recent events may share one time, as dates do, so the overall rate gives a lower bound.
    sample = np.sort(times[:: max(1, len(times) // 10_000)])
    interquartile_range = float(sample[3 * len(sample) // 4] - sample[len(sample) // 4])
    mean_tail_duration = 2 * interquartile_range * tail_size / len(times)
    tolerance = max(compute_tolerance(tail_size), _SLOWDOWN_TOLERANCE * mean_tail_duration)
    if not tolerance:
        return int(newest_first[0])
    limit = newest_first[tail_size] + tolerance
    while (tail_size := tail_size // 2) >= MIN_TAIL_EVENTS:
        tail_tolerance = max(compute_tolerance(tail_size), _MIN_TOLERANCE_FRACTION * tolerance)
        limit = min(limit, newest_first[tail_size] + tail_tolerance)
    return int(newest_first[np.argmax(newest_first <= limit)])


def find_start_time(times: np.ndarray) -> int:
    """Return the time of the earliest event that is not an outlier."""
    return -find_end_time(-times)


def rank_candidate_times(candidate_times: np.ndarray) -> np.ndarray | None:
    """Return ordinal ticks if all columns of `candidate_times` order the events alike, or None."""
    first, *others = (np.unique(times, return_inverse=True)[1] for times in candidate_times.T)
    return to_ticks(first) if all(np.array_equal(first, ranks) for ranks in others) else None
