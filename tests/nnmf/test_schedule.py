import numpy as np
import pytest

import nnmf
from tests.nnmf.helpers import make_schedule

N_RATINGS = 250_000  # enough for two item strata


@pytest.fixture(scope="module")
def pairs():
    rng = np.random.default_rng(0)
    return rng.integers(3000, size=N_RATINGS), rng.integers(500, size=N_RATINGS)


@pytest.fixture(scope="module")
def schedule(pairs):
    """Return a schedule in which each target is the index of its rating."""
    return make_schedule(*pairs, np.arange(N_RATINGS), batch_size=2000, holdout_fraction=0.02)


def test_batches_of_parallel_step_have_disjoint_users_and_items(schedule):
    for step in schedule.steps:
        assert len(step) == 2
        assert not np.intersect1d(step[0].users, step[1].users).size
        assert not np.intersect1d(step[0].items, step[1].items).size


def test_each_rating_is_in_exactly_one_batch(pairs, schedule):
    users, items = pairs
    batches = [batch for step in schedule.steps for batch in step] + schedule.holdout_batches
    assert sorted(np.concatenate([batch.targets for batch in batches])) == list(range(N_RATINGS))
    for batch in batches:
        indices = batch.targets.astype(int)
        np.testing.assert_array_equal(np.repeat(batch.users, np.diff(batch.indptr)), users[indices])
        np.testing.assert_array_equal(batch.items[batch.columns], items[indices])


def test_fit_is_independent_of_thread_count(pairs):
    users, items = pairs
    serial, parallel = (
        nnmf.BiasedMF(dim=4, epochs=1, cooldown_epochs=1, threads=n).fit(users, items, users % 5)
        for n in (1, 2)
    )
    np.testing.assert_array_equal(serial.user_rows, parallel.user_rows)
