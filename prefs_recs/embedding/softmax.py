"""The output layer's loss and gradients for one batch, with a full or a sampled softmax.

The loss of an example is -Σ t(e) log softmax(e) over the entities e, with target weights t. A
batch is split into shards of examples, and each shard is one thread task.

An instance of either class handles one batch. Its methods run on the device without synchronising,
in this order: `allocate_buffers`, `backward` for each shard, and `iter_output_gradients`.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from prefs_recs.embedding.chunks import ChunkLayout
from prefs_recs.embedding.datasets import TrainingBatch
from prefs_recs.embedding.network import compute_entry_dots, exponentiate_rows
from prefs_recs.runtime.arrays import Array, make_slices
from prefs_recs.runtime.device import Device
from prefs_recs.runtime.sparse_rows import SparseRows

GRADIENT_BLOCK_ELEMENTS = 2**17


class GradientBlock(NamedTuple):
    """The gradient of some rows of a weight matrix, computed lazily by the updating thread."""

    rows: Array  # an index array or a slice
    compute_gradient: Callable[[], Array]


def iter_gradient_blocks(
    rows: Array, coefficients: SparseRows, vectors: Array, device: Device
) -> Iterator[GradientBlock]:
    """Split the gradient `coefficients @ vectors` of the weight matrix's `rows` into blocks."""

    def compute_gradient(block: slice) -> Array:
        return coefficients[block] @ vectors

    block_rows = device.get_rows_per_task(vectors.shape[1], GRADIENT_BLOCK_ELEMENTS)
    for block in make_slices(len(rows), block_rows):
        yield GradientBlock(rows[block], partial(compute_gradient, block))


class FullSoftmax:
    """A softmax over all entities. It stores a dense (examples, entities) matrix."""

    def __init__(
        self,
        targets: SparseRows,
        excluded_items: SparseRows | None,
        shards: list[slice],
        device: Device,
    ) -> None:
        self._device = device
        self._targets = targets
        self._excluded_items = excluded_items
        self.shards = shards

    def allocate_buffers(self, outputs: Array) -> None:
        """Allocate the buffers that the shards share, with the device and dtype of `outputs`."""
        self._errors = np.empty_like(outputs, shape=(len(self._targets), len(outputs)))
        self._scaled_hidden = np.empty_like(outputs, shape=(len(self._targets), outputs.shape[1]))

    def backward(
        self, shard_index: int, hidden: Array, outputs: Array, biases: Array
    ) -> tuple[Array, Array]:
        """Return the shard's loss, and its gradient with respect to `hidden`."""
        shard = self.shards[shard_index]
        targets = self._targets[shard]
        target_weights, total_weights = targets.values, targets.sum_rows()
        flat_indices = targets.rows.astype(np.int64) * len(outputs) + targets.columns

        # One buffer holds the logits, then their exponentials, then the errors.
        errors = np.matmul(hidden, outputs.T, out=self._errors[shard])
        errors += biases
        if self._excluded_items is not None:
            self._excluded_items[shard].fill_entries(errors, -np.inf)
        target_logits = errors.take(flat_indices)
        shifts = exponentiate_rows(errors)
        partition_sums = errors.sum(axis=1)
        # The logit gradient is `scales[:, None] * errors`. Applying `scales` to the much smaller
        # hidden layer saves a pass over the buffer.
        scales = total_weights / partition_sums
        scaled_targets = target_weights / scales.take(targets.rows)
        errors.put(flat_indices, errors.take(flat_indices) - scaled_targets)
        self._scaled_hidden[shard] = hidden * scales[:, None]

        loss = total_weights @ (shifts + np.log(partition_sums)) - target_weights @ target_logits
        return loss, (errors @ outputs) * scales[:, None]

    def iter_output_gradients(self) -> Iterator[GradientBlock]:
        def compute_gradient(entities: slice) -> Array:
            return self._errors[:, entities].T @ self._scaled_hidden

        dim = self._scaled_hidden.shape[1]
        block_rows = self._device.get_rows_per_task(dim, GRADIENT_BLOCK_ELEMENTS)
        for entities in make_slices(self._errors.shape[1], block_rows):
            yield GradientBlock(entities, partial(compute_gradient, entities))


