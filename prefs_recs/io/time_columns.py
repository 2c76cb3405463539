"""Selection of the columns that hold the time of an event, by their headers and their values."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from prefs_recs.io.column_patterns import can_be_event_time, normalise_header, rank_header
from prefs_recs.io.date_strings import parse_date_strings, parse_times_of_day
from prefs_recs.io.number_parsing import cast_number_strings
from prefs_recs.io.numeric_times import convert_to_ticks, find_typical_unix_unit, infer_unit
from prefs_recs.io.table import TableSource
from prefs_recs.io.timestamps import COMPACT_TIME_PATTERN, TICKS_PER_DAY, parse_field_strings

type TimeValueType = Literal["datetime", "date", "serial_date", "time_of_day", "number", "text"]

_MAX_DATE_LENGTH = 100  # characters
_MAX_CLASSIFIED_CELLS = 20
# Such a header ends in "date" without naming one, so only its values can make it the time.
_FALSE_DATE_PATTERN = r"(?i:(candi|vali|up|man)date$)|^(?i:is|has)[\W_A-Z]"
# The column with the lowest rank is selected. `rank_header` ranks the usual headers from 0.
_TIME_SUFFIX_RANK = 1  # dates under a header such as `assigned_at`
_OTHER_HEADER_RANK = 2  # dates under a header that does not name a time
_TIME_OF_DAY_PENALTY = 2


class TimeSample(NamedTuple):
    value_type: TimeValueType
    ticks: np.ndarray | None = None  # of text dates and Unix times, to recognise equal columns


def classify_times(cells: Sequence[str]) -> TimeSample:
    """Classify a column by most of `cells`, so that an invalid one is later reported by row."""
    cells = cells[:: 1 + len(cells) // _MAX_CLASSIFIED_CELLS]
    strings = pa.array([cell[:_MAX_DATE_LENGTH] for cell in cells], pa.string())
    numbers = cast_number_strings(strings)
    if len(numbers := numbers[np.isfinite(numbers)]) >= max(1, len(cells) / 2):
        unit = infer_unit(numbers)
        if unit == "compact_date":
            return TimeSample("date" if np.median(numbers) < 10**8 else "datetime")
        if find_typical_unix_unit(numbers):
            return TimeSample("datetime", convert_to_ticks(numbers, unit))
        return TimeSample("serial_date" if unit == "serial_date" else "number")
    if not any(re.search(r"\d", cell) for cell in cells):
        return TimeSample("text")
    if np.isnat(parse_times_of_day(strings)).mean() <= 0.5:
        return TimeSample("time_of_day")
    candidates = parse_date_strings(strings, date_order=None).values()
    dates = min(candidates, key=lambda dates: np.isnat(dates).sum())
    if np.isnat(dates).mean() > 0.5:
        return TimeSample("text")
    ticks = dates[~np.isnat(dates)].view(np.int64)
    return TimeSample("datetime" if (ticks % TICKS_PER_DAY).any() else "date", ticks)


def find_time_columns(
    table: TableSource, candidates: Sequence[int]
) -> tuple[dict[str, int], list[int]]:
    """Return the index of each time role among `candidates`, or else the equally likely columns.

    Dates take precedence over numbers, because a `time` of 350 beside them is a duration.
    """
    headers = {i: table.get_label(i) for i in candidates if can_be_event_time(table.get_label(i))}
    samples = {i: classify_times(table.get_sample_values(i)) for i in headers if headers[i]}
    date_ranks, other_ranks = {}, {}
    for index, (value_type, _) in samples.items():
        header = headers[index]
        rank = rank_header("time", header)
        if value_type == "serial_date" and rank is not None and "date" in header.lower():
            date_ranks[index] = rank
        elif value_type in ("date", "datetime"):
            if rank is None and re.search("(time|ts|_at)$", header.lower()):
                rank = _TIME_SUFFIX_RANK
            is_text = np.isnan(cast_number_strings(pa.array(table.get_sample_values(index)))).any()
            if rank is not None or is_text:
                date_ranks[index] = _OTHER_HEADER_RANK if rank is None else rank
        elif rank is not None and not re.search(_FALSE_DATE_PATTERN, header):
            other_ranks[index] = rank + (_TIME_OF_DAY_PENALTY if value_type == "time_of_day" else 0)

    fields = _find_fields(table, candidates, ("year", "month", "day"))
    has_named_date = any(rank != _OTHER_HEADER_RANK for rank in date_ranks.values())
    if len(fields) == 3 and not has_named_date:
        return fields | find_time_of_day(table, candidates, "date"), []
    if len(date_ranks) > 1 and not has_named_date:
        date_ranks = {}  # No header says which of them is the event's.
    ranks = date_ranks or other_ranks
    best = [index for index, rank in ranks.items() if rank == min(ranks.values())]
    best = [index for index in best if samples[index].value_type == "datetime"] or best
    if not best:
        return {}, []
    first_ticks = samples[best[0]].ticks
    if any(
        first_ticks is None or not np.array_equal(first_ticks, np.asarray(samples[index].ticks))
        for index in best[1:]
    ):
        return {}, best
    roles = {"time": best[0]}
    if samples[best[0]].value_type in ("date", "serial_date"):
        roles |= find_time_of_day(table, candidates, headers[best[0]])
    return roles, []


def find_time_of_day(
    table: TableSource, candidates: Sequence[int], date_header: str
) -> dict[str, int]:
    """Return the columns that add a time of day to the dates. A `watch_time` of 03:50 does not."""
    expected_headers = ("timeofday", "hour", normalise_header(date_header).replace("date", "time"))
    for index in candidates:
        header = table.get_label(index)
        if rank_header("time", header) == 0 or normalise_header(header) in expected_headers:
            cells = table.get_sample_values(index)
            is_compact = cells and all(re.match(COMPACT_TIME_PATTERN, cell) for cell in cells)
            if is_compact or classify_times(cells).value_type == "time_of_day":
                return {"time_of_day": index}
    return _find_fields(table, candidates, ("hour", "minute", "second"))


def _find_fields(
    table: TableSource, candidates: Sequence[int], roles: Sequence[str]
) -> dict[str, int]:
    """Return the columns of `roles`, such as `year` or `order_year`, up to the first absent one."""
    fields = {}
    for role in roles:
        for index in candidates:
            if rank_header(role, table.get_label(index)) is not None:
                strings = pa.array(table.get_sample_values(index), pa.string())
                if 2 * np.sum(parse_field_strings(strings, role) >= 0) > len(strings):
                    fields[role] = index
        if role not in fields:
            break
    return fields
