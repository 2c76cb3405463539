from pathlib import Path

import pandas as pd
import pytest

import prefs_recs as pr
from tests.io.helpers import load_content, to_triples


def test_latest_rating_of_duplicate_pair_is_kept_with_warning(caplog):
    data = load_content("user,item,rating,time\n1,1,2,30\n1,1,5,10\n1,2,1,7\n1,2,4,7\n")
    assert data.matrix.data.tolist() == [2, 4]
    assert data.summary()["duplicates_merged"] == 2
    assert "2 rows repeat" in caplog.text
    assert load_content("1,1,2\n1,1,5\n").matrix.data.tolist() == [5]
    assert load_content("1,1,2\n1,1,5\n", duplicates="sum").matrix.data.tolist() == [7]


@pytest.mark.parametrize(("header", "expected"), [("plays", 51), ("count", 51), ("rating", 1)])
def test_duplicate_counts_are_summed_and_duplicate_ratings_are_replaced(header, expected):
    data = load_content(f"user,item,{header}\n1,1,50\n1,1,1\n")
    assert to_triples(data) == [("1", "1", expected)]


def test_return_cancels_an_earlier_purchase_of_the_same_quantity():
    rows = [
        ("a", 6, 1),
        ("a", -6, 2),
        ("b", 1, 1),
        ("b", 1, 2),
        ("b", -1, 3),
        ("c", -1, 1),
        ("c", 1, 2),
    ]
    log = pd.DataFrame(rows, columns=["item", "Quantity", "time"]).assign(user="u")
    data = pr.load(log.sample(frac=1, random_state=0))
    assert to_triples(data) == [("u", "b", 1), ("u", "c", 1)]
    assert data.to_frame()["time"].tolist() == [1, 2]
    assert to_triples(pr.load(log.drop(columns="time"))) == [("u", "b", 1)]
    assert len(pr.load(log, quantity_col="none")) == 3


def test_return_after_the_cut_does_not_change_the_training_set():
    rows = [("a", 1, 1), ("b", 1, 1), ("c", 1, 9), ("a", -1, 9)]
    log = pd.DataFrame(rows, columns=["item", "qty", "time"]).assign(user="u")
    train, _ = pr.split(log, cut=5)
    assert train.items.ids.tolist() == ["a", "b"]


def test_used_merged_and_skipped_row_counts_sum_to_the_total(prefs):
    Path("shop.csv").write_text(
        "customer,sku,qty\n1,a,1\n1,a,1\n,a,1\nNULL,b,1\n,,\ncustomer,sku,qty\n2,a,1\n2,a,-1\n"
    )
    result = prefs("info", "shop.csv")
    assert (
        "8 rows = 1 used + 1 merged + 1 blank rows + 2 incomplete rows + 1 repeated headers"
        " + 1 returns + 1 returned purchases."
    ) in result.stdout
    assert result.stderr.count("skipped 2 of 8 rows") == 1
    assert "line 4: the user is empty" in prefs.error("info", "shop.csv", "--no-skip-incomplete")
