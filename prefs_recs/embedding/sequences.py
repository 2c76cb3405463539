"""Users' events in time order, as contexts and targets for next-basket prediction.

A time step is the set of one user's events with the same timestamp, such as a basket. Its items
are unordered: they have the same lag in a context, and are predicted together.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from prefs_recs.data.interactions import Interactions
from prefs_recs.embedding.datasets import TrainingBatch, draw_uniform
from prefs_recs.runtime.arrays import Array, expand_ranges
from prefs_recs.runtime.device import Device
from prefs_recs.runtime.sparse_rows import SparseRows

BIAS_POWER = 0.5  # an item's bias is the log of its relative count to this power
BIAS_SMOOTHING = 0.1


@dataclass(frozen=True)
class Sequences:
    """Events in a two-level CSR layout: users have time steps, and time steps have items.

    Attributes:
        items: Item index of each event, sorted by user, time and item.
        step_indptr: Time step s has the events `items[step_indptr[s] : step_indptr[s + 1]]`.
        user_indptr: User u has the time steps `range(user_indptr[u], user_indptr[u + 1])`.
        times: Timestamp of each time step.
        weights: Loss weight of each event as a target, or None if all are 1.
    """

    items: np.ndarray
    step_indptr: np.ndarray
    user_indptr: np.ndarray
    times: np.ndarray
    n_items: int
    weights: np.ndarray | None = None

    @classmethod
    def from_interactions(cls, data: Interactions) -> Self:
        """Build the sequences of the events with a positive value. `data` must have times."""
        events = data.get_events()
        events = events.take(events.values > 0)
        assert events.times is not None
        weights = None
        if events.event_types is not None:
            weights = data.schema.get_event_weights(events) ** np.float32(data.weighting.power)
        return cls.from_events(events.users, events.items, events.times, data.matrix.shape, weights)

    @classmethod
    def from_events(
        cls,
        users: np.ndarray,
        items: np.ndarray,
        times: np.ndarray,
        shape: tuple[int, int],
        weights: np.ndarray | None = None,
    ) -> Self:
        """Build sequences from unsorted events. `shape` is (users, items).

        Events with the same user, item and time become one, with the largest of their `weights`.
        """
        user_count, item_count = shape
        order = np.lexsort((items, times, users))
        users, items, times = users[order], items[order], times[order]
        is_step_start = (np.diff(users, prepend=-1) != 0) | (np.diff(times, prepend=0) != 0)
        is_unique = is_step_start | (np.diff(items, prepend=-1) != 0)
        step_starts = np.flatnonzero(is_step_start[is_unique])
        if weights is not None:
            weights = np.maximum.reduceat(weights[order], np.flatnonzero(is_unique))
        return cls(
            items=items[is_unique],
            step_indptr=np.append(step_starts, is_unique.sum()),
            user_indptr=np.searchsorted(users[is_step_start], np.arange(user_count + 1)),
            times=times[is_step_start],
            n_items=item_count,
            weights=weights,
        )

    def upload(self, device: Device) -> Self:
        """Return sequences whose `build_contexts` and `build_item_rows` run on `device`."""
        names = ("items", "step_indptr", "user_indptr")
        return replace(self, **{name: device.upload(getattr(self, name)) for name in names})

    @cached_property
    def first_steps(self) -> np.ndarray:
        """For each time step, the index of its user's first time step."""
        return np.repeat(self.user_indptr[:-1], np.diff(self.user_indptr))

    @cached_property
    def event_steps(self) -> np.ndarray:
        """For each event, the index of its time step."""
        return np.repeat(np.arange(len(self.times), like=self.items), np.diff(self.step_indptr))

    def merge_repeats(self) -> np.ndarray:
        """Return each pair's largest weight at its first event, and 0 at its other events."""
        pairs = self.first_steps[self.event_steps].astype(np.int64) * self.n_items + self.items
        _, first_events, pair_indices = np.unique(pairs, return_index=True, return_inverse=True)
        weights = np.zeros(len(pairs), np.float32)
        np.maximum.at(
            weights, first_events[pair_indices], 1 if self.weights is None else self.weights
        )
        return weights

    def build_contexts(
        self,
        target_steps: Array,
        first_steps: Array,
        window: int,
        dropout: float = 0,
        seeds: Array = None,
    ) -> SparseRows:
        """Return the context that precedes each target step, shape (targets, 2 × items).

        In the first `n_items` columns, an item with a lag of k time steps has weight 1 / k. The
        other columns repeat the items with lag 1. Each half of a row has unit L2 norm.

        Args:
            first_steps: For each target step, the first time step of the same user.
            window: Number of preceding events, rounded up to whole time steps.
            dropout: Probability of dropping an item with a lag above 1. Requires `seeds`.
            seeds: A random uint32 for each target step.
        """
        window_starts = self.step_indptr[target_steps] - window
        window_steps = np.searchsorted(self.step_indptr, window_starts, side="right") - 1
        rows, events = self._expand_step_ranges(np.maximum(window_steps, first_steps), target_steps)
        items = self.items[events]
        lags = target_steps[rows] - self.event_steps[events]
        is_last = lags == 1
        history_weights = 1 / lags
        if dropout:
            history_weights *= is_last | (draw_uniform(seeds.take(rows), events) >= dropout)

        last_rows = rows[is_last]
        last_weights = _normalise_by_row(last_rows, np.ones_like(last_rows, float))
        weights = np.concatenate([_normalise_by_row(rows, history_weights), last_weights])
        columns = np.concatenate([items, items[is_last] + self.n_items])
        rows = np.concatenate([rows, last_rows])
        order = np.argsort(rows, kind="stable")
        order = order[weights.take(order) > 0]
        values, rows = weights.take(order).astype(np.float32), rows.take(order)
        return SparseRows.from_entries(values, rows, columns.take(order), len(target_steps))

    def build_latest_contexts(self, window: int) -> sparse.csr_array:
        """Return each user's context for predicting the time step after their last one."""
        contexts = self.build_contexts(self.user_indptr[1:], self.user_indptr[:-1], window)
        return contexts.to_csr(2 * self.n_items)

    def mark_new_steps(self, previous: "Sequences") -> np.ndarray:
        """Return a mask of the time steps beyond the number that each user has in `previous`."""
        step_counts = np.diff(self.user_indptr)
        previous_counts = np.zeros(len(step_counts), dtype=int)
        previous_counts[: len(previous.user_indptr) - 1] = np.diff(previous.user_indptr)
        first_new_steps = np.repeat(self.user_indptr[:-1] + previous_counts, step_counts)
        return np.asarray(np.arange(len(self.times)) >= first_new_steps)

    def build_baskets(self) -> sparse.csr_array:
        """Return one row per time step, with its items and those of the user's previous step."""
        steps = np.arange(len(self.times))
        baskets = self.build_item_rows(np.maximum(steps - 1, self.first_steps), steps + 1)
        return baskets.to_csr(self.n_items)

    def build_item_rows(self, starts: Array, stops: Array) -> SparseRows:
        """Return one row per range [start, stop) of time steps, with an entry of 1 per event."""
        rows, events = self._expand_step_ranges(starts, stops)
        values = np.ones_like(rows, np.float32)
        return SparseRows.from_entries(values, rows, self.items.take(events), len(starts))

    def _expand_step_ranges(self, starts: Array, stops: Array) -> tuple[Array, Array]:
        """Return (range index, event index) for every event in the ranges of time steps."""
        return expand_ranges(self.step_indptr[starts], self.step_indptr[stops])


