"""The test set of one evaluation: who gets a list, from which candidates, and what is relevant."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import find_entries, get_row_indices
from prefs_recs.data.id_map import IdMap
from prefs_recs.data.interactions import Interactions
from prefs_recs.data.splits import infer_split_method
from prefs_recs.evaluation.config import EvaluationConfig, choose_gain
from prefs_recs.evaluation.metrics import Metric, select_ranking_metrics
from prefs_recs.evaluation.relevance import LabelledPairs, RelevanceLabels
from prefs_recs.evaluation.targets import Targets, apply_event_rules, list_target_pairs
from prefs_recs.inference.candidates import CandidateFilter
from prefs_recs.inference.pipeline import Pipeline
from prefs_recs.inference.reranking import RankedItems
from prefs_recs.inference.scorer import Scorer
from prefs_recs.runtime.errors import PrefsError, logger


class GroundTruth(RelevanceLabels):
    """The test pairs of the training users, without the events that were trained on.

    `protocols.create_ground_truth` also handles test users who are not in the training set.

    Attributes:
        profiles: The events from which the lists are computed.
        user_ids: The id of each user index. For session prefixes, it is the id of the session.
        notes: The configuration and the pair counts, for `Evaluation.notes`.
    """

    protocol: ClassVar[str] = "training-users"

    def __init__(self, train: Interactions, test: Interactions, config: EvaluationConfig) -> None:
        self._test = apply_event_rules(test, train)
        self.profiles, self.user_ids, targets = self._list_targets(train, config)
        raw_items, events = targets.log.items, targets.log.events
        items = train.candidate_items.get_indices(raw_items.ids)[events.items]
        is_known_item = (items >= 0) & (items < train.n_items)
        is_blocked = (IdMap(train.blocklist).get_indices(raw_items.ids) >= 0)[events.items]
        _require_test_pairs(targets, train, config)
        self.notes: dict[str, Any] = {
            "candidates": config.candidate_mode,
            "gain": config.gain or choose_gain(train),
            "relevant_from": config.relevant_from,
            "cold_users": len(np.unique(events.users[targets.users < 0])),
            "overlapping_pairs": int(targets.is_overlapping.sum()),
            "include_seen": config.include_seen,
            "test_pairs": len(events),
            "repeat_pairs": int(targets.is_repeat.sum()),
            "new_item_pairs": int((~is_known_item).sum()),
            "test_protocol": self.protocol,
            **config.describe_rules(),
        }
        if train.blocklist:
            self.notes["blocked_pairs"] = int(is_blocked.sum())

        is_evaluated = ~targets.is_overlapping & ~is_blocked
        if config.candidate_mode == "known-items":
            is_evaluated &= is_known_item
        elif config.candidate_mode == "new-items":
            is_evaluated &= ~is_known_item
        pairs = LabelledPairs(
            targets.users, items, events.items, events.values, targets.revenues, targets.has_history
        ).take(is_evaluated)
        config = replace(config, gain=self.notes["gain"])
        super().__init__(train, config, pairs, len(self.user_ids), raw_items)

    def _list_targets(
        self, train: Interactions, config: EvaluationConfig
    ) -> tuple[Interactions, np.ndarray, Targets]:
        """Return `profiles`, `user_ids` and the targets."""
        return train, train.users.ids, list_target_pairs(train, self._test, config.include_seen)

    def rank_items(self, scorer: Scorer, k: int) -> Iterator[RankedItems]:
        """Yield the lists of `users`, in blocks."""
        return Pipeline(scorer, self.candidate_filter).rank_users(self.users, k)

    @property
    def list_ids(self) -> IdMap:
        """The id by which a file of recommendations refers to the list of each user index."""
        return self.profiles.users

    @property
    def profile_lengths(self) -> np.ndarray:
        """The number of items that the model was given for each user index."""
        return np.diff(self.profiles.matrix.indptr)

    @cached_property
    def is_time_split(self) -> bool:
        return infer_split_method(self.train, self._test) == "time"

    @cached_property
    def candidate_filter(self) -> CandidateFilter:
        """The filter for the configuration and the blocklist."""
        candidate_filter = CandidateFilter.from_query(self.config.to_query(), self.train)
        item_indices, test_items = np.arange(self.n_items), self.pairs.items
        is_excluded = np.isin(
            item_indices, self.train.candidate_items.get_indices(self.train.blocklist)
        )
        match self.config.candidate_mode:
            case "test-items":
                is_excluded |= np.bincount(test_items[test_items >= 0], minlength=self.n_items) == 0
            case "known-items":
                is_excluded |= item_indices >= self.train.n_items
            case "new-items":
                is_excluded |= item_indices < self.train.n_items
        if candidate_filter.candidates:
            rows = candidate_filter.candidates.get_rows(self.user_ids, self.n_items)
            _report_missing_candidates(rows, self.relevant_pairs)
        return candidate_filter.exclude(is_excluded) if is_excluded.any() else candidate_filter

    def mark_candidates(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return whether each of `items` can be recommended to its element of `users`."""
        is_candidate = self._is_allowed_item[items]
        is_candidate &= find_entries(self._masked_pairs, users, items) < 0
        if candidates := self.candidate_filter.candidates:
            rows = candidates.get_rows(self.user_ids, self.n_items)
            is_candidate &= find_entries(rows, users, items) >= 0
        return is_candidate

    def count_candidates(self, users: np.ndarray) -> np.ndarray:
        """Return the number of items that can be recommended to each of `users`."""
        masked_pairs, is_allowed = self._masked_pairs[users], self._is_allowed_item.astype(int)
        if candidates := self.candidate_filter.candidates:
            rows = candidates.get_rows(self.user_ids[users], self.n_items)
            return np.asarray((rows > masked_pairs) @ is_allowed)
        return np.asarray(is_allowed.sum() - masked_pairs @ is_allowed)

    def partition_by_item_status(self) -> dict[str, Self]:
        """Return a ground truth each for known and new items, if the test set has new items."""
        has_new_items = (self.pairs.items >= self.train.n_items).any()
        if self.config.candidate_mode != "all" or not has_new_items:
            return {}
        partitions = {
            name: type(self)(self.train, self._test, replace(self.config, candidates=candidates))
            for name, candidates in (("known_items", "known-items"), ("new_items", "new-items"))
        }
        return {name: partition for name, partition in partitions.items() if len(partition.users)}

    def partition_by_history(self) -> dict[str, RelevanceLabels]:
        """Return the labels of the pairs with and without history, if candidates can have any."""
        if not (self.config.include_seen or self.profiles.has_auxiliary_events):
            return {}
        return {
            "with_history": self.select_pairs(self.pairs.has_history),
            "without_history": self.select_pairs(~self.pairs.has_history),
        }

    def require_scorable(self, metrics: list[Metric]) -> None:
        """Raise a `PrefsError` if there is no user for whom `metrics` can be computed."""
        if self.pairs.revenues is None and any(metric.kind == "revenue" for metric in metrics):
            raise PrefsError(
                "The metric revenue needs prices, but the test set has none. "
                "Select the column of unit prices with --price-col."
            )
        if not select_ranking_metrics(metrics):
            has_users = (self.pairs.users >= 0).any()
        elif has_users := self.relevant_counts.any():
            self.candidate_filter  # noqa: B018  (an invalid rule must not count as a model's error)
        if not has_users:
            raise PrefsError(
                "No user has both a training rating and a relevant test rating. Check that the "
                "training and test sets use the same ids, and that --relevant-from is not too high."
            )

    @cached_property
    def _is_allowed_item(self) -> np.ndarray:
        excluded_mask = self.candidate_filter.get_excluded_mask(self.train, self.n_items)
        return np.ones(self.n_items, dtype=bool) if excluded_mask is None else ~excluded_mask

    @cached_property
    def _masked_pairs(self) -> sparse.csr_array:
        """The seen and the excluded items of each user index, as a boolean matrix."""
        shape = (self.n_users, self.n_items)
        matrix = sparse.csr_array(shape, dtype=bool)
        if not self.config.include_seen:
            seen = self.profiles.target_matrix
            items = self.train.candidate_items.get_indices(self.profiles.items.ids)[seen.indices]
            is_known = items >= 0
            coordinates = (get_row_indices(seen)[is_known], items[is_known])
            matrix = sparse.csr_array((is_known[is_known], coordinates), shape)
        if excluded_pairs := self.candidate_filter.excluded_pairs:
            matrix += excluded_pairs.get_rows(self.user_ids, self.n_items)
        return matrix


