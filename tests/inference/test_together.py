"""Items that are bought together."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.inference import order_index, together
from prefs_recs.inference.similarity import UnknownIdError

BASKETS = [*["bread butter"] * 3, "bread jam", *["milk tea"] * 5, "milk", "soap"]


def make_lines(baskets, first_order=0):
    """Return one order for each string of item ids. Two users alternate, and orders are daily."""
    rows = [
        (f"u{order % 2}", item, order, pd.Timestamp("2024-01-01") + pd.Timedelta(days=order))
        for order, basket in enumerate(baskets, first_order)
        for item in basket.split()
    ]
    return pd.DataFrame(rows, columns=["user", "item", "order_id", "date"])


def fit_model(lines, **options):
    return pr.make_model("popularity").fit(lines, **options)


def list_purchases(model, items):
    frame = model.recommend_together(items)
    return frame["item"][~frame["fallback"]].tolist()


@pytest.mark.parametrize("basket", [["3"], ["3", "7", "11"]])
def test_scores_match_naive_formula(basket):
    rng = np.random.default_rng(0)
    orders = [rng.choice(15, rng.integers(1, 6)).astype(str).tolist() for _ in range(61)]
    frame = fit_model(make_lines(map(" ".join, orders))).recommend_together(basket, 20)
    has_item = pd.DataFrame([dict.fromkeys(order, 1) for order in orders]).fillna(0)
    ages, sizes = np.linspace(1, 0, len(orders)), has_item.sum(axis=1)
    counts, recent_counts = 0.5**ages @ has_item, 0.5 ** (ages / 0.03) @ has_item
    lifts = (recent_counts + 10) / (counts / counts.sum() * recent_counts.sum() + 10)
    weights, has_item = (0.5**ages / sizes)[sizes > 1], has_item[sizes > 1]
    totals = weights @ has_item + 10 * weights.mean()
    weights *= (has_item[basket] @ totals[basket] ** -0.5) ** 2
    expected = (weights @ has_item / weights.sum() * lifts**0.5).drop(basket)
    assert sorted(frame["item"]) == sorted(expected.index)
    np.testing.assert_allclose(frame["score"], expected[frame["item"]], rtol=1e-4)
    assert frame["score"].is_monotonic_decreasing


@pytest.mark.parametrize("dropped_columns", [[], ["date"], ["order_id"]])
def test_best_sellers_follow_the_items_bought_together(dropped_columns):
    frame = fit_model(make_lines(BASKETS).drop(columns=dropped_columns)).recommend_together("bread")
    assert list(frame) == ["item", "rank", "score", "fallback"]
    assert frame["item"].tolist() == ["butter", "jam", "milk", "tea", "soap"]
    assert frame["fallback"].tolist() == (frame["score"] == 0).tolist() == [0, 0, 1, 1, 1]


def test_data_without_orders_raises_error_with_remedy():
    with pytest.raises(pr.PrefsError, match=r"no order with 2 to .* --order-col"):
        fit_model(make_lines(BASKETS)[["user", "item"]]).recommend_together("bread")


def test_lists_follow_updates_with_guest_orders():
    model = fit_model(make_lines(BASKETS))
    assert list_purchases(model, "soap") == []
    model.update(make_lines(["soap tea"], first_order=20).assign(user=None))
    assert list_purchases(model, "soap") == ["tea"]


def test_wrong_date_does_not_disable_decay():
    lines = make_lines([*["a b"] * 11, *["c d"] * 20, *["a e"] * 9])
    lines.loc[lines["order_id"] == 15, "date"] = pd.Timestamp("1990-01-01")
    assert list_purchases(fit_model(lines), "a") == ["e", "b"]


def test_oversized_orders_and_old_orders_of_best_sellers_are_omitted(monkeypatch):
    monkeypatch.setattr(order_index, "MAX_ORDER_ITEMS", 3)
    monkeypatch.setattr(order_index, "MAX_ORDERS_PER_ITEM", 2)
    model = fit_model(make_lines(["a b", "a c", "a d", "a e f g"]))
    assert list_purchases(model, "a") == ["d", "c"]
    assert list_purchases(model, "b") == ["a"]


def test_unknown_items_are_ignored_unless_no_item_is_known():
    model = fit_model(make_lines(BASKETS))
    frame = model.recommend_together(["bread", "caviar", "bread"])
    assert frame.attrs["unknown_items"] == ["caviar"]
    pd.testing.assert_frame_equal(frame, model.recommend_together("bread"))
    with pytest.raises(UnknownIdError, match="Unknown item 'caviar'"):
        model.recommend_together("caviar")
    with pytest.raises(pr.PrefsError, match="basket is empty"):
        model.recommend_together([])
    batch = together.find_together(model.create_scorer(), "caviar", pr.Query(n=1, fall_back=True))
    assert batch.to_records() == [{"item": "milk", "rank": 1, "score": 0, "fallback": True}]


def test_all_lists_equal_single_lists_across_blocks(monkeypatch):
    monkeypatch.setattr(together, "BLOCK_ELEMENTS", 20)
    monkeypatch.setattr(together, "MAX_BATCH_ROWS", 12)
    model = fit_model(make_lines(BASKETS), blocklist=["tea"])
    lists = {item: model.recommend_together(item, 3) for item in model.data.items.ids}
    expected = pd.concat(lists, names=["source"]).reset_index(0).reset_index(drop=True)
    pd.testing.assert_frame_equal(model.recommend_together(n=3), expected)
    assert len(expected) == 18 and "tea" not in set(expected["item"])


def test_command_lists_a_basket_and_writes_all_lists(prefs):
    fit_model(make_lines(BASKETS)).save("model.prefs")
    records = prefs.json("together", "--item", "bread", "butter", "-n", 2)
    assert [record["item"] for record in records] == ["jam", "milk"]
    prefs("together", "--all", "-n", 2, "-o", "shop.db", "--output-table", "lists")
    with closing(sqlite3.connect("shop.db")) as connection:
        rows = connection.execute("SELECT source, item FROM lists WHERE rank = 1").fetchall()
    assert len(rows) == 6 and ("tea", "milk") in rows
    assert "exactly one" in prefs.error("together")
