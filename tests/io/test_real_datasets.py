"""Loading of public datasets. These tests are skipped unless PREFS_DATA_DIR is set."""

import gzip
import json
from collections import defaultdict

import pandas as pd
import pytest

import prefs_recs as pr
from tests.io.helpers import to_triples


@pytest.mark.parametrize(
    ("ratings_path", "items_path", "expected_counts", "example_item"),
    [
        (
            "ml-100k/u.data",
            "ml-100k/u.item",
            (100_000, 943, 1682),
            ("543", "Misérables, Les (1995)"),
        ),
        (
            "ml-1m/ratings.dat.gz",
            "ml-1m/movies.dat",
            (1_000_209, 6040, 3706),
            ("73", "Misérables, Les (1995)"),
        ),
        (
            "movietweetings/ratings.dat",
            "movietweetings/movies.dat",
            (100_000, 16_554, 10_506),
            ("0004936", "The Bank (1915)"),
        ),
        ("gowalla/train.txt", None, (810_128, 29_858, 40_981), ("0", None)),
    ],
)
def test_dataset_loads_without_options(
    real_data, ratings_path, items_path, expected_counts, example_item
):
    data = pr.load(real_data / ratings_path, items=items_path and real_data / items_path)
    assert (len(data), data.n_users, data.n_items) == expected_counts
    item_id, expected_title = example_item
    assert data.titles.get(item_id) == expected_title
    json.dumps(data.summary())  # must be serialisable


@pytest.mark.parametrize(
    ("relative_path", "options"),
    [
        ("beauty/sequences.txt.gz", {"format": "sequences"}),
        ("ml-1m/sequences.txt.gz", {"format": "sequences"}),
        ("citeulike-a/users.dat.gz", {}),
        ("gowalla/test.txt", {}),
    ],
)
def test_adjacency_list_counts_match_pandas(real_data, relative_path, options):
    path = real_data / relative_path
    open_file = gzip.open if path.suffix == ".gz" else open
    with open_file(path, "rt") as lines:
        items = pd.Series([line.split()[1:] for line in lines]).explode().dropna()
    data = pr.load(path, **options)
    expected_counts = (len(items), items.index.nunique(), items.nunique())
    assert (len(data), data.n_users, data.n_items) == expected_counts


def test_lastfm_play_counts_match_pandas(real_data):
    path = real_data / "lastfm/user_artists.dat.gz"
    frame, data = pd.read_csv(path, sep="\t"), pr.load(path)
    assert (len(data), data.matrix.data.sum(dtype=float)) == (len(frame), frame["weight"].sum())


def test_online_retail_net_purchases_match_pandas(real_data):
    path = real_data / "online-retail/online_retail.csv.gz"
    frame, data = pd.read_csv(path), pr.load(path)
    complete_rows = frame.dropna(subset="CustomerID").assign(is_return=frame["Quantity"] < 0)
    complete_rows = complete_rows.sort_values(["InvoiceDate", "is_return"])
    purchases = defaultdict(list)  # the quantities of each pair's purchases that are not returned
    orders = complete_rows[["CustomerID", "StockCode", "Quantity"]]
    for user, item, quantity in orders.itertuples(index=False):
        quantities = purchases[user, item]
        while quantity < 0 and quantities:
            quantity += quantities.pop()
        if quantity > 0:
            quantities.append(quantity)
    assert set(to_triples(data)) == {
        (str(int(user)), item, len(quantities))
        for (user, item), quantities in purchases.items()
        if quantities
    }
    assert data.load_report.row_counts["rows_read"] == len(frame)
    assert data.load_report.row_counts["incomplete_rows"] == len(frame) - len(complete_rows)
