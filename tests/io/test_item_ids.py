from pathlib import Path

import pandas as pd
import pytest

import prefs_recs as pr


def load_items(item_ids, content, data=None):
    """Attach the item table `content`, whose lines are separated by " / ", to events or `data`."""
    Path("items.csv").write_text(content.replace(" / ", "\n"))
    events = pd.DataFrame({"user": "ann", "item": item_ids})
    return pr.load(events if data is None else data, items="items.csv")


@pytest.mark.parametrize(
    "content",
    [
        ",id,name / 0,1,Tea / 1,2,Cup / 2,3,Pot",
        ",code,name / 0,1,Tea / 1,2,Cup / 2,3,Pot",
        "Unnamed: 0,id,name / 1,3,Pot / 2,1,Tea / 3,2,Cup",
        ",name,price / 1,Tea,2 / 2,Cup,3 / 3,Pot,9",
        "category_id,id,name / 2,1,Tea / 3,2,Cup / 1,3,Pot",
        "category,code,name / 2,1,Tea / 2,2,Cup / 1,3,Pot",
        "sku,number,name / A,1,Tea / B,2,Cup / C,3,Pot",
        "id,item,name / 2,1,Tea / 3,2,Cup / 1,3,Pot",
        "Tea,1 / Cup,2 / Pot,3",
        "Our products, /  / id,name / 1,Tea / 2,Cup / 3,Pot",
        "item,name / 1.0,Tea / 2,Cup / 3.0,Pot / TEST,Test",
    ],
)
def test_item_table_is_keyed_by_the_column_with_the_item_ids(content):
    assert load_items([1, 2, 3], content).titles == {"1": "Tea", "2": "Cup", "3": "Pot"}


@pytest.mark.parametrize(
    ("stored_content", "content"),
    [
        ("id,name / 1,Tea", ",id,name / 0,7,Jar / 1,8,Mug / 2,9,Lid"),
        ("id,name / 1,Tea", "category_id,id,name / 1,7,Jar / 2,8,Mug / 2,9,Lid"),
        ("code,name,stock / 1,Tea,5", "code,name,stock / 7,Jar,1 / 8,Mug,2 / 9,Lid,3"),
    ],
)
def test_table_of_new_items_is_not_keyed_by_coincidental_matches(stored_content, content):
    data = load_items([], content, load_items([1, 2, 3], stored_content))
    assert data.item_metadata.items.ids.tolist() == ["1", "7", "8", "9"]


@pytest.mark.parametrize(("event_id", "table_id"), [("0108", "108"), ("108", "0108")])
def test_lost_leading_zeros_are_rejected(event_id, table_id):
    with pytest.raises(pr.PrefsError, match=rf"line 3: the item id '{table_id}'.*leading zeros"):
        load_items([event_id, "5"], f"item,name / 5,Cup / {table_id},Tea")


def test_ids_that_the_events_distinguish_stay_distinct():
    data = load_items(["007", "7", "7.0"], "item,name / 007,Tea / 7.0,Pot / 7,Cup")
    assert data.titles == {"007": "Tea", "7": "Cup", "7.0": "Pot"}


def test_item_id_in_another_unicode_form_is_rejected():
    items = pd.DataFrame({"id": ["cafe\u0301", "b"], "name": ["Coffee", "Cup"]})
    with pytest.raises(pr.PrefsError, match=r"row 1: .*Unicode form"):
        pr.load(pd.DataFrame({"user": "ann", "item": ["caf\u00e9", "b"]}), items=items)
