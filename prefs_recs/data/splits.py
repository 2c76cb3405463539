"""Train/test splits: random, k-fold, by time, leave-last-n-out and by user."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import find_entries, get_row_indices
from prefs_recs.data.events import EventLog
from prefs_recs.data.interactions import Interactions
from prefs_recs.data.k_core import drop_ids_outside_core, select_k_core
from prefs_recs.data.temporal_splits import TrainTestSplit as TrainTestSplit
from prefs_recs.data.temporal_splits import (
    build_temporal_split,
    find_test_start,
    get_times,
    has_ordered_profiles,
    require_test_rows,
    split_last_events,
)
from prefs_recs.data.times import (
    MAX_OUTLIER_FRACTION,
    MAX_TICKS,
    compute_max_times,
    compute_min_times,
    find_end_time,
    find_start_time,
)
from prefs_recs.runtime.arrays import compute_stable_order
from prefs_recs.runtime.errors import PrefsError, logger, require_choice
from prefs_recs.runtime.validation import make_number_validator

DEFAULT_TEST_SIZE = 0.2
DEFAULT_KFOLD_FOLDS = 5
PROFILE_PARTS = 5  # one of this many parts of a held-out profile is predicted
_OPTIONS_BY_METHOD = {
    "random": {"core", "test_size"},
    "time": {"core", "test_size", "folds", "cut"},
    "last": {"core", "last", "ties"},
    "kfold": {"core", "folds"},
    "users": {"core", "test_size", "cut"},
}
_RANDOM_KEY_BITS = 18
_validate_test_size = make_number_validator(lambda size: 0 < size < 1, "a fraction between 0 and 1")


@dataclass(frozen=True, kw_only=True)
class SplitConfig:
    """How to split data into training and test sets. The field names appear in JSON output.

    Attributes:
        method: "random", "time", "last", "kfold" or "users".
        test_size: The fraction that "random", "time" and "users" hold out.
        last: The number of target events per user that "last" holds out.
        ties: Whether "last" holds out simultaneous events as a "group", or orders them at "random".
        folds: The number of folds for "kfold", or of rolling windows for "time".
        cut: The time at which the test set starts, in seconds or ordinal units, as
            an alternative to `test_size`.
        core: The k of the k-core filter. With a cut in time, only the training period is counted.
        item_core: The k for items, if it differs from `core`.
        seed: The random seed.
    """

    method: str
    test_size: float = DEFAULT_TEST_SIZE
    last: int = 1
    ties: str = "group"
    folds: int = 1
    cut: float | None = None
    core: int = 1
    item_core: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        _validate_test_size("--test-size", self.test_size)
        _require_at_least("--last", self.last, 1)
        require_choice("--ties", self.ties, ("group", "random"))
        _require_at_least("--folds", self.folds, 2 if self.method == "kfold" else 1)
        for min_count in self.min_counts:
            _require_at_least("--core", min_count, 1)
        _require_at_least("--seed", self.seed, 0)

    @classmethod
    def from_options(
        cls, data: Interactions, split: str | None = None, *, seed: int, **options: Any
    ) -> Self:
        """Build a configuration from the user's options, in which None means the default."""
        options = {name: value for name, value in options.items() if value is not None}
        method = split or _choose_default_method(data, options)
        if "cut" in options and "test_size" in options:
            raise PrefsError("--test-size has no effect with --cut. Specify only one of them.")
        require_choice("split", method, _OPTIONS_BY_METHOD)
        if unused_options := options.keys() - _OPTIONS_BY_METHOD[method]:
            flag = "--" + min(unused_options).replace("_", "-")
            raise PrefsError(f"{flag} has no effect with --split {method}. Omit {flag}.")
        options.setdefault("folds", DEFAULT_KFOLD_FOLDS if method == "kfold" else 1)
        return cls(method=method, seed=seed, **options | _parse_core(options.get("core", 1)))

    @property
    def min_counts(self) -> tuple[int, int]:
        """The minimum number of pairs of a user, and of an item."""
        return self.core, self.core if self.item_core is None else self.item_core

    @property
    def _single_fold_method(self) -> str:
        return "random" if self.method == "kfold" else self.method

    def is_random(self, data: Interactions) -> bool:
        """Return whether the split of `data` depends on `seed`."""
        if self.method == "users":
            return self._find_user_test_start(data) is None
        return self.method in ("random", "kfold") or self.ties == "random"

    def to_validation_config(self) -> Self:
        """Return the configuration of one validation split, to be applied to a training set."""
        method, seed = self._single_fold_method, self.seed + 1
        return replace(self, method=method, folds=1, cut=None, core=1, item_core=None, seed=seed)

    def apply(self, data: Interactions) -> Iterator[TrainTestSplit]:
        """Yield the training set and the test set of each fold."""
        rng = np.random.default_rng(self.seed)
        match self.method:
            case "time":
                splits = self._split_by_time(data)
            case "users":
                splits = iter([self._split_users(data, rng)])
            case "last":
                core = select_k_core(data, *self.min_counts)
                tie_rng = rng if self.ties == "random" else None
                splits = iter([split_last_events(core, np.full(core.n_users, self.last), tie_rng)])
            case _:
                splits = self._split_randomly(select_k_core(data, *self.min_counts), rng)
        for train, test in splits:
            # For held-out users, a model needs to know only whether the test set is later.
            is_by_user = self.method == "users"
            method = infer_split_method(train, test) if is_by_user else self._single_fold_method
            train.split_method = method
            yield train, test

    def _split_randomly(
        self, data: Interactions, rng: np.random.Generator
    ) -> Iterator[TrainTestSplit]:
        """Split each user's target pairs, leaving at least one pair in the training set."""
        targets = data.target_matrix
        pair_counts, users = np.diff(data.matrix.indptr), get_row_indices(targets)
        ranks = draw_entry_ranks(targets, rng)
        if self.method == "random":
            test_counts = np.rint(np.diff(targets.indptr) * self.test_size)
            test_counts = np.minimum(test_counts, pair_counts - 1).astype(np.int32)
            yield _split_target_pairs(data, ranks < test_counts[users])
            return
        # Assign pairs round-robin. A random first fold per user balances the fold sizes.
        first_folds = rng.integers(self.folds, size=data.n_users)
        pair_folds = (ranks + first_folds[users]) % self.folds
        for fold in range(self.folds):
            yield _split_target_pairs(data, (pair_folds == fold) & (pair_counts > 1)[users])

    def _split_by_time(self, data: Interactions) -> Iterator[TrainTestSplit]:
        """Divide the test period into `folds` equal windows, each trained on all earlier events."""
        test_start = find_test_start(data, self.test_size, self.cut)
        log = self._filter_k_core_log(data, test_start)
        times = get_times(log)
        window_length = max(find_end_time(times) - test_start, 0) // self.folds
        window_starts = [test_start + fold * window_length for fold in range(self.folds)]
        for start, stop in pairwise([*window_starts, MAX_TICKS]):
            yield _split_at_time(data, log, start, (times >= start) & (times < stop))

    def _split_users(self, data: Interactions, rng: np.random.Generator) -> TrainTestSplit:
        """Hold out all events of the users who start last, or else of random users."""
        if (test_start := self._find_user_test_start(data)) is not None:
            log = self._filter_k_core_log(data, test_start)
            is_test = (_compute_start_times(log) >= test_start)[log.events.users]
            if not is_test.any():
                raise PrefsError(
                    "No user's first event is at or after --cut. "
                    "Use an earlier --cut, or --split time."
                )
            return _split_at_time(data, log, test_start, is_test)
        data = select_k_core(data, *self.min_counts)
        log = data.get_event_log()
        user_count = len(log.users)
        test_count = min(max(round(self.test_size * user_count), 1), user_count - 1)
        is_test = (rng.permutation(user_count) < test_count)[log.events.users]
        return build_temporal_split(data, log.take(~is_test), log.take(is_test))

    def _find_user_test_start(self, data: Interactions) -> int | None:
        """Return the time from which new users are held out, or None if they must be random."""
        if self.cut is not None:
            return find_test_start(data, self.test_size, self.cut)
        if not data.has_global_time_order:
            return None
        start_times, counts = np.unique(
            _compute_start_times(data.get_event_log()), return_counts=True
        )
        test_fractions = 1 - np.cumsum(counts)[:-1] / counts.sum()
        # If the times count the steps within a session, nearly all sessions start at the same one.
        if test_fractions.max(initial=0) < self.test_size / 2:
            return None
        return int(start_times[1 + np.abs(test_fractions - self.test_size).argmin()])

    def _filter_k_core_log(self, data: Interactions, test_start: int) -> EventLog:
        """Return the events without the users and items that the training period's k-core drops."""
        log = data.get_event_log()
        if max(self.min_counts) == 1:
            return log
        train = data.replace_event_log(log.take(get_times(log) < test_start))
        return drop_ids_outside_core(log, train, select_k_core(train, *self.min_counts))


