import numpy as np
import pytest
from scipy import sparse

from prefs_recs.retrieval import sparse_matmul
from prefs_recs.retrieval.sparse_matmul import SparseMultiplier, multiply_to_dense


@pytest.mark.parametrize("density", [0.002, 0.05, 0.3])
def test_sparse_products_match_scipy(density, monkeypatch):
    monkeypatch.setattr(sparse_matmul, "MAX_TERMS_PER_BLOCK", 500)
    left = sparse.random_array((40, 200), density=density, format="csr", dtype="f4", rng=0)
    right = sparse.random_array((200, 90), density=density, format="csr", dtype="f4", rng=1)
    expected = (left @ right).toarray()
    np.testing.assert_allclose(multiply_to_dense(left, right), expected, rtol=1e-5)
    np.testing.assert_allclose(SparseMultiplier(right).multiply_dense(left), expected, rtol=1e-5)
