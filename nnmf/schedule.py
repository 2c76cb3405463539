"""Partition the ratings into sparse mini-batches, once per fit.

Users are split into blocks, and each batch samples from one block. A batch therefore has several
ratings per user, however many users there are, and these ratings share one row update.

Items are split into strata. A parallel step takes each of its batches from a different user block
and a different item stratum, so threads can train on them concurrently and in any order.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nnmf.parallel import ParallelMap
from nnmf.ratings import CHUNK_SIZE, Ratings, count_occurrences

BATCHES_PER_USER = 20
MIN_DEFAULT_BATCH_SIZE, MAX_DEFAULT_BATCH_SIZE = 32, 32_768
MIN_PARALLEL_BATCH_SIZE = 1000
# Consecutive rows that are assigned to a block or stratum together. This helps the CPU's
# prefetcher, and makes threads share fewer cache lines.
GROUP_RUN_LENGTH = 32


class Batch(NamedTuple):
    """A CSR matrix of ratings, restricted to the users and items that occur in it."""

    users: np.ndarray  # the user index of each row
    items: np.ndarray  # the item index of each column
    indptr: np.ndarray
    columns: np.ndarray
    targets: np.ndarray

    def to_csr(self) -> sparse.csr_array:
        entries = (self.targets, self.columns.astype(np.int32), self.indptr)
        return sparse.csr_array(entries, (len(self.users), len(self.items)))


class Schedule(NamedTuple):
    steps: list[list[Batch]]  # the batches of one step have no user or item in common
    holdout_batches: list[Batch]  # at most one per user block
    user_counts: np.ndarray  # ratings per user, including the holdout
    item_counts: np.ndarray


def get_default_batch_size(n_ratings: int) -> int:
    """Return the batch size that spreads a user's ratings over about BATCHES_PER_USER batches."""
    batch_size = n_ratings // (BATCHES_PER_USER * _get_max_strata(n_ratings))
    return int(np.clip(batch_size, MIN_DEFAULT_BATCH_SIZE, MAX_DEFAULT_BATCH_SIZE))


def _get_max_strata(n_ratings: int) -> int:
    # Independent of the thread count, so that the thread count cannot change the result.
    if n_ratings < 200_000:
        return 1
    return 2 if n_ratings < 4_000_000 else 4


def build_schedule(
    ratings: Ratings,
    standardise: Callable[[np.ndarray], np.ndarray],
    batch_size: int | None,
    holdout_fraction: float,
    rng: np.random.Generator,
    parallel_map: ParallelMap,
) -> Schedule:
    """Assign each rating to a batch, or with probability `holdout_fraction` to the holdout.

    `standardise` converts rating values to training targets. It is applied per user block, which
    avoids a full copy of the values.
    """
    n_ratings = len(ratings.values)
    user_counts, item_counts = count_occurrences(ratings.users), count_occurrences(ratings.items)
    batch_size = batch_size or get_default_batch_size(n_ratings)
    n_strata = 1 if batch_size < MIN_PARALLEL_BATCH_SIZE else _get_max_strata(n_ratings)
    n_blocks = n_strata * max(1, round(n_ratings / (batch_size * BATCHES_PER_USER * n_strata)))
    batches_per_stratum = max(1, round(n_ratings / (n_blocks * n_strata * batch_size)))
    user_blocks = _assign_balanced_groups(user_counts, n_blocks, rng)
    item_strata = _assign_balanced_groups(item_counts, n_strata, rng)
    index_chunks = _group_indices_by_block(ratings.users, user_blocks, n_blocks)
    block_rngs = rng.spawn(n_blocks)

    def split_block(block: int) -> list[Batch | None]:
        """Return the block's training batches, followed by its holdout batch."""
        block_ratings = ratings.select(np.concatenate(index_chunks[block]))
        block_ratings = block_ratings._replace(values=standardise(block_ratings.values))
        index_chunks[block] = []  # release the memory early
        block_rng, size = block_rngs[block], len(block_ratings.values)
        if n_strata == 1:
            n_batches = max(1, math.ceil(size / batch_size))
            batch_indices = block_rng.permutation(size) % n_batches
        else:
            # Batch i contains only items of stratum i % n_strata.
            n_batches = batches_per_stratum * n_strata
            offsets = block_rng.integers(batches_per_stratum, size=size) * n_strata
            batch_indices = offsets + item_strata[block_ratings.items]
        batch_indices[block_rng.random(size, dtype=np.float32) < holdout_fraction] = n_batches
        return _split_into_batches(block_ratings, batch_indices, n_batches + 1)

    blocks = list(parallel_map(split_block, range(n_blocks)))
    holdout_batches = [batches[-1] for batches in blocks if batches[-1] is not None]
    steps = _build_parallel_steps([batches[:-1] for batches in blocks], n_strata)
    return Schedule(steps, holdout_batches, user_counts, item_counts)


