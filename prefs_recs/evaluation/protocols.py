"""The protocols for test users who are not in the training set: fold-in and session prefixes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from prefs_recs.data.events import EventLog, Events
from prefs_recs.data.id_map import IdMap
from prefs_recs.data.interactions import Interactions
from prefs_recs.data.netting import compute_net_events
from prefs_recs.data.splits import split_profiles
from prefs_recs.data.temporal_splits import get_times, has_ordered_profiles
from prefs_recs.evaluation.config import EvaluationConfig
from prefs_recs.evaluation.ground_truth import GroundTruth
from prefs_recs.evaluation.metrics import Metric, has_rating_metric
from prefs_recs.evaluation.targets import Targets, list_prefix_targets, list_target_pairs
from prefs_recs.inference.pipeline import Pipeline
from prefs_recs.inference.reranking import RankedItems
from prefs_recs.inference.score_input import ProfileBatch
from prefs_recs.inference.scorer import Scorer
from prefs_recs.retrieval.topk import concatenate_blocks, map_row_blocks
from prefs_recs.runtime.arrays import expand_ranges
from prefs_recs.runtime.errors import PrefsError, logger

MAX_BATCH_EVENTS = 500_000  # the prefixes of a session with N events have N²/2 in total


def create_ground_truth(
    train: Interactions, test: Interactions, config: EvaluationConfig
) -> GroundTruth:
    """Choose the protocol from the two sets alone, so that it survives writing them to files."""
    if not has_held_out_users(train, test):
        return GroundTruth(train, test, config)
    is_new_user = train.users.get_indices(test.users.ids) < 0
    if not is_new_user.all():
        test = test.select(is_new_user[test.get_pairs().users])
    if is_session_data(train, test):
        truth: GroundTruth = PrefixGroundTruth(train, test, replace(config, include_seen=True))
    else:
        truth = FoldInGroundTruth(train, test, config)
        if train.split_method != "users":
            logger.warning(
                "No test user is in the training set, so each is scored from a part of their own "
                "test events. If the users should be known, check that both sets use the same ids."
            )
    truth.notes["skipped_users"] = len(is_new_user) - len(set(truth.user_ids[truth.users]))
    return truth


def has_held_out_users(train: Interactions, test: Interactions) -> bool:
    """Return whether all test users are new. Some sessions may span a cut, so most suffice."""
    is_new_user = train.users.get_indices(test.users.ids) < 0
    return bool(is_new_user.mean() > 0.5 if train.schema.has_sessions else is_new_user.all())


def is_session_data(train: Interactions, test: Interactions) -> bool:
    """Return whether the held-out users of `test` are scored from their prefixes."""
    schema = train.schema
    is_sequence = schema.has_sessions or schema.is_sequential or test.schema.is_sequential
    return is_sequence and has_ordered_profiles(test)


class FoldInGroundTruth(GroundTruth):
    """A held-out user gets a list from one part of their events, and is scored on the rest."""

    protocol = "held-out-users"

    def _list_targets(
        self, train: Interactions, config: EvaluationConfig
    ) -> tuple[Interactions, np.ndarray, Targets]:
        profiles, test = split_profiles(self._test)
        return profiles, profiles.users.ids, list_target_pairs(profiles, test, config.include_seen)

    def require_scorable(self, metrics: list[Metric]) -> None:
        if has_rating_metric(metrics):
            raise PrefsError(
                "rmse and mae need test users who are in the training set. Use --split random, or "
                "check that the training and test sets use the same ids."
            )
        super().require_scorable(metrics)

    def rank_items(self, scorer: Scorer, k: int) -> Iterator[RankedItems]:
        pipeline = Pipeline(scorer, self.candidate_filter)
        events, is_usable = self._convert_events(scorer)
        starts, stops = self._event_ranges

        def rank_profiles(users: np.ndarray) -> RankedItems:
            rows, positions = expand_ranges(starts[users], stops[users])
            batch = replace(events.take(positions), users=rows).take(is_usable[positions])
            # Each profile is netted on its own, so that a later cancellation does not change it.
            batch = compute_net_events(batch, scorer.data.schema)
            user_pipeline = pipeline.bind_users(self.user_ids[users].tolist())
            return user_pipeline.rank(ProfileBatch(batch, len(users)), k)

        def rank_block(rows: slice) -> RankedItems:
            users = self.users[rows]
            batch_indices = np.cumsum(stops[users] - starts[users]) // MAX_BATCH_EVENTS
            batches = np.split(users, np.flatnonzero(np.diff(batch_indices)) + 1)
            return concatenate_blocks(map(rank_profiles, batches))

        shape = (len(self.users), len(scorer.items))
        return map_row_blocks(rank_block, shape, scorer.ranking_device, "Ranking")

    @cached_property
    def _sorted_log(self) -> EventLog:
        """The events of `profiles`, with their cancellations, sorted by user and time."""
        log = self.profiles.get_event_log()
        users = self.profiles.users.get_indices(log.users.ids)[log.events.users]
        times = () if log.events.times is None else (log.events.times,)
        events = replace(log.events, users=users).take(np.lexsort((*times, users)))
        return EventLog(self.profiles.users, log.items, events)

    @cached_property
    def _event_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """The start and the stop in `_sorted_log` of the events of each user index."""
        bounds = np.searchsorted(self._sorted_log.events.users, np.arange(self.n_users + 1))
        return bounds[:-1], bounds[1:]

    def _convert_events(self, scorer: Scorer) -> tuple[Events, np.ndarray]:
        """Return `_sorted_log` in the model's items and types, and a mask of those that it has."""
        _, item_ids, events = self._sorted_log
        items = scorer.data.items.get_indices(item_ids.ids)[events.items]
        is_usable, event_types = items >= 0, None
        if events.event_types is not None and (names := scorer.data.schema.event_types):
            type_indices = IdMap(names).get_indices(self.profiles.schema.event_types)
            event_types = np.array([*type_indices, -1], np.int16)[events.event_types]
            is_usable &= (event_types >= 0) | (events.event_types < 0)
        return replace(events, items=items, event_types=event_types), is_usable


