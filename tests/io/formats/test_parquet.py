import uuid
from decimal import Decimal

import pyarrow as pa
from pyarrow import parquet

import prefs_recs as pr
from tests.io.helpers import to_triples


def test_uuid_decimal_and_boolean_columns_are_converted():
    user_id = uuid.UUID(int=7)
    columns = {
        "user": pa.array([user_id.bytes] * 2, pa.uuid()),
        "item": pa.array([Decimal(0), Decimal(120)], pa.decimal128(38, 10)),
        "rating": [True, False],
    }
    parquet.write_table(pa.table(columns), "rows.parquet")
    assert to_triples(pr.load("rows.parquet")) == [(str(user_id), "0", 1), (str(user_id), "120", 0)]


def test_infinite_date_in_an_unused_column_is_loaded():
    dates = pa.array([2**31 - 1, 0], pa.int32()).cast(pa.date32())
    times = pa.array([2**63 - 1, 0]).cast(pa.timestamp("us"))
    columns = {"user": [1, 2], "item": [3, 4], "name": ["Tea", "Cup"]}
    parquet.write_table(pa.table(columns | {"expires": dates, "expiry": times}), "rows.parquet")
    data = pr.load("rows.parquet", items="rows.parquet")
    assert to_triples(data) == [("1", "3", 1), ("2", "4", 1)]
    assert data.titles == {"3": "Tea", "4": "Cup"}


def test_unused_columns_may_exceed_the_range_of_python_times():
    columns = {
        "user": [1],
        "item": [2],
        "lifetime": pa.array([2**62], pa.duration("s")),
        "holidays": pa.array([[2**31 - 1]], pa.list_(pa.date32())),
    }
    parquet.write_table(pa.table(columns), "rows.parquet")
    assert to_triples(pr.load("rows.parquet")) == [("1", "2", 1)]
