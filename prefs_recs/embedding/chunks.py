"""Chunks: consecutive training steps whose batches are sampled and indexed together.

A GPU then synchronises with the host a few times per chunk, and never in a step.
"""

from itertools import pairwise

import numpy as np

from prefs_recs.runtime.arrays import Array, to_host
from prefs_recs.runtime.device import Device
from prefs_recs.runtime.sparse_rows import SparseRows


class ChunkLayout:
    """The partition of a chunk's examples into steps, and of each step into shards.

    Args:
        shard_bounds: The first example of each shard, followed by the example count.

    Attributes:
        steps: The examples of each step.
        shards: For each step, the examples of each shard, relative to the step.
        example_shards: On the device, each example's shard index in the chunk.
        example_steps: Likewise its step index.
        example_positions: Likewise its index in its step.
    """

    def __init__(self, shard_bounds: np.ndarray, shards_per_step: int, device: Device) -> None:
        self.shards_per_step = shards_per_step
        bounds = shard_bounds.tolist()
        self.steps = [slice(*pair) for pair in pairwise(bounds[::shards_per_step])]
        self.shards = [
            [
                slice(start - bounds[first], stop - bounds[first])
                for start, stop in pairwise(bounds[first : first + shards_per_step + 1])
            ]
            for first in range(0, len(bounds) - 1, shards_per_step)
        ]
        shards = np.repeat(np.arange(len(bounds) - 1), np.diff(shard_bounds))
        steps = shards // shards_per_step
        positions = np.arange(len(shards)) - shard_bounds[steps * shards_per_step]
        self.example_shards, self.example_steps, self.example_positions = device.upload(
            np.stack([shards, steps, positions])
        )

    def transpose_entries(
        self, values: Array, steps: Array, rows: Array, columns: Array
    ) -> list[tuple[Array, SparseRows]]:
        """Return each step's distinct columns, and a matrix with one row for each of them.

        Args:
            steps: The step index of each entry. The entries may be in any order.
        """
        keys = (steps << 32) | columns
        order = np.argsort(keys)
        keys = keys.take(order)
        indptr = np.flatnonzero(np.diff(keys, prepend=-1, append=-1))
        distinct_keys = keys.take(indptr[:-1])
        transposed = SparseRows(values.take(order), rows.take(order), indptr)
        first_keys = np.arange(len(self.steps) + 1, like=keys) << 32
        bounds = to_host(np.searchsorted(distinct_keys, first_keys)).tolist()
        distinct_columns = distinct_keys & (2**32 - 1)
        return [(distinct_columns[a:b], transposed[a:b]) for a, b in pairwise(bounds)]
