from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import prefs_recs as pr
from prefs_recs.io.event_parser import EventParser
from prefs_recs.io.formats.dataframe import open_dataframe_table
from prefs_recs.io.parsed_source import parse_table
from tests.io.helpers import load_content, to_triples


def parse_columns(**columns):
    frame = pd.DataFrame(columns)
    return parse_table(open_dataframe_table(frame.assign(user=1, item=frame.index)), {})


def test_optional_columns_are_read_and_shown(prefs):
    data = load_content(
        "user,item,Event,InvoiceNo,qty,UnitPrice\n"
        "1,a,View,,,\n1,b,purchase,007,2,$9.50\n1,c,Purchase,7.0,1.5,free\n"
    )
    events = data.history
    assert data.schema.event_types == ("purchase", "view")
    assert events.event_types.tolist() == [1, 0, 0]
    assert 0 == events.orders[0] != events.orders[1] == events.orders[2]
    np.testing.assert_array_equal(events.quantities, [np.nan, 2, 1.5])
    np.testing.assert_array_equal(events.prices, [np.nan, 9.5, np.nan])
    output = prefs("info", "ratings.csv").stdout
    assert "order=InvoiceNo" in output
    assert "purchase, view" in output
    assert pr.load("ratings.csv", event_col="none").history.event_types is None


@pytest.mark.parametrize(
    ("content", "absent_role"),
    [
        ("basket_id,item\n1,a\n", "order"),
        ("user,item,type\n1,a,Movie\n", "event"),
        ("user,item,event\n1,a,Jazz Night\n", "event"),
        ('{"user": 1, "item": 2, "price": {"amount": 3}}\n', "price"),
    ],
)
def test_column_does_not_get_a_role_that_does_not_fit(content, absent_role):
    assert absent_role not in load_content(content).schema.columns


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["\u20131", "\u22121", "'-1", "1-", "(1)", "- 1", "-1 pcs", "\uff0d\uff11"], [-1] * 8),
        (["1,200", "-1"], [1200, -1]),
        (["1,5", "1.000,25"], [1.5, 1000.25]),
        (["1,000.5", "many", "-"], [1000.5, np.nan, np.nan]),
    ],
)
def test_quantity_spellings(cells, expected):
    np.testing.assert_array_equal(parse_columns(qty=cells).log.events.quantities, expected)


def test_event_types_are_in_one_unicode_form():
    assert parse_columns(event_type=["achet\u00e9", "achete\u0301"]).schema.event_types == (
        "achet\u00e9",
    )


def test_nested_column_is_ignored_unless_it_is_required():
    columns = {"user": [1], "item": [2], "order_id": [[3]]}
    assert "order" not in pr.load(pa.table(columns)).schema.columns
    with pytest.raises(pr.PrefsError, match="'item' holds lists"):
        pr.load(pa.table(columns | {"item": [[2]]}))


def test_partial_return_keeps_the_purchase():
    data = load_content("user,item,qty\n1,a,100\n1,a,-1\n1,b,2\n1,b,-2\n")
    assert to_triples(data) == [("1", "a", 1)]


def test_return_applies_beside_ratings_and_needs_no_rating():
    data = load_content("user,item,qty,rating\n1,a,1,5\n1,a,-1,\n1,b,1,4\n")
    assert to_triples(data) == [("1", "b", 4)]


def test_partition_indices_allow_for_skipped_rows():
    table = open_dataframe_table(pd.DataFrame({"user": [1, None, 2, 3], "item": "a"}))
    parsed = parse_table(replace(table, partition_row_counts=lambda: [2, 2]), {})
    assert parsed.partition_indices.tolist() == [0, 1, 1]


def test_incomplete_rows_can_be_kept():
    table = open_dataframe_table(pd.DataFrame({"user": ["1", "unknown", ""], "item": "a"}))
    parser = EventParser(table, {}, {"user": 0, "item": 1}, keep_incomplete_rows=True)
    assert parser.users[parser.user_indices].tolist() == ["1", "unknown", ""]


def test_footer_does_not_make_integer_ids_text():
    data = load_content("user,item,qty\n1.0,a,1\nNULL,a,1\n2.0,b,1\nTotal,,3\n")
    assert data.users.ids.tolist() == ["1", "2"]


def test_unknown_header_does_not_become_ids():
    data = load_content("uid,sid,3\n1,7,5\n2,8,4\n", user_col=1, item_col=2, rating_col=3)
    assert to_triples(data) == [("1", "7", 5), ("2", "8", 4)]


def test_ids_are_not_suggested_as_ratings(caplog):
    load_content("visitorid,itemid,transactionid,store_id\n1,2,7,3\n")
    assert "--rating-col" not in caplog.text


def test_lists_are_not_suggested_for_a_table_with_dates():
    with pytest.raises(pr.PrefsError, match=r"and --time-col\.$"):
        load_content("1,2,3,4,2024-01-31\n")
