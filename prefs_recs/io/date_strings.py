"""Parsing of dates and times of day that are written as text. An invalid value becomes NaT."""

import re
import warnings
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from prefs_recs.io.value_parsing import match_regex

# The datetime64[us] values under each date order. `ANY_DATE_ORDER` is the only key if the values
# do not depend on the order.
type DatesByOrder = dict[str, np.ndarray]

ANY_DATE_ORDER = ""
NOT_A_TIME = np.datetime64("NaT", "us")
_MIN_GUESSED_YEAR = 1700  # pandas gives the year 1 to a string without a year
_MIN_DAY_FIELD_RANGE = 5

# An abbreviation is a fixed offset. IST is absent, because it is used in three time zones.
_ZONES_BY_OFFSET_HOURS = {
    -10: "HST", -9: "AKST", -8: "PST AKDT", -7: "MST PDT", -6: "CST MDT", -5: "EST CDT", -4: "EDT",
    -3: "BRT", 0: "Z UTC GMT WET", 1: "CET BST WEST MEZ", 2: "CEST EET SAST MESZ", 3: "EEST MSK",
    8: "HKT SGT AWST", 9: "JST KST", 10: "AEST", 11: "AEDT", 12: "NZST", 13: "NZDT",
}  # fmt: skip
_OFFSET_HOURS_BY_ZONE = {
    zone: hours for hours, zones in _ZONES_BY_OFFSET_HOURS.items() for zone in zones.split()
}
_ABBREVIATION_PATTERN = "|".join(_OFFSET_HOURS_BY_ZONE)
_TIME_OF_DAY_PATTERN = (
    r"(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?"
    r"(?:[ \x{a0}\x{202f}]?(?P<meridiem>[AaPp])\.?[Mm]\.?)?"
    rf"(?: ?(?P<zone>{_ABBREVIATION_PATTERN}))?"
    r"(?: ?(?P<offset_hours>[+-]\d\d?)(?::?(?P<offset_minutes>\d\d))?)?"
    # The name of a zone may follow its offset, as in "+0200 (Eastern European Time)".
    rf"(?: ?\(.*\)|\[.*\]| (?:{_ABBREVIATION_PATTERN}))?"
)
# A name from the IANA database, such as Europe/Berlin, which may be in brackets.
_ZONE_NAME_PATTERN = r"[ \[(]+(?P<name>[A-Z][A-Za-z]+/[A-Z][\w/+-]+)[\])]?$"
# A time of day, and the text before and after it.
_DATETIME_PATTERN = (
    r"^(?P<prefix>.*?)(?:^|[ ,T]+|:)(?:at )?"
    rf"(?P<time>{re.sub(r'P<\w+>', ':', _TIME_OF_DAY_PATTERN)})(?P<suffix> .*|)$"
)
# An optional weekday, three numbers whose order is unknown, and the remaining text.
NUMERIC_DATE_PATTERN = (
    r"^\D*(?P<first>\d{1,2})[/.-] ?(?P<second>\d{1,2})[/.-] ?(?P<third>\d{4}|\d{1,2}),?"
    r"(?P<suffix>[ T].*|)$"
)
# The groups of `NUMERIC_DATE_PATTERN` that hold the year, the month and the day.
_GROUPS_BY_DATE_ORDER = {
    "dmy": ("third", "second", "first"),
    "mdy": ("third", "first", "second"),
    "ymd": ("first", "second", "third"),
}


