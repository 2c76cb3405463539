import numpy as np
from scipy import sparse

from prefs_recs.embedding.log_partition import compute_log_partition
from prefs_recs.embedding.network import NetworkWeights
from prefs_recs.runtime.device import Device


def test_sampled_log_partition_is_close_and_counts_profile_entities_once():
    rng = np.random.default_rng(0)
    outputs = rng.standard_normal((5000, 8), np.float32)
    network = NetworkWeights(outputs, outputs, rng.standard_normal(5000, np.float32))
    profiles = sparse.random_array((30, 5000), density=0.3, format="csr", dtype="f4", rng=0)
    hidden = rng.standard_normal((30, 8), np.float32) / 4
    expected = np.log(np.exp(hidden @ outputs.T + network.biases).sum(axis=1))

    exact = compute_log_partition(network, hidden, profiles, Device())
    sampled = compute_log_partition(network, hidden, profiles, Device(), sample_size=1000)
    np.testing.assert_allclose(exact, expected, rtol=1e-5)
    np.testing.assert_allclose(sampled, expected, atol=0.08)
