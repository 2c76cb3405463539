import numpy as np
import pytest

import prefs_recs as pr
from prefs_recs.testing import make_two_cluster_ratings

USER_COUNT, ITEM_COUNT = 30, 20


@pytest.mark.parametrize(
    ("alpha", "beta", "neighbours"), [(1, 0, 50), (0.6, 0.4, 50), (0.8, 0.7, 5)]
)
def test_rp3beta_scores_match_reference_implementation(alpha, beta, neighbours):
    ratings = make_two_cluster_ratings(USER_COUNT, ITEM_COUNT)
    ratings["rating"] = np.random.default_rng(0).uniform(1, 5, len(ratings))
    model = pr.RP3Beta(alpha=alpha, beta=beta, neighbours=neighbours).fit(ratings)
    weights = model.data.weights.toarray().astype(float)
    similarities = np.zeros((ITEM_COUNT, ITEM_COUNT))
    for source, target, user in np.ndindex(ITEM_COUNT, ITEM_COUNT, USER_COUNT):
        if source != target and weights[user, source] and weights[user, target]:
            source_to_user = weights[user, source] / weights[:, source].sum()
            user_to_target = weights[user, target] / weights[user].sum()
            penalty = np.count_nonzero(weights[:, target]) ** beta
            similarities[source, target] += (source_to_user * user_to_target) ** alpha / penalty
    np.put_along_axis(similarities, np.argsort(-similarities)[:, neighbours:], 0, axis=1)
    scores = model.score(np.arange(USER_COUNT))
    np.testing.assert_allclose(scores, weights @ similarities, rtol=1e-4)
