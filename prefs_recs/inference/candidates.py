"""The filter stage: which items a recommendation list may contain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from prefs_recs.data.id_map import OneOrMoreIds, normalise_ids
from prefs_recs.data.interactions import Interactions
from prefs_recs.inference.caps import OVERFETCH_FACTOR, Caps
from prefs_recs.inference.item_columns import match_items
from prefs_recs.inference.pairs import ItemSets, parse_pairs
from prefs_recs.inference.query import Query
from prefs_recs.inference.score_input import ScoreInput, Session, UserBatch
from prefs_recs.retrieval.topk import TopK, select_top_k
from prefs_recs.runtime.arrays import Array, to_host
from prefs_recs.runtime.errors import PrefsError, format_truncated_list, logger

MAX_SCATTERED_FRACTION = 0.05  # one pass over all scores masks more items faster than indexing


@dataclass(frozen=True, kw_only=True)
class CandidateFilter:
    """The filters of a query, in the model's indices.

    Attributes:
        excluded_mask: For each of `data.candidate_items`, whether it is excluded for all users.
        excluded_pairs: The items that are excluded for each user.
        candidates: The only items that each user may get.
        caps: The limits on the items of a list that share a value.
        include_seen: Whether the items in a user's history are candidates.
        unknown_items: The ids in the query's filters that the model does not know.
        user_ids: The user of each row of the score input, for `excluded_pairs` and `candidates`.
            It is required only if the rows are not training users.
    """

    excluded_mask: np.ndarray | None = None
    excluded_pairs: ItemSets | None = None
    candidates: ItemSets | None = None
    caps: Caps | None = None
    include_seen: bool = False
    unknown_items: tuple[str, ...] = ()
    user_ids: Sequence[str | None] | None = None

    @classmethod
    def from_query(cls, query: Query, data: Interactions) -> Self:
        unknown_items: list[str] = []
        candidate_filter = cls(
            excluded_pairs=_index_pairs("exclude_pairs", query, data, []),
            candidates=_index_pairs("candidates", query, data, unknown_items),
            caps=Caps.from_columns(query.max_per, data) if query.max_per else None,
            include_seen=bool(query.include_seen),
        )
        if query.only is not None:
            is_allowed = _mark_items("only", query.only, data, unknown_items)
            candidate_filter = candidate_filter.exclude(~is_allowed)
        if query.exclude is not None:
            is_excluded = _mark_items("exclude", query.exclude, data, unknown_items)
            candidate_filter = candidate_filter.exclude(is_excluded)
        if query.where:
            candidate_filter = candidate_filter.exclude(~match_items(query.where, data))
        return replace(candidate_filter, unknown_items=tuple(unknown_items))

    def exclude(self, mask: np.ndarray) -> Self:
        """Return a filter that also excludes the items where `mask` is true."""
        merged_mask = mask if self.excluded_mask is None else self.excluded_mask | mask
        return replace(self, excluded_mask=merged_mask)

    def exclude_items(self, indices: np.ndarray, data: Interactions) -> Self:
        """Return a filter that also excludes the candidate items at `indices`."""
        return self.exclude(_create_mask(indices, data))

    def get_excluded_mask(self, data: Interactions, item_count: int) -> np.ndarray | None:
        """Return the mask for the first `item_count` items, or None if nothing is excluded.

        The mask includes the blocklist and, after --replace-items, the items that are not in the
        item table.
        """
        merged = self
        if data.item_metadata.is_complete:
            merged = merged.exclude(data.item_metadata_rows < 0)
        if data.blocklist:
            merged = merged.exclude_items(data.candidate_items.get_indices(data.blocklist), data)
        mask = merged.excluded_mask
        return None if mask is None else mask[:item_count]

    def get_masked_pairs(self, batch: UserBatch, data: Interactions) -> sparse.csr_array:
        """Return the seen and the excluded training items of each user, as a boolean matrix."""
        shape = (len(batch.users), data.n_items)
        matrix = sparse.csr_array(shape, dtype=bool)
        if not self.include_seen:
            seen_items = batch.list_seen_items(data)
            items, indptr = np.concatenate(seen_items), np.cumsum([0, *map(len, seen_items)])
            matrix = sparse.csr_array((np.ones(len(items), bool), items, indptr), shape)
        if self.excluded_pairs:
            matrix += self.excluded_pairs.get_rows(data.users[batch.users], data.n_items)
        return matrix

    def mask_items(self, scores: Array, data: Interactions) -> Array:
        """Set the score of every item that is excluded for all users to -inf, in place."""
        if (excluded_mask := self.get_excluded_mask(data, scores.shape[1])) is None:
            return scores
        if len(items := np.flatnonzero(excluded_mask)) < MAX_SCATTERED_FRACTION * scores.shape[1]:
            scores[:, np.asarray(items, like=scores)] = -np.inf
        else:
            bounds = np.where(excluded_mask, -np.inf, np.inf).astype(scores.dtype)
            np.minimum(scores, np.asarray(bounds, like=scores), out=scores)
        return scores

    def mask_scores(self, scores: Array, score_input: ScoreInput, data: Interactions) -> Array:
        """Set the score of every item that is not a candidate to -inf, in place."""
        row_count, item_count = scores.shape

        def get_flat_indices(items: np.ndarray, counts: Sequence[int] | np.ndarray) -> Array:
            row_offsets = np.repeat(np.arange(row_count) * item_count, counts)
            return np.asarray(row_offsets + items, like=scores)

        def locate_pairs(item_sets: ItemSets) -> Array:
            rows = item_sets.get_rows(self._list_user_ids(score_input, data), item_count)
            return get_flat_indices(rows.indices, np.diff(rows.indptr))

        if self.candidates:
            flat_indices = locate_pairs(self.candidates)
            candidate_scores = scores.take(flat_indices)
            scores.fill(-np.inf)
            scores.put(flat_indices, candidate_scores)
        if self.excluded_pairs:
            scores.put(locate_pairs(self.excluded_pairs), -np.inf)
        if not self.include_seen:
            seen_items = score_input.list_seen_items(data)
            counts = list(map(len, seen_items))
            scores.put(get_flat_indices(np.concatenate(seen_items), counts), -np.inf)
        return self.mask_items(scores, data)

    def select_top_k(
        self,
        scores: Array,
        k: int,
        select_top: Callable[[Array, int], TopK] = select_top_k,
        depth: int | None = None,
    ) -> TopK:
        """Return the top `k` of masked scores that fit the caps, in the order of `select_top`.

        `depth` is the number of top items that the caps try first. It affects only the speed.
        """
        if self.caps is None:
            return select_top(scores, k)
        return self.caps.select_top_k(
            select_top(scores, depth or OVERFETCH_FACTOR * k),
            min(k, scores.shape[1]),
            lambda rows: to_host(scores[np.asarray(rows, like=scores)]),
            select_top,
        )

    def _list_user_ids(self, score_input: ScoreInput, data: Interactions) -> Sequence[str | None]:
        if self.user_ids is not None:
            return self.user_ids
        if isinstance(score_input, UserBatch):
            return list(data.users[score_input.users])
        assert isinstance(score_input, Session) and score_input.user is not None
        return [data.users[score_input.user]]


def _index_pairs(
    parameter: str, query: Query, data: Interactions, unknown_items: list[str]
) -> ItemSets | None:
    """Index the pairs of `query`, and append the ids that the model lacks to `unknown_items`."""
    if (source := getattr(query, parameter)) is None:
        return None
    item_sets = ItemSets.from_pairs(parse_pairs(source, data, parameter), data)
    _report_unknown_items(parameter, item_sets.unknown_items, unknown_items)
    return item_sets


def _report_unknown_items(parameter: str, item_ids: list[str], unknown_items: list[str]) -> None:
    if item_ids:
        logger.warning(
            "The '%s' list has items unknown to the model: %s.",
            parameter,
            format_truncated_list(item_ids),
        )
        unknown_items += item_ids


def _create_mask(indices: np.ndarray, data: Interactions) -> np.ndarray:
    """Return a mask of the candidate items at `indices`. An index of -1 is ignored."""
    mask = np.zeros(len(data.candidate_items), dtype=bool)
    mask[indices[indices >= 0]] = True
    return mask


def _mark_items(
    parameter: str, items: OneOrMoreIds, data: Interactions, unknown_items: list[str]
) -> np.ndarray:
    """Return a mask of `items`, and append the ids that the model lacks to `unknown_items`."""
    item_ids = normalise_ids(items)
    indices = data.candidate_items.get_indices(item_ids)
    mask = _create_mask(indices, data)
    if parameter == "only" and not mask.any():
        raise PrefsError("None of the items in the 'only' list is known to the model.")
    missing_ids = [item_ids[position] for position in np.flatnonzero(indices < 0)]
    _report_unknown_items(parameter, missing_ids, unknown_items)
    return mask
