"""Conversion of ratings and counts to weights."""

import numpy as np

import prefs_recs as pr
from prefs_recs.testing import make_two_cluster_ratings


def test_weights_are_scale_invariant():
    ratings = make_two_cluster_ratings()
    scaled_ratings = ratings.assign(rating=ratings["rating"] * 100)
    data = pr.load(ratings)
    np.testing.assert_array_equal(data.weights.data, pr.load(scaled_ratings).weights.data)
    assert not data.count_like


def test_weights_compress_large_counts():
    play_counts = pr.load(make_two_cluster_ratings().head(5).assign(rating=[1, 2, 2, 10, 500_000]))
    expected = [0.5**0.2, 1, 1, 5**0.2, 5 + 5 * np.log(250_000**0.2 / 5)]
    np.testing.assert_allclose(play_counts.weights.data, expected, rtol=1e-6)
    assert play_counts.count_like
