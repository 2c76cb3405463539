"""The nearest users or items by cosine similarity."""

from collections.abc import Iterator

import numpy as np

from prefs_recs.data.id_map import IdMap, OneOrMoreIds, normalise_ids
from prefs_recs.inference.candidates import CandidateFilter
from prefs_recs.inference.caps import OVERFETCH_FACTOR, Caps
from prefs_recs.inference.item_lists import build_list_batch
from prefs_recs.inference.query import Query, is_single_id, resolve_list_length
from prefs_recs.inference.result_batch import MAX_BATCH_ROWS, ResultBatch
from prefs_recs.inference.scorer import Scorer, Side
from prefs_recs.retrieval.topk import TopK, select_top_k_entries
from prefs_recs.runtime.arrays import make_slices
from prefs_recs.runtime.errors import PrefsError, format_truncated_list

_LARGE_PRIME = 2_654_435_761  # multiplication by it permutes the indices modulo any item count


class UnknownIdError(PrefsError):
    """A request names a user or an item that the model does not know."""


def get_known_indices(scorer: Scorer, side: Side, ids: OneOrMoreIds) -> np.ndarray:
    """Return the index of each id, or raise `UnknownIdError` for the first unknown one."""
    id_map, requested_ids = _get_id_map(scorer, side), normalise_ids(ids)
    indices = id_map.get_indices(requested_ids)
    if (indices >= 0).all():
        return indices
    unknown_id = requested_ids[indices.argmin()]
    if side == "item" and scorer.data.item_metadata.items.get_indices([unknown_id])[0] >= 0:
        raise UnknownIdError(
            f"The item {unknown_id[:80]!r} has no events, and the model has no item features to "
            "represent it with. Train with --feature-col."
        )
    raise UnknownIdError(
        f"Unknown {side} {unknown_id[:80]!r}. "
        f"The model's {side} ids look like {format_truncated_list(id_map[:3])}."
    )


def find_similar(
    scorer: Scorer, side: Side, ids: OneOrMoreIds | None, query: Query
) -> Iterator[ResultBatch]:
    """Return the `query.n` nearest neighbours of each id, in batches.

    The columns are `side`, rank and score (the cosine). Unless `ids` is a single id, the first
    column, source, holds the id whose neighbour the row is.

    Args:
        ids: One id, several, or None for all.
        query: The list length, and for items the filters on the neighbours.
    """
    data, id_map = scorer.data, _get_id_map(scorer, side)
    sources = np.arange(len(id_map)) if ids is None else get_known_indices(scorer, side, ids)
    candidate_filter = CandidateFilter.from_query(query, data)
    excluded_mask = (
        candidate_filter.get_excluded_mask(data, len(id_map)) if side == "item" else None
    )
    list_length = resolve_list_length(query.n, len(id_map))
    if not len(sources):
        raise PrefsError(f"No {side} ids were given. Pass at least one id, or None for all.")

    def search_batch(batch: slice) -> ResultBatch:
        indices, caps = sources[batch], candidate_filter.caps
        if side == "item" and caps:
            nearest = _find_capped_neighbours(scorer, indices, list_length, excluded_mask, caps)
        else:
            nearest = scorer.get_index(side).find_neighbours(indices, list_length, excluded_mask)
        if side == "item":
            _limit_cold_start_neighbours(scorer, indices, nearest, excluded_mask, caps)
        listed_sources = None if is_single_id(ids) else indices
        return build_list_batch(nearest, data, side, listed_sources, candidate_filter.unknown_items)

    return map(search_batch, make_slices(len(sources), max(1, MAX_BATCH_ROWS // list_length)))


def _find_capped_neighbours(
    scorer: Scorer, sources: np.ndarray, k: int, excluded_mask: np.ndarray | None, caps: Caps
) -> TopK:
    index = scorer.get_index("item")

    def score_rows(rows: np.ndarray) -> np.ndarray:
        cosines = index.compute_cosines(sources[rows], np.arange(len(scorer.items)))
        cosines[np.arange(len(rows)), sources[rows]] = 0
        is_candidate = cosines > 0 if excluded_mask is None else (cosines > 0) & ~excluded_mask
        return np.where(is_candidate, cosines, -np.inf)

    nearest = index.find_neighbours(sources, OVERFETCH_FACTOR * k, excluded_mask)
    return caps.select_top_k(nearest, k, score_rows)


def _limit_cold_start_neighbours(
    scorer: Scorer,
    sources: np.ndarray,
    nearest: TopK,
    excluded_mask: np.ndarray | None,
    caps: Caps | None,
) -> None:
    """Replace the cold-start items beyond each row's quota with training items, in place.

    Cold-start items may exceed the quota if the filters leave too few training items.
    """
    if (max_exposure := scorer.max_cold_start_exposure) is None:
        return
    item_count, list_length = scorer.data.n_items, nearest.indices.shape[1]
    # Deterministic dithering: a quota of 0.3 becomes 1 for 30% of the sources, and otherwise 0.
    offsets = sources.astype(np.int64) * _LARGE_PRIME % item_count / item_count
    quotas = np.floor(max_exposure * list_length + offsets)
    rows = np.flatnonzero((nearest.indices >= item_count).sum(axis=1) > quotas)
    if not len(rows):
        return
    mask = np.arange(len(scorer.items)) >= item_count
    if caps:
        # The quota is one more cap, which is raised for each row that it would shorten.
        for quota in range(int(quotas[rows].min()), list_length):
            if len(active_rows := rows[quotas[rows] <= quota]):
                quota_caps = caps.add_group(mask, quota)
                limited = _find_capped_neighbours(
                    scorer, sources[active_rows], list_length, excluded_mask, quota_caps
                )
                lengths = (nearest.indices[active_rows] >= 0).sum(axis=1)
                is_full = (limited.indices >= 0).sum(axis=1) >= lengths
                for destination, source in zip(nearest, limited, strict=True):
                    destination[active_rows[is_full]] = source[is_full]
                rows = np.setdiff1d(rows, active_rows[is_full])
        return
    if excluded_mask is not None:
        mask |= excluded_mask
    training = scorer.get_index("item").find_neighbours(sources[rows], list_length, mask)
    is_training, is_cold_start = training.indices >= 0, nearest.indices[rows] >= item_count
    candidate_counts = np.count_nonzero(~mask) - ~mask[sources[rows]]  # without the source
    kept_counts = np.maximum(quotas[rows], list_length - candidate_counts)
    is_cold_start &= is_cold_start.cumsum(axis=1) <= kept_counts[:, None]
    is_kept = np.hstack([is_training, is_cold_start])
    indices = np.hstack([training.indices, nearest.indices[rows]])[is_kept]
    scores = np.hstack([training.scores, nearest.scores[rows]])[is_kept]
    nearest.indices[rows], nearest.scores[rows] = select_top_k_entries(
        is_kept.nonzero()[0], indices, scores, len(rows), list_length
    )


def _get_id_map(scorer: Scorer, side: Side) -> IdMap:
    return scorer.data.users if side == "user" else scorer.items
