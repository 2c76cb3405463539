"""Runs a `Query` through the pipeline, and converts between raw ids and indices at both ends."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from prefs_recs.data.id_map import normalise_ids
from prefs_recs.data.interactions import Interactions
from prefs_recs.inference.candidates import CandidateFilter
from prefs_recs.inference.explanations import explain_recommendations
from prefs_recs.inference.pairs import parse_pairs
from prefs_recs.inference.pipeline import Pipeline
from prefs_recs.inference.profiles import parse_profile
from prefs_recs.inference.query import Query, resolve_list_length
from prefs_recs.inference.reranking import RankedItems
from prefs_recs.inference.result_batch import MAX_BATCH_ROWS, Column, DictionaryColumn, ResultBatch
from prefs_recs.inference.score_input import Session
from prefs_recs.inference.scorer import Scorer
from prefs_recs.retrieval.topk import concatenate_blocks
from prefs_recs.runtime.arrays import make_slices
from prefs_recs.runtime.errors import PrefsError, format_truncated_list, logger
from prefs_recs.runtime.executor import TaskExecutor

MAX_EXPLAINED_BATCH_ROWS = 10_000
MAX_BATCH_USERS = 10_000
COLD_START_USER_ID = "new"


class _RankingJob(NamedTuple):
    """What all batches of one query share. It is sent once to each worker of a cluster."""

    pipeline: Pipeline
    list_length: int
    explain: bool


def generate_recommendations(
    scorer: Scorer, query: Query, scheduler: str | None = None
) -> Iterator[ResultBatch]:
    """Return the recommendations in batches of users. Invalid filters raise before iteration."""
    list_length = resolve_list_length(query.n, len(scorer.data.candidate_items))
    if query.profile is not None:
        return iter([_recommend_for_profile(scorer, query, list_length)])
    if query.users is None and query.candidates is not None:
        pairs = parse_pairs(query.candidates, scorer.data, "candidates")
        query = replace(query, users=pairs.users[pd.unique(pairs.user_indices)], candidates=pairs)
    pipeline = Pipeline(scorer, CandidateFilter.from_query(query, scorer.data))
    return _recommend_for_users(_RankingJob(pipeline, list_length, query.explain), query, scheduler)


def _recommend_for_users(
    job: _RankingJob, query: Query, scheduler: str | None
) -> Iterator[ResultBatch]:
    data = job.pipeline.scorer.data
    if query.users is None:
        user_ids, users = data.users.ids, np.arange(data.n_users, dtype=np.int32)
    else:
        user_ids = np.array(normalise_ids(query.users), dtype=object)
        users = data.users.get_indices(user_ids)
    if (users < 0).any():
        unknown_ids = format_truncated_list(user_ids[users < 0])
        logger.warning("Unknown users get popular items: %s.", unknown_ids)
    _warn_of_missing_candidates(job.pipeline.candidate_filter, user_ids)
    max_rows = MAX_EXPLAINED_BATCH_ROWS if job.explain else MAX_BATCH_ROWS
    batch_size = min(MAX_BATCH_USERS, max(1, max_rows // job.list_length))
    # An empty query still yields one batch, so that the result has its columns.
    slices = make_slices(len(users), batch_size) or [slice(0)]
    batches = ((user_ids[rows], users[rows]) for rows in slices)
    with TaskExecutor(job, scheduler) as executor:
        yield from executor.map_in_order(_recommend_for_batch, batches)


def _recommend_for_batch(job: _RankingJob, batch: tuple[np.ndarray, np.ndarray]) -> ResultBatch:
    """`batch` holds the users' ids and their indices, with -1 for an unknown user."""
    user_ids, users = batch
    pipeline, data = job.pipeline, job.pipeline.scorer.data
    is_known = users >= 0
    if len(users) and is_known.all():
        ranked = concatenate_blocks(pipeline.rank_users(users, job.list_length))
    else:
        ranked = _rank_unknown_users(job, user_ids, is_known)
        if is_known.any():
            blocks = pipeline.rank_users(users[is_known], job.list_length)
            ranked.assign_rows(is_known, concatenate_blocks(blocks))
    sessions = (Session.create_empty(int(user), data) for user in users)
    unknown_items = pipeline.candidate_filter.unknown_items or None
    return _build_result_batch(job, user_ids, ranked, sessions, unknown_items)