def parse_date_strings(strings: pa.Array, date_order: str | None) -> DatesByOrder:
    """Parse dates with an optional time of day. If `date_order` is None, try every order."""
    zone_names = pc.struct_field(pc.extract_regex(strings, _ZONE_NAME_PATTERN), "name")
    if distinct_names := zone_names.drop_null().unique().to_pylist():
        strings = pc.replace_substring_regex(strings, _ZONE_NAME_PATTERN, "")
    # Dates and times of day have far fewer distinct values than timestamps, so parse them apart.
    groups = pc.extract_regex(strings, _DATETIME_PATTERN)
    prefix, times, suffix = (pc.struct_field(groups, name) for name in ("prefix", "time", "suffix"))
    dates = pc.binary_join_element_wise(prefix, suffix, pa.scalar(" ", strings.type))
    dates = pc.utf8_trim_whitespace(pc.coalesce(dates, strings)).dictionary_encode()
    times = times.fill_null("0:00").dictionary_encode()
    offsets = parse_times_of_day(times.dictionary)[times.indices]
    dates_by_order = {
        order: midnights[dates.indices] + offsets
        for order, midnights in _parse_dates(dates.dictionary, date_order).items()
    }
    for name in distinct_names:
        has_offset = match_regex(times.dictionary, f"[+-]|{_ABBREVIATION_PATTERN}")[times.indices]
        is_local = np.asarray(pc.equal(zone_names, name).fill_null(False)) & ~has_offset
        for values in dates_by_order.values():
            values[is_local] = _convert_to_utc(values[is_local], name)
    return dates_by_order


def parse_times_of_day(strings: pa.Array) -> np.ndarray:
    """Return each time's timedelta64[us] from midnight UTC. pandas may prefix it with "0 days"."""
    strings = pc.replace_substring_regex(strings, rf" ?\(({_ABBREVIATION_PATTERN})\)$", r" \1")
    groups = pc.extract_regex(strings, f"^(?:0 days )?{_TIME_OF_DAY_PATTERN}$")
    hours, minutes, seconds, offset_hours, offset_minutes = (
        _get_integers(groups, name)
        for name in ("hour", "minute", "second", "offset_hours", "offset_minutes")
    )
    meridiems, zones, signs, fractions = (
        pc.struct_field(groups, name).fill_null("")
        for name in ("meridiem", "zone", "offset_hours", "fraction")
    )
    is_valid = np.asarray(groups.is_valid()) & (hours < 24) & (minutes < 60) & (seconds <= 60)
    hours += 12 * (match_regex(meridiems, "[Pp]") & (hours < 12))
    hours -= 12 * (match_regex(meridiems, "[Aa]") & (hours == 12))
    zones = zones.dictionary_encode()
    zone_hours = [_OFFSET_HOURS_BY_ZONE.get(zone, 0) for zone in zones.dictionary.to_pylist()]
    has_offset = match_regex(signs, ".")  # It takes precedence, as in "CET +0100".
    hours -= np.where(has_offset, offset_hours, np.array(zone_hours, np.int64)[zones.indices])
    minutes -= np.where(match_regex(signs, "-"), -offset_minutes, offset_minutes)
    microseconds = np.asarray(pc.utf8_rpad(fractions, 6, "0").cast(pa.int64()))
    offsets = (3600 * hours + 60 * minutes + seconds).astype("m8[s]") + microseconds.view("m8[us]")
    return np.where(is_valid, offsets, np.timedelta64("NaT", "us"))


