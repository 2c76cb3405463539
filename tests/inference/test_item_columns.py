"""Comparisons and caps on the columns of the item table."""

import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.inference.query import parse_max_per, parse_where


@pytest.fixture(scope="module")
def model():
    items = pd.DataFrame(
        {
            "item": [*"abcd"],
            "price": ["$4.99", "5.50", "1,299.00", ""],
            "age": ["<5", "3|12", "7", "4"],
            "added": ["2024-01-31", "2024-02-01 08:00", "", "2023-12-01"],
            "batch": [20240101, 20240102, 20240103, 20240104],
            "brand": ["Acme", "acme ", "Bolt|Acme", ""],
        }
    )
    return pr.Popularity().fit(pd.DataFrame({"user": 1, "item": [*"abcde"]}), items=items)


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        (["price<5"], "a"),
        (["price <= 4.99"], "a"),
        (["price>4.99", "price<1000"], "b"),
        (["price>=1,299.00"], "c"),
        (["price!=5.5"], "acde"),
        (["price!="], "abc"),
        (["price<0"], ""),
        (["age=<5"], "a"),  # an existing value
        (["age>=5", "age<=10"], "c"),  # neither value of "3|12" is in the range
        (["age=7", "age=4", "age>5"], "c"),
        (["added>2024-01-31"], "b"),
        (["batch>20240102", "batch<20240104"], "c"),
        (["brand!=ACME"], "de"),
        (["brand!=bolt", "brand!=unused"], "abde"),
    ],
)
def test_where_compares_numbers_dates_and_text(model, conditions, expected):
    assert "".join(model.recommend_popular(where=parse_where(conditions))["item"]) == expected


def test_where_keeps_comparison_symbols_in_column_names_and_values():
    assert parse_where(["age>18=yes", "size=a<b"]) == {"age>18": ["yes"], "size": ["a<b"]}


def test_cap_counts_each_value_of_a_cell_and_ignores_empty_cells(model):
    max_per = parse_max_per(["Brand=1", "Brand=3"])
    assert "".join(model.recommend_popular(max_per=max_per)["item"]) == "ade"
    assert "".join(model.recommend_popular(max_per=max_per, exclude=["a", "b"])["item"]) == "cde"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--where", "price<cheap"], "requires a number"),
        (["--where", "brand<5"], "not numbers: 'acme'"),
        (["--where", "price"], "quote it"),
        (["--max-per", "brand"], "COL=N"),
        (["--max-per", "brand=0"], "at least 1"),
        (["--max-per", "brnd=1"], "'brand'"),
    ],
)
def test_invalid_rule_is_rejected(model, prefs, arguments, message):
    model.save("model.prefs")
    assert message in prefs.error("popular", *arguments)
