"""The accuracy of `together` and of carts on Online Retail, and the cost of `together`."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

import prefs_recs as pr
from benchmarks.datasets import read_retail_lines
from benchmarks.measurement import measure_cpu_seconds

TEST_CUT = "2011-11-10"  # the method and its constants were chosen on earlier cuts
TEST_DURATION = pd.Timedelta(days=30)
LIST_LENGTH = 10
MIN_HIT_RATE = 0.675
SYNTHETIC_ORDER_COUNT = 1_000_000
SYNTHETIC_ITEM_COUNT = 100_000
WHOLESALE_LINE_COUNT = 10_000


def benchmark_together(report):
    training_lines, orders = split_orders(TEST_CUT)
    add_hit_rate_table(report, pr.make_model("prefs2vec").fit(pr.load(training_lines)), orders)
    add_duration_table(report)


def split_orders(cut):
    """Return the lines before `cut`, and the customer and the items of each later order."""
    lines = read_retail_lines()
    offsets = lines["InvoiceDate"] - pd.Timestamp(cut)
    is_training = offsets < pd.Timedelta(0)
    test_lines = lines[~is_training & (offsets < TEST_DURATION) & (lines["Quantity"] > 0)]
    orders = test_lines.groupby(["InvoiceNo", "CustomerID"])["StockCode"].unique()  # no guests
    return lines[is_training], orders.droplevel("InvoiceNo")


def add_hit_rate_table(report, model, orders):
    """Give part of each order. A hit is a top-10 list with another item of that order."""
    data, rng = model.data, np.random.default_rng(0)
    known_items, known_users = set(data.items.ids), set(data.users.ids)
    cases = [
        (user, rng.permutation([item for item in items if item in known_items]).tolist())
        for user, items in orders.items()
    ]
    cases = [(user, items) for user, items in cases if len(items) > 1]
    user_cases = [(user, items) for user, items in cases if user in known_users]

    def list_together(_, cart):
        return model.recommend_together(cart)["item"]

    counts = compute_hit_rates(cases, partial(list_by_counts, data, count_pairs(data)))
    together = compute_hit_rates(cases, list_together)
    cart_alone = compute_hit_rates(user_cases, lambda _, cart: model.recommend_for(cart)["item"])
    with_user = compute_hit_rates(
        user_cases, lambda user, cart: model.recommend_for(cart, user=user)["item"]
    )
    columns = {"One random item given": "metric", "Half of the order given": "metric"}
    one_item_title, half_title = columns
    table = report.add_table("hit-rates", {"Method": "text", "Orders": "count"} | columns)
    table.add_row("Summed co-occurrence counts", len(cases), *counts)
    table.add_row("`together`", len(cases), *together)
    table.check(half_title, at_least=counts[1])
    hit_rate = compute_expected_hit_rate(model, cases)
    table.add_row("`together`, averaged over every item of the order", len(cases), hit_rate, None)
    table.check(one_item_title, at_least=MIN_HIT_RATE)
    table.add_row("`recommend_for(cart)`", len(user_cases), *cart_alone)
    table.add_row("`recommend_for(cart, user=...)`", len(user_cases), *with_user)
    for title, baseline in zip(columns, cart_alone, strict=True):
        table.check(title, at_least=baseline)


def compute_hit_rates(cases, list_items):
    """Return the hit rates with the first item given, and with the first half given."""
    hits = [
        [
            not set(items[size:]).isdisjoint(list_items(user, items[:size]))
            for size in (1, len(items) // 2)
        ]
        for user, items in cases
    ]
    return np.mean(hits, axis=0).tolist()


def compute_expected_hit_rate(model, cases):
    """Return the hit rate for one item, without the noise of drawing that item."""
    lists = model.recommend_together().groupby("source")["item"].apply(set).to_dict()
    rates = [np.mean([not lists[item].isdisjoint(items) for item in items]) for _, items in cases]
    return float(np.mean(rates))


def count_pairs(data):
    """Return the number of known customers' orders with each pair of items."""
    lines = data.replace_event_log(data.get_event_log()).get_order_lines()  # better without guests
    matrix = sparse.csr_array((np.ones(len(lines.items), bool), (lines.orders, lines.items)))
    return (matrix.T.astype(np.float32) @ matrix).toarray()


def list_by_counts(data, pair_counts, _, cart):
    indices = data.items.get_indices(cart)
    scores = pair_counts[indices].sum(axis=0)
    scores[indices] = -np.inf
    return data.items[np.argpartition(-scores, LIST_LENGTH)[:LIST_LENGTH]]


def add_duration_table(report):
    """Time a million orders with Zipf-distributed items, one of which is a wholesale order."""
    rng = np.random.default_rng(0)
    sizes = rng.geometric(0.25, SYNTHETIC_ORDER_COUNT)
    sizes[0] = WHOLESALE_LINE_COUNT
    orders = np.repeat(np.arange(SYNTHETIC_ORDER_COUNT), sizes)
    items = (SYNTHETIC_ITEM_COUNT ** rng.random(len(orders))).astype(int)
    items[:WHOLESALE_LINE_COUNT] = np.arange(WHOLESALE_LINE_COUNT)
    columns = {"user": orders % 200_000, "item": items, "timestamp": 1_600_000_000 + 30 * orders}
    model = pr.make_model("popularity").fit(pd.DataFrame(columns | {"order_id": orders}))
    table = report.add_table("durations", {"Request": "text", "CPU time": "seconds"})
    for name, basket, call_count in (
        ("First request", [1], 1),
        ("The best-seller", [1], 100),
        ("The 1,000th item", [1000], 100),
        ("The 10 best-sellers", range(1, 11), 100),
        (f"All {model.data.n_items:,} items", None, 1),
    ):
        request = partial(model.recommend_together, basket)
        table.add_row(name, np.mean([measure_cpu_seconds(request) for _ in range(call_count)]))
