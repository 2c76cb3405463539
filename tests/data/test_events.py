"""Netting of returns against purchases."""

from collections import defaultdict

import numpy as np
import pytest

from prefs_recs.data.events import Events
from prefs_recs.data.netting import apply_returns


def make_events(users, items, times, quantities):
    return Events(
        np.array(users, np.int32),
        np.array(items, np.int32),
        np.ones(len(users), np.float32),
        np.array(times, np.int64),
        quantities=np.array(quantities, np.float32),
    )


def list_rows(events):
    columns = (events.users, events.items, events.times, events.quantities)
    return list(zip(*(column.tolist() for column in columns), strict=True))


def net_quantities_naively(rows):
    purchases_by_pair = defaultdict(list)
    for user, item, time, quantity in sorted(rows, key=lambda row: (row[2], row[3] < 0)):
        purchases = purchases_by_pair[user, item]
        if quantity > 0:
            purchases.append([user, item, time, quantity])
        while quantity < 0 and purchases:
            returned_quantity = min(-quantity, purchases[-1][3])
            purchases[-1][3] -= returned_quantity
            quantity += returned_quantity
            if purchases[-1][3] == 0:
                purchases.pop()
    return [tuple(row) for pair in sorted(purchases_by_pair) for row in purchases_by_pair[pair]]


@pytest.mark.parametrize("seed", range(10))
def test_returns_match_naive_netting(seed):
    rng = np.random.default_rng(seed)
    users, items = rng.integers(4, size=(2, 200))
    quantities = rng.choice([1, 2, 5, 0.5, -1, -2, -6, -0.5], 200)
    events = make_events(users, items, rng.integers(30, size=200), quantities)
    assert list_rows(apply_returns(events)) == net_quantities_naively(list_rows(events))


@pytest.mark.parametrize(
    ("quantities", "expected_times"),
    [
        ([100, -1], [0]),
        ([100, -1, -99], []),
        ([0.1, 0.2, -0.3], []),
        ([-5, 1], [1]),
        ([np.nan, np.nan, -100], [0]),  # an unknown quantity: one return cancels one purchase
    ],
)
def test_only_a_full_return_cancels_a_purchase(quantities, expected_times):
    zeros = [0] * len(quantities)
    events = make_events(zeros, zeros, range(len(quantities)), quantities)
    assert apply_returns(events).times.tolist() == expected_times


def test_concatenation_fills_optional_columns_and_drops_partial_times():
    untimed = Events(np.array([1], np.int32), np.array([1], np.int32), np.ones(1, np.float32))
    events = Events.concatenate([make_events([0], [0], [5], [2]), untimed])
    assert events.times is None
    np.testing.assert_array_equal(events.quantities, [2, np.nan])
