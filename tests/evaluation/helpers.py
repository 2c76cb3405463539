"""Data sets that are small enough to check their splits and metrics naively."""

import numpy as np
import pandas as pd

import prefs_recs as pr


def make_ratings(*rows):
    return pd.DataFrame(rows, columns=["user", "item", "rating"])


def fit_popularity_model():
    """Return a model that recommends a, b and c, in that order, to user u."""
    profiles = {"u": "z", "v0": "abc", "v1": "ab", "v2": "a"}
    rows = [(user, item, 3) for user, items in profiles.items() for item in items]
    return pr.Popularity().fit(make_ratings(*rows))


def make_typed_log(event_count=600, event_types=("view", "view", "cart", "purchase")):
    """Return random events of 30 users on 12 items, at distinct ordinal times."""
    rng = np.random.default_rng(0)
    columns = {
        "user": rng.integers(30, size=event_count).astype(str),
        "item": rng.integers(12, size=event_count).astype(str),
        "event": rng.choice(event_types, event_count),
        "time": np.arange(event_count),
    }
    return pd.DataFrame(columns)


def list_events(data):
    """Return the sorted (user, item, event type, time) of each event."""
    events = data.get_events()
    frame = data.to_frame(events)
    names = np.array(data.schema.event_types)[events.event_types].tolist()
    return sorted(zip(frame["user"], frame["item"], names, frame["time"], strict=True))
