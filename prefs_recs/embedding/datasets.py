"""Training datasets for the exact engine, which consumes batches of contexts and targets."""

from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import replace_values
from prefs_recs.embedding.network import (
    EPSILON,
    TrainingConfig,
    apply_activity_weighting,
    compute_size_scales,
    drop_feature_columns,
)
from prefs_recs.runtime.arrays import Array
from prefs_recs.runtime.device import Device
from prefs_recs.runtime.sparse_rows import SparseRows

FEATURE_TERM_DROPOUT = 0.3
BIAS_SMOOTHING = np.float32(1e-3)  # keeps the bias of an entity with no weight finite


class TrainingBatch(NamedTuple):
    """Sparse matrices on the device, with one row per training example.

    Attributes:
        contexts: Shape (examples, inputs). The hidden layer is `contexts @ input_embeddings`.
        targets: Loss weights, shape (examples, entities). A stored entry, even a 0, is never
            sampled as a negative.
        excluded_items: Entities that are left out of each example's softmax.
    """

    contexts: SparseRows
    targets: SparseRows
    excluded_items: SparseRows | None = None


class TrainingDataset(Protocol):
    input_count: int  # rows of the input embedding matrix
    biases: np.ndarray  # fixed logit bias of each entity
    example_indices: np.ndarray  # valid `examples` for `sample_batch`

    def sample_batch(self, examples: Array, seeds: Array) -> TrainingBatch:
        """Both arguments are on the device. `seeds` has a random uint32 for each example."""


class MaskedProfileDataset:
    """A dataset in which an input dropout mask splits each profile into a context and targets.

    Feature terms can be in a context, but are never targets.
    """

    def __init__(self, profiles: sparse.csr_array, config: TrainingConfig, device: Device) -> None:
        self._config = config
        self._size_scales = device.upload(compute_size_scales(profiles, config.size_power))
        self.input_count = profiles.shape[1]

        targets = drop_feature_columns(profiles, config.n_feature_terms)
        totals = targets.sum(axis=0) + BIAS_SMOOTHING
        self.biases = np.log(totals / totals.mean()) if config.biases else np.zeros_like(totals)
        self.example_indices = np.flatnonzero(np.diff(targets.indptr) > 1)
        if not config.weighted_targets:
            targets = replace_values(targets, np.ones_like(targets.data))
        contexts = apply_activity_weighting(profiles, config.activity_power)
        self._targets = device.upload_sparse(targets)
        self._contexts = self._targets if contexts is targets else device.upload_sparse(contexts)

    def sample_batch(self, examples: Array, seeds: Array) -> TrainingBatch:
        targets = self._targets.take_rows(examples)
        is_shared = self._contexts is self._targets
        contexts = targets if is_shared else self._contexts.take_rows(examples)
        is_kept = is_in_context = sample_keep_mask(targets, self._config.dropout, seeds)
        if self._config.n_feature_terms:
            draws = draw_uniform(seeds.take(contexts.rows), contexts.columns)
            is_in_context = draws >= FEATURE_TERM_DROPOUT
            is_in_context[contexts.columns < len(self.biases)] = is_kept
        contexts = contexts.filter_entries(is_in_context)
        row_factors = self._size_scales.take(examples) / (contexts.sum_rows() + EPSILON)
        # Multiplying by a random mask is faster than np.where, which branches on each element.
        loss_weights = targets.values - (1 - self._config.kept_weight) * (is_kept * targets.values)
        return TrainingBatch(contexts.scale_rows(row_factors), targets.replace_values(loss_weights))


def draw_uniform(seeds: Array, counters: Array) -> Array:
    """Return a float32 in [0, 1] for each broadcast pair of a uint32 seed and an integer.

    NumPy's and CuPy's generators give different streams. This counter-based one, SplitMix with the
    MurmurHash3 finaliser, gives the same batches on every device and for every chunk size.
    """
    bits = seeds + counters.astype(np.uint32) * np.uint32(0x9E3779B9)
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits ^= bits >> np.uint32(shift)
        bits *= np.uint32(multiplier)
    return bits.astype(np.float32) * np.float32(2**-32)


def sample_keep_mask(profiles: SparseRows, dropout: float, seeds: Array) -> Array:
    """Return a mask over the stored entries that is true for those that stay in the context.

    Each profile must have two or more entries. At least one is kept and at least one is dropped.
    """
    keep_mask = draw_uniform(seeds.take(profiles.rows), profiles.columns) >= dropout
    kept_counts = profiles.replace_values(keep_mask.astype(float)).sum_rows()
    lengths = np.diff(profiles.indptr)
    random_entries = profiles.indptr[:-1] + seeds % lengths
    keep_mask[random_entries] ^= (kept_counts == 0) | (kept_counts == lengths)
    return keep_mask
