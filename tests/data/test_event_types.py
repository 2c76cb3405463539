"""Event types: their default meaning, the options, cancellations, updates and files."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.data.event_types import resolve_event_rules
from prefs_recs.inference.history_features import History
from prefs_recs.io.incremental import apply_update
from prefs_recs.io.loader import load_train_test

COLUMNS = ["user", "item", "event_type", "time"]
SHOP_ROWS = [
    ("ann", "a", "view", 1),
    ("ann", "a", "purchase", 2),
    ("ann", "b", "cart", 3),
    ("bo", "a", "view", 4),
    ("bo", "c", "purchase", 5),
]


def make_log(rows):
    return pd.DataFrame(rows, columns=COLUMNS[: len(rows[0])])


def list_events(data):
    frame = data.to_frame(data.get_events()).astype(object).fillna("")
    return sorted(frame.drop(columns="count", errors="ignore").itertuples(index=False, name=None))


def get_values(data, matrix):
    entries = matrix.tocoo()
    pairs = zip(data.users[entries.row], data.items[entries.col], strict=True)
    return dict(zip(pairs, entries.data.tolist(), strict=True))


@pytest.mark.parametrize(
    ("view", "cart", "purchase"),
    [
        ("view_item", "add_to_cart", "purchase"),
        ("Product Viewed", "Product Added", "Order Completed"),
        ("product_viewed", "product_added_to_cart", "checkout_completed"),
        ("view", "addtocart", "transaction"),
        ("pv", "fav", "buy"),
        ("clicks", "carts", "orders"),
        ("detail-page-view", "add-to-cart", "purchase-complete"),
        ("select_item", "checkout_started", "PLACED ORDER"),
    ],
)
def test_usual_names_need_no_option(view, cart, purchase):
    rows = [("ann", "a", view), ("ann", "b", cart), ("ann", "c", purchase)]
    data = pr.load(make_log(rows).rename(columns={"event_type": "type"}))
    assert 0 < data.matrix.data[0] < data.matrix.data[1] < data.matrix.data[2] == 1
    assert get_values(data, data.target_matrix) == {("ann", "c"): 1}
    assert data.schema.event_types[data.schema.find_event_type(cart.upper())] == cart.lower()


@pytest.mark.parametrize(
    ("name", "cancelled"),
    [
        ("remove_from_cart", "cart"),
        ("Product Removed", "cart"),
        ("product_removed_from_cart", "cart"),
        ("Product Removed from Wishlist", "add_to_wishlist"),
        ("unlike", "like"),
        ("unfavorite", "fav"),
        ("Order Refunded", "buy"),
        ("order_cancelled", "buy"),
    ],
)
def test_usual_cancelling_names(name, cancelled):
    rules = resolve_event_rules(["cart", "add_to_wishlist", "like", "fav", "buy", name], {})
    assert (rules[name].weight, list(filter(None, rules[name].cancels))) == (0, [cancelled])


def test_every_positive_type_is_a_target_without_purchases():
    names = ["play", "like", "skip", "dislike", "impression", "unlike"]
    data = pr.load(make_log([("ann", name, name) for name in names]))
    assert sorted(data.items.ids) == ["like", "play"]
    assert data.target_matrix is data.matrix


@pytest.mark.parametrize("has_times", [True, False])
def test_matrices_match_naive_netting(has_times):
    rng = np.random.default_rng(0)
    weights, cancels = {"view": 0.5, "cart": 2, "buy": 3}, {"uncart": "cart", "refund": "buy"}
    names = rng.choice([*weights, *cancels, "impression"], 400)
    rows = list(zip(*rng.integers(6, size=(2, 400)).astype(str), names, range(400), strict=True))
    stacks = defaultdict(list)
    for user, item, name, time in rows:
        if name in weights:
            stacks[user, item, name].append(time)
        elif name in cancels:
            del stacks[user, item, cancels[name]][-1:]
    expected = defaultdict(float)
    for (user, item, name), times in stacks.items():
        for _ in times:
            expected[user, item] += weights[name]

    log = make_log(rows)
    log = log.sample(frac=1, random_state=0) if has_times else log.drop(columns="time")
    data = pr.load(log, event_weights=weights)
    assert get_values(data, data.matrix) == expected
    assert get_values(data, data.target_matrix) == {
        key[:2]: len(times) for key, times in stacks.items() if key[2] == "buy" and times
    }
    if has_times:
        assert list_events(data) == sorted(
            (user, item, time, name)
            for (user, item, name), times in stacks.items()
            for time in times
        )


def test_return_cancels_a_purchase_and_not_a_later_view():
    rows = [("ann", "a", "buy", 1), ("ann", "a", "view", 2), ("ann", "a", "buy", 3)]
    data = pr.load(make_log(rows).assign(quantity=[2, None, -2]))
    assert [row[3] for row in list_events(data)] == ["view"]


def test_unknown_names_are_listed_and_configurable(prefs, caplog):
    make_log([("ann", "a", "x", 1), ("ann", "b", "y", 2), ("ann", "a", "z", 3)]).to_csv(
        "log.csv", index=False
    )
    assert not pr.load("log.csv").has_auxiliary_events
    assert "x (target, weight 1, name not recognised)" in caplog.text
    options = ["--target-event", "Y", "--event-weight", "x=0.5", "--cancel-event", "z=x"]
    summary = prefs.json("info", "log.csv", *options)
    descriptions = [rule["description"] for rule in summary["event_rules"].values()]
    assert descriptions == ["weight 0.5", "target, weight 1", "cancels x"]
    assert (summary["rows_read"], summary["cancelled_events"], summary["ratings"]) == (3, 1, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_events": ["bought"]}, "The types are 'cart', 'purchase', 'view'"),
        ({"target_events": []}, "is empty"),
        ({"event_weights": {"view": -1}}, "must be a number"),
        ({"event_weights": ["view"]}, "as in --event-weight view=0.1"),
        ({"target_events": "view", "event_weights": {"view": 0}}, "Use a positive weight"),
        ({"cancel_events": {"view": "view"}}, "Remove one of these options"),
        ({"event_weights": {"view": 0, "cart": 0, "purchase": 0}}, "only event types that are"),
        ({"event_col": "none", "target_events": ["view"]}, "has no event types"),
    ],
)
def test_invalid_event_options(options, message):
    with pytest.raises(pr.PrefsError, match=message):
        pr.load(make_log(SHOP_ROWS), **options)


def test_cancellation_after_the_cut_does_not_change_the_training_set():
    later_rows = [("bo", "c", "refund", 7), ("bo", "b", "purchase", 8)]
    train, _ = pr.split(make_log(SHOP_ROWS + later_rows), cut=6)
    assert list_events(train) == list_events(pr.load(make_log(SHOP_ROWS)))


@pytest.mark.parametrize("column_count", [3, 4])
def test_update_equals_loading_all_rows(column_count):
    new_rows = [("bo", "a", "purchase", 4), ("ann", "a", "refund", 6), ("cy", "a", "fav", 7)]
    update = make_log([row[:column_count] for row in new_rows])
    log = make_log([row[:column_count] for row in SHOP_ROWS])
    pr.Popularity().fit(log, event_weights={"view": 0.5}).save("model.prefs")
    data = apply_update(pr.load_model("model.prefs").data, update, {})
    expected = pr.load(pd.concat([log, update]), event_weights={"view": 0.5})
    assert list_events(data) == list_events(expected)
    assert get_values(data, data.matrix) == get_values(expected, expected.matrix)
    assert apply_update(data, update, {}) is data
    assert apply_update(data, update.replace("fav", "view"), {}) is not data


def test_update_without_types_adds_target_events(caplog):
    update = make_log([SHOP_ROWS[1], SHOP_ROWS[3]]).drop(columns="event_type")
    data = apply_update(pr.load(make_log(SHOP_ROWS)), update, {})
    assert get_values(data, data.target_matrix) == {("ann", "a"): 1, ("bo", "a"): 1, ("bo", "c"): 1}
    assert "has no event type column" in caplog.text


def test_typed_update_of_untyped_purchases():
    data = pr.load(make_log([("ann", "a"), ("ann", "a"), ("bo", "b")]))
    data = apply_update(data, make_log([("ann", "b", "view"), ("ann", "a", "refund")]), {})
    assert get_values(data, data.target_matrix) == {("ann", "a"): 1, ("bo", "b"): 1}
    assert len(data) == 3


def test_update_changes_the_targets():
    data = pr.load(make_log([("ann", "a", "view", 1), ("ann", "b", "cart", 2)]))
    assert not data.has_auxiliary_events
    data = apply_update(data, make_log([("bo", "a", "buy", 3)]), {})
    assert get_values(data, data.target_matrix) == {("bo", "a"): 1}
    data = apply_update(data, None, {"target_events": ["cart"]})
    assert get_values(data, data.target_matrix) == {("ann", "b"): 1}


def test_test_file_has_the_rules_of_the_training_data():
    views = make_log([("ann", "c", "view", 9)])
    train, test = load_train_test(make_log(SHOP_ROWS), views)
    assert test.schema.event_rules == train.schema.event_rules
    assert test.target_matrix.nnz == 0
    _, test = load_train_test(make_log(SHOP_ROWS), views[["user", "item"]], target_events=["cart"])
    assert test.target_matrix.nnz == 1


def test_ratings_beside_types():
    data = pr.load(make_log(SHOP_ROWS).assign(rating=[None, 5, None, None, 3]))
    assert data.schema.is_implicit
    data = apply_update(data, make_log([("cy", "a", "purchase", 6)]), {})
    assert get_values(data, data.target_matrix) == {("ann", "a"): 5, ("bo", "c"): 3, ("cy", "a"): 4}

    rows = [("ann", "a", "buy", 1), ("ann", "a", "view", 2), ("ann", "b", "view", 3)]
    data = pr.load(make_log(rows).assign(rating=[5, 2, 3]))
    assert get_values(data, data.matrix) == {("ann", "a"): 5, ("ann", "b"): 3}
    assert data.to_frame()["has_target"].tolist() == [True, False]


def test_events_at_the_same_time_are_distinct_by_type():
    data = pr.load(make_log([("ann", "a", name, 1) for name in ("view", "buy", "view")]))
    history = History(data.get_events(), data.n_users, data.schema)
    assert (history.event_counts > 0).tolist() == [True, True, False]  # buy, view, view


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_split_files_load_to_the_same_events(prefs, suffix):
    log = make_log(SHOP_ROWS).assign(
        order_id=[None, "A1", None, None, "A2"], qty=[None, 2, 1, None, 3], price=2.55
    )
    log.to_csv("log.csv", index=False)
    paths = [f"train.{suffix}", f"test.{suffix}"]
    prefs("split", "log.csv", "--cut", "4", "--train-out", paths[0], "--test-out", paths[1])
    for loaded, expected in zip(load_train_test(*paths), pr.split(log, cut=4), strict=True):
        assert list_events(loaded) == list_events(expected)


def test_event_column_without_a_header(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("1,22,2520377,pv,1511544070\n1,23,2520771,buy,1511561733\n")
    data = pr.load(path)
    assert get_values(data, data.target_matrix) == {("1", "23"): 1}
    assert data.schema.has_timestamps


@pytest.mark.parametrize(
    ("headers", "has_sessions"),
    [
        (["session"], True),
        (["Visit ID"], True),
        (["ga_session_id"], True),
        (["user_session"], True),
        (["visitorid"], False),
        (["session_id", "user_id"], False),
        (["ga_session_id", "user_pseudo_id"], False),
    ],
)
def test_session_headers(headers, has_sessions):
    schema = pr.load(pd.DataFrame(dict.fromkeys([*headers, "item"], (1, 2)))).schema
    assert (schema.columns["user"], schema.has_sessions) == (headers[-1], has_sessions)
