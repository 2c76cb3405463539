"""Small logs with sessions and with event types."""

import numpy as np
import pandas as pd


def make_session_log(session_count=120):
    """Return sessions of 2 to 8 clicks, each within a group of 5 items."""
    rng = np.random.default_rng(0)
    start_time = pd.Timestamp("2024-01-01")
    rows = [
        (session, session % 6 * 5 + item, start_time + pd.Timedelta(hours=session, minutes=step))
        for session in range(session_count)
        for step, item in enumerate(rng.integers(5, size=rng.integers(2, 9)))
    ]
    return pd.DataFrame(rows, columns=["session_id", "item", "timestamp"])


def make_clickstream(row_count=1500):
    """Return random views, cart additions and purchases, with orders, prices and quantities."""
    rng = np.random.default_rng(0)
    items = rng.integers(40, size=row_count)
    return pd.DataFrame(
        {
            "user": rng.integers(40, size=row_count),
            "item": items,
            "event": rng.choice(["view", "cart", "purchase"], row_count, p=[0.6, 0.2, 0.2]),
            "timestamp": pd.date_range("2024-01-01", periods=row_count, freq="h"),
            "order_id": np.arange(row_count),
            "quantity": rng.integers(1, 4, size=row_count),
            "price": items + 0.5,
        }
    )
