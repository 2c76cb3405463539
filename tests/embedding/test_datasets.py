import numpy as np
import pytest
from scipy import sparse

from prefs_recs.embedding.datasets import draw_uniform, sample_keep_mask
from prefs_recs.runtime.device import Device


def draw_seeds(count):
    return np.random.default_rng(0).integers(2**32, size=count, dtype=np.uint32)


@pytest.mark.parametrize("dropout", [0.01, 0.99])
def test_mask_leaves_every_profile_a_context_and_a_target(dropout):
    profiles = Device().upload_sparse(sparse.csr_array(np.ones((500, 2))))
    keep_mask = sample_keep_mask(profiles, dropout, draw_seeds(500))
    assert (keep_mask.reshape(500, 2).sum(axis=1) == 1).all()


def test_mask_drops_entries_at_the_dropout_rate():
    profiles = Device().upload_sparse(sparse.csr_array(np.ones((1, 10_000))))
    keep_mask = sample_keep_mask(profiles, 0.7, draw_seeds(1))
    assert keep_mask.mean() == pytest.approx(0.3, abs=0.02)


def test_draws_are_uniform_and_uncorrelated_between_counters():
    draws = draw_uniform(draw_seeds(20_000)[:, None], np.arange(16))
    np.testing.assert_allclose(np.histogram(draws, 10, (0, 1))[0], draws.size / 10, rtol=0.02)
    np.testing.assert_allclose(np.corrcoef(draws.T), np.eye(16), atol=0.03)
