from datetime import datetime

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import prefs_recs as pr

COLUMNS = {
    "user": ["ann", "bob", None, "bob"],
    "item": ["a", "a", "b", "c"],
    "rating": [5, 3, 1, 2],
    "time": [datetime(2024, 1, day) for day in (1, 2, 3, 4)],
}


def make_string_view_table(columns):
    views = {name: pa.array(columns[name], pa.string_view()) for name in ("user", "item")}
    return pa.table(columns | views)


@pytest.mark.parametrize(
    "make_table",
    [
        pa.table,
        pa.record_batch,
        pl.DataFrame,
        pl.LazyFrame,
        lambda columns: pl.DataFrame(columns).cast(
            {"user": pl.Categorical, "rating": pl.Decimal(3, 1)}
        ),
        lambda columns: duckdb.from_arrow(pa.table(columns)),
        make_string_view_table,
        lambda columns: make_string_view_table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_table_loads_like_a_pandas_frame(make_table):
    expected = pr.load(pd.DataFrame(COLUMNS)).to_frame()
    pd.testing.assert_frame_equal(pr.load(make_table(COLUMNS)).to_frame(), expected)


def test_unused_column_with_an_infinite_date_is_ignored():
    infinite_dates = pa.array([2**31 - 1] * 4, pa.date32())
    assert len(pr.load(pa.table(COLUMNS | {"expiry": infinite_dates}))) == 3


def test_item_table_may_have_lists_and_enums():
    items = pl.DataFrame(
        {"item": ["a", "c"], "title": ["Lamp", "Book"], "tags": [["x", "y"], None]}
    ).cast({"title": pl.Enum(["Lamp", "Book"])})
    data = pr.load(pl.DataFrame(COLUMNS), items=items)
    assert data.titles == {"a": "Lamp", "c": "Book"}
    assert list(data.item_metadata.columns["tags"]) == ["x|y", ""]


def test_single_column_is_rejected():
    with pytest.raises(pr.PrefsError, match="Cannot read the Series as a table"):
        pr.load(pl.Series([1, 2]))
