import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.data.schema import TimeFormat
from prefs_recs.io.timestamps import parse_cut_time
from tests.io.helpers import load_content, to_iso_dates


def load_dates(dates, **options):
    rows = "".join(f"1,{item},{date}\n" for item, date in enumerate(dates))
    return load_content("user,item,date\n" + rows, **options)


@pytest.mark.parametrize(
    "date_format",
    ["%Y%m%d", "%Y%m%d%H%M%S", "%d.%m.%Y", "%m/%d/%y %H:%M", "%d %b %Y", "%Y/%m/%d", "%a %d/%m/%Y"],
)
def test_date_formats_are_parsed_to_unix_time(date_format):
    dates = ["2024-01-31", "2023-12-05"]
    assert to_iso_dates(load_dates(pd.to_datetime(dates).strftime(date_format))) == dates


def test_ambiguous_dates_load_but_time_split_rejects_them():
    data = load_content("user,item,date\n1,2,01/02/2024\n1,3,02/01/2024\n")
    assert len(data) == 2
    with pytest.raises(pr.PrefsError, match="--date-order"):
        pr.split(data, split="time")


def test_time_split_requires_date_order_for_two_digit_years():
    dates = ("24-01-13", "23-12-05", "24-02-01")
    for options in ({}, {"core": 1}):
        with pytest.raises(pr.PrefsError, match="--date-order dmy or --date-order ymd"):
            pr.split(load_dates(dates), split="time", **options)
    data = load_dates(dates, date_order="ymd")
    assert to_iso_dates(data) == ["2024-01-13", "2023-12-05", "2024-02-01"]


def test_time_split_rejects_ambiguous_dates_after_k_core_filter():
    rows = "1,1,1/2/2024\n1,2,2/1/2024\n2,1,3/1/2024\n2,2,1/3/2024\n3,1,1/1/2024\n"
    with pytest.raises(pr.PrefsError, match="--date-order"):
        pr.split(load_content("user,item,date\n" + rows), split="time", core=2)


def load_times(times, **options):
    return pr.load(pd.DataFrame({"user": 1, "item": range(len(times)), "time": times}), **options)


@pytest.mark.parametrize(
    "dates", [("20240131", "20240201"), ("31012024", "01022024"), ("01312024", "2012024")]
)
def test_compact_dates_are_parsed_in_any_order(dates):
    assert to_iso_dates(load_dates(dates)) == ["2024-01-31", "2024-02-01"]


@pytest.mark.parametrize("invalid_date", ["0", "99991231", "20240230"])
def test_invalid_compact_date_is_reported_with_its_line(invalid_date):
    with pytest.raises(pr.PrefsError, match=f"line 4: the time '{invalid_date}' in column 'date'"):
        load_dates(["20240131", "20240201", invalid_date])


def test_two_digit_years_do_not_depend_on_the_current_date():
    dates = to_iso_dates(load_dates(["28/02/24", "15/03/24", "20/01/24"]))
    assert dates == ["2024-02-28", "2024-03-15", "2024-01-20"]
    assert to_iso_dates(load_dates(["31-Jan-75", "31-Jan-69"])) == ["1975-01-31", "2069-01-31"]
    assert load_dates(["15/03/01", "24/01/01"]).schema.time.date_orders == ("dmy", "ymd")


