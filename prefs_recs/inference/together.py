"""The items that are most likely to be in the same order as a given item or basket."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import filter_entries, get_row_indices
from prefs_recs.data.id_map import OneOrMoreIds, normalise_ids
from prefs_recs.inference.candidates import CandidateFilter
from prefs_recs.inference.caps import OVERFETCH_FACTOR, Caps
from prefs_recs.inference.item_lists import build_list_batch, rank_item_scores
from prefs_recs.inference.order_index import MAX_FALLBACK_SCORE, OrderIndex
from prefs_recs.inference.query import Query, resolve_list_length
from prefs_recs.inference.result_batch import MAX_BATCH_ROWS, ResultBatch
from prefs_recs.inference.scorer import Scorer
from prefs_recs.inference.similarity import get_known_indices
from prefs_recs.retrieval.topk import (
    BLOCK_ELEMENTS,
    TopK,
    concatenate_blocks,
    map_row_blocks,
    select_top_k,
)
from prefs_recs.runtime.arrays import make_slices
from prefs_recs.runtime.errors import PrefsError, format_truncated_list, logger


def find_together(scorer: Scorer, items: OneOrMoreIds, query: Query) -> ResultBatch:
    """Return the list for one basket, with the columns item, rank, score, fallback and title.

    Unknown items are ignored. If no item is known, raise `UnknownIdError`, or return recent
    best-sellers if `query.fall_back` is set.
    """
    index, item_ids = get_order_index(scorer), normalise_ids(items)
    indices = scorer.items.get_indices(item_ids)
    if not (query.fall_back or (indices >= 0).any()):
        if not len(item_ids):
            raise PrefsError("The basket is empty. Pass at least one item id.")
        get_known_indices(scorer, "item", item_ids)  # raises
    if unknown_ids := [item_ids[position] for position in np.flatnonzero(indices < 0)]:
        logger.warning(
            "Ignored unknown items in the basket: %s.", format_truncated_list(unknown_ids)
        )
    basket = np.unique(indices[indices >= 0])
    scores = index.score_basket(basket)
    scores[basket] = -np.inf
    candidate_filter = CandidateFilter.from_query(query, scorer.data)
    list_length = resolve_list_length(query.n, len(scores))
    batch = rank_item_scores(scores, list_length, candidate_filter, scorer.data)
    unknown_items = (*unknown_ids, *candidate_filter.unknown_items)
    return _add_fallback_column(batch)._replace(unknown_items=unknown_items)


def find_all_together(scorer: Scorer, query: Query) -> Iterator[ResultBatch]:
    """Return the list of every item, in batches, with the item in a first column named source."""
    index, data, item_count = get_order_index(scorer), scorer.data, len(scorer.items)
    candidate_filter = CandidateFilter.from_query(query, data)
    list_length = resolve_list_length(query.n, item_count)
    fallback_scores = candidate_filter.mask_items(index.fallback_scores[None].copy(), data)[0]
    depth = list_length * (OVERFETCH_FACTOR if candidate_filter.caps else 1)
    # One more than `depth`, because the source may be a best-seller.
    best_sellers = select_top_k(fallback_scores[None], depth + 1).to_matrix(item_count)
    best_sellers.sort_indices()
    select_top = partial(
        _select_top_items, index, fallback_scores, best_sellers, candidate_filter.caps, list_length
    )
    block_rows = max(1, BLOCK_ELEMENTS // (index.max_row_length + depth))

    def rank_batch(batch: slice) -> ResultBatch:
        sources = np.arange(batch.start, batch.stop)
        blocks = map_row_blocks(
            lambda rows: select_top(sources[rows]),
            (len(sources), item_count),
            scorer.device.host,
            block_rows=block_rows,
        )
        top, unknown_items = concatenate_blocks(blocks), candidate_filter.unknown_items
        return _add_fallback_column(build_list_batch(top, data, "item", sources, unknown_items))

    return map(rank_batch, make_slices(item_count, max(1, MAX_BATCH_ROWS // depth)))


def get_order_index(scorer: Scorer) -> OrderIndex:
    """Return the index of the model's orders, built on first use."""
    if scorer.cache.order_index is None:
        scorer.cache.order_index = OrderIndex(scorer.data, len(scorer.items))
    return scorer.cache.order_index


def _select_top_items(
    index: OrderIndex,
    fallback_scores: np.ndarray,
    best_sellers: sparse.csr_array,
    caps: Caps | None,
    k: int,
    sources: np.ndarray,
) -> TopK:
    """Rank sparse rows of scores, because dense ones would cost the square of the item count.

    Args:
        fallback_scores: Those of `index`, with -inf for the excluded items.
        best_sellers: One row with enough of the highest `fallback_scores` to fill any ranking.
    """
    scores = index.score_items(sources).maximum(best_sellers[np.zeros_like(sources)])
    is_source = scores.indices == sources[get_row_indices(scores)]
    scores = filter_entries(scores, ~is_source & (fallback_scores[scores.indices] > 0))
    if caps is None:
        return select_top_k(scores, k)

    def score_rows(rows: np.ndarray) -> np.ndarray:
        dense_scores = scores[rows].toarray()
        dense_scores = np.where(dense_scores > 0, dense_scores, fallback_scores)
        dense_scores[np.arange(len(rows)), sources[rows]] = -np.inf
        return dense_scores

    return caps.select_top_k(select_top_k(scores, OVERFETCH_FACTOR * k), k, score_rows)


def _add_fallback_column(batch: ResultBatch) -> ResultBatch:
    """Flag the items that are in no order with the given ones, and set their score to 0."""
    columns = dict(batch.columns)
    scores = np.asarray(columns["score"])
    columns["fallback"] = is_fallback = scores < MAX_FALLBACK_SCORE
    scores[is_fallback] = 0
    if "title" in columns:
        columns["title"] = columns.pop("title")  # the last column
    return batch._replace(columns=columns)
