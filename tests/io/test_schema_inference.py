import re
from pathlib import Path

import pytest

import prefs_recs as pr
from tests.io.helpers import load_content


@pytest.mark.parametrize(
    ("header", "third_cell", "expected_columns"),
    [
        ("user,item,label", "0", {"rating": "label"}),
        ("user,item,is_click", "false", {"rating": "is_click"}),
        ("userID,artistID,weight", "7", {"rating": "weight"}),
        ("customer_id,article_id,t_dat", "2020-09-20", {"time": "t_dat"}),
        ("customer_id,article_id,seen", "2020-09-20", {"time": "seen"}),
        ("household_id,product_id,quantity", "2", {"user": "household_id", "quantity": "quantity"}),
        ("session_id,item_id,user_id", "2", {"user": "user_id"}),
        ("session_id,item_id,release_date", "2020-09-20", {"user": "session_id", "time": None}),
    ],
)
def test_common_headers_map_to_roles(header, third_cell, expected_columns):
    columns = load_content(f"{header}\n1,2,{third_cell}\n").schema.columns
    assert {role: columns.get(role) for role in expected_columns} == expected_columns


def test_price_is_not_inferred_as_rating_but_can_be_selected(caplog):
    content = "order_id,customer,sku,price,weight\n1,a,x,9.5,7\n2,a,x,9.5,7\n3,a,y,100,3\n"
    assert load_content(content).matrix.data.tolist() == [2, 1]
    assert "--rating-col" in caplog.text
    assert load_content(content, rating_col="price").matrix.data.tolist() == [9.5, 100]


def test_text_column_is_not_suggested_as_rating(caplog):
    load_content("user,item,country\n1,a,France\n")
    assert "--rating-col" not in caplog.text


def test_duplicate_header_requires_column_number(caplog):
    content = "user,item,item\n1,a,b\n"
    for options in ({}, {"item_col": "item"}):
        with pytest.raises(pr.PrefsError, match=r"\(column 3\). Give its number with --item-col"):
            load_content(content, **options)
    assert load_content(content, item_col=3).items[0] == "b"
    assert "--rating-col" not in caplog.text


def test_headerless_file_warning_gives_options_that_swap_user_and_item(prefs):
    Path("pairs.csv").write_text("".join(f"{index % 22},{index}\n" for index in range(535)))
    warning = prefs("info", "pairs.csv", "-q").stderr
    swap_options = re.search(r"--user-col \d --item-col \d", warning)[0]
    assert prefs.json("info", "pairs.csv", *swap_options.split())["users"] == 535


def test_all_zero_column_without_header_is_not_a_rating():
    content = "1,2,1700000000,0\n1,3,1700000001,0\n"
    assert not load_content(content, user_col=1, item_col=2, time_col=3).schema.has_values
    assert load_content("1,2,0\n" * 300 + "1,3,1\n").schema.has_values
