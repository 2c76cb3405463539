import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import prefs_recs as pr
from tests.io.helpers import UNIX_TIME_RATINGS, load_content

EVENTS = pd.DataFrame({"user": [1, 1, 2], "item": ["a", "b", "c"]})
ITEMS = pd.DataFrame({"item": ["a", "b", "c"], "name": ["Tea", "Łyżka", "Pot"], "in_stock": 1.0})
TITLES = {"a": "Tea", "b": "Łyżka", "c": "Pot"}


@pytest.mark.parametrize(
    "content",
    [
        "b::Amélie, or not::Drama\nc::Up::Fun\n".encode("latin-1"),
        'Title,SKU\n"Amélie, or not",b\nUp,c\n'.encode(),
        "b|Amélie, or not|1\nc|Up|2\n".encode(),
    ],
)
def test_title_column_is_detected(content):
    Path("titles.dat").write_bytes(content)
    data = pr.load(UNIX_TIME_RATINGS, items="titles.dat")
    assert data.titles == {"b": "Amélie, or not", "c": "Up"}


def test_numeric_and_categorical_columns_are_not_inferred_as_titles():
    Path("items.csv").write_text("product_id,manufacturer_id,department\n1,69,FOOD\n2,7,FOOD\n")
    assert load_content("user,item\n1,1\n1,2\n", items="items.csv").titles == {}


def get_matching_items(data, column, value):
    metadata = data.item_metadata
    return metadata.items[metadata.find_rows(column, value)].tolist()


@pytest.mark.parametrize("header", ["In_Stock", "In Stock", "inStock"])
def test_update_matches_a_header_and_a_value_in_another_spelling(header):
    Path("old.csv").write_text("item,name,in_stock\na,Tea,1.0\nb,Cup,1.0\nc,Pot,0.0\n")
    Path("new.csv").write_text(f"ITEM,NAME,{header}\nb,Mug,0\nc,Pot,1\n")
    data = pr.load(pr.load(EVENTS, items="old.csv"), items="new.csv")
    assert list(data.item_metadata.columns) == ["name", "in_stock"]
    assert data.titles == {"a": "Tea", "b": "Mug", "c": "Pot"}
    assert get_matching_items(data, "in_stock", "1.0") == ["a", "c"]
    assert get_matching_items(data, header, "1") == ["a", "c"]


def test_complete_table_replaces_the_stored_one_until_a_later_table_adds_items():
    data = pr.load(EVENTS, items=ITEMS)
    assert not data.item_metadata.is_complete
    data = pr.load(data, items=ITEMS[["item", "name"]][1:], replace_items=True)
    assert list(data.item_metadata.columns) == ["name"]
    assert data.item_metadata_rows.tolist() == [-1, 0, 1]
    data = pr.load(data, items={"a": "Tea"})
    assert data.item_metadata.is_complete
    assert data.titles == TITLES


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"replace_items": True}, "--replace-items requires an item table"),
        ({"items_sheet": "x"}, "--items-sheet requires an item table"),
        ({"items": {"z": "Jar"}, "replace_items": True}, "would remove every item"),
        ({"items": ITEMS, "items_sheet": "x"}, "--items-sheet has no effect"),
        ({"items": ITEMS, "items_encoding": "x"}, "Unknown --items-encoding"),
    ],
)
def test_invalid_item_options_are_rejected(options, expected_message):
    with pytest.raises(pr.PrefsError, match=expected_message):
        pr.load(EVENTS, **options)


def test_encoding_applies_to_the_item_table_and_to_later_ones():
    EVENTS.to_csv("events.csv", index=False)
    ITEMS.to_csv("cp1250.csv", index=False, encoding="cp1250")
    ITEMS.to_csv("utf8.csv", index=False)
    for source in ("cp1250.csv", "utf8.csv"):
        assert pr.load("events.csv", items=source, encoding="cp1250").titles == TITLES
    data = pr.load("events.csv", items="cp1250.csv", items_encoding="cp1250")
    assert data.titles == pr.load(data, items="cp1250.csv").titles == TITLES


