"""The users who are most likely to interact with an item."""

from dataclasses import replace

import numpy as np

from prefs_recs.data.id_map import OneOrMoreIds
from prefs_recs.inference.candidates import CandidateFilter
from prefs_recs.inference.pipeline import Pipeline
from prefs_recs.inference.query import resolve_list_length
from prefs_recs.inference.result_batch import DictionaryColumn, ResultBatch
from prefs_recs.inference.score_input import UserBatch
from prefs_recs.inference.scorer import Scorer
from prefs_recs.inference.similarity import get_known_indices
from prefs_recs.retrieval.topk import map_row_blocks, select_top_k
from prefs_recs.runtime.arrays import to_host
from prefs_recs.runtime.errors import format_truncated_list, logger


def find_audience(
    scorer: Scorer, item_ids: OneOrMoreIds, n: int, include_seen: bool
) -> ResultBatch:
    """Return the top `n` users for each item. This scores all users once, for all items."""
    data, items = scorer.data, get_known_indices(scorer, "item", item_ids)
    list_length = resolve_list_length(n, data.n_users)
    if scorer.cold_start:
        # Scaled scores are close to each user's baseline, which says nothing about the item.
        scorer = replace(scorer, cold_start=replace(scorer.cold_start, score_scale=1))
    pipeline = Pipeline(scorer, CandidateFilter(include_seen=include_seen))
    is_removed = pipeline.candidate_filter.get_excluded_mask(data, len(scorer.items))
    if is_removed is not None and is_removed[items].any():
        logger.warning(
            "Items that are blocklisted or no longer in the item table have no audience: %s.",
            format_truncated_list(scorer.items[items[is_removed[items]]]),
        )

    def score_block(users: slice) -> np.ndarray:
        scores = pipeline.score_candidates(UserBatch(np.arange(users.start, users.stop)))
        return to_host(scores[:, np.asarray(items, like=scores)])

    shape = (data.n_users, len(scorer.items))
    blocks = map_row_blocks(score_block, shape, scorer.ranking_device, "Scoring")
    scores = np.ascontiguousarray(np.concatenate(list(blocks)).T)  # items × users
    scores[:, scorer.fallback_user_mask] = -np.inf
    if scorer.model.sums_evidence:
        scores[scores == scorer.zero_evidence_scores[items, None]] = -np.inf
    if scorer.trend:
        # The trend normalises each user's scores to sum to 1, which removes the user's activity.
        scores *= scorer.trend.user_activity
    top_users = select_top_k(scores, list_length)
    is_filled = top_users.indices >= 0
    rows, positions = is_filled.nonzero()
    return ResultBatch(
        {
            "item": DictionaryColumn(data.candidate_items.ids, items[rows]),
            "user": DictionaryColumn(data.users.ids, top_users.indices[is_filled]),
            "rank": positions + 1,
            "score": top_users.scores[is_filled],
        }
    )
