"""Learning the history stage's weights on a holdout of the training data."""

from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from prefs_recs.calibration.conditional_logit import fit_conditional_logit
from prefs_recs.calibration.proxy import (
    MIN_VALIDATION_USERS,
    HoldoutMethod,
    Proxy,
)
from prefs_recs.data.csr import find_entries
from prefs_recs.data.interactions import Interactions
from prefs_recs.evaluation.config import EvaluationConfig
from prefs_recs.evaluation.ground_truth import GroundTruth
from prefs_recs.inference.history import (
    HistorySettings,
    HistoryStage,
    ScoreScale,
    list_type_names,
)
from prefs_recs.inference.history_features import HistoryFeatures
from prefs_recs.inference.rescoring import clip_to_finite
from prefs_recs.inference.trend import Trend, TrendSettings
from prefs_recs.retrieval.topk import concatenate_blocks, map_row_blocks, select_top_k
from prefs_recs.runtime.arrays import to_host
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.threads import limit_blas_threads

NEW_CANDIDATE_COUNT = 40
MAX_USERS = 10_000
MAX_HISTORY_PAIRS = 300_000
MAX_LEARNED_TYPES = 8  # Rarer types keep their default weights.
DEFAULT_SHARPNESS, MIN_SHARPNESS = 2.0, 0.25  # the weight of log r for an item without history
# A lower penalty assigns an effect that all pairs share to the shared weights. If every training
# cart event follows a view, a profile with a cart event alone still gets the effect of that view.
SHARED_L2_PENALTY, TYPE_L2_PENALTY = 0.3, 3.0


class _Candidates(NamedTuple):
    """The proxy's scores for some users, as logits."""

    history_logits: np.ndarray  # one for each history pair that the proxy knows
    new_items: np.ndarray  # users × NEW_CANDIDATE_COUNT, padded with -1
    new_logits: np.ndarray


def learn_history_weights(
    defaults: HistorySettings, proxy: Proxy, trend: TrendSettings | None, method: HoldoutMethod
) -> HistorySettings | None:
    """Fit a softmax over each user's history and the proxy's best other items.

    The features come from all of `proxy.train`. Leaving out the remaining items does not bias a
    softmax. Return None if too few users have a target among the candidates.
    """
    train, proxy_data = proxy.train, proxy.scorer.data
    try:
        truth = GroundTruth(train, proxy.validation, EvaluationConfig(include_seen=True))
    except PrefsError:
        return None
    users = np.random.default_rng(0).permutation(truth.users)
    users = users[proxy_data.users.get_indices(train.users[users]) >= 0][:MAX_USERS]
    pair_counts = np.diff(train.matrix.indptr)[users]
    users = np.sort(users[np.cumsum(pair_counts) - pair_counts < MAX_HISTORY_PAIRS])
    if len(users) < MIN_VALIDATION_USERS:
        return None

    stage = HistoryStage(train, defaults, Trend(train, trend).lift if trend else None)
    features = HistoryFeatures(stage.get_user_events(users), len(users), stage.context)
    history = features.history
    proxy_items = proxy_data.items.get_indices(train.items.ids)[history.items]
    is_scored = proxy_items >= 0
    candidates = _score_candidates(
        proxy, trend, users, history.rows[is_scored], proxy_items[is_scored]
    )
    base_logits = np.zeros(len(is_scored))
    base_logits[is_scored] = candidates.history_logits
    # A random holdout takes all target events of a pair, so it shows no repeats.
    is_candidate = (history.target_counts == 0) | (method != "random")

    names, history_matrix = _build_feature_matrix(
        features, base_logits, defaults, list_type_names(train)
    )
    new_rows, new_positions = (candidates.new_items >= 0).nonzero()
    train_items = train.items.get_indices(proxy_data.items.ids)
    rows = np.concatenate([history.rows[is_candidate], new_rows])
    new_items = train_items.take(candidates.new_items[new_rows, new_positions])
    items = np.concatenate([history.items[is_candidate], new_items])
    is_target = find_entries(truth.matrix, users[rows], items) >= 0
    if len(np.unique(rows[is_target])) < MIN_VALIDATION_USERS:
        return None

    # Two more columns follow the features. One marks the pairs that have no "base". The other is
    # log r of the items without history, and its weight, the sharpness, is the unit of all weights.
    unscored_column, sharpness_column = len(names), len(names) + 1
    matrix = np.zeros((len(rows), len(names) + 2), np.float32)
    history_count = np.count_nonzero(is_candidate)
    matrix[:history_count, : len(names)] = history_matrix[is_candidate]
    matrix[:history_count, unscored_column] = ~is_scored[is_candidate]
    matrix[history_count:, sharpness_column] = candidates.new_logits[new_rows, new_positions]
    weights = {None: dict(defaults.weights)} | {
        name: dict(values) for name, values in defaults.type_weights.items()
    }
    prior = DEFAULT_SHARPNESS * np.array([*(weights[key][feature] for key, feature in names), 0, 1])
    l2 = np.full(len(prior), TYPE_L2_PENALTY)
    l2[: len(defaults.weights)] = SHARED_L2_PENALTY
    with limit_blas_threads(1):  # The products are small, and idle BLAS threads would spin.
        *coefficients, _, sharpness = fit_conditional_logit(matrix, rows, is_target, prior, l2)
    for (key, feature), coefficient in zip(names, coefficients, strict=True):
        weights[key][feature] = float(coefficient / max(sharpness, MIN_SHARPNESS))
    has_rows = matrix[:, : len(names)].any(axis=0)
    learned_types = [key for key, _ in compress(names, has_rows) if key is not None]
    return _complete_type_weights(defaults, weights, learned_types, train)


