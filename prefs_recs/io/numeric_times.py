"""Times that are written as numbers: Unix times, spreadsheet serial dates and compact dates."""

import numpy as np
import pandas as pd

from prefs_recs.data.schema import TimeUnit
from prefs_recs.data.times import MIN_UNIX_TIME, TICKS_PER_UNIT
from prefs_recs.io.date_strings import ANY_DATE_ORDER, NOT_A_TIME, DatesByOrder, build_dates
from prefs_recs.io.value_parsing import sample_evenly

SECONDS_PER_DAY = 86_400
UNITS_PER_SECOND: dict[TimeUnit, int] = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SECONDS_PER_YEAR = 31_556_952
_MIN_TYPICAL_SECONDS, _MAX_TYPICAL_SECONDS = 20 * _SECONDS_PER_YEAR, 130 * _SECONDS_PER_YEAR
_MAX_UNIX_SECONDS = 1e11  # after the year 5000, so a larger median must have a finer unit
_MAX_ABSOLUTE_SECONDS = 253_402_300_800  # the end of the year 9999. Ticks are clipped to it.
_MIN_OTHER_UNIT_RATIO = 30  # to the median, for a number that may be in another unit
_MAX_OTHER_UNIT_DISTANCE = 10 * _SECONDS_PER_YEAR * TICKS_PER_UNIT
_SERIAL_UNIX_EPOCH = 25_569  # the serial date of 1970-01-01
_MIN_SERIAL_DATE, _MAX_SERIAL_DATE = 32_874, 54_789  # the years 1990 and 2050
_MAX_SERIAL_DAYS = 1e11  # prevents an overflow in the conversion to seconds
_SERIAL_MARGIN = 7000  # days
_MAX_SERIAL_MARGIN_FRACTION = 0.02


def infer_unit(numbers: np.ndarray, default_unit: TimeUnit | None = None) -> TimeUnit | None:
    """Return the unit of most `numbers`, or None for ordinal times. Outliers do not affect it.

    Args:
        default_unit: The unit of Unix times that are not from 1990 to 2100 in any unit.
    """
    if not len(sample := _sample_non_zero(numbers)):
        return None
    if any(np.isnat(dates).mean() <= 0.5 for dates in parse_compact_dates(sample, None).values()):
        return "compact_date"
    if _are_serial_dates(sample):
        return "serial_date"
    if unit := find_typical_unix_unit(sample):
        return unit
    magnitude = np.quantile(np.abs(sample), 0.9, method="lower")
    if magnitude < MIN_UNIX_TIME:
        return None
    if default_unit in UNITS_PER_SECOND:
        return default_unit
    units = (
        unit for unit, ratio in UNITS_PER_SECOND.items() if magnitude <= ratio * _MAX_UNIX_SECONDS
    )
    return next(units, "ns")


def find_typical_unix_unit(numbers: np.ndarray) -> TimeUnit | None:
    """Return the unit in which at least half of `numbers` are Unix times from 1990 to 2100."""
    for unit, ratio in UNITS_PER_SECOND.items():
        if _mark_typical(numbers / ratio).mean() >= 0.5:
            return unit
    return None


def convert_to_ticks(numbers: np.ndarray, unit: TimeUnit | None) -> np.ndarray:
    """Convert int64 or finite float64 `numbers`, which may be overwritten, to ticks.

    Concatenated exports may mix units. A Unix time that is far from the others in `unit`, but
    close to them in another unit, is read in that one.
    """
    if unit == "serial_date":
        days = numbers.clip(-_MAX_SERIAL_DAYS, _MAX_SERIAL_DAYS) - _SERIAL_UNIX_EPOCH
        return scale_to_ticks(np.rint(days * SECONDS_PER_DAY), "s")
    if unit is None:
        return scale_to_ticks(numbers, "s")
    sample = _sample_non_zero(numbers)
    if not len(typical := sample[_mark_typical(sample / UNITS_PER_SECOND[unit])]):
        return scale_to_ticks(numbers, unit)
    median = np.median(typical)
    median_tick = median / UNITS_PER_SECOND[unit] * TICKS_PER_UNIT
    low, high = median / _MIN_OTHER_UNIT_RATIO, median * _MIN_OTHER_UNIT_RATIO
    if numbers.min() >= low and numbers.max() <= high:
        return scale_to_ticks(numbers, unit)
    rows = np.flatnonzero((numbers < low) | (numbers > high))
    outliers = numbers[rows]
    ticks = scale_to_ticks(numbers, unit)
    for other_unit in UNITS_PER_SECOND:
        other_ticks = scale_to_ticks(outliers.copy(), other_unit)
        is_close = np.abs(other_ticks - median_tick) < _MAX_OTHER_UNIT_DISTANCE
        ticks[rows[is_close]] = other_ticks[is_close]
    return ticks


