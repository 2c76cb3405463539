"""Lists that are not personalised: popular items, and the lists of a source item or user."""

import numpy as np

from prefs_recs.data.interactions import Interactions
from prefs_recs.inference.candidates import CandidateFilter
from prefs_recs.inference.query import Query, resolve_list_length
from prefs_recs.inference.result_batch import Column, DictionaryColumn, ResultBatch
from prefs_recs.inference.scorer import Scorer, Side
from prefs_recs.retrieval.topk import TopK


def find_popular(scorer: Scorer, query: Query) -> ResultBatch:
    """Return the list that an unknown user gets, with the columns item, rank, score and title."""
    candidate_filter = CandidateFilter.from_query(query, scorer.data)
    list_length = resolve_list_length(query.n, len(scorer.items))
    return rank_item_scores(scorer.popularity, list_length, candidate_filter, scorer.data)


def rank_item_scores(
    scores: np.ndarray, k: int, candidate_filter: CandidateFilter, data: Interactions
) -> ResultBatch:
    """Apply the filters, the blocklist and the caps to one row of scores, and list the top `k`.

    Args:
        scores: Dense float32, for `data.items` or `data.candidate_items`. It is overwritten. An
            item whose score is -inf is never listed.
    """
    top = candidate_filter.select_top_k(candidate_filter.mask_items(scores[None], data), k)
    return build_list_batch(top, data, "item", None, candidate_filter.unknown_items)


def build_list_batch(
    top: TopK,
    data: Interactions,
    side: Side,
    sources: np.ndarray | None,
    unknown_items: tuple[str, ...],
) -> ResultBatch:
    """Return the columns source (unless `sources` is None), `side`, rank, score and any title."""
    ids = (data.users if side == "user" else data.candidate_items).ids
    is_filled = top.indices >= 0
    rows, positions = is_filled.nonzero()
    indices = top.indices[is_filled]
    columns: dict[str, Column] = {}
    if sources is not None:
        columns["source"] = DictionaryColumn(ids, sources[rows])
    columns[side] = DictionaryColumn(ids, indices)
    columns["rank"] = positions + 1
    columns["score"] = top.scores[is_filled]
    if side == "item" and data.titles:
        columns["title"] = DictionaryColumn(data.candidate_titles, indices)
    return ResultBatch(columns, unknown_items or None)
