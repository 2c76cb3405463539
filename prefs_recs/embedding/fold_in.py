"""Fold-in: output embeddings for users who were not in the training data."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import iter_rows
from prefs_recs.data.interactions import Interactions
from prefs_recs.runtime.threads import limit_blas_threads

# Below 1 because trained embeddings are regularised, so their variance is an underestimate.
PRIOR_PRECISION = 0.5
LBFGS_OPTIONS = {"maxiter": 50, "ftol": 1e-5}


class _WhitenedSpace(NamedTuple):
    """Coordinates z in which the prior is a standard Gaussian: embedding = mean + basis @ z."""

    mean: np.ndarray
    basis: np.ndarray
    item_vectors: np.ndarray  # the item logits are item_vectors @ z + item_offsets
    item_offsets: np.ndarray


class FoldInSolver:
    """Computes the maximum a posteriori output embedding v of a user, with the network frozen.

    The likelihood of item i is proportional to exp(v · hidden[i] + offsets[i]). The prior on v is
    a Gaussian fitted to the trained users' embeddings.

    Attributes:
        outputs: Trained output embeddings, shape (users, dim).
        hidden: Hidden layer of each item's profile, shape (items, dim).
        offsets: Result of `compute_fold_in_offsets`, shape (items,).
    """

    def __init__(self, outputs: np.ndarray, hidden: np.ndarray, offsets: np.ndarray) -> None:
        self.outputs = outputs
        self.hidden = hidden
        self.offsets = offsets

    def __call__(self, profiles: sparse.csr_array) -> np.ndarray:
        """Return one embedding for each row of `profiles`, of shape (new users, items)."""
        space = self._whitened_space
        # NumPy and SciPy each load their own BLAS, and the two thread pools would contend.
        with limit_blas_threads(1):
            solutions = [self._solve_profile(*row) for row in iter_rows(profiles)]
        return space.mean + np.array(solutions, dtype=np.float32) @ space.basis.T

    @cached_property
    def _whitened_space(self) -> _WhitenedSpace:
        mean = self.outputs.mean(axis=0)
        centred = self.outputs - mean
        variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
        basis = axes * np.sqrt(variances.clip(0))
        return _WhitenedSpace(mean, basis, self.hidden @ basis, self.offsets + self.hidden @ mean)

    def _solve_profile(self, item_indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the whitened coordinates that minimise the negative log posterior."""
        from scipy.optimize import minimize

        space = self._whitened_space
        observed_sum = weights @ space.item_vectors[item_indices]
        total_weight = float(weights.sum())

        def compute_loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
            logits = space.item_vectors @ point.astype(np.float32) + space.item_offsets
            max_logit = float(logits.max())
            exponentials = np.exp(logits - max_logit)
            partition = float(exponentials.sum(dtype=float))
            data_loss = total_weight * (max_logit + np.log(partition)) - observed_sum @ point
            expected_sum = total_weight / partition * (exponentials @ space.item_vectors)
            penalty = PRIOR_PRECISION * point @ point / 2
            return data_loss + penalty, expected_sum - observed_sum + PRIOR_PRECISION * point

        origin = np.zeros(len(observed_sum))
        return minimize(
            compute_loss_and_gradient, origin, jac=True, method="L-BFGS-B", options=LBFGS_OPTIONS
        ).x


def compute_fold_in_offsets(data: Interactions, log_partitions: np.ndarray) -> np.ndarray:
    """Return each item's logit offset: the log of its total weight minus its log partition.

    The offset follows from the softmax distributing an item's total weight over the users.
    """
    return np.log(data.weights.sum(axis=0) + np.float32(1e-6)) - log_partitions
