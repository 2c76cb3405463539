"""Generated data that tests of several packages use."""

import numpy as np
import pandas as pd

SHOP_START_DATE = pd.Timestamp("2024-01-01")
SHOP_CUT_DATE = "2024-04-01"


def make_shop_log(seed=0, n_users=150):
    """Return 100 days of orders, with two user clusters, seasonal items and repeat purchases."""
    rng = np.random.default_rng(seed)
    items = np.arange(120)
    rows = []
    for user in range(n_users):
        repeated_item = rng.integers(60) * 2 + user % 2
        cluster_weights = np.where(items % 2 == user % 2, 1, 0.1)
        for day in rng.choice(100, 6, replace=False):
            weights = np.exp(-(((items - day) / 15) ** 2)) * cluster_weights + 0.01
            sampled_items = rng.choice(items, 3, replace=False, p=weights / weights.sum())
            date = SHOP_START_DATE + pd.Timedelta(days=day)
            rows += [(f"u{user}", item, date) for item in (repeated_item, *sampled_items)]
    return pd.DataFrame(rows, columns=["user", "item", "date"])


def make_clickstream(seed=0, n_users=200):
    """Return 30 days of views, of which some lead to a cart event and a purchase within days."""
    rng = np.random.default_rng(seed)
    rows = []
    for user in range(n_users):
        for item in rng.choice(40, 14) * 2 + user % 2:
            time = SHOP_START_DATE + pd.Timedelta(minutes=rng.integers(30 * 1440))
            rows.append((f"u{user}", item, "view", time))
            is_in_cart = rng.random() < 0.3
            if is_in_cart:
                rows.append((f"u{user}", item, "add_to_cart", time + pd.Timedelta(minutes=5)))
            if rng.random() < (0.7 if is_in_cart else 0.1):
                delay = pd.Timedelta(hours=rng.integers(1, 96))
                rows.append((f"u{user}", item, "purchase", time + delay))
    events = pd.DataFrame(rows, columns=["user", "item", "event", "time"])
    return events[events["time"] < SHOP_START_DATE + pd.Timedelta(days=30)]
