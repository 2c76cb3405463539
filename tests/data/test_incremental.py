"""How `update` merges new events into a model's training data."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.testing import make_two_cluster_ratings
from tests.data.helpers import get_pair_values
from tests.helpers import SHOP_CUT_DATE, make_shop_log
from tests.io.helpers import to_iso_dates


@pytest.fixture(scope="module")
def log():
    return make_shop_log()


def make_orders(*rows):
    return pd.DataFrame(rows, columns=["user", "item", "date", "quantity"])


@pytest.mark.parametrize("seed", range(8))
def test_overlapping_updates_equal_the_full_log_and_keep_indices(seed):
    rng = np.random.default_rng(seed)
    events = pd.DataFrame(rng.integers(6, size=(150, 2)), columns=["user", "item"])
    events["time"] = 1_700_000_000 + np.sort(rng.integers(40, size=150))
    events["quantity"] = rng.choice([1, 1, -1], 150)
    train_end, *update_ends = 1_700_000_000 + np.array([15, 22, 30, 40])
    model = pr.Popularity().fit(events[events["time"] < train_end])
    user_ids, item_ids = model.data.users.ids.tolist(), model.data.items.ids.tolist()
    for end in update_ends:
        model.update(events[events["time"].between(end - rng.integers(10, 25), end - 1)])
    assert get_pair_values(model) == get_pair_values(pr.Popularity().fit(events))
    assert model.data.users.ids.tolist()[: len(user_ids)] == user_ids
    assert model.data.items.ids.tolist()[: len(item_ids)] == item_ids


@pytest.mark.parametrize("columns", [["user", "item"], ["user", "item", "date"]])
def test_update_is_idempotent_across_save_and_load(log, columns):
    early, late = (rows[columns] for _, rows in log.groupby(log["date"] >= SHOP_CUT_DATE))
    pr.EASE().fit(early).update(late).save("model.prefs")
    model = pr.load_model("model.prefs")
    data = model.data
    assert model.update(late[::-1]).update(early).data is data
    assert get_pair_values(model) == get_pair_values(pr.Popularity().fit(log[columns]))


@pytest.mark.parametrize("dropped_columns", [[], ["date"]])
def test_update_with_only_returns_cancels_purchases(dropped_columns):
    purchases = make_orders(*[("a", "x", "2024-01-01", 1)] * 2, ("b", "y", "2024-01-02", 1))
    returns = make_orders(("a", "x", "2024-01-03", -1), ("b", "y", "2024-01-03", -1))
    model = pr.WSR().fit(purchases.drop(columns=dropped_columns))
    model.update(returns.drop(columns=dropped_columns))
    assert get_pair_values(model) == {("a", "x"): 1}
    assert model.recommend("b")["fallback"].all()


def test_untimed_rating_replaces_timed_rating():
    model = pr.NNMF(dim=2).fit(make_two_cluster_ratings().assign(timestamp=1_700_000_000))
    model.update(pd.DataFrame({"user": [0, 999], "item": [2, 2], "rating": [2, 4]}))
    ratings = get_pair_values(model)
    assert (ratings["0", "2"], ratings["999", "2"]) == (2, 4)


def test_backdated_count_is_added_to_its_pair():
    plays = pd.DataFrame(
        {"user": ["a", "b"], "item": "x", "plays": 9, "date": ["2024-01-05", "2024-01-06"]}
    )
    backdated = pd.DataFrame({"user": ["a"], "item": "x", "plays": 2, "date": "2024-01-01"})
    assert get_pair_values(pr.Popularity().fit(plays).update(backdated))["a", "x"] == 11


def test_update_extends_sequences_and_allocates_new_basket_ids():
    Path("train.txt").write_text("a 1 2 3\nb 2 3 4\n")
    Path("update.txt").write_text("a 4 5\nc 1 2\n")
    model = pr.NextItem(dim=4).fit("train.txt", format="sequences").update("update.txt")
    events = model.data.get_user_events(0)
    assert model.data.items[events.items[np.argsort(events.times)]].tolist() == list("12345")
    model = pr.EASE().fit("train.txt", format="baskets").update("update.txt").update("update.txt")
    assert model.data.users.ids.tolist() == list("0123")


def test_update_reuses_column_names_and_date_order_of_training_file():
    Path("train.csv").write_text("who,what,day\na,x,25/03/2024\nb,y,26/03/2024\n")
    Path("update.csv").write_text("who,what,day\nc,x,02/04/2024\n")
    pr.Trending().fit("train.csv", user_col="who", item_col="what").save("model.prefs")
    model = pr.load_model("model.prefs").update("update.csv")
    assert pd.Timestamp(model.data.times.max(), unit="us") == pd.Timestamp("2024-04-02")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"user": [1], "item": [1], "rating": [5]}, "has ratings"),
        ({"user": [1], "item": [1], "time": [3]}, "'3' in column 'time' is an ordinal value"),
        ({"user": [1], "item": [1], "date": ["03/04/2024"]}, "--date-order"),
    ],
)
def test_incompatible_update_is_rejected(log, columns, message):
    with pytest.raises(pr.PrefsError, match=message):
        pr.Trending().fit(log).update(pd.DataFrame(columns))


def fit_and_update(header, training_rows, *updates):
    """Fit on one CSV file and update with the others. " / " separates the lines of each."""
    for index, rows in enumerate([training_rows, *updates]):
        Path(f"{index}.csv").write_text("\n".join([header, *rows.split(" / ")]))
    pr.Popularity().fit("0.csv").save("model.prefs")
    for index in range(len(updates)):
        pr.load_model("model.prefs").update(f"{index + 1}.csv").save("model.prefs")
    return pr.load_model("model.prefs")


def test_update_that_resolves_ambiguous_dates_counts_the_overlap_once():
    model = fit_and_update(
        "user,item,date", "1,a,01/03/2024 / 2,b,02/03/2024", "2,b,02/03/2024 / 3,c,13/03/2024"
    )
    assert get_pair_values(model) == {("1", "a"): 1, ("2", "b"): 1, ("3", "c"): 1}
    assert to_iso_dates(model.data) == ["2024-03-01", "2024-03-02", "2024-03-13"]
    assert "unclear_times" not in model.data.summary()


@pytest.mark.parametrize("last_date", ["03/03/2024", "01/04/2024"])
def test_update_that_leaves_dates_ambiguous_counts_the_overlap_once(last_date):
    model = fit_and_update(
        "user,item,date", "1,a,01/03/2024 / 2,b,02/03/2024", f"2,b,02/03/2024 / 3,c,{last_date}"
    )
    assert get_pair_values(model) == {("1", "a"): 1, ("2", "b"): 1, ("3", "c"): 1}
    assert "--date-order" in model.data.summary()["unclear_times"]


@pytest.mark.parametrize(
    ("update", "expected_plays"),
    [
        ("a,x,5,2024-03-02 / b,x,1,2024-03-02 / b,y,2,2024-03-03", 5),  # a revised export
        ("a,x,5,2024-03-02 / b,y,2,2024-03-03", 8),  # only the day's later plays
    ],
)
def test_reexported_count_replaces_the_earlier_count(update, expected_plays):
    training_rows = "c,y,4,2024-03-01 / a,x,3,2024-03-02 / b,x,1,2024-03-02"
    values = get_pair_values(fit_and_update("user,item,plays,date", training_rows, update, update))
    assert values == {("a", "x"): expected_plays, ("b", "x"): 1, ("b", "y"): 2, ("c", "y"): 4}


@pytest.mark.parametrize("value_header", ["label", "plays"])
def test_untimed_updates_of_zeros_are_all_applied(value_header):
    model = fit_and_update(f"user,item,{value_header}", "9,z,1", "1,a,0", "2,b,0 / 3,a,0")
    assert len(model.data) == 4


def test_untimed_rating_can_return_to_an_earlier_value():
    model = fit_and_update("user,item,rating", "1,a,3 / 2,b,4", "1,a,5", "1,a,1", "1,a,5")
    assert get_pair_values(model)["1", "a"] == 5


@pytest.mark.parametrize("date", ["", ",2024-03-01"])
def test_partial_returns_add_up_across_updates(date):
    header = "user,item,qty" + (",date" if date else "")
    files = [f"a,x,100{date} / b,y,1{date}", f"a,x,-1{date}", f"a,x,-99{date}"]
    assert ("a", "x") in get_pair_values(fit_and_update(header, *files[:2]))
    assert ("a", "x") not in get_pair_values(fit_and_update(header, *files))


@pytest.mark.parametrize("is_update", [False, True])
def test_overlapping_partition_files_count_each_event_once(is_update):
    Path("orders").mkdir()
    overlap = "a,x,2024-03-02\na,x,2024-03-02\n"
    Path("orders/1.csv").write_text(f"user,item,date\nb,y,2024-03-01\n{overlap}")
    Path("orders/2.csv").write_text(f"user,item,date\n{overlap}b,z,2024-03-03\n")
    model = pr.Popularity().fit("orders/1.csv" if is_update else "orders")
    if is_update:
        model.update("orders")
    assert get_pair_values(model) == {("a", "x"): 2, ("b", "y"): 1, ("b", "z"): 1}


def test_update_without_times_of_day_does_not_repeat_events():
    files = ["a,x,2024-03-01 10:15 / b,y,2024-03-02 08:30", "b,y,2024-03-02 / b,y,2024-03-03"]
    model = fit_and_update("user,item,date", *files)
    assert get_pair_values(model) == {("a", "x"): 1, ("b", "y"): 2}


def test_repeated_untimed_file_counts_once_in_a_directory_and_in_updates():
    files = ["a,x / b,y", "a,x", "b,y / a,x"]
    Path("parts").mkdir()
    for index, rows in enumerate(files):
        Path(f"parts/{index}.csv").write_text("user,item\n" + rows.replace(" / ", "\n"))
    expected = {("a", "x"): 2, ("b", "y"): 1}
    assert get_pair_values(fit_and_update("user,item", *files)) == expected
    assert get_pair_values(pr.Popularity().fit("parts")) == expected
