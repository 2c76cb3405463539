"""Predicted ratings and ranking scores for pairs of raw ids."""

import numpy as np
import pandas as pd

from prefs_recs.data.id_map import OneOrMoreIds, normalise_ids
from prefs_recs.inference.candidates import CandidateFilter
from prefs_recs.inference.pairs import parse_pairs
from prefs_recs.inference.pipeline import Pipeline
from prefs_recs.inference.query import PairSource
from prefs_recs.inference.reranking import mark_fallback_items
from prefs_recs.inference.result_batch import DictionaryColumn, ResultBatch
from prefs_recs.inference.score_input import UserBatch
from prefs_recs.inference.scorer import Scorer, ScoringModel
from prefs_recs.retrieval.topk import map_row_blocks
from prefs_recs.runtime.arrays import to_host
from prefs_recs.runtime.errors import PrefsError, format_truncated_list, logger


def predict_pairs(model: ScoringModel, users: OneOrMoreIds, items: OneOrMoreIds) -> pd.DataFrame:
    user_ids, item_ids = normalise_ids(users), normalise_ids(items)
    if len(user_ids) != len(item_ids):
        raise PrefsError(
            "predict needs pairs, so users and items must have the same length, "
            f"not {len(user_ids)} and {len(item_ids)}."
        )
    user_indices = model.data.users.get_indices(user_ids)
    item_indices = model.data.items.get_indices(item_ids)
    return pd.DataFrame(
        {
            "user": user_ids,
            "item": item_ids,
            "rating": model.predict_ratings(user_indices, item_indices),
            "fallback": (user_indices < 0) | (item_indices < 0),
        }
    )


def score_pairs(scorer: Scorer, source: PairSource) -> ResultBatch:
    """Return the score that `recommend` gives each pair, with seen items as candidates."""
    pairs = parse_pairs(source, scorer.data, "pairs")
    user_indices = scorer.data.users.get_indices(pairs.users.ids)
    item_indices = scorer.items.get_indices(pairs.items.ids)
    unknown_items = tuple(pairs.items[item_indices < 0])
    if len(unknown_users := pairs.users[user_indices < 0]):
        logger.warning(
            "Unknown users get popularity scores: %s.", format_truncated_list(unknown_users)
        )
    if unknown_items:
        logger.warning("Unknown items get no score: %s.", format_truncated_list(unknown_items))

    users, items = user_indices[pairs.user_indices], item_indices[pairs.item_indices]
    is_fallback_user = (users < 0) | scorer.fallback_user_mask[users]
    scores = scorer.popularity[items]
    pipeline = Pipeline(scorer, CandidateFilter(include_seen=True))
    if factors := pipeline.plain_factor_model:
        rows = np.flatnonzero(~is_fallback_user & (items >= 0))
        scores[rows] = factors.score_pairs(users[rows], items[rows])
    elif len(rows := np.flatnonzero((users >= 0) & (items >= 0))):
        rows = rows[np.argsort(users[rows], kind="stable")]
        scores[rows] = _gather_scores(pipeline, users[rows], items[rows])
    has_no_score = (items < 0) | np.isneginf(scores)
    is_fallback = mark_fallback_items(items, scores, is_fallback_user, scorer) | has_no_score
    scores[has_no_score] = np.nan
    return ResultBatch(
        {
            "user": DictionaryColumn(pairs.users.ids, pairs.user_indices),
            "item": DictionaryColumn(pairs.items.ids, pairs.item_indices),
            "score": scores,
            "fallback": is_fallback,
        },
        unknown_items or None,
    )


def _gather_scores(pipeline: Pipeline, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Score each distinct user once, and return the score of each pair. `users` is sorted."""
    distinct_users, rows = np.unique(users, return_inverse=True)
    scorer = pipeline.scorer

    def score_block(block: slice) -> np.ndarray:
        scores = pipeline.score_items(UserBatch(distinct_users[block]))
        pairs = slice(*np.searchsorted(rows, [block.start, block.stop]))
        flat_indices = (rows[pairs] - block.start) * scores.shape[1] + items[pairs]
        return to_host(scores.take(np.asarray(flat_indices, like=scores)))

    shape = (len(distinct_users), len(scorer.items))
    return np.concatenate([*map_row_blocks(score_block, shape, scorer.ranking_device, "Scoring")])
