"""The inference pipeline, which Python, the CLI, HTTP and evaluation all run.

score -> rescore -> filter -> top-k -> rerank
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from prefs_recs.data.csr import find_entries, get_row_indices
from prefs_recs.inference.candidates import CandidateFilter
from prefs_recs.inference.caps import OVERFETCH_FACTOR
from prefs_recs.inference.reranking import RankedItems, mark_fallback_items, select_top_items
from prefs_recs.inference.rescoring import apply_popularity_fallback, select_rescorers
from prefs_recs.inference.score_input import ScoreInput, UserBatch
from prefs_recs.inference.scorer import FactorModel, Scorer
from prefs_recs.retrieval.tiled_topk import TILE_ROWS, TiledTopK
from prefs_recs.retrieval.topk import TopK, map_row_blocks, select_top_k, select_top_k_entries
from prefs_recs.runtime.arrays import Array, to_host

# With caps, a sample of the users determines how many top items are selected first.
DEPTH_SAMPLE_USERS = 96
MIN_DEPTH_ESTIMATE_USERS = 2000  # for full rows of scores
MAX_DEPTH_FACTOR = 20  # relative to the list length. Beyond it, full rows cost less.


class Pipeline:
    """Turns a fitted model's scores into top-k recommendations, in the model's indices."""

    def __init__(self, scorer: Scorer, candidate_filter: CandidateFilter) -> None:
        self.scorer = scorer
        self.candidate_filter = candidate_filter
        self._rescorers = select_rescorers(scorer, candidate_filter.include_seen)

    @property
    def plain_factor_model(self) -> FactorModel | None:
        """The model's factors, if no rescoring stage needs a full row of scores."""
        return self.scorer.factor_model if self._rescorers == [apply_popularity_fallback] else None

    def bind_users(self, user_ids: Sequence[str | None]) -> "Pipeline":
        """Return a pipeline for a score input whose rows belong to `user_ids`, known or not.

        The ids select each row's excluded pairs and candidates. None selects no pairs.
        """
        return Pipeline(self.scorer, replace(self.candidate_filter, user_ids=user_ids))

    def score_items(self, score_input: ScoreInput) -> Array:
        """Run the stages before the filter. Return the final scores of `scorer.items`."""
        scores = score_input.score(self.scorer)
        for rescore in self._rescorers:
            scores = rescore(scores, score_input, self.scorer)
        return scores

    def score_candidates(self, score_input: ScoreInput) -> Array:
        """Run the stages before top-k. Return scores for `scorer.items`, -inf where filtered."""
        scores = self.score_items(score_input)
        return self.candidate_filter.mask_scores(scores, score_input, self.scorer.data)

    def rank(self, score_input: ScoreInput, k: int, depth: int | None = None) -> RankedItems:
        """Run all stages on one block. See `CandidateFilter.select_top_k` for `depth`."""
        select_top = partial(select_top_items, scorer=self.scorer)
        scores = self.score_candidates(score_input)
        top = self.candidate_filter.select_top_k(scores, k, select_top, depth)
        is_fallback_user = score_input.mark_fallback_rows(self.scorer)[:, None]
        return RankedItems(*top, mark_fallback_items(*top, is_fallback_user, self.scorer))

    def rank_users(self, users: np.ndarray, k: int) -> Iterator[RankedItems]:
        """Rank items for any number of training users, in blocks that bound the memory."""
        shape = (len(users), len(self.scorer.items))
        factors, device = self.plain_factor_model, self.scorer.ranking_device
        select_top: Callable[[UserBatch], TopK] | None = None
        depth = None
        if factors and self.candidate_filter.candidates:
            depth = OVERFETCH_FACTOR * k if self.candidate_filter.caps else k
            select_top = partial(self._select_from_candidates, factors, min(depth, shape[1]))
            device = device.host
        elif factors and not device.is_gpu and TiledTopK.is_tiling_faster(*shape, k):
            select_top = self._create_tile_selector(factors, self._estimate_depth(users, k))
        elif len(users) >= MIN_DEPTH_ESTIMATE_USERS:
            depth = self._estimate_depth(users, k)

        def rank_block(rows: slice) -> RankedItems:
            batch = UserBatch(users[rows])
            return (
                self._rank_fused(select_top, batch, k) if select_top else self.rank(batch, k, depth)
            )

        block_size = TILE_ROWS if select_top else None
        return map_row_blocks(rank_block, shape, device, "Ranking", block_size)

    def _rank_fused(
        self, select_top: Callable[[UserBatch], TopK], batch: UserBatch, k: int
    ) -> RankedItems:
        """Compute the result of `rank` with the score, filter and top-k stages in `select_top`."""

        def score_rows(rows: np.ndarray) -> np.ndarray:
            return to_host(self.score_candidates(UserBatch(batch.users[rows])))

        top, k = select_top(batch), min(k, len(self.scorer.items))
        if caps := self.candidate_filter.caps:
            top = caps.select_top_k(top, k, score_rows)
        ranked = RankedItems(*top, np.zeros(top.indices.shape, dtype=bool))
        fallback_rows = np.flatnonzero(batch.mark_fallback_rows(self.scorer))
        if len(fallback_rows):
            ranked.assign_rows(fallback_rows, self.rank(UserBatch(batch.users[fallback_rows]), k))
        return ranked

    def _estimate_depth(self, users: np.ndarray, k: int) -> int:
        """Return how many top items the caps need to fill nearly all lists of `k` items."""
        if not (caps := self.candidate_filter.caps):
            return k
        scores = self.score_candidates(UserBatch(users[:: 1 + len(users) // DEPTH_SAMPLE_USERS]))
        return caps.estimate_depth(select_top_k(scores, MAX_DEPTH_FACTOR * k), k)

    def _create_tile_selector(
        self, factors: FactorModel, depth: int
    ) -> Callable[[UserBatch], TopK]:
        """Return the tiled top-k of `depth` items."""
        data, candidate_filter = self.scorer.data, self.candidate_filter
        excluded_mask = candidate_filter.get_excluded_mask(data, data.n_items)
        tiles = factors.tiled_top_k.drop_columns(excluded_mask)  # built before the threads start
        return lambda batch: tiles.select_top_k(
            factors.user_factors[batch.users],
            depth,
            candidate_filter.get_masked_pairs(batch, data),
            excluded_mask,
        )

    def _select_from_candidates(self, factors: FactorModel, k: int, batch: UserBatch) -> TopK:
        """Score only the users' candidates."""
        data, candidate_filter = self.scorer.data, self.candidate_filter
        assert candidate_filter.candidates is not None
        pairs = candidate_filter.candidates.get_rows(data.users[batch.users], data.n_items)
        rows, items = get_row_indices(pairs), pairs.indices
        is_kept = find_entries(candidate_filter.get_masked_pairs(batch, data), rows, items) < 0
        if (excluded_mask := candidate_filter.get_excluded_mask(data, data.n_items)) is not None:
            is_kept &= ~excluded_mask[items]
        rows, items = rows[is_kept], items[is_kept]
        scores = factors.score_pairs(batch.users[rows], items)
        return select_top_k_entries(rows, items, scores, len(batch.users), k)
