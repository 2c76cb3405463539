"""Evaluation of logs with several event types."""

import pandas as pd
import pytest

import prefs_recs as pr
from tests.evaluation.helpers import make_typed_log


def test_viewed_item_is_evaluated_and_test_views_are_not():
    columns = ["user", "item", "event"]
    train = pd.DataFrame(
        [("u", "a", "view"), ("u", "b", "buy"), ("v", "a", "buy"), ("v", "c", "buy")], None, columns
    )
    test = pd.DataFrame([("u", "a", "buy"), ("u", "b", "buy"), ("u", "c", "view")], None, columns)
    result = pr.evaluate(pr.Popularity().fit(train), test, ["recall@2", "precision@2"])
    assert result.metrics == {"recall@2": 1, "precision@2": 0.5}
    assert (result.notes["test_pairs"], result.notes["overlapping_pairs"]) == (2, 1)


def test_metrics_with_and_without_history_come_from_the_same_lists():
    train, test = pr.split(make_typed_log(), 0.5, split="random")
    model = pr.Popularity().fit(train)
    keys = ["user", "item"]
    pairs = test.to_frame()[keys].merge(model.recommend(n=3), how="left")
    pairs["is_hit"] = pairs["rank"].notna()
    has_history = pd.MultiIndex.from_frame(pairs[keys]).isin(train.to_frame().set_index(keys).index)
    notes = pr.evaluate(model, test, ["recall@3", "gini@3"]).notes
    for name, subset in (
        ("with_history", pairs[has_history]),
        ("without_history", pairs[~has_history]),
    ):
        recall = subset.groupby("user")["is_hit"].mean().mean()
        assert notes[name] == pytest.approx({"recall@3": recall})
        assert notes[f"{name}_pairs"] == len(subset)


def test_test_set_loaded_on_its_own_gets_the_target_types_of_the_training_set():
    log = make_typed_log()
    model = pr.Popularity().fit(pr.load(log[:300], target_events=["cart"]))
    cart_pairs = log[300:].query("event == 'cart'").drop_duplicates(["user", "item"])
    assert pr.evaluate(model, pr.load(log[300:])).notes["test_pairs"] == len(cart_pairs)


@pytest.mark.parametrize("include_seen", [False, True])
def test_events_after_the_cut_change_no_list(include_seen):
    log = make_typed_log(event_types=("view", "view", "cart", "purchase", "remove_from_cart"))
    earlier = log[log["time"] < 480]
    cancellations = earlier[earlier["event"].isin(["cart", "purchase"])].assign(time=700)
    cancellations["event"] = cancellations["event"].map(
        {"cart": "remove_from_cart", "purchase": "refund"}
    )
    other_future = pd.concat([log[:480], log[480:].assign(item="new"), cancellations])
    lists = [
        pr.EASE(l2=5).fit(train).recommend(include_seen=include_seen)
        for train in (earlier, pr.split(log, cut=480)[0], pr.split(other_future, cut=480)[0])
    ]
    pd.testing.assert_frame_equal(lists[1], lists[0])
    pd.testing.assert_frame_equal(lists[2], lists[0])
