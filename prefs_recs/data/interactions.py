"""Ratings or implicit events as a users × items matrix."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xxhash
from scipy import sparse

from prefs_recs.data.csr import find_entries, get_row_indices
from prefs_recs.data.events import (
    EventLog,
    Events,
    compute_pair_indices,
    merge_duplicate_pairs,
    sort_by_pair,
)
from prefs_recs.data.frames import build_event_frame
from prefs_recs.data.id_map import IdMap
from prefs_recs.data.item_metadata import ItemMetadata
from prefs_recs.data.netting import compute_net_events, merge_weighted_events
from prefs_recs.data.order_lines import OrderLines, collect_order_lines
from prefs_recs.data.rating_matrix import RatingMatrix
from prefs_recs.data.schema import LoadReport, Schema
from prefs_recs.data.times import find_end_time
from prefs_recs.data.weights import Weighting, compute_liked_value
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.type_checks import check_types


@dataclass(eq=False, repr=False)
class Interactions(RatingMatrix):
    """A dataset with one value per observed (user, item) pair. Create one with `prefs_recs.load`.

    `matrix` holds ratings, including zeros, or event counts, times the weight of each event's type.
    Top-N models train on `weights`. Only `target_matrix` makes an item seen or relevant.
    Every user and item has at least one pair, unless returns in an update cancelled them all.
    """

    schema: Schema = field(default_factory=Schema)
    times: np.ndarray | None = None  # The time of each pair's latest event, in ticks.
    # The events before merging, sorted by pair, if timed pairs repeat or there are optional
    # columns. A time split must be applied to these.
    history: Events | None = None
    # The events before returns and cancellations were applied and ignored types were removed, so
    # that a test return cancels no training purchase.
    log_with_returns: EventLog | None = None
    split_method: str | None = None  # "random", "time" or "last" if this is a training set.
    permission_mask: int = 0o777  # Restricts the mode of any file that contains this data.
    item_metadata: ItemMetadata = field(default_factory=ItemMetadata)
    source_fingerprints: tuple[str, ...] = ()  # Of sources without times, to deduplicate updates.
    load_report: LoadReport = field(default_factory=LoadReport)
    fixed_weighting: Weighting | None = None  # Overrides the default, as for a saved model.
    blocklist: tuple[str, ...] = ()  # The ids of the items that are never listed.
    guest_log: EventLog | None = None  # The order lines that have no user, with their returns.

    @classmethod
    def from_log(
        cls,
        log: EventLog,
        schema: Schema,
        *,
        known_ids: tuple[IdMap, IdMap] | None = None,
        **fields: Any,
    ) -> "Interactions":
        """Apply the returns in `log` and merge its duplicate pairs.

        Args:
            log: The events, in any order.
            schema: Its `merge_rule` sums a pair's values, or keeps the last by time and by row.
            known_ids: Users and items that must keep their indices.
            fields: Other fields of the result.
        """
        log_with_returns = None
        if (net_events := compute_net_events(log.events, schema)) is not log.events:
            log_with_returns = log.compact()
            log = log._replace(events=net_events)
        if not len(log.events):
            raise PrefsError("The data contains no ratings or events.")
        users, items, events = log.compact().remap(*known_ids) if known_ids else log.compact()
        events = sort_by_pair(events)
        pairs = merge_weighted_events(events, schema)
        has_timed_repeats = events.times is not None and len(pairs) < len(events)
        return cls(
            users,
            items,
            pairs.to_matrix((len(users), len(items))),
            schema=schema,
            times=pairs.times,
            history=events if has_timed_repeats or events.has_optional_columns else None,
            log_with_returns=log_with_returns,
            **fields,
        )

    def __repr__(self) -> str:
        return f"Interactions({self.describe_size()})"

    def _repr_html_(self) -> str:
        first_rows = self.to_frame(self.get_pairs().take(slice(5)))
        return f"<p>{self.describe_size()}</p>{first_rows.to_html(index=False)}"

    @cached_property
    def has_global_time_order(self) -> bool:
        """Whether the times vary and are comparable across users."""
        times = self.get_events().times if self.times is not None else None
        return times is not None and not self.schema.is_sequential and bool(np.ptp(times) > 0)

    @property
    def has_timed_repeats(self) -> bool:
        """Whether the events have times, and some user-item pair has several."""
        history = self.history
        return self.times is not None and history is not None and len(history) > len(self)

    @cached_property
    def has_auxiliary_events(self) -> bool:
        """Whether some events are of a type that is not a target."""
        return self.history is not None and not self.schema.mark_targets(self.history).all()

    @cached_property
    def target_matrix(self) -> sparse.csr_array:
        """The unweighted values of the target events, or `matrix` if there are no other events."""
        if not self.has_auxiliary_events:
            return self.matrix
        return self.get_target_pairs().to_matrix(self.matrix.shape)

    @property
    def _unmerged_events(self) -> Events | None:
        """`history`, if its times or its types tell the events of a pair apart."""
        history = self.history
        is_merged = history is None or (history.times is None and history.event_types is None)
        return None if is_merged else history

    @cached_property
    def end_time(self) -> int:
        """The time of the latest event that is not an outlier, in ticks."""
        times = self.get_events().times
        assert times is not None
        return find_end_time(times)

    @property
    def expects_trend(self) -> bool:
        """Whether this is a timed implicit log whose models must predict future events."""
        return (
            self.schema.is_implicit
            and self.has_global_time_order
            and self.split_method in (None, "time")
        )

    def get_pairs(self) -> Events:
        """Return one event per pair, in the order of `matrix.data`."""
        matrix = self.matrix
        return Events(get_row_indices(matrix), matrix.indices, matrix.data, self.times)

    def get_target_pairs(self) -> Events:
        """Return one event per entry of `target_matrix`."""
        if not self.has_auxiliary_events:
            return self.get_pairs()
        events = self.get_events()
        targets = events.take(self.schema.mark_targets(events))
        return merge_duplicate_pairs(targets, self.schema.sums_duplicates)

    def get_events(self) -> Events:
        """Return the unmerged events if they have times or types, and otherwise `get_pairs()`."""
        return self._unmerged_events or self.get_pairs()

    def get_user_events(self, user_index: int) -> Events:
        """Return one user's slice of `get_events()`."""
        if events := self._unmerged_events:
            bounds = np.array([user_index, user_index + 1], np.int32)
            return events.take(slice(*events.users.searchsorted(bounds)))
        rows = slice(*self.matrix.indptr[user_index : user_index + 2])
        items = self.matrix.indices[rows]
        times = None if self.times is None else self.times[rows]
        return Events(np.full_like(items, user_index), items, self.matrix.data[rows], times)

    def get_event_log(self) -> EventLog:
        """Return the events, including any returns and the purchases that they cancelled."""
        return self.log_with_returns or self.get_net_event_log()

    def get_net_event_log(self) -> EventLog:
        """Return the events that remain after returns, with all of their columns."""
        events = self.get_pairs() if self.history is None else self.history
        return EventLog(self.users, self.items, events)

    def get_event_indices(self, log: EventLog) -> tuple[np.ndarray, np.ndarray]:
        """Return the index in this dataset of the user and the item of each event, or -1."""
        return (
            self.users.get_indices(log.users.ids)[log.events.users],
            self.items.get_indices(log.items.ids)[log.events.items],
        )

    def get_order_lines(self) -> OrderLines:
        """Return the net target events that are in an order, of known users and of guests.

        An event without an order id is in the order of its user and time, or in none if there are
        no times. A guest's line is omitted if its item is not in `items`.
        """
        return collect_order_lines(self.get_net_event_log(), self.guest_log, self.schema)

    def get_guest_log_before(self, time: int) -> EventLog | None:
        """Return the guests' lines before `time`, in ticks, for the training set of a split."""
        log = self.guest_log
        if log is None or log.events.times is None:
            return None
        return log.take(log.events.times < time)

    def replace_event_log(self, log: EventLog) -> "Interactions":
        """Return a dataset of the events in `log`, with this one's schema and item data.

        It has no guests' lines, because they may belong to the test period.
        """
        return self.from_log(
            log,
            self.schema,
            item_metadata=self.item_metadata,
            permission_mask=self.permission_mask,
            blocklist=self.blocklist,
        )

    def select(self, mask: np.ndarray) -> "Interactions":
        """Return the pairs where `mask`, of shape (len(self),), is true. Indices are compacted."""
        if self.history is not None:
            mask = mask[compute_pair_indices(self.history)]
        return self.replace_event_log(self.get_net_event_log().take(mask))

    @cached_property
    def candidate_items(self) -> IdMap:
        """The recommendable items: `items`, then the cold-start items if there are features."""
        metadata = self.item_metadata
        return self.items.add_ids(metadata.items)[0] if metadata.features else self.items

    @cached_property
    def candidate_titles(self) -> np.ndarray:
        return self.item_metadata.get_titles(self.item_metadata_rows)

    @cached_property
    def titles(self) -> dict[str, str]:
        """The non-empty titles by item id."""
        if self.item_metadata.title_col is None:
            return {}
        ids_and_titles = zip(self.candidate_items.ids, self.candidate_titles, strict=True)
        return {item_id: title for item_id, title in ids_and_titles if title}

    @cached_property
    def item_metadata_rows(self) -> np.ndarray:
        """The row of each candidate item in `item_metadata`, or -1."""
        return self.item_metadata.items.get_indices(self.candidate_items.ids)

    @cached_property
    def weighting(self) -> Weighting:
        """The transform from this dataset's values to weights."""
        if self.fixed_weighting:
            return self.fixed_weighting
        weighting = Weighting.from_values(self.matrix.data, self.schema.sums_duplicates)
        if self.has_auxiliary_events and self.target_matrix.nnz:  # A liked item is not a view.
            return replace(weighting, liked=compute_liked_value(self.target_matrix.data))
        return weighting

    @cached_property
    def count_like(self) -> bool:
        """Whether the values are counts, or are as heavy-tailed as counts."""
        return self.schema.sums_duplicates or self.weighting.exceeds_knee(self.matrix.data)

    @check_types
    def weigh(self, ratings: sparse.csr_array | sparse.csr_matrix) -> sparse.csr_array:
        """Convert a sparse matrix of values on this dataset's scale to weights."""
        return self.weighting.apply(ratings)

    @cached_property
    def weights(self) -> sparse.csr_array:
        """The training matrix of top-N models: the positive entries of `matrix`, rescaled."""
        return self.weigh(self.matrix)

    @cached_property
    def item_popularity(self) -> np.ndarray:
        """`item_counts`, in which a user without a target event counts by the events' weights."""
        if not self.has_auxiliary_events:
            return self.item_counts.astype(np.float32)
        weights = self.matrix.data.clip(0, 1)
        return np.bincount(self.matrix.indices, weights, self.n_items).astype(np.float32)

    def prepare_lookups(self) -> None:
        """Populate the lazy caches, so that the first request does not have to."""
        for id_map in (self.users, self.items, self.candidate_items):
            id_map.get_indices([])
        self.is_isolated, self.target_matrix  # noqa: B018

    def compute_fingerprint(self) -> str:
        """Hash the schema, the ids, the events and the item data, for use as a cache key."""
        digest = xxhash.xxh3_128(repr((self.schema, self.blocklist)).encode())
        log = self.get_event_log()
        for id_map in (self.users, self.items, log.users, log.items):
            digest.update(repr(id_map.ids.tolist()).encode())
        for name, column in log.events.columns.items():
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(column).data)
        if (features := self.item_metadata.features) is not None:
            digest.update(repr((features.columns, self.item_metadata.items.ids.tolist())).encode())
            for array in (features.matrix.data, features.matrix.indices, features.matrix.indptr):
                digest.update(array.data)
        return digest.hexdigest()

    @check_types
    def to_frame(self, events: Events | None = None) -> pd.DataFrame:
        """Return a DataFrame with columns user, item, rating (or count) and, if present, time.

        It has one row per pair, with the values of `matrix` and, if some events are not targets,
        the column has_target. With `events`, such as `get_events()`, it has one row per event, and
        also their event_type, order_id, quantity and price. A timestamp is in Unix seconds.
        """
        rows = self.get_pairs() if events is None else events
        frame = build_event_frame(EventLog(self.users, self.items, rows), self.schema)
        if events is None and self.has_auxiliary_events:
            frame["has_target"] = find_entries(self.target_matrix, rows.users, rows.items) >= 0
        return frame

    def summary(self) -> dict[str, Any]:
        """Return the dataset's size, the range of its values, and how its source was parsed."""
        summary: dict[str, Any] = {
            **self._summarise_matrix(),
            "count_like": self.count_like,
            "has_times": self.times is not None and bool(np.ptp(self.times) > 0),
            "titles": len(self.titles),
            **self.item_metadata.summarise(self.items),
        }
        if rules := self.schema.summarise_event_rules(self.get_event_log().events):
            summary |= {"target_pairs": int(self.target_matrix.nnz), "event_rules": rules}
        if self.guest_log is not None:
            summary["guest_order_lines"] = len(self.guest_log.events)
        if self.blocklist:
            summary["blocklist"] = list(self.blocklist)
        return summary | self.load_report.summarise() | self.schema.summarise()
