import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.embedding import exact_engine
from prefs_recs.embedding.network import TrainingConfig
from prefs_recs.runtime.device import Device


def test_profile_of_12_000_entities_is_not_truncated():
    log = pd.DataFrame({"user": range(24_000), "item": np.repeat([0, 1], 12_000)})
    model = pr.PRIN(engine="exact", dim=4, prior="uniform").fit(log)
    first_item_scores, second_item_scores = model.score(np.arange(24_000)).T
    assert (first_item_scores > second_item_scores)[10_000:12_000].mean() > 0.99


@pytest.mark.parametrize("negatives", [0, 100])
def test_result_depends_on_seed_but_not_on_thread_count(sample, negatives):
    def fit_user_factors(seed, threads):
        model = pr.PRIN(engine="exact", epochs=3, negatives=negatives, seed=seed, threads=threads)
        return model.fit(sample).factors.user_factors

    expected = fit_user_factors(seed=0, threads=2)
    np.testing.assert_array_equal(fit_user_factors(seed=0, threads=2), expected)
    np.testing.assert_allclose(fit_user_factors(seed=0, threads=1), expected, atol=1e-3)
    assert not np.allclose(expected, fit_user_factors(seed=1, threads=2), atol=1e-3)


def test_spectral_initialisation_lowers_the_first_loss_with_feature_terms(sample):
    profiles = sample.weights.T.tocsr()

    def train_network(initialisation):
        config = TrainingConfig(
            "exact",
            16,
            1,
            0.5,
            0,
            0.01,
            batch_size=256,
            n_feature_terms=5,
            initialisation=initialisation,
        )
        return exact_engine.train(profiles, config, Device())

    network = train_network("spectral")
    assert (len(network.inputs), len(network.outputs)) == (sample.n_users, sample.n_users - 5)
    assert network.losses[0] < train_network("random").losses[0]
