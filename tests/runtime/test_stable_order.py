import numpy as np
import pytest

from prefs_recs.runtime import arrays


@pytest.mark.parametrize("min_parallel_size", [10, 10**6])
def test_stable_order_matches_numpy_on_one_or_two_threads(min_parallel_size, monkeypatch):
    monkeypatch.setattr(arrays, "MIN_PARALLEL_SORT_SIZE", min_parallel_size)
    keys = np.random.default_rng(0).integers(50, size=1001)
    np.testing.assert_array_equal(
        arrays.compute_stable_order(keys.copy()), np.argsort(keys, kind="stable")
    )