def test_quoting_can_differ_between_the_events_and_the_item_table():
    EVENTS.to_csv("events.csv", index=False)
    Path("literal.csv").write_text('item,name\na,"Best" tea\n')
    Path("quoted.csv").write_text('item,name\na,"Tea, green"\n')
    with pytest.raises(pr.PrefsError, match="--no-items-quotes"):
        pr.load("events.csv", items="literal.csv")
    for options in ({"quotes": False}, {"items_quotes": False}):
        assert pr.load("events.csv", items="literal.csv", **options).titles == {"a": '"Best" tea'}
    assert pr.load("events.csv", items="quoted.csv", quotes=False).titles == {"a": "Tea, green"}


def test_events_and_items_are_read_from_two_sheets_of_one_workbook():
    with pd.ExcelWriter("shop.xlsx") as writer:
        EVENTS.to_excel(writer, sheet_name="Orders", index=False)
        ITEMS.to_excel(writer, sheet_name="Products", index=False)
    with pytest.raises(pr.PrefsError, match="--items-sheet"):
        pr.load("shop.xlsx", sheet="Orders", items="shop.xlsx")
    data = pr.load("shop.xlsx", sheet="Orders", items="shop.xlsx", items_sheet="Products")
    assert data.titles == TITLES


def test_item_table_is_read_from_a_database_or_an_arrow_table():
    with closing(sqlite3.connect("shop.db")) as connection:
        EVENTS.to_sql("orders", connection)
        ITEMS.to_sql("products", connection)
    assert pr.load(EVENTS, items="sqlite:///shop.db", items_table="products").titles == TITLES
    assert pr.load(EVENTS, items="shop.db", items_query="SELECT * FROM products").titles == TITLES
    assert pr.load(EVENTS, items=pa.table(ITEMS)).titles == TITLES


@pytest.mark.skipif(os.name == "nt", reason="requires POSIX permissions")
def test_private_item_table_narrows_the_permission_mask_for_any_path_like():
    ITEMS.to_csv("items.csv", index=False)
    Path("items.csv").chmod(0o600)
    with os.scandir() as entries:
        entry = next(entry for entry in entries if entry.name == "items.csv")
    assert pr.load(EVENTS, items=entry).permission_mask & 0o077 == 0


def test_repeated_header_and_footer_are_not_items_and_an_empty_update_changes_nothing():
    Path("items.csv").write_text("sku,name\na,Tea\nsku,name\nb,Cup\nTotal,2\n")
    Path("empty.csv").write_text("sku,name\n")
    data = pr.load(pr.load(EVENTS, items="items.csv"), items="empty.csv")
    assert data.item_metadata.items.ids.tolist() == ["a", "b"]


def test_sheet_applies_to_the_item_table_if_the_events_have_no_sheets():
    EVENTS.to_csv("events.csv", index=False)
    with pd.ExcelWriter("items.xlsx") as writer:
        ITEMS.assign(name="Old").to_excel(writer, sheet_name="Old", index=False)
        ITEMS.to_excel(writer, sheet_name="New", index=False)
    options = {"items": "items.xlsx", "sheet": "New"}
    assert pr.load("events.csv", **options).titles == TITLES
    for source in (None, "events.csv"):
        assert pr.Popularity().fit(EVENTS).update(source, **options).data.titles == TITLES


def test_removed_item_is_not_recommended_after_saving_until_a_table_has_it():
    model = pr.Popularity().fit(EVENTS, items=ITEMS)
    model.update(items=ITEMS[1:], replace_items=True).save("model.prefs")
    model = pr.load_model("model.prefs")
    assert model.recommend(2)["item"].tolist() == ["b"]
    assert set(model.update(items=ITEMS[:1]).recommend(2)["item"]) == {"a", "b"}