def _rank_unknown_users(
    job: _RankingJob, user_ids: np.ndarray, is_known: np.ndarray
) -> RankedItems:
    """Return a row of popular items for each id. Those of known users are placeholders."""
    pipeline, candidate_filter = job.pipeline, job.pipeline.candidate_filter
    session = Session.create_empty(None, pipeline.scorer.data)
    shared = pipeline.bind_users([None]).rank(session, job.list_length)
    ranked = RankedItems(*(array.repeat(len(user_ids), axis=0) for array in shared))
    has_pairs = np.zeros_like(is_known)
    for item_sets in filter(None, (candidate_filter.excluded_pairs, candidate_filter.candidates)):
        has_pairs |= item_sets.users.get_indices(user_ids) >= 0
    for rows in np.flatnonzero(has_pairs & ~is_known)[:, None]:
        ranked.assign_rows(
            rows, pipeline.bind_users(list(user_ids[rows])).rank(session, job.list_length)
        )
    return ranked


def _warn_of_missing_candidates(candidate_filter: CandidateFilter, user_ids: np.ndarray) -> None:
    if (candidates := candidate_filter.candidates) is None:
        return
    if len(missing_ids := user_ids[candidates.users.get_indices(user_ids) < 0]):
        logger.warning(
            "Users with no pair in 'candidates' get no items: %s.",
            format_truncated_list(missing_ids),
        )


def _recommend_for_profile(scorer: Scorer, query: Query, list_length: int) -> ResultBatch:
    user_id, user = _resolve_profile_user(scorer, query)
    session, unknown_ids = parse_profile(query.profile, scorer, user)
    is_unusable = not session.ratings.nnz and (unknown_ids or not session.profile.nnz)
    if is_unusable and query.users is None and not query.fall_back:
        problem = "is empty"
        if unknown_ids:
            problem = f"has only unknown items: {format_truncated_list(unknown_ids)}"
        raise PrefsError(f"The profile {problem}. Use item ids from the training data.")
    if unknown_ids:
        logger.warning(
            "Ignored unknown items in the profile: %s.", format_truncated_list(unknown_ids)
        )
    user_ids = np.array([user_id], dtype=object)
    if query.include_seen is None and user is not None:
        query = replace(query, include_seen=scorer.repurchases_are_common)
    candidate_filter = CandidateFilter.from_query(query, scorer.data)
    if query.users is not None:
        cart_items = session.list_cart_items(scorer.data.schema)
        candidate_filter = candidate_filter.exclude_items(cart_items, scorer.data)
    _warn_of_missing_candidates(candidate_filter, user_ids)
    pipeline = Pipeline(scorer, candidate_filter).bind_users([user_id])
    job = _RankingJob(pipeline, list_length, query.explain)
    ranked = pipeline.rank(session, list_length)
    unknown_items = (*unknown_ids, *candidate_filter.unknown_items)
    return _build_result_batch(job, user_ids, ranked, [session], unknown_items)


def _resolve_profile_user(scorer: Scorer, query: Query) -> tuple[str, int | None]:
    """Return the id of the user whom a profile belongs to, and their index if they are known."""
    if query.users is None:
        return COLD_START_USER_ID, None
    user_ids = normalise_ids(query.users)
    if len(user_ids) != 1:
        raise PrefsError(f"A basket belongs to one user, but {len(user_ids)} users were given.")
    user = int(scorer.data.users.get_indices(user_ids)[0])
    if user < 0:
        logger.warning(
            "The user %s is unknown, so only the basket is used.", format_truncated_list(user_ids)
        )
        return user_ids[0], None
    return user_ids[0], user


def build_list_columns(
    ranked: RankedItems, user_ids: np.ndarray, data: Interactions
) -> dict[str, Column]:
    """Return the columns of the lists in raw ids. `user_ids` has one id for each row."""
    is_filled = ranked.indices >= 0
    rows, positions = is_filled.nonzero()
    items = ranked.indices[is_filled]
    columns: dict[str, Column] = {
        "user": DictionaryColumn(user_ids, rows),
        "item": DictionaryColumn(data.candidate_items.ids, items),
        "rank": positions + 1,
        "score": ranked.scores[is_filled],
        "fallback": ranked.is_fallback[is_filled],
    }
    if data.titles:
        columns["title"] = DictionaryColumn(data.candidate_titles, items)
    return columns


def _build_result_batch(
    job: _RankingJob,
    user_ids: np.ndarray,
    ranked: RankedItems,
    sessions: Iterable[Session],
    unknown_items: tuple[str, ...] | None,
) -> ResultBatch:
    scorer = job.pipeline.scorer
    columns = build_list_columns(ranked, user_ids, scorer.data)
    if job.explain:
        include_seen = job.pipeline.candidate_filter.include_seen
        columns["because"] = explain_recommendations(scorer, sessions, ranked, include_seen)
    return ResultBatch(columns, unknown_items)
