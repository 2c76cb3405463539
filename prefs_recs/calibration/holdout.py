"""Validation sets that are held out of the training data, and ranking metrics on them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from prefs_recs.data.csr import filter_entries, get_row_indices, iter_rows
from prefs_recs.data.interactions import Interactions
from prefs_recs.data.splits import draw_entry_ranks
from prefs_recs.data.temporal_splits import split_last_events
from prefs_recs.evaluation.config import EvaluationConfig
from prefs_recs.evaluation.ground_truth import GroundTruth
from prefs_recs.evaluation.metrics import compute_ndcg
from prefs_recs.inference.candidates import CandidateFilter
from prefs_recs.inference.score_input import UserBatch
from prefs_recs.retrieval.topk import map_row_blocks, select_top_k
from prefs_recs.runtime.arrays import Array, to_host
from prefs_recs.runtime.device import Device
from prefs_recs.runtime.errors import PrefsError

HOLDOUT_FRACTION = 0.1  # of a sampled user's pairs
MAX_PAIRS_PER_USER = 3
MIN_HOLDOUT_PAIRS = 100
MAX_HOLDOUT_PAIRS = 10_000
MIN_SCALED_HOLDOUT_PAIRS = 2000
MAX_SCORES_PER_EVALUATION = 100_000_000
HOLDOUT_CUTOFF = 100

type ScoreRows = Callable[[slice], Array]


class ValidationEvaluator:
    """Computes nDCG at `cutoff`, or log-AUC, for a fixed set of validation users.

    Attributes:
        train: The training data without the validation pairs.
        users: The indices of the validation users.
    """

    def __init__(
        self, ground_truth: GroundTruth, users: np.ndarray, device: Device, cutoff: int
    ) -> None:
        self.train = ground_truth.train
        self.users = users
        self.include_seen = ground_truth.config.include_seen
        self._ground_truth = ground_truth
        self._device = device
        self._cutoff = min(cutoff, self.train.n_items)

    def evaluate(self, score_rows: ScoreRows) -> np.ndarray:
        """Return each user's nDCG. `score_rows` returns writable scores for a slice of `users`."""

        def compute_block(users: np.ndarray, scores: Array) -> np.ndarray:
            items = select_top_k(scores, self._cutoff).indices
            return compute_ndcg(self._ground_truth.compute_relevance(users, items, self._cutoff))

        return self._map_score_blocks(compute_block, score_rows)

    def compute_log_auc(self, score_rows: ScoreRows) -> np.ndarray:
        """Return each user's mean of 1 - log(rank) / log(items) over their validation items.

        It is the area under recall@k with a logarithmic k axis. It favours the top of the list, but
        changes more smoothly with the scores than nDCG. Tied items share their mean rank.
        """

        def compute_user(scores: np.ndarray, items: np.ndarray, ratings: np.ndarray) -> float:
            targets = scores[items[ratings > 0]]
            counts = [np.count_nonzero(scores > s) + np.count_nonzero(scores >= s) for s in targets]
            return float(1 - np.log((np.array(counts) + 1) / 2).mean() / np.log(len(scores)))

        def compute_block(users: np.ndarray, scores: Array) -> np.ndarray:
            rows = zip(to_host(scores), iter_rows(self._ground_truth.matrix[users]), strict=True)
            return np.array([compute_user(row_scores, *entries) for row_scores, entries in rows])

        return self._map_score_blocks(compute_block, score_rows)

    def _map_score_blocks(
        self, compute_block: Callable[[np.ndarray, Array], np.ndarray], score_rows: ScoreRows
    ) -> np.ndarray:
        """Concatenate `compute_block(users, scores)` over blocks whose seen items are masked."""
        candidate_filter = CandidateFilter(include_seen=self.include_seen)

        def evaluate_block(rows: slice) -> np.ndarray:
            users = self.users[rows]
            scores = candidate_filter.mask_scores(score_rows(rows), UserBatch(users), self.train)
            return compute_block(users, scores)

        shape = (len(self.users), self.train.n_items)
        return np.concatenate(list(map_row_blocks(evaluate_block, shape, self._device)))


