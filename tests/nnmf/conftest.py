import numpy as np
import pytest

from prefs_recs.data.synthetic import generate_ratings


@pytest.fixture(scope="session")
def rating_split():
    """Return a random 90/10 split, as two tuples of (users, items, ratings)."""
    users, items, ratings, _ = generate_ratings(500, 120, 11_000, n_clusters=4)
    is_test = np.random.default_rng(0).random(len(users)) < 0.1
    return [(users[mask], items[mask], ratings[mask]) for mask in (~is_test, is_test)]
