"""Rescoring by recent item popularity."""

import numpy as np
import pytest

import prefs_recs as pr
from prefs_recs.inference.trend import Trend, TrendSettings
from tests.helpers import make_shop_log

SECONDS_PER_DAY = 86_400


@pytest.fixture(scope="module")
def shop_log():
    return make_shop_log()


def make_trend(data, link):
    settings = TrendSettings(half_life=5 * SECONDS_PER_DAY, strength=0.6, mix=0.3, link=link)
    return Trend(data, settings)


def compute_decay(shop_log, half_life_days):
    age_days = (shop_log["date"].max() - shop_log["date"]).dt.days
    return 0.5 ** (age_days / half_life_days)


def test_rescored_values_equal_trend_equation(shop_log):
    data = pr.load(shop_log)
    popularity = shop_log.groupby("item").size().to_numpy() / len(shop_log)
    decayed_counts = compute_decay(shop_log, 5).groupby(shop_log["item"]).sum().to_numpy()
    recent_popularity = 0.9 * decayed_counts / decayed_counts.sum() + 0.1 * popularity
    probabilities = np.random.default_rng(0).dirichlet(np.ones(len(popularity)))
    reweighted = probabilities**0.6 * popularity**0.4 * recent_popularity / popularity
    expected = 0.7 * reweighted / reweighted.sum() + 0.3 * recent_popularity
    # The result is invariant to the scale of linear scores and to the offset of log scores.
    for link, scores in (("linear", 7 * probabilities), ("log", np.log(probabilities) + 3)):
        actual = make_trend(data, link).apply(np.float32([scores]))[0]
        np.testing.assert_allclose(actual, expected, rtol=0.03)


def test_repeat_baseline_adds_decayed_purchase_counts(shop_log):
    model = pr.Repeat().fit(shop_log)
    half_life_days = model.resolved["history_stage"]["half_life"] / SECONDS_PER_DAY
    user_decay = compute_decay(shop_log, half_life_days)[shop_log["user"] == "u0"]
    expected = 1 + user_decay.groupby(shop_log["item"].astype(str)).sum()
    scores = model.recommend("u0", n=120, include_seen=True).set_index("item")["score"]
    popularity = model.recommend("nobody", n=120).set_index("item")["score"]
    np.testing.assert_allclose((scores - popularity)[expected.index], expected, rtol=1e-5)


class MaskingModel(pr.Recommender):
    """A model that excludes items 0 to 99 by scoring them -inf."""

    def learn(self, data):
        pass

    def score(self, users):
        item_scores = np.where(np.arange(self.data.n_items) < 100, -np.inf, 2)
        return np.tile(item_scores, (len(users), 1))


class CustomHalfLifeModel(MaskingModel):
    trend_policy = "event_logs"

    def __init__(self, half_life=3):
        self.half_life = half_life


class ParameterlessModel(MaskingModel):
    trend_policy = "event_logs"

    def __init__(self):
        pass


def test_trend_is_not_applied_to_plugin_that_defines_half_life(shop_log):
    assert set(CustomHalfLifeModel().fit(shop_log).recommend("u0")["score"]) == {2}


def test_trend_does_not_restore_items_scored_negative_infinity(shop_log):
    model = ParameterlessModel().fit(shop_log)
    assert "trend" in model.resolved
    assert model.recommend("u0", n=120)["item"].astype(int).min() >= 100
