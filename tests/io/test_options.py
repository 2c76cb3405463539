from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

import prefs_recs as pr
from tests.io.helpers import load_content, to_triples, write_workbook


def test_column_options_assign_roles():
    assert load_content("1,2,1700000000\n", time_col=3).to_frame()["time"].tolist() == [
        1_700_000_000
    ]
    assert load_content("1,2,1700000000\n", rating_col=3).schema.has_values
    data = load_content("a,b,c\nx,y,3\n", user_col="b", item_col="a", rating_col="c")
    assert data.users[0] == "y"


@pytest.mark.parametrize(("file_format", "expected_count"), [("lists", 4), ("table", 2)])
def test_format_option_resolves_ambiguous_lines(file_format, expected_count):
    assert len(load_content("1 2 3\n4 5 1\n", format=file_format)) == expected_count


def test_decimal_option_resolves_thousands_separator():
    data = load_content('user,item,plays\n1,2,"1,234"\n', decimal=".")
    assert data.matrix.data.tolist() == [1234]


def test_encoding_option_overrides_detection():
    assert load_content("user,item\nя,2\n".encode("cp1251"), encoding="cp1251").users[0] == "я"


def test_skip_incomplete_option_counts_skipped_rows():
    data = load_content("user,item\n,2\n1,2\n", skip_incomplete=True)
    assert data.load_report.row_counts["incomplete_rows"] == 1


@pytest.mark.parametrize(("date_order", "expected_rating"), [("dmy", 5), ("mdy", 1)])
def test_date_order_option_determines_latest_rating(date_order, expected_rating):
    content = "user,item,rating,date\n1,2,5,01/02/2024\n1,2,1,02/01/2024\n"
    assert load_content(content, date_order=date_order).matrix.data[0] == expected_rating


@pytest.mark.parametrize(
    ("make_source", "options"),
    [
        (lambda: pr.load("sample"), {"rating_col": "nonsense"}),
        (lambda: pd.DataFrame({"user": [1], "item": 1}), {"sep": ";"}),
        (lambda: sparse.eye_array(2), {"user_col": 1}),
        (lambda: "sample", {"sheet": "Orders"}),
    ],
)
def test_option_that_does_not_apply_to_the_source_is_rejected(make_source, options):
    with pytest.raises(pr.PrefsError, match="has no effect"):
        pr.load(make_source(), **options)


def test_decimal_comma_does_not_change_typed_numbers():
    path = write_workbook({"C1": "rating", "C2": 1.125, "A3": 1, "B3": 3, "C3": "1.125"})
    assert [row[2] for row in to_triples(pr.load(path, decimal=","))] == [1.125, 1125]
    table = pa.table({"user": [1], "item": [2], "rating": [Decimal("1.125")]})
    assert to_triples(pr.load(table, decimal=",")) == [("1", "2", 1.125)]


@pytest.mark.parametrize(("decimal", "cell"), [(",", "0.125"), (".", "1,2345"), (".", "1234,567")])
def test_mark_that_does_not_group_thousands_is_not_removed(decimal, cell):
    with pytest.raises(pr.PrefsError, match="not a valid number with --decimal"):
        load_content(f'user,item,rating\n1,2,"{cell}"\n', decimal=decimal)