@dataclass
class SampledSoftmax:
    """A softmax whose partition function is exact over the targets and sampled over the rest.

    The output gradient is one sparse product of coefficients and vectors. The vectors are the
    gradients of each shard's negatives, whose coefficient is 1, followed by the hidden rows, whose
    coefficients are the target errors.

    Attributes:
        negatives: Entity indices, shape (shards, negatives).
        masks: The positions among its shard's negatives of each example's targets, and likewise of
            its excluded items.
        output_rows: The distinct targets and negatives.
        pattern: Shape (output rows, vectors). A value is the index of a target entry, or -1 for the
            coefficient 1.
    """

    targets: SparseRows
    shards: list[slice]
    negatives: Array
    masks: list[SparseRows]
    output_rows: Array
    pattern: SparseRows
    device: Device

    def allocate_buffers(self, outputs: Array) -> None:
        """Allocate the buffers that the shards share, with the device and dtype of `outputs`."""
        self._coefficients = np.ones_like(outputs, shape=len(self.targets.values) + 1)
        vector_count = self.negatives.size + len(self.targets)
        self._vectors = np.empty_like(outputs, shape=(vector_count, outputs.shape[1]))

    def backward(
        self, shard_index: int, hidden: Array, outputs: Array, biases: Array
    ) -> tuple[Array, Array]:
        """Return the shard's loss, and its gradient with respect to `hidden`."""
        shard, negatives = self.shards[shard_index], self.negatives[shard_index]
        targets = self.targets[shard]
        target_weights, total_weights = targets.values, targets.sum_rows()

        negative_outputs = outputs.take(negatives, axis=0)
        negative_logits = hidden @ negative_outputs.T
        negative_logits += biases.take(negatives) - math.log(len(negatives) / len(outputs))
        for mask in self.masks:
            mask[shard].fill_entries(negative_logits, -np.inf)

        target_logits = compute_entry_dots(
            hidden, targets.rows, outputs, targets.columns, self.device
        )
        target_logits += biases.take(targets.columns)

        max_target_logits = np.full_like(total_weights, -np.inf)
        np.maximum.at(max_target_logits, targets.rows, target_logits)
        shifts = exponentiate_rows(negative_logits, min_shifts=max_target_logits)
        negative_exps = negative_logits  # exponentiated in place
        target_exps = targets.replace_values(np.exp(target_logits - shifts.take(targets.rows)))
        partition_sums = negative_exps.sum(axis=1) + target_exps.sum_rows()
        scales = total_weights / partition_sums

        target_errors = target_exps.scale_rows(scales).values - target_weights
        target_term = targets.replace_values(target_errors) @ outputs
        self._coefficients[self.targets.get_entry_slice(shard)] = target_errors
        self._vectors[self.negatives.size :][shard] = hidden
        negative_gradients = self._vectors[shard_index * len(negatives) :][: len(negatives)]
        np.matmul(negative_exps.T, hidden * scales[:, None], out=negative_gradients)

        loss = total_weights @ (shifts + np.log(partition_sums)) - target_weights @ target_logits
        return loss, (negative_exps @ negative_outputs) * scales[:, None] + target_term

    def iter_output_gradients(self) -> Iterator[GradientBlock]:
        coefficients = self.pattern.replace_values(self._coefficients.take(self.pattern.values))
        return iter_gradient_blocks(self.output_rows, coefficients, self._vectors, self.device)


class NegativeSampler:
    """Gives each shard the next `negative_count` entities of a cyclic random permutation.

    With one sample for a whole batch, an entity would get rare, large updates, which reduces
    accuracy considerably.
    """

    def __init__(
        self, entity_count: int, negative_count: int, rng: np.random.Generator, device: Device
    ) -> None:
        self._device = device
        self._negative_count = negative_count
        self._entities = device.upload(rng.permutation(entity_count))
        self._ranks = np.argsort(self._entities)
        self._next_rank = 0

    def create_softmaxes(self, chunk: TrainingBatch, layout: ChunkLayout) -> list[SampledSoftmax]:
        """Return the softmax of each step of `chunk`."""
        targets, step_count = chunk.targets, len(layout.steps)
        samples_per_step = layout.shards_per_step * self._negative_count
        samples = np.arange(step_count * samples_per_step, like=self._entities)
        negatives = self._entities.take((self._next_rank + samples) % len(self._entities))
        first_ranks = self._next_rank + layout.example_shards * self._negative_count
        self._next_rank += len(samples)
        masks = [
            self._find_among_negatives(matrix, first_ranks)
            for matrix in (targets, chunk.excluded_items)
            if matrix is not None
        ]

        positions = layout.example_positions
        step_starts = targets.indptr.take(np.arange(len(targets), like=positions) - positions)
        entries = np.arange(len(targets.values), like=samples) - step_starts.take(targets.rows)
        patterns = layout.transpose_entries(
            values=np.concatenate([np.full_like(samples, -1), entries]),
            steps=np.concatenate(
                [samples // samples_per_step, layout.example_steps.take(targets.rows)]
            ),
            rows=np.concatenate(
                [samples % samples_per_step, samples_per_step + positions.take(targets.rows)]
            ),
            columns=np.concatenate([negatives, targets.columns]),
        )
        negatives = negatives.reshape(step_count, layout.shards_per_step, self._negative_count)
        return [
            SampledSoftmax(
                targets[step],
                layout.shards[index],
                negatives[index],
                [mask[step] for mask in masks],
                *patterns[index],
                self._device,
            )
            for index, step in enumerate(layout.steps)
        ]

    def _find_among_negatives(self, matrix: SparseRows, first_ranks: Array) -> SparseRows:
        """Return the entries that are among their row's negatives, with that position as column."""
        positions = self._ranks.take(matrix.columns) - first_ranks.take(matrix.rows)
        positions %= len(self._ranks)
        entries = np.flatnonzero(positions < self._negative_count)
        values, rows = matrix.values.take(entries), matrix.rows.take(entries)
        return SparseRows.from_entries(values, rows, positions.take(entries), len(matrix))
