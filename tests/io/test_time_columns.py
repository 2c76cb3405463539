import pandas as pd
import pytest

import prefs_recs as pr
from tests.io.helpers import load_content


@pytest.mark.parametrize(
    ("header", "cells", "expected_time"),
    [
        ("year,month,day", "2024,01,31", "2024-01-31"),
        ("Day,Month,Year,Hour", "31,Jan,2024,10", "2024-01-31 10:00"),
        ("year,month,day,timestamp", "2024,1,31,1706695200", "2024-01-31 10:00"),
        ("visit_date,time", "2024-01-31,350", "2024-01-31"),
        ("visit_date,visit_time", "2024-01-31,10:30", "2024-01-31 10:30"),
        ("date,watch_time", "2024-01-31,03:50", "2024-01-31"),
        ("time,date", "10:30 PM,31/01/2024", "2024-01-31 22:30"),
        ("date,time", "45322,10:30:00", "2024-01-31 10:30"),
        ("date,time", "20240131,090500", "2024-01-31 09:05"),
        ("yyyy,mm,dd", "2024,1,31", "2024-01-31"),
        ("year,month,day_of_month", "2024,1,31", "2024-01-31"),
        ("date,timestamp", "2024-01-31,1706695200", "2024-01-31 10:00"),
        ("datetime,timestamp", "2024-01-31 10:00,1706695200", "2024-01-31 10:00"),
        ("is_candidate,assigned_at", "1,2024-01-31", "2024-01-31"),
    ],
)
def test_time_columns_are_selected_by_their_values(header, cells, expected_time):
    data = load_content(f"user,item,{header}\n1,2,{cells}\n")
    assert pd.Timestamp(data.times[0], unit="us") == pd.Timestamp(expected_time)


def test_flag_whose_header_ends_in_date_is_not_a_time():
    assert load_content("user,item,is_candidate\n1,2,0\n1,3,1\n").times is None


def test_two_different_dates_are_ambiguous():
    data = load_content("user,item,order_date,invoice_date\n1,2,2024-01-30,2024-01-31\n")
    with pytest.raises(pr.PrefsError, match="--time-col"):
        pr.split(data, split="time")


def test_invalid_day_is_reported_with_its_line():
    with pytest.raises(pr.PrefsError, match="line 3: the day '30' in column 'day'"):
        load_content("user,item,year,month,day\n1,2,2024,1,30\n1,3,2024,2,30\n")


def test_sequence_position_loads_as_a_sequence():
    assert load_content("user,item,sequence_position\n1,2,0.0\n1,3,1.0\n").schema.is_sequential