def compute_holdout_size(data: Interactions, fraction: float) -> int:
    """Return the maximum number of pairs in a holdout that grows with the size of `data`."""
    return int(np.clip(fraction * len(data), MIN_SCALED_HOLDOUT_PAIRS, MAX_HOLDOUT_PAIRS))


def create_random_holdout(
    data: Interactions, seed: int, device: Device, max_pairs: int = MAX_HOLDOUT_PAIRS
) -> ValidationEvaluator | None:
    """Hold out a few random target pairs of sampled users, or return None if there are too few.

    The evaluator's `train` keeps the indices and the weighting of `data`. It has no event types, so
    only items without history are ranked.
    """
    rng = np.random.default_rng(seed)
    targets = data.target_matrix
    profile_lengths = np.diff(targets.indptr)
    users = _sample_users(data, rng)
    target_counts = np.rint(HOLDOUT_FRACTION * profile_lengths[users])
    target_counts = target_counts.clip(1, MAX_PAIRS_PER_USER).astype(np.int32)
    holdout_counts = np.zeros(data.n_users, dtype=np.int32)
    holdout_counts[users] = np.where(target_counts.cumsum() <= max_pairs, target_counts, 0)
    target_users = get_row_indices(targets)
    is_held_out = draw_entry_ranks(targets, rng) < holdout_counts[target_users]
    if data.has_auxiliary_events:
        positions = data.find_pair_positions(target_users, targets.indices)[is_held_out]
        is_held_out = np.bincount(positions, minlength=len(data)) > 0
    if np.count_nonzero(data.matrix.data[is_held_out] > 0) < MIN_HOLDOUT_PAIRS:
        return None
    train = replace(
        data,
        matrix=filter_entries(data.matrix, ~is_held_out),
        times=None,
        history=None,
        log_with_returns=None,
        fixed_weighting=data.weighting,
    )
    ground_truth = GroundTruth(train, data.select(is_held_out), EvaluationConfig())
    return ValidationEvaluator(ground_truth, ground_truth.users, device, HOLDOUT_CUTOFF)


def create_last_event_holdout(
    data: Interactions, seed: int, device: Device, max_users: int
) -> ValidationEvaluator | None:
    """Hold out the last target events of sampled users, or return None if there are too few.

    The evaluator's `train` keeps the indices and the weighting of `data`. Seen items are ranked if
    the data has repeat events.
    """
    events = data.get_events()
    assert events.times is not None
    step_count = np.count_nonzero(np.diff(events.times[np.lexsort((events.times, events.users))]))
    max_users = min(max_users, round(HOLDOUT_FRACTION * step_count))
    event_counts = np.zeros(data.n_users, dtype=np.int32)
    event_counts[_sample_users(data, np.random.default_rng(seed))[:max_users]] = 1
    config = EvaluationConfig(include_seen=data.has_timed_repeats and data.schema.sums_duplicates)
    try:
        # A purchase that a later return cancels must not come back, as its item may have no index.
        net_data = replace(data, log_with_returns=None)
        train, validation = split_last_events(net_data, event_counts, tie_rng=None)
        train = Interactions.from_log(
            train.get_net_event_log(),
            data.schema,
            known_ids=(data.users, data.items),
            fixed_weighting=data.weighting,
        )
        ground_truth = GroundTruth(train, validation, config)
    except PrefsError:  # no sampled user has a target event after their first time
        return None
    if ground_truth.relevant_counts.sum() < MIN_HOLDOUT_PAIRS:
        return None
    return ValidationEvaluator(ground_truth, ground_truth.users, device, HOLDOUT_CUTOFF)


def _sample_users(data: Interactions, rng: np.random.Generator) -> np.ndarray:
    """Return users who have a target pair and another pair, in random order."""
    is_eligible = (np.diff(data.target_matrix.indptr) > 0) & (np.diff(data.matrix.indptr) > 1)
    max_users = max(MIN_HOLDOUT_PAIRS, MAX_SCORES_PER_EVALUATION // data.n_items)
    return rng.permutation(np.flatnonzero(is_eligible))[:max_users]
