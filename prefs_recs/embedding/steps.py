"""The exact engine's training steps: their batches, and the forward and backward pass."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from prefs_recs.embedding.chunks import ChunkLayout
from prefs_recs.embedding.datasets import TrainingBatch, TrainingDataset, draw_uniform
from prefs_recs.embedding.network import TrainingConfig
from prefs_recs.embedding.softmax import (
    FullSoftmax,
    GradientBlock,
    NegativeSampler,
    SampledSoftmax,
    iter_gradient_blocks,
)
from prefs_recs.runtime.arrays import Array, make_slices
from prefs_recs.runtime.device import Device
from prefs_recs.runtime.sparse_rows import SparseRows
from prefs_recs.runtime.threads import BoundedThreadPool

EXAMPLES_PER_SHARD = 256  # approximate, for the sampled softmax
GPU_STEPS_PER_CHUNK = 32  # a CPU does not synchronise, so it prefetches one step at a time


@dataclass
class TrainingStep:
    """One batch on the device.

    Attributes:
        input_rows: The distinct columns of `contexts`.
        transposed_contexts: Shape (input rows, examples).
        hidden_scales: The factors of the hidden dropout, shape (examples, dim).
    """

    contexts: SparseRows
    input_rows: Array
    transposed_contexts: SparseRows
    softmax: FullSoftmax | SampledSoftmax
    hidden_scales: Array | None
    total_target_weight: Array
    device: Device

    def backward(
        self, inputs: Array, outputs: Array, biases: Array, pool: BoundedThreadPool
    ) -> tuple[Array, Iterator[GradientBlock], Iterator[GradientBlock]]:
        """Return the summed loss, and the lazy gradient blocks of `inputs` and of `outputs`."""
        softmax, scales = self.softmax, self.hidden_scales
        softmax.allocate_buffers(outputs)
        hidden_gradient = np.empty_like(inputs, shape=(len(self.contexts), inputs.shape[1]))
        shard_losses = np.empty_like(inputs, shape=len(softmax.shards))

        def process_shard(shard_index: int) -> None:
            rows = softmax.shards[shard_index]
            hidden = self.contexts[rows] @ inputs
            if scales is not None:
                hidden *= scales[rows]
            loss, gradient = softmax.backward(shard_index, hidden, outputs, biases)
            shard_losses[shard_index] = loss
            hidden_gradient[rows] = gradient if scales is None else gradient * scales[rows]

        pool.run(process_shard, range(len(softmax.shards)))
        input_blocks = iter_gradient_blocks(
            self.input_rows, self.transposed_contexts, hidden_gradient, self.device
        )
        return shard_losses.sum(), input_blocks, softmax.iter_output_gradients()


def count_epoch_steps(dataset: TrainingDataset, config: TrainingConfig) -> int:
    return math.ceil(len(dataset.example_indices) / config.batch_size)


def iter_epoch_steps(
    dataset: TrainingDataset, config: TrainingConfig, rng: np.random.Generator, device: Device
) -> Iterator[TrainingStep]:
    """Yield the steps of one pass over `dataset`. The batches do not depend on `device`."""
    step_count, entity_count = count_epoch_steps(dataset, config), len(dataset.biases)
    examples = device.upload(rng.permutation(dataset.example_indices))
    seeds, hidden_seeds = device.upload(rng.integers(2**32, size=(2, len(examples)), dtype="u4"))
    batch_size = len(examples) // step_count
    sampler, shards_per_step = None, device.worker_count
    if 0 < config.negatives < entity_count:
        sampler = NegativeSampler(entity_count, config.negatives, rng, device)
        # The count is even and independent of the thread count, so the sample is reproducible.
        shards_per_step = 2 * max(1, round(batch_size / EXAMPLES_PER_SHARD / 2))
    shards_per_step = min(shards_per_step, batch_size)
    shard_count = step_count * shards_per_step
    shard_bounds = np.arange(shard_count + 1) * len(examples) // shard_count

    steps_per_chunk = GPU_STEPS_PER_CHUNK if device.is_gpu else 1
    for shards in make_slices(shard_count, steps_per_chunk * shards_per_step):
        bounds = shard_bounds[shards.start : shards.stop + 1]
        rows = slice(int(bounds[0]), int(bounds[-1]))
        chunk = dataset.sample_batch(examples[rows], seeds[rows])
        hidden_scales = None
        if config.hidden_dropout:
            draws = draw_uniform(hidden_seeds[rows, None], np.arange(config.dim, like=seeds))
            is_kept = draws >= config.hidden_dropout
            hidden_scales = is_kept / np.float32(1 - config.hidden_dropout)
        layout = ChunkLayout(bounds - bounds[0], shards_per_step, device)
        yield from _split_chunk(chunk, hidden_scales, layout, sampler, device)


def _split_chunk(
    chunk: TrainingBatch,
    hidden_scales: Array | None,
    layout: ChunkLayout,
    sampler: NegativeSampler | None,
    device: Device,
) -> Iterator[TrainingStep]:
    contexts, targets, excluded_items = chunk
    transposed_contexts = layout.transpose_entries(
        contexts.values,
        steps=layout.example_steps.take(contexts.rows),
        rows=layout.example_positions.take(contexts.rows),
        columns=contexts.columns,
    )
    sampled_softmaxes = sampler.create_softmaxes(chunk, layout) if sampler else None
    for index, rows in enumerate(layout.steps):
        softmax: FullSoftmax | SampledSoftmax
        if sampled_softmaxes:
            softmax = sampled_softmaxes[index]
        else:
            step_exclusions = None if excluded_items is None else excluded_items[rows]
            softmax = FullSoftmax(targets[rows], step_exclusions, layout.shards[index], device)
        yield TrainingStep(
            contexts[rows],
            *transposed_contexts[index],
            softmax,
            None if hidden_scales is None else hidden_scales[rows],
            targets.values[targets.get_entry_slice(rows)].sum(),
            device,
        )