class NextBasketDataset:
    """A `TrainingDataset` with one example for each time step except a user's first.

    Unless `predicts_repeats`, the items of a user's earlier steps are neither targets nor
    negatives, and a step that has only such items is no example.
    """

    def __init__(
        self,
        sequences: Sequences,
        window: int,
        dropout: float,
        device: Device,
        predicts_repeats: bool,
    ) -> None:
        self._sequences = sequences.upload(device)
        self._window = window
        self._dropout = dropout
        self._predicts_repeats = predicts_repeats
        counts = np.bincount(sequences.items, minlength=sequences.n_items) + BIAS_SMOOTHING
        self.input_count = 2 * sequences.n_items
        self.biases = (BIAS_POWER * np.log(counts / counts.mean())).astype(np.float32)
        steps = np.arange(len(sequences.times))
        targets = sequences.build_item_rows(steps, steps + 1).to_csr(sequences.n_items)
        weights = sequences.weights if predicts_repeats else sequences.merge_repeats()
        if weights is not None:
            targets.data[:] = weights
            targets.eliminate_zeros()
        self._targets = device.upload_sparse(targets)
        has_targets = np.diff(targets.indptr) > 0
        self.example_indices = np.flatnonzero(has_targets & (steps > sequences.first_steps))

    def sample_batch(self, examples: Array, seeds: Array) -> TrainingBatch:
        sequences = self._sequences
        first_steps = sequences.first_steps[examples]
        return TrainingBatch(
            sequences.build_contexts(examples, first_steps, self._window, self._dropout, seeds),
            self._targets.take_rows(examples),
            None if self._predicts_repeats else sequences.build_item_rows(first_steps, examples),
        )


def _normalise_by_row(rows: Array, weights: Array) -> Array:
    """Scale COO `weights` so that each row has unit L2 norm."""
    if not len(rows):
        return weights
    return weights / np.sqrt(np.bincount(rows, weights**2))[rows]
