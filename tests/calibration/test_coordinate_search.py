import numpy as np
import pytest

from prefs_recs.calibration.coordinate_search import run_coordinate_search


@pytest.mark.parametrize(("min_z_score", "expected"), [(1, 2), (2.24, 1), (4, 0)])
def test_search_stops_at_the_first_gain_below_min_z_score(min_z_score, expected):
    noise = np.tile([1.0, -1.0], 50)  # each step's gain has a standard error of 0.1
    mean_values = [0, 0.3, 0.45, 0.5]

    def evaluate_params(params):
        return mean_values[params["step"]] + params["step"] * noise

    params = run_coordinate_search(evaluate_params, {"step": 0}, {"step": range(4)}, min_z_score)
    assert params == {"step": expected}
