"""Calibration of the trend on an event log."""

import pandas as pd
import pytest

import prefs_recs as pr
from tests.helpers import SHOP_CUT_DATE, make_shop_log
from tests.model_helpers import FAST_PRIN_SPEC, compute_time_split_ndcg
from tests.released.prefs_closest import Closest


@pytest.fixture(scope="module")
def shop_log():
    return make_shop_log()


@pytest.mark.parametrize("spec", ["ease", "wsr", "wrmf", "prefs2vec", FAST_PRIN_SPEC])
def test_trend_improves_ndcg_of_built_in_model(shop_log, spec):
    separator = "," if ":" in spec else ":"
    specs = [spec, f"{spec}{separator}half_life=none", "trending"]
    with_trend, without_trend, trending = compute_time_split_ndcg(specs, shop_log)
    assert with_trend > max(1.2 * without_trend, trending)


def test_trend_improves_ndcg_of_plugin_that_sets_half_life(shop_log):
    models = [Closest.from_settings({"half_life": "auto"}, "closest"), Closest()]
    with_trend, without_trend = compute_time_split_ndcg(models, shop_log)
    assert with_trend > 1.2 * without_trend


def test_trend_is_disabled_for_random_split_unless_half_life_is_set(shop_log):
    train, test = pr.split(shop_log, split="random")
    assert pr.EASE().fit(train).resolved["half_life"] is None
    assert pr.EASE(half_life="7d").fit(train).resolved["half_life"] == "7d"

    # A DataFrame does not record its split, so the trend is fitted and evaluation ignores it.
    train_frame = train.to_frame(train.get_events()).drop(columns="count")
    with_trend = pr.EASE().fit(train_frame)
    without_trend = pr.EASE(half_life=None).fit(train_frame)
    assert with_trend.resolved["half_life"]
    assert pr.evaluate(with_trend, test).metrics == pr.evaluate(without_trend, test).metrics


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("ease:half_life=7", "needs a unit"),
        ("ease:half_life=soon", "such as 7d"),
        ("popularity:half_life=7d", "no effect"),
    ],
)
def test_fit_rejects_invalid_half_life(shop_log, spec, message):
    with pytest.raises(pr.PrefsError, match=message):
        pr.make_model(spec).fit(shop_log)


@pytest.mark.parametrize(
    "spec", ["ease", "repeat", "prefs2vec:epochs=3", FAST_PRIN_SPEC, "nextitem:epochs=2,dim=16"]
)
def test_fit_is_independent_of_events_after_cut_and_of_row_order(shop_log, spec):
    def fit_and_recommend(events):
        train, _ = pr.split(events, cut=SHOP_CUT_DATE)
        return pr.make_model(spec, threads=1).fit(train).recommend(include_seen=True)

    original_log = shop_log.assign(quantity=1)
    other_log = make_shop_log(seed=1, n_users=170)
    other_log = other_log.assign(item=other_log["item"] - 20, quantity=1)
    returns = original_log[:500].assign(date=pd.Timestamp(SHOP_CUT_DATE), quantity=-1)
    modified_log = pd.concat(
        [
            original_log[original_log["date"] < SHOP_CUT_DATE],
            other_log[other_log["date"] >= SHOP_CUT_DATE],
            returns,
        ]
    ).sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(fit_and_recommend(modified_log), fit_and_recommend(original_log))