def build_dates(years: np.ndarray, months: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Combine int64 arrays into datetime64[us] values."""
    month_starts = (12 * (years - 1970) + months - 1).astype("M8[M]")
    dates = month_starts + (days - 1).astype("m8[D]")
    is_valid = (months >= 1) & (months <= 12) & (dates.astype("M8[M]") == month_starts)
    return np.where(is_valid, dates, np.datetime64("NaT", "D")).astype("M8[us]")


def expand_years(years: np.ndarray) -> np.ndarray:
    """Convert two-digit years to 1970 to 2069."""
    return np.where(years < 100, 1970 + (years - 70) % 100, years)


def _convert_to_utc(local_times: np.ndarray, zone_name: str) -> np.ndarray:
    """Convert the times of an IANA zone. In a repeated hour, a time is the earlier of the two."""
    try:
        zone = ZoneInfo(zone_name)
    except (KeyError, OSError, ValueError):
        return np.full_like(local_times, NOT_A_TIME)
    times = pd.DatetimeIndex(local_times).tz_localize(
        zone, ambiguous=np.ones(len(local_times), dtype=bool), nonexistent="shift_forward"
    )
    return np.asarray(times.tz_convert(None), "M8[us]")


def _parse_dates(strings: pa.Array, date_order: str | None) -> DatesByOrder:
    groups = pc.extract_regex(strings, NUMERIC_DATE_PATTERN)
    is_numeric = np.asarray(groups.is_valid())
    other_dates = _parse_with_pandas(pc.if_else(is_numeric, "", strings))
    if not is_numeric.any():
        return {ANY_DATE_ORDER: other_dates}
    # A suffix is a time of day in a rare notation, such as "3 PM".
    suffixes = pc.struct_field(groups, "suffix").fill_null("")
    offsets = _parse_with_pandas(pc.utf8_replace_slice(suffixes, 0, 0, "1970-01-01")).view("m8[us]")
    fields = {name: _get_integers(groups, name) for name in ("first", "second", "third")}
    dates_by_order = {}
    for order in [date_order] if date_order else _GROUPS_BY_DATE_ORDER:
        names = _GROUPS_BY_DATE_ORDER[order]
        years, months, days = (fields[name] for name in names)
        digit_counts = np.asarray(pc.utf8_length(pc.struct_field(groups, names[0]).fill_null("")))
        dates = build_dates(np.where(digit_counts == 2, expand_years(years), years), months, days)
        dates = np.where(digit_counts > 1, dates + offsets, NOT_A_TIME)
        dates_by_order[order] = np.where(is_numeric, dates, other_dates)
    if not date_order and _is_year_last(fields["first"][is_numeric], fields["third"][is_numeric]):
        del dates_by_order["ymd"]
    return dates_by_order


def _is_year_last(first_fields: np.ndarray, third_fields: np.ndarray) -> bool:
    """Return whether the first field varies too much to be the year, as in 28/02/24, 15/03/24.

    The result is false if the third field is always 1, as in monthly dates such as 24/03/01.
    """
    min_range = max(_MIN_DAY_FIELD_RANGE, np.ptp(third_fields) + 1)
    is_day_range = first_fields.max() <= 31 and np.ptp(first_fields) >= min_range
    return bool(is_day_range and (third_fields != 1).any())


def _get_integers(groups: pa.StructArray, name: str) -> np.ndarray:
    """Return a regex group as integers, with 0 where it did not match."""
    digits = pc.utf8_ltrim(pc.struct_field(groups, name).fill_null(""), "+")
    return np.array(pc.utf8_lpad(digits, 1, "0").cast(pa.int64()))


def _parse_with_pandas(strings: pa.Array) -> np.ndarray:
    """Parse ISO dates and dates with a month name."""
    is_time_only = match_regex(strings, r"^[\d:.]*:[\d:.]*( ?[APap][Mm])?$")
    has_date = match_regex(strings, r"\d\D+\d|\d{8}") & ~is_time_only
    # pandas would choose the century of a two-digit year by today's date.
    for year_pattern, century in ((r"[7-9]\d", "19"), (r"\d\d", "20")):
        pattern = rf"^(\D*\d\d?\D+)({year_pattern})$"
        strings = pc.replace_substring_regex(strings, pattern, rf"\1{century}\2")
    series = strings.to_pandas()
    dates = np.full(len(strings), NOT_A_TIME)
    with warnings.catch_warnings(action="ignore"):
        # Fastest first: ISO, the format of the first remaining string, then a format per string.
        for date_format in ("ISO8601", None, "mixed"):
            if not (is_pending := has_date & np.isnat(dates)).any():
                break
            parsed = pd.to_datetime(
                series[is_pending], format=date_format, utc=True, errors="coerce"
            )
            if date_format != "ISO8601":
                parsed = parsed.where(parsed.dt.year >= _MIN_GUESSED_YEAR)
            dates[is_pending] = parsed.dt.tz_localize(None).to_numpy("M8[us]")
    return dates
