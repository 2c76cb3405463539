"""Conditional logistic regression."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from prefs_recs.calibration.conditional_logit import fit_conditional_logit


def test_weights_minimise_the_naive_loss():
    rng = np.random.default_rng(0)
    features, groups = rng.normal(size=(400, 3)), rng.integers(40, size=400)
    is_target = features @ [2, -1, 0] + rng.gumbel(size=400) > 3.5
    prior = np.array([-4, 4, 1])

    def compute_loss(weights):
        loss = 0.25 * np.square(weights - prior).sum()
        for group in np.unique(groups[is_target]):
            rows = groups == group
            loss -= log_softmax(features[rows] @ weights)[is_target[rows]].mean()
        return loss

    weights = fit_conditional_logit(features, groups, is_target, prior, l2=np.full(3, 0.5))
    assert compute_loss(weights) < minimize(compute_loss, prior).fun + 0.02
