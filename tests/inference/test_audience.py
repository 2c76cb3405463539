"""Ranking of users for an item."""

import pandas as pd

import prefs_recs as pr
from tests.helpers import make_shop_log


def test_audience_contains_users_with_highest_scores_for_item(sample, prefs):
    model = pr.EASE().fit(sample)
    expected = model.recommend(only=[7]).sort_values("score", ascending=False, kind="stable")[:5]
    model.save("model.prefs")
    actual = pd.DataFrame(prefs.json("audience", "--item", 7, "-n", 5))
    assert list(actual) == ["item", "user", "rank", "score"]
    assert actual["user"].tolist() == expected["user"].tolist()
    assert "Unknown item" in prefs.error("audience", "--item", "unknown")


def test_audience_with_trend_ranks_most_active_user_first():
    shop_log = make_shop_log()
    user_events = shop_log[shop_log["user"] == "u1"]
    repeated_events = [
        user_events.assign(user="active", date=user_events["date"] + pd.Timedelta(hours=hour))
        for hour in range(9)
    ]
    model = pr.Trending().fit(pd.concat([shop_log, *repeated_events]))
    assert model.audience(50, n=1, include_seen=True)["user"].tolist() == ["active"]
