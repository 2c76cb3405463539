"""Order lines of known users and guests."""

import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.io.incremental import apply_update

ROWS = [
    ("ann", "a", 1, 1, 10),
    ("ann", "b", 1, 1, 10),
    ("bo", "c", 1, 1, 20),
    (None, "a", 2, 1, 30),
    (None, "c", 2, 1, 30),
    (None, "b", 2, 1, 30),
    (None, "unknown item", 2, 1, 30),
    (None, "b", 2, -1, 40),
    (None, "a", 3, -1, 50),
    (None, "a", None, 1, 60),
]


def make_log(rows):
    return pd.DataFrame(rows, columns=["user", "item", "order_id", "qty", "time"])


def list_orders(data):
    lines = data.get_order_lines()
    return sorted(pd.Series(data.items[lines.items]).groupby(lines.orders).agg("".join))


@pytest.mark.parametrize("dropped_columns", [[], ["time"]])
def test_guest_lines_are_saved_and_appended_once(dropped_columns):
    log = make_log(ROWS).drop(columns=dropped_columns)
    pr.Popularity().fit(log).save("model.prefs")
    data = pr.load_model("model.prefs").data
    assert (data.n_users, len(data), list_orders(data)) == (2, 3, ["ab", "ac", "c"])

    update = make_log([*ROWS[3:], (None, "b", 4, 1, 70)]).drop(columns=dropped_columns)
    updated = apply_update(data, update, {})
    assert updated.matrix is data.matrix
    assert list_orders(updated) == ["ab", "ac", "b", "c"]
    assert apply_update(updated, update, {}) is updated
    updated = apply_update(updated, make_log([("cy", "c", 5, 1, 80)]), {})
    assert list_orders(updated) == ["ab", "ac", "b", "c", "c"]


def test_guest_lines_before_a_cut():
    data = pr.load(make_log(ROWS))
    data.guest_log = data.get_guest_log_before(35_000_000)
    assert list_orders(data) == ["ab", "acb", "c"]


def test_orders_default_to_the_user_and_the_time():
    log = make_log(ROWS[:3]).drop(columns="order_id")
    assert list_orders(pr.load(log)) == ["ab", "c"]
    assert list_orders(pr.load(log.assign(event=["buy", "view", "buy"]))) == ["a", "c"]
    assert list_orders(pr.load(log.drop(columns="time"))) == []


def test_invalid_guest_time_is_not_an_error(caplog):
    log = make_log(ROWS[:5]).assign(time=[*["2024-01-31"] * 4, "soon"])
    assert list_orders(pr.load(log)) == ["ab", "ac", "c"]
    assert "times of guests' orders are not used" in caplog.text


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("extra_columns", [{}, {"event": "buy"}, {"rating": 4}])
def test_written_time_split_keeps_the_earlier_guest_lines(prefs, suffix, extra_columns):
    later_rows = [("bo", "a", 5, 1, 70), (None, "c", 6, 1, 80)]
    make_log([*ROWS, *later_rows]).assign(**extra_columns).to_csv("log.csv", index=False)
    train_path, test_path = f"train.{suffix}", f"test.{suffix}"
    prefs("split", "log.csv", "--cut", 65, "--train-out", train_path, "--test-out", test_path)
    train = pr.load(train_path)
    assert (train.n_users, list_orders(train)) == (2, ["ab", "ac", "c"])
    assert pr.load(test_path).guest_log is None
