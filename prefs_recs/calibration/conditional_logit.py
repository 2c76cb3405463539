"""Conditional logistic regression: a linear softmax within each group of candidates."""

import numpy as np
from scipy import sparse

MAX_NEWTON_STEPS = 30
MIN_LOGIT = -30  # Smaller probabilities give subnormal float32 products, which are very slow.
MIN_LOSS_DECREASE = 0.01  # in units of the log-likelihood


def fit_conditional_logit(
    features: np.ndarray,
    groups: np.ndarray,
    is_target: np.ndarray,
    prior: np.ndarray,
    l2: np.ndarray,
) -> np.ndarray:
    """Return the w that minimises the cross-entropy + Σ l2 / 2 × (w - prior)², by Newton's method.

    Each group that has a target counts once, and its targets share that weight equally.

    Args:
        features: A candidates × features matrix.
        groups: The group of each candidate.
    """
    target_counts = np.bincount(groups, is_target)[groups]
    order = np.flatnonzero(target_counts)
    order = order[np.argsort(groups[order], kind="stable")]
    features, labels = features[order], is_target[order] / target_counts[order]
    result, is_used = prior.astype(float), features.any(axis=0)
    features, prior, l2 = features.compress(is_used, axis=1), prior[is_used], l2[is_used]
    _, starts, groups = np.unique(groups[order], return_index=True, return_inverse=True)
    label_sum, indptr = labels.astype(features.dtype) @ features, np.append(starts, len(order))

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = (features @ weights.astype(features.dtype)).astype(float)
        logits -= np.maximum.reduceat(logits, starts)[groups]
        odds = np.exp(np.maximum(logits, MIN_LOGIT))
        totals = np.add.reduceat(odds, starts)
        loss = np.log(totals).sum() - labels @ logits + l2 @ np.square(weights - prior) / 2
        return float(loss), (odds / totals[groups]).astype(features.dtype)

    weights = prior.astype(float)
    loss, probabilities = compute_loss(weights)
    for _ in range(MAX_NEWTON_STEPS):
        group_means = sparse.csr_array((probabilities, np.arange(len(order)), indptr)) @ features
        gradient = group_means.sum(axis=0, dtype=float) - label_sum + l2 * (weights - prior)
        scaled = (features - group_means[groups]) * np.sqrt(probabilities)[:, None]
        step = np.linalg.solve(scaled.T @ scaled + np.diag(l2), gradient)
        if step @ gradient / 2 < MIN_LOSS_DECREASE:
            break
        # Halve the step until the loss does not rise. At worst the step underflows to 0.
        while (trial := compute_loss(weights - step))[0] > loss:
            step /= 2
        weights, (loss, probabilities) = weights - step, trial
    result[is_used] = weights
    return result