class PrefixGroundTruth(FoldInGroundTruth):
    """Each target event of a session is predicted from the events before it.

    Such a case has a user index of its own.
    """

    protocol = "session-prefixes"

    def __init__(self, train: Interactions, test: Interactions, config: EvaluationConfig) -> None:
        super().__init__(train, test, config)
        self.notes["cases"] = len(self.users)

    def _list_targets(
        self, train: Interactions, config: EvaluationConfig
    ) -> tuple[Interactions, np.ndarray, Targets]:
        targets = list_prefix_targets(self._test)
        self._target_log = targets.log
        return self._test, self._test.users[targets.log.events.users], targets

    @cached_property
    def list_ids(self) -> IdMap:
        """Ids such as "s1#2" for the second case of the session "s1"."""
        sessions = self._target_log.events.users
        numbers = np.arange(1, len(sessions) + 1) - np.searchsorted(sessions, sessions)
        return IdMap(list(map("{}#{}".format, self.user_ids, numbers.tolist())))

    @property
    def profile_lengths(self) -> np.ndarray:
        starts, stops = self._event_ranges
        return np.asarray(stops - starts)

    @cached_property
    def _event_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        logs = (self._sorted_log, self._target_log)
        # One integer key orders by session and time.
        ranks, distinct_times = pd.factorize(np.concatenate(list(map(get_times, logs))), sort=True)
        sessions = np.concatenate([log.events.users for log in logs]).astype(np.int64)
        event_count = len(self._sorted_log.events)
        event_keys, target_keys = np.split(sessions * len(distinct_times) + ranks, [event_count])
        starts = np.searchsorted(sessions[:event_count], sessions[event_count:])
        return starts, np.searchsorted(event_keys, target_keys)
