import numpy as np
import pytest
from scipy import sparse

from prefs_recs.embedding.corpus import sample_sentences


def test_expected_token_count_equals_weight():
    weights = np.tile([0.25, 0.5, 1, 1.25, 3], 8)
    profiles = sparse.csr_array(np.tile(weights, (4000, 1)))
    tokens = sample_sentences(profiles, 0.5, 40, np.random.default_rng(0)).tokens
    np.testing.assert_allclose(np.bincount(tokens) / 4000, weights, atol=0.03)


@pytest.mark.parametrize("profile_length", [60, 5000])
@pytest.mark.parametrize("dropout", [0, 0.25, 0.5, 0.9])
def test_dropout_and_window_determine_mean_sentence_length(profile_length, dropout):
    window = 80
    profiles = sparse.csr_array(np.ones((200, profile_length)))
    sentences = sample_sentences(profiles, dropout, window, np.random.default_rng(0))
    assert len(sentences.tokens) == profiles.nnz
    expected_length = (1 - dropout) * min(profile_length, window)
    assert sentences.lengths.mean() == pytest.approx(expected_length, rel=0.06)


def test_sentence_contains_distinct_entities_of_one_profile():
    disjoint_profiles = sparse.csr_array(np.kron(np.eye(5), np.full(60, 3.0)))
    tokens, lengths = sample_sentences(disjoint_profiles, 0.5, 40, np.random.default_rng(0))
    for sentence in np.split(tokens, np.cumsum(lengths)[:-1]):
        assert len(set(sentence)) == len(sentence)
        assert len(set(sentence // 60)) == 1
