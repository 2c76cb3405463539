"""Item priors of the PRIN model."""

import numpy as np
import pytest

import prefs_recs as pr
from prefs_recs.models.common import priors
from tests.model_helpers import make_continuous_ratings


@pytest.fixture(scope="module")
def data():
    return make_continuous_ratings()


def test_priors_equal_centralities_of_bipartite_graph(data):
    ratings = data.weights.toarray().astype(float)
    n_users, n_items = ratings.shape
    adjacency = np.block(
        [[np.zeros((n_users, n_users)), ratings], [ratings.T, np.zeros((n_items, n_items))]]
    )
    identity, ones = np.eye(len(adjacency)), np.ones(len(adjacency))
    eigenvalues, eigenvectors = np.linalg.eigh(adjacency)
    centralities = {
        "uniform": ones,
        "frequency": (adjacency > 0).sum(axis=0),
        "rating-sum": adjacency.sum(axis=0),
        "pagerank": np.linalg.solve(identity - 0.85 * adjacency / adjacency.sum(axis=0), ones),
        "katz": np.linalg.solve(identity - 0.5 / eigenvalues[-1] * adjacency, ones) - 1,
        "hits": np.abs(eigenvectors[:, -1]),
    }
    for name, centrality in centralities.items():
        expected = centrality[n_users:] / centrality[n_users:].sum()
        np.testing.assert_allclose(
            np.exp(priors.compute_log_prior(name, data)), expected, rtol=1e-5
        )


def test_custom_prior_affects_ranking_after_save_and_load(data):
    prior = dict.fromkeys(range(data.n_items), 1.0) | {5: 1e9}
    pr.PRIN(engine="exact", prior=prior).fit(data).save("model.prefs")
    assert set(pr.load_model("model.prefs").recommend(n=1, include_seen=True)["item"]) == {"5"}


def test_custom_prior_rejects_negative_weight(data):
    with pytest.raises(pr.PrefsError, match="must be finite"):
        pr.PRIN(prior={5: -1}).fit(data)
