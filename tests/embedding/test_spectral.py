"""Spectral embeddings."""

import numpy as np
from scipy import sparse

from prefs_recs.embedding.spectral import compute_spectral_embedding, create_spectral_weights


def test_embedding_matches_the_dense_svd_of_a_clustered_graph():
    rng = np.random.default_rng(0)
    is_same_cluster = np.arange(300)[:, None] % 3 == np.arange(90) % 3
    graph = (rng.random((300, 90)) < np.where(is_same_cluster, 0.6, 0.03)).astype(np.float32)
    normalised = graph / np.sqrt(np.outer(graph.sum(axis=1), graph.sum(axis=0)))
    _, expected_values, expected_vectors = np.linalg.svd(normalised)
    vectors, values = compute_spectral_embedding(sparse.csr_array(graph), dim=3, seed=0)
    np.testing.assert_allclose(values, expected_values[:3], rtol=1e-3)
    np.testing.assert_allclose(np.abs(expected_vectors[:3] @ vectors), np.eye(3), atol=0.01)


def test_rank_deficient_graph_with_an_empty_column_gives_finite_vectors():
    graph = sparse.csr_array(np.float32([[1, 1, 0], [1, 1, 0]]))
    vectors, values = compute_spectral_embedding(graph, dim=8, seed=0)
    np.testing.assert_allclose(values, [1, 0], atol=1e-6)
    np.testing.assert_allclose(np.abs(vectors[:, 0]), [0.5**0.5, 0.5**0.5, 0], atol=1e-6)


def test_initial_weights_separate_clusters_and_have_unit_scale():
    rng = np.random.default_rng(0)
    is_same_cluster = np.arange(300)[:, None] % 3 == np.arange(90) % 3
    graph = (rng.random((300, 90)) < np.where(is_same_cluster, 0.6, 0.03)).astype(np.float32)
    weights = create_spectral_weights(sparse.csr_array(graph), dim=2, seed=0)
    dots = weights @ weights.T
    assert np.array_equal(dots > 0, is_same_cluster[:90])
    np.testing.assert_allclose(weights.std(), 1, atol=0.05)


def test_initial_weights_have_full_rank_beyond_the_rank_of_the_data():
    weights = create_spectral_weights(sparse.csr_array(np.ones((1, 20), np.float32)), 8, seed=0)
    assert np.linalg.matrix_rank(weights) == 8