def _build_parallel_steps(blocks: list[list[Batch | None]], n_strata: int) -> list[list[Batch]]:
    """Combine batches of `n_strata` consecutive blocks, with a different stratum from each."""
    steps = []
    for first_block in range(0, len(blocks), n_strata):
        for batch_index in range(len(blocks[first_block])):
            cycle, stratum = divmod(batch_index, n_strata)
            batches = (
                blocks[first_block + offset][cycle * n_strata + (stratum + offset) % n_strata]
                for offset in range(n_strata)
            )
            if step := [batch for batch in batches if batch is not None]:
                steps.append(step)
    return steps


def _assign_balanced_groups(
    counts: np.ndarray, n_groups: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a random group for each row, such that the groups have similar sums of `counts`."""
    run_keys = rng.random(math.ceil(len(counts) / GROUP_RUN_LENGTH))
    order = np.argsort(run_keys.repeat(GROUP_RUN_LENGTH)[: len(counts)], kind="stable")
    preceding_counts = np.cumsum(counts[order]) - counts[order]
    groups = np.empty(len(counts), dtype=np.min_scalar_type(n_groups))
    groups[order] = preceding_counts * n_groups // (counts.sum() + 1)
    return groups


def _group_indices_by_block(
    users: np.ndarray, user_blocks: np.ndarray, n_blocks: int
) -> list[list[np.ndarray]]:
    """Return the rating indices of each user block, as a list of chunks."""
    index_chunks: list[list[np.ndarray]] = [[] for _ in range(n_blocks)]
    for start in range(0, len(users), CHUNK_SIZE):
        blocks = user_blocks.take(users[start : start + CHUNK_SIZE])
        order = (np.argsort(blocks, kind="stable") + start).astype(np.min_scalar_type(len(users)))
        ends = np.cumsum(np.bincount(blocks, minlength=n_blocks))
        for chunks, chunk in zip(index_chunks, np.split(order, ends[:-1]), strict=True):
            chunks.append(chunk.copy())  # a view would keep all of `order` in memory
    return index_chunks


def _split_into_batches(
    ratings: Ratings, batch_indices: np.ndarray, n_batches: int
) -> list[Batch | None]:
    """Return one batch for each value of `batch_indices`, or None if it has no ratings."""
    user_order = np.argsort(ratings.users, kind="stable")
    # NumPy uses a radix sort for integers of up to 16 bits.
    sort_keys = batch_indices.astype(np.min_scalar_type(n_batches))[user_order]
    order = user_order[np.argsort(sort_keys, kind="stable")]
    ends = np.cumsum(np.bincount(batch_indices, minlength=n_batches))
    return [
        _build_batch(ratings.select(indices)) if len(indices) else None
        for indices in np.split(order, ends[:-1])
    ]


def _build_batch(ratings: Ratings) -> Batch:
    """Build a batch from `ratings`, which must be sorted by user."""
    indptr = np.flatnonzero(np.diff(ratings.users, prepend=-1, append=-1)).astype(np.int32)
    sorted_items = np.sort(ratings.items)
    unique_items = sorted_items[np.flatnonzero(np.diff(sorted_items, prepend=-1))]
    item_columns = np.empty(unique_items[-1] + 1, dtype=np.min_scalar_type(len(unique_items)))
    item_columns[unique_items] = np.arange(len(unique_items))
    columns = item_columns.take(ratings.items)
    return Batch(ratings.users[indptr[:-1]], unique_items, indptr, columns, ratings.values)
