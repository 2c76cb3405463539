"""Splits of an event log by time."""

from itertools import pairwise

import pytest

import prefs_recs as pr
from tests.helpers import SHOP_CUT_DATE, make_shop_log


@pytest.fixture(scope="module")
def shop_log():
    return make_shop_log()


def get_user_item_pairs(events):
    return set(events[["user", "item"]].itertuples(index=False))


def test_event_log_is_split_by_time_by_default(shop_log):
    train, test = pr.split(shop_log)
    assert train.times.max() < test.get_events().times.min()


def test_evaluate_footer_counts_repeated_pairs_and_new_items(shop_log, prefs):
    shop_log.to_csv("log.csv", index=False)
    is_test = shop_log["date"] >= SHOP_CUT_DATE
    train_pairs = get_user_item_pairs(shop_log[~is_test])
    test_pairs = get_user_item_pairs(shop_log[is_test])
    train_items = {item for _, item in train_pairs}
    repeat_count = len(test_pairs & train_pairs)
    new_item_count = sum(item not in train_items for _, item in test_pairs)
    output = prefs("evaluate", "log.csv", "-m", "popularity", "--cut", SHOP_CUT_DATE).stdout
    assert (
        f"{repeat_count:,} were repeats, which were excluded, and {new_item_count} had new items"
        in output
    )


def test_compare_includes_temporal_baselines_for_event_log(shop_log, prefs):
    shop_log.to_csv("log.csv", index=False)
    results = prefs.json("compare", "log.csv", "--include-seen")["results"]
    assert [result["model"] for result in results[:3]] == ["popularity", "trending", "repeat"]


def test_rolling_folds_add_each_test_window_to_next_training_set(shop_log):
    cut = "2024-03-01"
    folds = list(pr.folds(shop_log, cut=cut, folds=3))
    for (train, test), (next_train, _) in pairwise(folds):
        assert train.times.max() < test.get_events().times.min()
        assert next_train.matrix.sum() == train.matrix.sum() + test.matrix.sum()
    assert sum(test.matrix.sum() for _, test in folds) == (shop_log["date"] >= cut).sum()


@pytest.mark.parametrize(
    ("cut", "message"),
    [("2030-01-01", "from 2024-01-01"), ("01/02/2024", "such as"), ("soon", "such as")],
)
def test_split_rejects_invalid_cut(shop_log, cut, message):
    with pytest.raises(pr.PrefsError, match=message):
        pr.split(shop_log, cut=cut)


def test_last_split_holds_out_entire_last_basket(shop_log):
    train, test = pr.split(shop_log, split="last")
    # Each user has 6 baskets of equal size.
    assert train.matrix.sum() == len(shop_log) * 5 / 6
    assert test.matrix.sum() == len(shop_log) / 6
