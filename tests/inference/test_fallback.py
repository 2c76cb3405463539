"""Fallback to popular items where a model has no evidence."""

import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.testing import make_two_cluster_ratings
from tests.helpers import make_shop_log


def make_ratings(*extra_rows):
    return pd.concat(
        [make_two_cluster_ratings(), pd.DataFrame(extra_rows, columns=["user", "item", "rating"])]
    )


@pytest.mark.parametrize("spec", ["ease", "wsr", "wsr:side=item", "wrmf", "prefs2vec", "prin"])
def test_unknown_and_isolated_users_fall_back_to_popular_items(spec):
    model = pr.make_model(spec).fit(make_ratings(("isolated", "x", 5), ("negative", "y", -1)))
    recommendations = model.recommend(["unknown", "isolated", "negative"], n=5, explain=True)
    items = recommendations["item"].tolist()
    assert recommendations["fallback"].all()
    assert items == items[:5] * 3
    assert recommendations["because"].tolist() == [[]] * 15


@pytest.mark.parametrize("spec", ["ease", "wsr"])
def test_zero_score_items_are_ranked_by_popularity(spec):
    model = pr.make_model(spec).fit(make_ratings(("a", "x", 5), ("b", "x", 5), ("b", "y", 5)))
    recommendations = model.recommend("a", n=4)
    assert recommendations["item"].tolist() == ["y", *model.recommend("unknown", n=3)["item"]]
    assert recommendations["fallback"].tolist() == [False, True, True, True]


def test_fallback_uses_trend_and_saved_model_preserves_it():
    shop_log = make_shop_log()
    model = pr.EASE(half_life="5d").fit(shop_log)
    expected = pr.Trending(half_life="5d").fit(shop_log).recommend("unknown")
    pd.testing.assert_frame_equal(model.recommend("unknown"), expected)
    model.save("model.prefs")
    pd.testing.assert_frame_equal(
        pr.load_model("model.prefs").recommend(include_seen=True),
        model.recommend(include_seen=True),
    )
