"""The holdout of the proxy model."""

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.calibration.proxy import create_proxy


@pytest.mark.parametrize(("total_hours", "expected_hours"), [(200, 24), (400, 48), (60, 6)])
def test_validation_window_is_rounded_to_whole_days(total_hours, expected_hours):
    hours = np.arange(total_hours)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, unit="h")
    data = pr.load(pd.DataFrame({"user": hours % 7, "item": hours, "time": times}))
    proxy = create_proxy(data, lambda train: pr.Popularity().fit(train).create_scorer(), 0, "time")
    assert len(proxy.validation) == expected_hours
