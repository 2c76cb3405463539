"""Wrongly dated events must not define the end of the data, for splits or for the trend."""

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.data.splits import infer_split_method
from prefs_recs.data.times import find_end_time, find_start_time
from tests.helpers import SHOP_CUT_DATE, make_shop_log

DAY = 86_400
YEAR = 365 * DAY


@pytest.fixture(scope="module")
def log():
    return make_shop_log()


def add_event(log, date):
    return pd.concat([log, pd.DataFrame({"user": ["u0"], "item": 0, "date": pd.Timestamp(date)})])


@pytest.mark.parametrize("event_count", [1, 10, 100, 1000, 100_000])
@pytest.mark.parametrize("resolution", [1, DAY])
def test_end_time_of_a_steady_log_is_its_latest_time(event_count, resolution):
    times = np.random.default_rng(0).integers(YEAR, size=event_count) // resolution * resolution
    assert (find_start_time(times), find_end_time(times)) == (times.min(), times.max())


@pytest.mark.parametrize("event_count", [50, 5000, 500_000])
@pytest.mark.parametrize("days_ahead", [200, 30_000])
def test_one_future_event_does_not_move_the_end_time(event_count, days_ahead):
    times = np.random.default_rng(0).integers(YEAR, size=event_count)
    assert find_end_time(np.append(times, YEAR + days_ahead * DAY)) == times.max()


def test_one_event_weeks_ahead_does_not_move_the_end_time_of_a_long_log():
    times = np.random.default_rng(0).integers(10 * YEAR, size=500_000)
    assert find_end_time(np.append(times, 10 * YEAR + 30 * DAY)) == times.max()


def test_hundreds_of_scattered_future_events_barely_move_the_end_time():
    rng = np.random.default_rng(0)
    times = np.append(rng.integers(YEAR, size=400_000), YEAR + rng.integers(60 * DAY, size=200))
    assert find_end_time(times) < YEAR + 2 * DAY


def test_end_time_follows_activity_that_resumes_after_a_pause():
    rng = np.random.default_rng(0)
    resumed_times = YEAR + 60 * DAY + rng.integers(4 * DAY, size=100)
    times = np.append(rng.integers(YEAR, size=10_000), resumed_times)
    assert find_end_time(times) == resumed_times.max()


def test_future_event_does_not_change_rolling_windows(log):
    def list_training_sizes(rows):
        return [len(train) for train, _ in pr.folds(rows, cut=SHOP_CUT_DATE, folds=3)]

    assert list_training_sizes(add_event(log, "2099-01-01")) == list_training_sizes(log)


def test_given_split_with_wrong_dates_is_still_a_time_split(log):
    is_test = log["date"] >= SHOP_CUT_DATE
    train = pr.load(add_event(log[~is_test], "2099-01-01"))
    test = pr.load(add_event(log[is_test], "1990-01-01"))
    assert infer_split_method(train, test) == "time"


@pytest.mark.parametrize("date", ["2024-05-10", "2099-01-01"])
@pytest.mark.parametrize("is_update", [False, True])
def test_future_event_barely_changes_recommendations(log, date, is_update):
    model = pr.EASE(half_life="7d").fit(log)
    expected = model.recommend(n=1)["item"]
    if is_update:
        model.update(add_event(log[:0], date))
    else:
        model.fit(add_event(log, date))
    assert (model.recommend(n=1)["item"] == expected).mean() > 0.9
