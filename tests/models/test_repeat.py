"""The repeat-purchase baseline."""

import pandas as pd
import pytest

import prefs_recs as pr
from tests.helpers import make_shop_log
from tests.model_helpers import compute_time_split_ndcg


@pytest.fixture(scope="module")
def shop_log():
    return make_shop_log()


def test_repeat_purchases_affect_metrics_only_with_include_seen(shop_log):
    specs = ["trending", "repeat", "ease"]
    trending, repeat, ease = compute_time_split_ndcg(specs, shop_log, include_seen=True)
    assert ease > repeat > 1.5 * trending
    trending, repeat = compute_time_split_ndcg(["trending", "repeat"], shop_log)
    assert repeat == trending


def test_evaluate_rejects_training_events_as_test_data(shop_log):
    with pytest.raises(pr.PrefsError, match="are in the training data"):
        pr.evaluate(pr.Repeat().fit(shop_log), shop_log, include_seen=True)


def test_repeat_ranks_purchases_by_recency_before_trending_items(shop_log):
    dates = pd.to_datetime(["2024-02-01", "2024-01-01", "2024-03-01"])
    user_events = pd.DataFrame({"user": "x", "item": [3, 1, 2], "date": dates})
    model = pr.Repeat().fit(pd.concat([shop_log, user_events]))
    expected = ["2", "3", "1", model.recommend("unknown", n=1)["item"][0]]
    assert model.recommend("x", n=4, include_seen=True)["item"].tolist() == expected