def _complete_type_weights(
    defaults: HistorySettings,
    weights: dict[str | None, dict[str, float]],
    learned_types: list[str],
    data: Interactions,
) -> HistorySettings:
    """Give each type that was not learned the weights of the most frequent one with its role.

    Args:
        weights: The weights by type, and the shared weights under None.
        learned_types: In descending order of frequency.
    """
    rules = zip(list_type_names(data), data.schema.list_event_rules(), strict=True)
    is_target = {name: rule.is_target for name, rule in rules}
    type_weights = {}
    for name in defaults.type_weights:
        same_role_types = [other for other in learned_types if is_target[other] == is_target[name]]
        type_weights[name] = weights[
            name if name in same_role_types or not same_role_types else same_role_types[0]
        ]
        if not same_role_types:  # Keep the default sum of the shared bias and the type's.
            type_weights[name]["bias"] += defaults.weights["bias"] - weights[None]["bias"]
    return replace(defaults, weights=weights[None], type_weights=type_weights)


def _score_candidates(
    proxy: Proxy,
    trend: TrendSettings | None,
    users: np.ndarray,
    rows: np.ndarray,
    items: np.ndarray,
) -> _Candidates:
    """`users` are indices of `proxy.train`. The history pairs have the proxy's item indices."""
    data = proxy.scorer.data
    proxy_users = data.users.get_indices(proxy.train.users[users])
    proxy_trend = trend and Trend(data, trend)

    def score_block(block: slice) -> _Candidates:
        scores = clip_to_finite(to_host(proxy.scorer.score_users(proxy_users[block])))
        scores = proxy_trend.apply(scores) if proxy_trend else scores
        pairs = slice(*np.searchsorted(rows, [block.start, block.stop]))
        pair_rows = rows[pairs] - block.start
        history_scores = scores[pair_rows, items[pairs]]
        scale = ScoreScale.from_scores(scores, pair_rows, items[pairs])
        best = select_top_k(scores, min(NEW_CANDIDATE_COUNT, data.n_items))
        new_logits = scale.to_logits(best.scores, np.arange(len(scores))[:, None])
        return _Candidates(scale.to_logits(history_scores, pair_rows), best.indices, new_logits)

    shape = (len(users), data.n_items)
    return concatenate_blocks(map_row_blocks(score_block, shape, proxy.scorer.device.host))


def _build_feature_matrix(
    features: HistoryFeatures,
    base_logits: np.ndarray,
    defaults: HistorySettings,
    type_names: list[str],
) -> tuple[list[tuple[str | None, str]], np.ndarray]:
    """Return a pairs × features matrix, and each column's event type (or None) and feature."""
    history = features.history
    columns: dict[tuple[str | None, str], np.ndarray] = {
        (None, name): base_logits if name == "base" else features.compute_pair_feature(name)
        for name in defaults.weights
    }
    type_counts = np.bincount(history.entry_types)
    frequent_types = np.argsort(-type_counts, kind="stable")[:MAX_LEARNED_TYPES]
    for name in defaults.type_weights[""]:
        values = features.compute_entry_feature(name)
        for type_index in frequent_types[type_counts[frequent_types] > 0]:
            column = history.sum_by_pair(values * (history.entry_types == type_index))
            columns[type_names[type_index], name] = column.astype(np.float32)
    return list(columns), np.stack(list(columns.values()), axis=1, dtype=np.float32)
