import numpy as np
from scipy.sparse import csr_matrix

import prefs_recs as pr


def test_bpr_without_prior_matches_implicit(sample):
    from implicit.cpu.bpr import BayesianPersonalizedRanking

    model = pr.BPR(dim=8, epochs=5, learning_rate=0.05, l2=0.01, prior_power=0, threads=1)
    model.fit(sample)
    reference = BayesianPersonalizedRanking(
        8, 0.05, 0.01, iterations=5, num_threads=1, random_state=0
    )
    reference.fit(csr_matrix(sample.weights), show_progress=False)
    expected = reference.user_factors[:9] @ reference.item_factors.T
    np.testing.assert_allclose(model.score(np.arange(9)), expected, atol=1e-5)