def hold_out_one_target(data: Interactions, seed: int) -> TrainTestSplit:
    """Hold out one random target pair of each user who has another pair or another event type."""
    events, targets = data.get_net_event_log().events, data.target_matrix
    has_other_events = np.diff(data.matrix.indptr) > 1
    has_other_events[events.users[~data.schema.mark_targets(events)]] = True
    is_first = draw_entry_ranks(targets, np.random.default_rng(seed)) == 0
    train, test = _split_target_pairs(data, is_first & has_other_events[get_row_indices(targets)])
    train.split_method = "random"
    return train, test


def split_profiles(data: Interactions) -> TrainTestSplit:
    """Divide the events of held-out users into the model's input and the targets to predict.

    The targets are the latest of each user or, without an order, random pairs. The seed is fixed,
    so that a test file alone determines them.
    """
    if has_ordered_profiles(data):
        events = data.get_events()
        counts = np.bincount(events.users[data.schema.mark_targets(events)], minlength=data.n_users)
        return split_last_events(data, np.ceil(counts / PROFILE_PARTS), None)
    targets = data.target_matrix
    test_counts = np.ceil(np.diff(targets.indptr) / PROFILE_PARTS)
    test_counts = np.minimum(test_counts, np.diff(data.matrix.indptr) - 1)
    is_test = draw_entry_ranks(targets, np.random.default_rng(0)) < np.repeat(
        test_counts, np.diff(targets.indptr)
    )
    if not is_test.any():
        raise PrefsError(
            "No test user is in the training set, or has two items to predict one from the other. "
            "Check that the training and test sets use the same ids."
        )
    return _split_target_pairs(data, is_test)


