"""Parsing of time columns to integer ticks."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefs_recs.data.schema import TimeFormat, TimeUnit
from prefs_recs.data.times import MIN_UNIX_TIME, TICKS_PER_UNIT, rank_candidate_times
from prefs_recs.io.date_strings import (
    ANY_DATE_ORDER,
    NUMERIC_DATE_PATTERN,
    DatesByOrder,
    build_dates,
    expand_years,
    parse_date_strings,
    parse_times_of_day,
)
from prefs_recs.io.number_parsing import cast_number_strings
from prefs_recs.io.numeric_times import (
    SECONDS_PER_DAY,
    UNITS_PER_SECOND,
    convert_to_ticks,
    infer_unit,
    parse_compact_dates,
    scale_to_ticks,
)
from prefs_recs.io.value_parsing import (
    Column,
    concatenate_chunks,
    factorize_column,
    match_regex,
    sample_evenly,
)
from prefs_recs.runtime.errors import PrefsError

type TimeLike = str | float | date

TICKS_PER_DAY = SECONDS_PER_DAY * TICKS_PER_UNIT
# The inclusive range of each column that holds one field of a date or a time of day.
FIELD_RANGES = {
    "year": (0, 9999),
    "month": (1, 12),
    "day": (1, 31),
    "hour": (0, 23),
    "minute": (0, 59),
    "second": (0, 60),
}
TIME_ROLES = ("time", "time_of_day", *FIELD_RANGES)
COMPACT_TIME_PATTERN = r"^([01]\d|2[0-3])([0-5]\d)([0-5]\d)$"  # a time of day as HHMMSS
MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_TRIAL_CAST_ROW_COUNT = 100  # a failing cast is slow, so it is first tried on these rows
# If the training times are ordinal, new times with a median below this limit are ordinal too.
_MAX_ORDINAL_TIME = 10 * MIN_UNIX_TIME
_REMEDY = "Fix the row, or ignore the times with --time-col none."


class ParsedTimes(NamedTuple):
    """A parsed time column.

    Attributes:
        ticks: The time of each row. For ambiguous dates, this holds ranks if all valid date
            orders sort the rows identically, and is None otherwise.
        candidate_ticks: For ambiguous dates, a column for each of `format.date_orders`.
    """

    ticks: np.ndarray | None
    format: TimeFormat
    candidate_ticks: np.ndarray | None = None


def parse_cut_time(cut: TimeLike | None, time_format: TimeFormat) -> float | None:
    """Convert an ISO date, a date with a month name or a number to seconds or ordinal units.

    Args:
        time_format: The data's time format, which gives the unit of a numeric `cut` such as 40000.
    """
    if cut is None:
        return None
    is_ordinal = time_format.kind in ("ordinal", "sequence") and not time_format.ambiguity_message
    strings = pa.array([str(cut).strip()])
    if np.isfinite(numbers := cast_number_strings(strings).copy()).all():
        unit = None if is_ordinal else infer_unit(numbers, time_format.unit)
        if unit in (None, "serial_date") and time_format.unit in UNITS_PER_SECOND:
            unit = time_format.unit
        if unit != "compact_date":
            return float(convert_to_ticks(numbers, unit)[0] / TICKS_PER_UNIT)
        dates = parse_compact_dates(numbers, date_order=None).get(ANY_DATE_ORDER)
    elif is_ordinal:
        raise PrefsError(f"Invalid --cut {cut!r}. The data has ordinal times, so use a number.")
    else:
        dates = parse_date_strings(strings, date_order=None).get(ANY_DATE_ORDER)
    if dates is None or np.isnat(dates[0]) or match_regex(strings, NUMERIC_DATE_PATTERN).any():
        raise PrefsError(
            f"Invalid --cut {cut!r}. Use a date such as 2024-01-31 or '2024-01-31 12:00'."
        )
    return float(dates.view(np.int64)[0] / TICKS_PER_UNIT)


def parse_times(
    columns: Mapping[str, Column], date_order: str | None, expected_format: TimeFormat
) -> ParsedTimes:
    """Parse the columns that together hold the time.

    Args:
        columns: By role: "time", or "year", "month" and "day". "time_of_day", or "hour", "minute"
            and "second", are added to the dates that are at midnight UTC.
        date_order: If None, every order is tried.
        expected_format: The kind and unit of the training data's times. With the kind "none",
            both are inferred.
    """
    unit: TimeUnit | None = None
    if "time" not in columns:
        column = columns["day"]
        years, months, days = (_parse_field(columns[role]) for role in ("year", "month", "day"))
        dates_by_order = {ANY_DATE_ORDER: build_dates(expand_years(years), months, days)}
    elif isinstance(cells := _parse_numbers_or_dates(column := columns["time"], date_order), dict):
        dates_by_order = cells
    elif (unit := _choose_unit(column, cells, expected_format)) is None:
        kind: Any = "sequence" if expected_format.kind == "sequence" else "ordinal"
        return ParsedTimes(convert_to_ticks(cells, None), TimeFormat(kind=kind))
    elif unit == "compact_date":
        dates_by_order = parse_compact_dates(cells, date_order)
    else:
        dates_by_order = {ANY_DATE_ORDER: convert_to_ticks(cells, unit).view("M8[us]")}

    if unit in (None, "compact_date"):
        dates_by_order = _select_valid_orders(column, dates_by_order, date_order)
    if expected_format.kind in ("ordinal", "sequence"):
        raise _make_kind_error(column, 0, "a timestamp", "ordinal times")
    ticks_by_order = {order: dates.view(np.int64) for order, dates in dates_by_order.items()}
    if (offsets := _parse_offsets(columns)) is not None:
        for ticks in ticks_by_order.values():
            ticks += np.where(ticks % TICKS_PER_DAY == 0, offsets, 0)
    times = _compare_date_orders(column, ticks_by_order)
    return times._replace(format=replace(times.format, unit=unit))


def _parse_numbers_or_dates(column: Column, date_order: str | None) -> np.ndarray | DatesByOrder:
    """Return a new array of int64 or finite float64 numbers, or else the dates."""
    cells = column.cells
    if cells.null_count:
        raise column.make_row_error(
            cells.is_null().index(True).as_py(),
            f"the time is missing in column {column.header!r}. {_REMEDY}",
        )
    if pa.types.is_integer(cells.type):
        return concatenate_chunks(cells, np.int64)
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    elif pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64())
    elif not pa.types.is_temporal(cells.type):
        cells = _try_cast(cells)
    if pa.types.is_timestamp(cells.type):
        integers = concatenate_chunks(cells.cast(pa.int64()), np.int64)
        return {ANY_DATE_ORDER: scale_to_ticks(integers, cells.type.unit).view("M8[us]")}
    if cells.type == pa.int64():
        return concatenate_chunks(cells, np.int64)
    if cells.type == pa.float64():
        numbers = concatenate_chunks(cells, np.float64)
    else:
        strings, codes = factorize_column(cells)
        numbers = cast_number_strings(strings)
        if np.isfinite(numbers).mean() <= 0.5:
            dates_by_order = parse_date_strings(strings, date_order)
            return {order: dates[codes] for order, dates in dates_by_order.items()}
        numbers = numbers[codes]
    column.reject_rows(~np.isfinite(numbers), f"is not a valid time. {_REMEDY}")
    return numbers


def _try_cast(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast strings to numbers or ISO dates if all are, which is faster than factorizing them."""
    for data_type in (pa.int64(), pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            cells[:_TRIAL_CAST_ROW_COUNT].cast(data_type)
            return cells.cast(data_type)
    return cells


def _choose_unit(
    column: Column, numbers: np.ndarray, expected_format: TimeFormat
) -> TimeUnit | None:
    """Return the unit of `numbers`, or None if they are ordinal."""
    unit = infer_unit(numbers, expected_format.unit)
    if expected_format.kind in ("ordinal", "sequence"):
        is_timestamp = np.median(sample_evenly(numbers)) >= _MAX_ORDINAL_TIME
        return unit if is_timestamp or unit == "compact_date" else None
    if expected_format.kind == "timestamp" and unit is None:
        if expected_format.unit == "serial_date" and numbers.max() > 365:
            return "serial_date"
        if numbers.any():
            row_index = int((numbers != 0).argmax())
            raise _make_kind_error(column, row_index, "an ordinal value", "timestamps")
        return "s"
    return unit


def _make_kind_error(column: Column, row_index: int, actual: str, expected: str) -> PrefsError:
    return column.make_cell_error(
        row_index,
        f"is {actual}, but the training data has {expected}. "
        "Use the same kind of time in both, or select another column with --time-col.",
    )


def _select_valid_orders(
    column: Column, dates_by_order: DatesByOrder, date_order: str | None
) -> DatesByOrder:
    """Return the orders in which every date is valid, or raise if there is none."""
    invalid_masks = {order: np.isnat(dates) for order, dates in dates_by_order.items()}
    valid_orders = [order for order, mask in invalid_masks.items() if not mask.any()]
    if valid_orders:
        return {order: dates_by_order[order] for order in valid_orders}
    # The order that parses the most leading rows is probably correct, so report its failure.
    row_index = max(int(mask.argmax()) for mask in invalid_masks.values())
    if not all(mask[row_index] for mask in invalid_masks.values()):
        reason = (
            "and the preceding dates mix day first and month first. Use one date order in all rows."
        )
    elif date_order in dates_by_order:
        reason = (
            f"is not a valid date in the order {date_order}. "
            "Fix the row, or give this file's order with --date-order."
        )
    else:
        reason = f"is not a valid date. {_REMEDY}"
    raise column.make_cell_error(row_index, reason)


def _compare_date_orders(column: Column, ticks_by_order: dict[Any, np.ndarray]) -> ParsedTimes:
    """Return the times if all orders agree on them, and otherwise the candidates."""
    (first_order, first_ticks), *alternatives = ticks_by_order.items()
    is_ambiguous = np.any([first_ticks != ticks for _, ticks in alternatives], axis=0)
    if not is_ambiguous.any():
        date_orders = (first_order,) if first_order and not alternatives else ()
        return ParsedTimes(first_ticks, TimeFormat(kind="timestamp", date_orders=date_orders))

    example = column.cells[int(is_ambiguous.argmax())].as_py()
    choices = " or ".join(f"--date-order {order}" for order in ticks_by_order)
    candidate_ticks = np.column_stack(list(ticks_by_order.values()))
    ranks = rank_candidate_times(candidate_ticks)
    time_format = TimeFormat(
        kind="none" if ranks is None else "ordinal",
        date_orders=tuple(ticks_by_order),
        ambiguity_message=(
            f"dates such as {str(example).strip()!r} can be read in more than one way. "
            f"Use {choices}."
        ),
    )
    return ParsedTimes(ranks, time_format, candidate_ticks)


def _parse_offsets(columns: Mapping[str, Column]) -> np.ndarray | None:
    """Return the ticks since midnight from the time-of-day columns, or None without them.

    An empty cell is midnight.
    """
    if column := columns.get("time_of_day"):
        strings, codes = factorize_column(column.cells)
        strings = pc.replace_substring_regex(strings, COMPACT_TIME_PATTERN, r"\1:\2:\3")
        offsets = parse_times_of_day(strings)
        offsets[match_regex(strings, "^$")] = np.timedelta64(0, "us")
        column.reject_rows(np.isnat(offsets)[codes], f"is not valid. {_REMEDY}")
        return offsets.view(np.int64)[codes]
    terms = [
        seconds * TICKS_PER_UNIT * _parse_field(columns[role])
        for role, seconds in (("hour", 3600), ("minute", 60), ("second", 1))
        if role in columns
    ]
    return np.sum(terms, axis=0) if terms else None


def parse_field_strings(strings: pa.Array, role: str) -> np.ndarray:
    """Parse one of the fields in `FIELD_RANGES` as int64, with -1 for an invalid value."""
    numbers = cast_number_strings(strings).copy()
    if role == "month":
        for number, name in enumerate(MONTH_NAMES, start=1):
            numbers[match_regex(strings, f"(?i)^{name}")] = number
    minimum, maximum = FIELD_RANGES[role]
    is_valid = (numbers >= minimum) & (numbers <= maximum) & (np.floor(numbers) == numbers)
    return np.where(is_valid, numbers, -1).astype(np.int64)


def _parse_field(column: Column) -> np.ndarray:
    strings, codes = factorize_column(column.cells)
    numbers = parse_field_strings(strings, column.role)[codes]
    column.reject_rows(numbers < 0, f"is not valid. {_REMEDY}")
    return numbers
