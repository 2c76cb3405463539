import gzip
import logging
from pathlib import Path

import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.io.dispatch import open_table_source
from prefs_recs.io.formats.partitioned import list_source_files, report_skipped_files
from tests.io.helpers import to_iso_dates, to_triples


@pytest.fixture
def orders_directory():
    """Create partitions that differ in dialect, compression and column order."""
    directory = Path("orders")
    directory.mkdir()
    (directory / "_SUCCESS").touch()
    (directory / "part-0.csv").write_text("user,item,date\n1.0,a,01/02/2024\n,b,01/02/2024\n")
    (directory / "part-1.csv.gz").write_bytes(gzip.compress(b"Date;Item;User\n13/02/2024;a;1\n"))
    (directory / "part-2.csv").write_text("user,item,date\n")
    return directory


@pytest.mark.parametrize("source", ["orders", "orders/part-*"])
def test_directory_or_glob_loads_as_one_table(orders_directory, source):
    data = pr.load(source)
    assert (to_triples(data), to_iso_dates(data)) == ([("1", "a", 2)], ["2024-02-13"])


def test_row_error_names_the_partition_and_line(orders_directory):
    (orders_directory / "part-3.csv").write_text("user,item,date\n2,a,soon\n")
    with pytest.raises(pr.PrefsError, match=r"part-3\.csv, line 2: the time 'soon'"):
        pr.load("orders")


def test_partition_with_different_columns_is_rejected(orders_directory):
    (orders_directory / "part-3.csv").write_text("item,title\na,Tea\n")
    with pytest.raises(pr.PrefsError, match="has the columns"):
        pr.load("orders")


def test_hive_partition_key_becomes_a_column():
    frame = pd.DataFrame({"user": [1, 2], "item": 3, "date": ["2024-01-31", "2024-02-01"]})
    frame.to_parquet("orders", partition_cols=["date"])
    assert to_iso_dates(pr.load("orders")) == ["2024-01-31", "2024-02-01"]


def write_files(contents_by_name):
    for name, content in contents_by_name.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)


def test_only_documentation_and_markers_are_skipped_and_they_are_named(caplog):
    data_names = ["_old.csv", "hardware.csv", "license/a.csv", "licenses.csv", "licenses.txt"]
    skipped_names = ["LICENSE", "LICENSE.txt", "README.md", "_SUCCESS", "_temporary/b.csv", ".crc"]
    write_files({f"shop/{name}": "user,item\n1,a\n" for name in data_names + skipped_names})
    assert list_source_files(Path("shop")) == [Path("shop", name) for name in data_names]
    assert len(list_source_files(Path("shop/*.csv"))) == 3
    with caplog.at_level(logging.WARNING):
        report_skipped_files(Path("shop"))
    assert all(repr(Path(name).name) in caplog.text for name in skipped_names)


def test_partitions_are_aligned_by_header_and_their_rows_are_counted():
    write_files(
        {
            "log/1.csv": "user_id,item_id,date\n1,a,2024-01-13\n1,a,2024-01-14\n",
            "log/2.csv": "DATE;Item ID;userId\n2024-01-15;b;2\n",
        }
    )
    assert to_triples(pr.load("log")) == [("1", "a", 2), ("2", "b", 1)]
    with open_table_source("log", {}) as table:
        table.read_columns([0])
        assert table.partition_row_counts() == [2, 1]


def test_events_in_several_files_count_once():
    write_files(
        {
            "log/1.csv": "user,item,date\n1,a,2024-01-13\n1,a,2024-01-14\n",
            "log/2.csv": "DATE;ITEM;USER\n2024-01-14;a;1\n2024-01-15;a;1\n",
        }
    )
    assert to_triples(pr.load("log")) == [("1", "a", 3)]


def test_later_partition_revises_a_total_as_an_update_does():
    for name, plays in [("part-0.csv", 3), ("part-1.csv", 5), ("part-2.csv", 4)]:
        rows = f"1,a,{plays},2024-03-01\n2,b,1,2024-03-01\n"
        Path(name).write_text(f"user,item,plays,date\n{rows}")
    model = pr.Popularity().fit(pr.load("part-0.csv")).update("part-1.csv").update("part-2.csv")
    expected = [("1", "a", 4), ("2", "b", 1)]
    assert to_triples(pr.load("part-*.csv")) == to_triples(model.data) == expected


def load_item_partitions(*partitions):
    """Load one file for each string of space-separated item ids."""
    for index, items in enumerate(partitions):
        rows = "".join(f"{index},{item}\n" for item in items.split())
        write_files({f"log/{index}.csv": f"user,item\n{rows}"})
    return pr.load("log")


@pytest.mark.parametrize(
    ("first", "second", "expected_items"),
    [
        ("3 4", "3.0 4.0", {"3", "4"}),
        ("A" + " 3" * 9, "3.0 " * 9, {"3", "A"}),  # both columns are dictionary-encoded
        ("3.0 3.1", "3.0", {"3.0", "3.1"}),
        ("007 012", "100 123", {"007", "012", "100", "123"}),
        ("007 7 012", "12", {"007", "7", "012", "12"}),
    ],
)
def test_id_is_the_same_in_all_partitions(first, second, expected_items):
    assert set(load_item_partitions(first, second).items.ids) == expected_items


@pytest.mark.parametrize(
    ("first", "second"), [("007", "7"), ("7", "007"), ("7", "7.00"), ("7", "7.0")]
)
def test_id_that_partitions_spell_differently_is_rejected(first, second):
    message = rf"1\.csv, line 3: the item '{second}' .* is '{first}' in an earlier file"
    with pytest.raises(pr.PrefsError, match=message):
        load_item_partitions(first, f"A {second}")
