"""A reference implementation of top-k selection."""

import numpy as np


def assert_matches_stable_sort(top, scores, k):
    """Assert that `top` is the first k results of a stable descending sort of each row."""
    order = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    expected_scores = np.take_along_axis(scores, order, axis=1)
    np.testing.assert_array_equal(top.indices, np.where(expected_scores > -np.inf, order, -1))
    np.testing.assert_array_equal(top.scores, expected_scores)
