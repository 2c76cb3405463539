import numpy as np
import pytest
from scipy import sparse

from prefs_recs.embedding import gensim_engine
from prefs_recs.embedding.network import TrainingConfig
from prefs_recs.runtime.device import Device


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_each_token_is_trained_once_per_epoch_with_linear_rate_decay(threads, monkeypatch):
    from gensim.models import Word2Vec

    calls = []
    original_train = Word2Vec.train

    def record_train_call(model, **options):
        token_count, _ = original_train(model, **options)
        calls.append((options["start_alpha"], options["end_alpha"], token_count))

    monkeypatch.setattr(Word2Vec, "train", record_train_call)
    profiles = sparse.csr_array(np.ones((900, 40), dtype=np.float32))
    config = TrainingConfig(
        "gensim", dim=4, epochs=20, dropout=0.5, negatives=1, learning_rate=0.02, window=10
    )
    gensim_engine.train(profiles, config, Device(threads=threads))
    start_rates, end_rates, token_counts = zip(*calls, strict=True)
    # gensim truncates the last sentence of each batch.
    assert 0.998 * profiles.nnz < min(token_counts) <= max(token_counts) <= profiles.nnz
    np.testing.assert_allclose([start_rates, end_rates], [np.linspace(0.0195, 0.0005, 20)] * 2)


@pytest.mark.parametrize("threads", [1, 2])
def test_profile_longer_than_gensim_sentence_limit_is_not_truncated(threads):
    profiles = sparse.csr_array(np.ones((4, 12_000), dtype=np.float32))
    config = TrainingConfig(
        "gensim", dim=4, epochs=1, dropout=0.5, negatives=1, learning_rate=0.01, window=80
    )
    network = gensim_engine.train(profiles, config, Device(threads=threads))
    assert network.outputs.any(axis=1).all()


def test_weight_decay_preserves_means_and_moves_the_layers_together():
    rng = np.random.default_rng(0)
    inputs, outputs = (rng.normal(mean, std, (700, 5)) for mean, std in ((1, 3), (-2, 0.5)))
    centred_inputs, centred_outputs = inputs - inputs.mean(0), outputs - outputs.mean(0)
    ratio = centred_inputs.std() / centred_outputs.std()
    difference = centred_inputs / ratio - centred_outputs
    shrunk_inputs = np.exp(-0.1) * (centred_inputs - (1 - np.exp(-0.1)) * ratio * difference)
    shrunk_outputs = np.exp(-0.1) * (centred_outputs + (1 - np.exp(-0.2)) * difference)
    expected = [inputs.mean(0) + shrunk_inputs, outputs.mean(0) + shrunk_outputs]
    layers = [inputs.astype(np.float32), outputs.astype(np.float32)]
    gensim_engine._apply_weight_decay(*layers, 0.1)
    np.testing.assert_allclose(layers, expected, atol=1e-4)