def test_time_zones_are_converted_to_utc():
    times = [
        "2024-01-31 12:00:00 GMT+0200",
        "2024-01-31 11:00 GMT+01:00",
        "31.01.2024 11:00 CET",
        "2024-01-31 11:00 CET +0100",
        "31/01/2024 5:00 AM EST",
        "2024-01-31T06:30:00-03:30",
        "Wed Jan 31 11:00:00 CET 2024",
        "Wed Jan 31 2024 12:00:00 GMT+0200 (Eastern European Standard Time)",
        "2024-01-31T11:00+01:00[Europe/Paris]",
        "2024-01-31T11:00[Europe/Paris]",
        "2024-01-31 11:00:00 Europe/Berlin",
        "2024-01-31 12:00 +0200 Europe/Berlin",
        "31/01/2024 5:00 AM America/New_York",
        "2024-01-31 11:00 (CET)",
    ]
    assert set(load_times(times).times) == {pd.Timestamp("2024-01-31 10:00").value // 1000}


@pytest.mark.parametrize(
    ("local_time", "expected"),
    [
        ("2024-07-01 12:00", "2024-07-01 10:00"),
        ("2024-10-27 02:30", "2024-10-27 00:30"),  # occurs twice
        ("2024-03-31 02:30", "2024-03-31 01:00"),  # does not occur
        ("9999-12-31 23:59", "9999-12-31 22:59"),
    ],
)
def test_zone_name_applies_daylight_saving_time(local_time, expected):
    times = load_times([f"{local_time} Europe/Berlin"]).times
    assert times.view("M8[us]")[0] == np.datetime64(expected)


@pytest.mark.parametrize("name", ["Europe/Atlantis", "America/Argentina"])
def test_unknown_zone_name_is_reported_with_its_line(name):
    with pytest.raises(pr.PrefsError, match=f"line 3: the time '2024-07-01 12:00 {name}'"):
        load_dates(["2024-07-01 12:00 Europe/Berlin", f"2024-07-01 12:00 {name}"])


SECONDS = 1_700_000_000 + 86_461 * np.arange(20)
WRONG_DATES = np.array(
    ["1900-01-01", "1970-01-01", "1970-01-02", "2099-01-01", "9999-12-31"], "M8[s]"
)


@pytest.mark.parametrize(
    "convert",
    [
        lambda dates: dates,
        lambda dates: dates.astype(str),
        lambda dates: [f"{date.item():%d/%m/%Y %H:%M:%S}" for date in dates],
        lambda dates: dates.astype(np.int64),
        lambda dates: dates.astype(np.int64).astype(float),
        lambda dates: dates.astype("M8[ms]").astype(np.int64),
        lambda dates: dates.astype("M8[us]").astype(np.int64),
    ],
)
def test_wrong_dates_do_not_affect_other_rows(convert):
    dates = np.concatenate([WRONG_DATES, SECONDS.astype("M8[s]")])
    data = load_times(convert(dates))
    assert data.schema.has_timestamps
    assert data.times.tolist() == dates.astype("M8[us]").astype(np.int64).tolist()


def test_outlier_changes_neither_ordinal_times_nor_serial_dates():
    assert load_times([*range(20), 10**18]).schema.time.kind == "ordinal"
    assert to_iso_dates(load_times([45322, 45323, 45324, 25569, 73050]))[:2] == [
        "2024-01-31",
        "2024-02-01",
    ]


def test_every_spelling_of_a_time_gives_the_same_ticks():
    ticks = SECONDS * 10**6 + 123_457
    datetimes = pd.to_datetime(ticks, unit="us")
    nanoseconds = ticks * 1000 + 999
    for times in (datetimes, datetimes.astype(str), ticks, ticks / 1e6, nanoseconds.astype(str)):
        assert load_times(times).times.tolist() == ticks.tolist()
    rows = "".join(f"1,{i},{time:%d.%m.%Y,%H:%M:%S.%f}\n" for i, time in enumerate(datetimes))
    assert load_content("user,item,date,time\n" + rows).times.tolist() == ticks.tolist()
    mixed_units = np.where(np.arange(20) % 2, SECONDS, SECONDS * 1000)
    assert load_times(mixed_units).times.tolist() == (SECONDS * 10**6).tolist()


@pytest.mark.parametrize(
    ("cut", "time_format", "expected"),
    [
        (40000, TimeFormat(kind="ordinal"), 40000),
        (45322, TimeFormat(kind="timestamp", unit="serial_date"), 1_706_659_200),
        (1_706_659_200_000, TimeFormat(kind="timestamp", unit="ms"), 1_706_659_200),
        ("20240131", TimeFormat(kind="timestamp"), 1_706_659_200),
        ("2024-01-31", TimeFormat(), 1_706_659_200),
    ],
)
def test_cut_is_in_the_unit_of_the_data(cut, time_format, expected):
    assert parse_cut_time(cut, time_format) == expected