def scale_to_ticks(numbers: np.ndarray, unit: TimeUnit) -> np.ndarray:
    """Convert Unix times to ticks. Integers are converted exactly, and in place."""
    ratio = UNITS_PER_SECOND[unit]
    limit = min(_MAX_ABSOLUTE_SECONDS * ratio, np.iinfo(np.int64).max)
    numbers.clip(-limit, limit, out=numbers)
    if numbers.dtype.kind == "f":
        return np.rint(numbers * (TICKS_PER_UNIT / ratio)).astype(np.int64)
    if ratio > TICKS_PER_UNIT:
        numbers //= ratio // TICKS_PER_UNIT
    else:
        numbers *= TICKS_PER_UNIT // ratio
    return numbers


def parse_compact_dates(numbers: np.ndarray, date_order: str | None) -> DatesByOrder:
    """Parse 20240131, which a time of day may follow, or else 31012024 and 01312024."""
    codes, distinct = pd.factorize(numbers, use_na_sentinel=False)
    is_integer = (distinct > 0) & (distinct < 10**14) & (np.floor(distinct) == distinct)
    integers = np.where(is_integer, distinct, 0).astype(np.int64)

    def build_recent_dates(years: np.ndarray, months: np.ndarray, days: np.ndarray) -> np.ndarray:
        dates = build_dates(years, months, days)
        return np.where((years >= 1900) & (years < 2100), dates, NOT_A_TIME)

    padded = integers * np.select([integers < 10**8, integers < 10**12], [10**6, 100], 1)
    months, days, hours, minutes, seconds = (padded // 10**power % 100 for power in (8, 6, 4, 2, 0))
    offsets = (3600 * hours + 60 * minutes + seconds).astype("m8[s]")
    year_first = build_recent_dates(padded // 10**10, months, days) + offsets
    year_first[(hours > 23) | (minutes > 59) | (seconds > 60)] = NOT_A_TIME
    if np.isnat(year_first := year_first[codes]).mean() <= 0.5:
        return {ANY_DATE_ORDER: year_first}
    first, second, years = integers // 10**6, integers // 10**4 % 100, integers % 10**4
    year_last = {
        "dmy": build_recent_dates(years, second, first),
        "mdy": build_recent_dates(years, first, second),
    }
    orders = [date_order] if date_order in year_last else list(year_last)
    return {order: year_last[order][codes] for order in orders}


def _are_serial_dates(sample: np.ndarray) -> bool:
    """Return whether most numbers are serial dates from 1990 to 2050.

    Ordinal times may be in that range too, but then many are just outside it.
    """
    distances = np.maximum(_MIN_SERIAL_DATE - sample, sample - _MAX_SERIAL_DATE)
    is_in_margin = (distances > 0) & (distances < _SERIAL_MARGIN)
    return bool(
        (distances <= 0).mean() > 0.5 and is_in_margin.mean() <= _MAX_SERIAL_MARGIN_FRACTION
    )


def _mark_typical(seconds: np.ndarray) -> np.ndarray:
    return (seconds >= _MIN_TYPICAL_SECONDS) & (seconds <= _MAX_TYPICAL_SECONDS)


def _sample_non_zero(numbers: np.ndarray) -> np.ndarray:
    """Return a float64 sample without 0, which often stands for a missing time."""
    sample = sample_evenly(numbers).astype(float)
    return sample[np.isfinite(sample) & (sample != 0)]
