"""Splits of logs that have target events, other events and cancellations."""

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.data.splits import hold_out_one_target
from tests.evaluation.helpers import list_events, make_typed_log


def list_rows(log):
    return sorted(log[["user", "item", "event", "time"]].itertuples(index=False, name=None))


@pytest.mark.parametrize(
    "split_data",
    [
        lambda data: pr.split(data, 0.4, split="random"),
        lambda data: pr.split(data, split="kfold", fold=2),
        lambda data: hold_out_one_target(data, seed=0),
    ],
)
def test_held_out_pair_keeps_other_events_up_to_its_first_purchase(split_data):
    log = make_typed_log()
    train, test = split_data(pr.load(log))
    test_pairs = {(user, item) for user, item, *_ in list_events(test)}
    is_test_pair = pd.MultiIndex.from_frame(log[["user", "item"]]).isin(test_pairs)
    is_purchase = log["event"] == "purchase"
    first_times = (
        log["time"].where(is_purchase).groupby([log["user"], log["item"]]).transform("min")
    )
    assert list_events(test) == list_rows(log[is_test_pair & is_purchase])
    assert list_events(train) == list_rows(log[~is_test_pair | (log["time"] < first_times)])


def test_hold_out_one_target_holds_out_one_pair_of_every_buyer():
    log = make_typed_log().drop(columns="time")
    _, test = hold_out_one_target(pr.load(log), seed=1)
    assert len(test) == test.n_users == log.query("event == 'purchase'")["user"].nunique()


def test_last_split_trains_on_nothing_from_the_last_purchase_on():
    log = make_typed_log()
    train, test = pr.split(log, split="last")
    last_times = log["time"].where(log["event"] == "purchase").groupby(log["user"]).transform("max")
    last_times = last_times.where(last_times > log.groupby("user")["time"].transform("min"))
    assert list_events(test) == list_rows(log[log["time"] == last_times])
    assert list_events(train) == list_rows(log[~(log["time"] >= last_times)])


@pytest.mark.parametrize("last", [1, 3])
def test_random_ties_hold_out_exactly_the_last_count(last):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"user": np.arange(200) // 10, "item": np.arange(200) % 10})
    log["time"] = rng.integers(3, size=len(log))
    train, test = pr.split(log, split="last", last=last, ties="random")
    assert set(np.diff(test.matrix.indptr)) == {last}
    assert len(train) + len(test) == len(log)
    train_ends = train.to_frame().groupby("user")["time"].max()
    assert (test.to_frame().groupby("user")["time"].min() >= train_ends).all()
    _, other_test = pr.split(log, split="last", last=last, ties="random", seed=1)
    assert not test.to_frame().equals(other_test.to_frame())