def _require_test_pairs(targets: Targets, train: Interactions, config: EvaluationConfig) -> None:
    if not len(targets.users):
        raise PrefsError(
            "The test set has no event of a target type. Select the types with --target-event."
        )
    if targets.is_overlapping.all():
        raise PrefsError(
            f"All {len(targets.users):,} test pairs are in the training data, so none can be "
            "evaluated. Use a held-out test set, such as the one that prefs split writes. "
            "To evaluate repeat interactions, use --include-seen."
        )
    if config.candidate_mode == "new-items" and len(train.candidate_items) == train.n_items:
        raise PrefsError(
            "--candidates new-items requires item features for items that are not in the "
            "training data. Provide them with --items and --feature-col."
        )


def _report_missing_candidates(candidates: sparse.csr_array, relevant_pairs: LabelledPairs) -> None:
    """Warn of relevant pairs that the candidates lack, as in a file of only negative samples."""
    is_missing = find_entries(candidates, relevant_pairs.users, relevant_pairs.items) < 0
    if not candidates.nnz:
        raise PrefsError(
            "--candidates has no pair of an evaluated user and a training item. "
            "Check that it uses the same ids as the data."
        )
    if missing_count := int((is_missing & (relevant_pairs.items >= 0)).sum()):
        logger.warning(
            "%s of the %s relevant test pairs are not in --candidates, so they count as misses.",
            f"{missing_count:,}",
            f"{len(is_missing):,}",
        )
