"""The log partition function of each profile's softmax, exact or estimated from a sample."""

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import get_row_indices
from prefs_recs.embedding.network import (
    NetworkWeights,
    compute_entry_dots,
    exponentiate_rows,
)
from prefs_recs.retrieval.topk import BLOCK_ELEMENTS
from prefs_recs.runtime.arrays import Array, make_slices, to_host
from prefs_recs.runtime.device import Device
from prefs_recs.runtime.progress import track_iterable

MAX_EXACT_PARTITION_USERS = 10_000  # above it, sampling saves over half of the time
MIN_BLOCK_ROWS = 64
MAX_BLOCK_ROWS = 4096
MASKED_LOGIT = -1e30  # finite, so that a fully masked row does not give NaN
MAX_LOGIT = 500  # its exponential fits in a float64


def compute_log_partition(
    network: NetworkWeights,
    hidden: np.ndarray,
    profiles: sparse.csr_array,
    device: Device,
    sample_size: int | None = None,
) -> np.ndarray:
    """Return log Σ exp(logit) over all entities, for each profile.

    Args:
        hidden: Hidden layers, shape (profiles, dim).
        profiles: Shape (profiles, entities), without feature columns.
        sample_size: If below the entity count, each profile's own entities are summed exactly, and
            the sum over the others is estimated from this many entities.
    """
    entity_count = len(network.outputs)
    sample_size = min(sample_size or entity_count, entity_count)
    is_sampled = sample_size < entity_count
    sample: slice | np.ndarray = slice(None)
    if is_sampled:
        # Stratify by bias, so that all activity levels are represented.
        ranks = ((np.arange(sample_size) + 0.5) * entity_count / sample_size).astype(int)
        sample = np.argsort(network.biases, kind="stable")[ranks]
    outputs = device.upload(network.outputs)
    sampled_outputs = outputs[sample]
    sampled_biases = device.upload(network.biases[sample])

    def compute_block(rows: slice) -> np.ndarray:
        block_hidden = device.upload(hidden[rows])
        logits = block_hidden @ sampled_outputs.T
        logits += sampled_biases
        if is_sampled:
            device.upload_sparse(profiles[rows][:, sample]).fill_entries(logits, MASKED_LOGIT)
        max_logits = exponentiate_rows(logits)
        log_sums = to_host(max_logits + np.log(logits.sum(axis=1)))
        if not is_sampled:
            return log_sums
        log_sums += np.float32(np.log(entity_count / sample_size))
        profile_log_sums = _compute_profile_log_sums(
            block_hidden, outputs, network.biases, profiles[rows], device
        )
        return np.logaddexp(log_sums, profile_log_sums)

    block_rows = device.get_rows_per_task(sample_size, BLOCK_ELEMENTS)
    blocks = make_slices(len(hidden), min(max(block_rows, MIN_BLOCK_ROWS), MAX_BLOCK_ROWS))
    with device.open_thread_pool() as pool:
        results = track_iterable(pool.map(compute_block, blocks), "Normalising", len(blocks))
        return np.concatenate(list(results))


def _compute_profile_log_sums(
    hidden: Array, outputs: Array, biases: np.ndarray, profiles: sparse.csr_array, device: Device
) -> np.ndarray:
    """Return log Σ exp(logit) over only the entities in each profile."""
    rows, entities = get_row_indices(profiles), profiles.indices
    dots = compute_entry_dots(hidden, device.upload(rows), outputs, device.upload(entities), device)
    logits = to_host(dots) + biases[entities]
    exponentials = np.exp(logits.clip(max=MAX_LOGIT), dtype=float)
    sums = np.bincount(rows, exponentials, minlength=len(hidden))
    return np.log(sums + 1e-300).astype(np.float32)