def infer_split_method(train: Interactions, test: Interactions) -> str:
    """Return the method that an existing split is consistent with: "time", "last" or "random"."""
    if train.times is None or test.times is None or np.ptp(train.times) == 0:
        return "random"
    test_events = test.get_events()
    assert test_events.times is not None
    if not train.schema.is_sequential and _is_later(test_events.times, train.times):
        return "time"
    users = train.users.get_indices(test.users.ids)[test_events.users]
    last_train_times = compute_max_times(get_row_indices(train.matrix), train.times, train.n_users)
    is_after_training = test_events.times >= last_train_times[users]
    return "last" if is_after_training[users >= 0].all() else "random"


def _is_later(test_times: np.ndarray, train_times: np.ndarray) -> bool:
    """Return whether the test set follows the training set, apart from wrongly dated events."""
    train_end = np.quantile(train_times, 1 - MAX_OUTLIER_FRACTION, method="higher")
    test_start = np.quantile(test_times, MAX_OUTLIER_FRACTION, method="lower")
    return bool(
        max(test_start, find_start_time(test_times)) >= min(train_end, find_end_time(train_times))
    )


def draw_entry_ranks(matrix: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Return each entry's 0-based rank in a random permutation of its row."""
    rows = get_row_indices(matrix)
    random_keys = rng.integers(2**_RANDOM_KEY_BITS, size=len(rows), dtype=np.int32)
    # One sort by (row, random key) shuffles all rows.
    order = compute_stable_order(rows.astype(np.int64) << _RANDOM_KEY_BITS | random_keys)
    ranks = np.empty(len(rows), dtype=np.int32)
    ranks[order] = np.arange(len(rows), dtype=np.int32) - matrix.indptr[rows]
    return ranks


def _choose_default_method(data: Interactions, options: dict[str, Any]) -> str:
    schema = data.schema
    if schema.has_sessions and "folds" not in options:
        return "users"
    if "cut" in options or (schema.is_implicit and data.has_global_time_order):
        return "time"
    if schema.is_implicit and schema.time.ambiguity_message:
        logger.warning("The split is not by time, because %s", schema.time.ambiguity_message)
    return "kfold" if "folds" in options else "random"


def _parse_core(core: Any) -> dict[str, Any]:
    """Convert 5, "5", (5, 10) or "5,10" to the fields `core` and `item_core`."""
    if isinstance(core, str) and all(text.strip().isdecimal() for text in core.split(",")):
        core = [int(text) for text in core.split(",")]
    counts = core if isinstance(core, tuple | list) else [core]
    if isinstance(core, str) or len(counts) not in (1, 2):
        raise PrefsError(
            f"--core must be one count, or a user count and an item count as in 5,10, not {core!r}."
        )
    return {"core": counts[0], "item_core": None if counts[-1] == counts[0] else counts[-1]}


def _require_at_least(option: str, value: int, minimum: int) -> None:
    make_number_validator(lambda number: number >= minimum, f"at least {minimum}")(option, value)


def _compute_start_times(log: EventLog) -> np.ndarray:
    return compute_min_times(log.events.users, get_times(log), len(log.users))


def _split_at_time(
    data: Interactions, log: EventLog, test_start: int, is_test: np.ndarray
) -> TrainTestSplit:
    """Train on the events and the guests' order lines before `test_start`."""
    train_log = log.take(get_times(log) < test_start)
    train, test = build_temporal_split(data, train_log, log.take(is_test))
    train.guest_log = data.get_guest_log_before(test_start)
    return train, test


def _split_target_pairs(data: Interactions, is_test: np.ndarray) -> TrainTestSplit:
    """Hold out the target events of the entries of `data.target_matrix` where `is_test` is true.

    A held-out pair keeps its other events in the training set, up to its first target event.
    """
    require_test_rows(is_test)
    if not data.has_auxiliary_events:
        return data.select(~is_test), data.select(is_test)
    is_test_entry = np.append(is_test, False)  # position -1 is a pair without a target event

    def find_target_entries(log: EventLog) -> np.ndarray:
        return find_entries(data.target_matrix, *data.get_event_indices(log))

    log = data.get_event_log()  # with cancellations, so that a later one removes nothing
    entries = find_target_entries(log)
    is_training = ~data.schema.mark_targets(log.events)
    if (times := log.events.times) is not None:
        is_target = ~is_training
        first_times = compute_min_times(entries[is_target], times[is_target], len(is_test_entry))
        is_training &= times <= first_times[entries]
    train = data.replace_event_log(log.take(is_training | ~is_test_entry[entries]))
    net_log = data.get_net_event_log()
    is_test_event = data.schema.mark_targets(net_log.events)
    is_test_event &= is_test_entry[find_target_entries(net_log)]
    return train, data.replace_event_log(net_log.take(is_test_event))
