"""The candidates of a known user with a basket."""

import pandas as pd
import pytest

import prefs_recs as pr
from tests.helpers import make_shop_log

BASKET = ["50", "52"]


def list_items(recommendations):
    return set(recommendations["item"])


@pytest.mark.parametrize("has_repurchases", [False, True])
def test_past_purchases_are_eligible_if_repurchases_are_common(has_repurchases, prefs):
    log = make_shop_log(n_users=20)
    log = log if has_repurchases else log.drop_duplicates(["user", "item"])
    model = pr.Popularity().fit(log)
    purchases = set(log["item"][log["user"] == "u0"].astype(str)) - set(BASKET)
    unseen = set(model.data.items.ids) - purchases - set(BASKET)
    for include_seen, has_purchases in ((None, has_repurchases), (True, True), (False, False)):
        items = list_items(model.recommend_for(BASKET, 200, user="u0", include_seen=include_seen))
        assert items == (unseen | purchases if has_purchases else unseen)
    assert not list_items(model.recommend("u0", 200)) & purchases
    assert not list_items(model.recommend_for(BASKET, 200)) & set(BASKET)
    assert list_items(model.recommend_for(BASKET, 200, include_seen=True)) >= set(BASKET)

    model.save("model.prefs")
    command = ("recommend", "--user", "u0", "--liked", *BASKET, "-n", 200)
    assert {row["item"] for row in prefs.json(*command, "--no-include-seen")} == unseen
    assert len(prefs.json(*command)) == len(unseen) + has_repurchases * len(purchases)


def test_liked_option_accepts_event_types(prefs):
    log = make_shop_log(n_users=20)
    log["event_type"] = [("view", "cart", "purchase")[row % 3] for row in range(len(log))]
    model = pr.EASE(half_life=None).fit(log)
    model.save("model.prefs")
    liked = ("50=view", "52=view", "52=cart", "54=purchase", "56")
    rows = prefs.json("recommend", "--user", "u0", "--liked", *liked, "--include-seen", "-n", 200)
    profile = {50: "view", 52: ["view", "cart"], 54: "purchase", 56: None}
    expected = model.recommend_for(profile, 200, user="u0", include_seen=True)
    pd.testing.assert_frame_equal(pd.DataFrame(rows), expected, check_dtype=False)
    assert set(model.data.items.ids) - list_items(expected) == {"52", "54", "56"}
