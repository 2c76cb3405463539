"""Gradient checks of both softmax variants against finite differences."""

import numpy as np
import pytest
from scipy import sparse

from prefs_recs.embedding.datasets import MaskedProfileDataset
from prefs_recs.embedding.network import TrainingConfig
from prefs_recs.embedding.steps import iter_epoch_steps
from prefs_recs.runtime.device import Device

PROFILE_COUNT = 12
BATCH_SIZE = 6
ENTITY_COUNT = 12
DIM = 3


class GradientCheck:
    """The last step of an epoch with a small float64 network, and a reference for its loss."""

    def __init__(self, kept_weight, negatives, threads):
        self.kept_weight = kept_weight
        self.device = Device(threads=threads)
        rng = np.random.default_rng(1)
        shape = (PROFILE_COUNT, ENTITY_COUNT)
        weights = rng.uniform(0.2, 2, shape) * (rng.random(shape) < 0.45)
        weights[:, :2] = 1  # a profile needs at least two entities
        config = TrainingConfig(
            "exact", DIM, 1, 0.5, negatives, 1, batch_size=BATCH_SIZE, kept_weight=kept_weight
        )
        dataset = MaskedProfileDataset(sparse.csr_array(weights), config, self.device)
        *_, self.step = iter_epoch_steps(dataset, config, np.random.default_rng(2), self.device)
        self.weights = weights[np.random.default_rng(2).permutation(PROFILE_COUNT)[-BATCH_SIZE:]]
        self.is_kept = self.step.contexts.to_csr(ENTITY_COUNT).toarray() > 0
        self.inputs = rng.normal(size=(ENTITY_COUNT, DIM))
        self.outputs = rng.normal(size=(ENTITY_COUNT, DIM))
        self.biases = rng.normal(size=ENTITY_COUNT)

    def compute_reference_loss(self, partition_weights):
        """`partition_weights[p, e]` multiplies entity e in the partition function of profile p."""
        loss = 0
        for profile, (weights, is_kept) in enumerate(zip(self.weights, self.is_kept, strict=True)):
            hidden = weights[is_kept] @ self.inputs[is_kept] / weights[is_kept].sum()
            exponentials = np.exp(self.outputs @ hidden + self.biases)
            probabilities = exponentials / (exponentials @ partition_weights[profile])
            target_weights = weights * np.where(is_kept, self.kept_weight, 1)
            loss -= target_weights @ np.log(probabilities)
        return loss

    def assert_gradients_match(self, partition_weights):
        with self.device.open_thread_pool() as pool:
            loss, input_blocks, output_blocks = self.step.backward(
                self.inputs, self.outputs, self.biases, pool
            )
        assert loss == pytest.approx(self.compute_reference_loss(partition_weights))
        for layer, blocks in [(self.inputs, input_blocks), (self.outputs, output_blocks)]:
            analytic, numerical = np.zeros_like(layer), np.zeros_like(layer)
            for block in blocks:
                analytic[block.rows] = block.compute_gradient()
            for index in np.ndindex(layer.shape):
                for delta in (1e-6, -1e-6):
                    layer[index] += delta
                    numerical[index] += self.compute_reference_loss(partition_weights) / (2 * delta)
                    layer[index] -= delta
            np.testing.assert_allclose(analytic, numerical, atol=1e-6)


@pytest.mark.parametrize(("kept_weight", "threads"), [(0, 1), (0, 2), (0.5, 4)])
def test_full_softmax_gradients_match_finite_differences(kept_weight, threads):
    check = GradientCheck(kept_weight, negatives=0, threads=threads)
    check.assert_gradients_match(np.ones_like(check.weights))


@pytest.mark.parametrize("negatives", [5, 9])
def test_sampled_softmax_gradients_match_finite_differences(negatives):
    check = GradientCheck(kept_weight=0, negatives=negatives, threads=2)
    softmax = check.step.softmax
    # A target counts once, and any other sampled entity by its inverse sampling probability.
    partition_weights = np.zeros_like(check.weights)
    for shard, sampled_entities in zip(softmax.shards, softmax.negatives, strict=True):
        partition_weights[shard, sampled_entities] = ENTITY_COUNT / negatives
    partition_weights[check.weights > 0] = 1
    check.assert_gradients_match(partition_weights)
