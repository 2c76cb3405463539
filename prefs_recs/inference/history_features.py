"""The features from which the history stage predicts a target event.

A *pair* is a user and an item that the user has events with. An *entry* is a pair and one of its
event types. The last type index stands for events without a type.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import replace_values
from prefs_recs.data.events import Events, mark_pair_starts
from prefs_recs.data.interactions import Interactions
from prefs_recs.data.schema import Schema
from prefs_recs.data.times import TICKS_PER_UNIT
from prefs_recs.embedding.spectral import compute_spectral_embedding
from prefs_recs.retrieval.knn import normalise_rows
from prefs_recs.runtime.arrays import compute_stable_order, make_slices

CONVERSION_PRIOR_PAIRS = 10  # smooths an item's conversion rate towards the global one
MIN_DECAYED_COUNT = 1e-9
# An age feature is log(1 + scale × the age in half-lives).
AGE_SCALES = {"short_age": 64, "long_age": 4, "user_age": 64}
ITEM_VECTOR_DIM = 64
_PAIRS_PER_CHUNK = 2048  # keeps the gathered vectors in the CPU cache


class History:
    """The positive events of some users, grouped into pairs and entries.

    Attributes:
        events: The events, sorted by entry and time. Their `users` are row numbers.
        rows, items: The row and the item of each pair.
        entry_pairs, entry_types: The pair and the type index of each entry.
        event_entries: The entry of each event.
        event_counts: How much each event counts. A second line of one order counts 0.
        last_events: The position in `events` of each entry's latest event.
        is_target_type: For each type index, whether it is a target.
    """

    def __init__(self, events: Events, row_count: int, schema: Schema) -> None:
        """`events` must be sorted by pair and time."""
        self.row_count = row_count
        self.is_target_type = np.array([rule.is_target for rule in schema.list_event_rules()])
        self.type_count = len(self.is_target_type)
        if not (is_positive := events.values > 0).all():
            events = select_events(events, is_positive)
        is_pair_start = mark_pair_starts(events)
        self.rows, self.items = events.users[is_pair_start], events.items[is_pair_start]
        pairs = np.cumsum(is_pair_start) - 1
        types = np.full(len(events), self.type_count - 1)
        if events.event_types is not None:
            types = np.where(events.event_types < 0, types, events.event_types)
            order = compute_stable_order(pairs * self.type_count + types)
            events, types = select_events(events, order), types[order]
        is_entry_start = is_pair_start | (np.diff(types, prepend=-1) != 0)
        self.events = events
        self.entry_pairs, self.entry_types = pairs[is_entry_start], types[is_entry_start]
        self.event_entries = np.cumsum(is_entry_start) - 1
        self.last_events = np.flatnonzero(np.roll(is_entry_start, -1))
        self.event_counts = np.ones(len(events)) if schema.has_values else events.values
        if events.times is not None and not schema.has_values:
            is_distinct = is_entry_start | (np.diff(events.times, prepend=0) != 0)
            self.event_counts = self.event_counts * is_distinct

    @cached_property
    def entry_counts(self) -> np.ndarray:
        return np.bincount(self.event_entries, self.event_counts)

    @cached_property
    def target_counts(self) -> np.ndarray:
        """The number of target events of each pair."""
        return self.sum_by_pair(self.entry_counts * self.is_target_type[self.entry_types])

    def sum_by_pair(self, entry_values: np.ndarray) -> np.ndarray:
        return np.bincount(self.entry_pairs, entry_values, len(self.rows))


class ItemStatistics:
    """Statistics of each candidate item in the training data, with one column for each type.

    Attributes:
        log_counts: The log of the number of users, relative to that of a typical event's item.
        log_conversions: The log of the number of further target events per user, relative to that
            of all items. For a target type, these are the repeats.
        log_target_counts: `log_counts` for all target types together.
        log_repeat_rates: `log_conversions` for all target types together.
    """

    def __init__(self, data: Interactions) -> None:
        history = History(data.get_events(), data.n_users, data.schema)
        shape = (len(data.candidate_items), history.type_count)
        cells = history.items[history.entry_pairs].astype(np.int64) * shape[1] + history.entry_types
        is_target = history.is_target_type
        conversions = history.target_counts[history.entry_pairs] - is_target[history.entry_types]
        counts = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
        conversions = np.bincount(cells, conversions, counts.size).reshape(shape)
        self.log_counts = _compute_centred_log(counts)
        self.log_conversions = _compute_log_rates(conversions, counts)
        target_counts = counts[:, is_target].sum(axis=1)
        self.log_target_counts = _compute_centred_log(target_counts)
        repeats = conversions[:, is_target].sum(axis=1)
        self.log_repeat_rates = _compute_log_rates(repeats, target_counts)


class FeatureContext:
    """What the features need from the training data. The costly parts are computed on first use.

    Attributes:
        lift: That of the model's trend, if it has one.
        half_life: The unit of the ages, in the data's time unit.
    """

    def __init__(
        self, data: Interactions, lift: np.ndarray | None, half_life: float | None
    ) -> None:
        self.data, self.lift, self.half_life = data, lift, half_life

    @cached_property
    def item_statistics(self) -> ItemStatistics:
        return ItemStatistics(self.data)

    @cached_property
    def item_vectors(self) -> np.ndarray:
        """A spectral embedding of the candidate items, with unit length or, without events, 0."""
        matrix = self.data.matrix
        graph = replace_values(matrix, (matrix.data > 0).astype(np.float32))
        vectors, _ = compute_spectral_embedding(graph, ITEM_VECTOR_DIM, seed=0)
        cold_start_count = len(self.data.candidate_items) - len(vectors)
        return np.pad(normalise_rows(vectors), ((0, cold_start_count), (0, 0)))


class HistoryFeatures:
    """Computes features by name, for a `History` whose times are relative to the present."""

    def __init__(self, events: Events, row_count: int, context: FeatureContext) -> None:
        self.history = History(events, row_count, context.data.schema)
        self._context = context

    def compute_pair_feature(self, name: str) -> np.ndarray:
        history = self.history
        match name:
            case "bias":
                return np.ones(len(history.rows))
            case "target_similarity":
                return np.arcsinh(self._compute_target_similarities())
            case "short_age" | "long_age" | "rank":  # of the pair's latest event
                minima = np.full(len(history.rows), np.inf)
                np.minimum.at(minima, history.entry_pairs, self.compute_entry_feature(name))
                return minima
            case "decayed_count":
                return np.log(np.maximum(self._compute_decayed_counts(), MIN_DECAYED_COUNT))
            case "item_targets":
                return np.asarray(self._context.item_statistics.log_target_counts[history.items])
            case "squared_item_targets":
                return np.square(self.compute_pair_feature("item_targets"))
            case "item_repeat_rate":
                return np.asarray(self._context.item_statistics.log_repeat_rates[history.items])
            case "item_lift":
                return np.log(self._get_lift())
            case "user_items":
                return np.log1p(np.bincount(history.rows))[history.rows]
            case "user_targets":
                return np.log1p(np.bincount(history.rows, history.target_counts > 0))[history.rows]
            case "user_age":
                row_ages = np.full(history.row_count, np.inf)
                np.minimum.at(row_ages, self._entry_rows, self._entry_ages)
                return np.log1p(row_ages * AGE_SCALES[name])[history.rows]
        raise KeyError(name)

    def compute_entry_feature(self, name: str) -> np.ndarray:
        history = self.history
        match name:
            case "count":
                return np.log(history.entry_counts)
            case "item_count":
                return np.asarray(self._context.item_statistics.log_counts[self._item_cells])
            case "squared_item_count":
                return np.square(self.compute_entry_feature("item_count"))
            case "item_conversion":
                return np.asarray(self._context.item_statistics.log_conversions[self._item_cells])
            case "user_count":
                cells = self._entry_rows * history.type_count + history.entry_types
                return np.log1p(np.bincount(cells))[cells]
            case "short_age" | "long_age":
                return np.log1p(self._entry_ages * AGE_SCALES[name])
            case "rank":
                return np.log1p(self._entry_ranks)
            case "is_last":
                return self._entry_ranks == 0
        return np.asarray(self.compute_pair_feature(name)[history.entry_pairs])

    @cached_property
    def _entry_rows(self) -> np.ndarray:
        return np.asarray(self.history.rows[self.history.entry_pairs], np.int64)

    @cached_property
    def _item_cells(self) -> tuple[np.ndarray, np.ndarray]:
        return self.history.items[self.history.entry_pairs], self.history.entry_types

    @cached_property
    def _event_ages(self) -> np.ndarray:
        """The age of each event, in half-lives."""
        times = self.history.events.times
        if times is None or self._context.half_life is None:
            return np.zeros(len(self.history.events))
        # An event in the future is wrongly dated, so its age is unknown.
        return np.where(times > 0, 1, times / (-TICKS_PER_UNIT * self._context.half_life))

    @cached_property
    def _entry_ages(self) -> np.ndarray:
        return np.asarray(self._event_ages[self.history.last_events])

    @cached_property
    def _entry_ranks(self) -> np.ndarray:
        """The number of the row's distinct event times that follow each entry's latest event."""
        events = self.history.events
        if events.times is None:
            return np.zeros(len(self.history.entry_pairs))
        order = np.lexsort((-events.times, events.users))
        steps = np.cumsum(np.diff(events.times[order], prepend=0) != 0)
        ranks = np.empty_like(steps)
        ranks[order] = steps - steps[np.searchsorted(events.users, events.users)]
        return np.asarray(ranks[self.history.last_events])

    def _compute_decayed_counts(self) -> np.ndarray:
        history = self.history
        weights = self._context.data.schema.get_event_weights(history.events) * history.event_counts
        weights = weights * np.exp2(-self._event_ages)
        return history.sum_by_pair(np.bincount(history.event_entries, weights))

    def _compute_target_similarities(self) -> np.ndarray:
        """Sum the cosines between each pair's item and the user's other target items."""
        history, vectors = self.history, self._context.item_vectors
        is_target = history.target_counts > 0
        coordinates = (history.rows[is_target], history.items[is_target])
        ones = np.ones(len(coordinates[0]), np.float32)
        sums = sparse.coo_array((ones, coordinates), (history.row_count, len(vectors))) @ vectors
        similarities = np.empty(len(history.rows))
        for chunk in make_slices(len(history.rows), _PAIRS_PER_CHUNK):
            item_vectors = vectors.take(history.items[chunk], axis=0)
            similarities[chunk] = np.vecdot(sums.take(history.rows[chunk], axis=0), item_vectors)
        own_vectors = vectors[coordinates[1]]
        similarities[is_target] -= np.vecdot(own_vectors, own_vectors)
        return similarities

    def _get_lift(self) -> np.ndarray:
        items, lift = self.history.items, self._context.lift
        if lift is None:
            return np.ones(len(items))
        return np.where(items < len(lift), lift.take(items, mode="clip"), 1)


def select_events(events: Events, rows: np.ndarray) -> Events:
    """Like `Events.take`, but on one thread and with only the columns that the features use."""
    columns = (events.users, events.items, events.values, events.times, events.event_types)
    users, items, values, *optional = (None if col is None else col[rows] for col in columns)
    assert users is not None and items is not None and values is not None
    return Events(users, items, values, *optional)


def _compute_centred_log(counts: np.ndarray) -> np.ndarray:
    logs = np.log1p(counts)
    return np.asarray(logs - (counts * logs).sum(axis=0) / np.maximum(counts.sum(axis=0), 1))


def _compute_log_rates(successes: np.ndarray, trials: np.ndarray) -> np.ndarray:
    total_successes = successes.sum(axis=0)
    relative_successes = successes * trials.sum(axis=0) / np.maximum(total_successes, 1e-30)
    rates = (relative_successes + CONVERSION_PRIOR_PAIRS) / (trials + CONVERSION_PRIOR_PAIRS)
    return np.where(total_successes > 0, np.log(rates), 0)
