"""Inputs shared by the nnmf tests."""

import numpy as np

from nnmf.ratings import Ratings
from nnmf.schedule import build_schedule


def make_schedule(users, items, ratings, batch_size, holdout_fraction=0):
    """Build a schedule whose targets are the unstandardised `ratings`."""
    data = Ratings(np.array(users), np.array(items), np.array(ratings, dtype=np.float32))
    rng = np.random.default_rng(0)
    return build_schedule(data, lambda values: values, batch_size, holdout_fraction, rng, map)
