"""Calibration of the trend's parameters on the most recent events of the training data."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, get_args

import numpy as np

from prefs_recs.calibration.coordinate_search import (
    Objective,
    ParamGrids,
    Params,
    is_improvement,
    run_coordinate_search,
)
from prefs_recs.calibration.half_life import TrendPolicy, convert_half_life, resolve_half_life
from prefs_recs.calibration.holdout import ValidationEvaluator
from prefs_recs.calibration.proxy import (
    MIN_VALIDATION_USERS,
    Proxy,
    ProxyProvider,
    measure_validation_window,
)
from prefs_recs.data.csr import get_row_indices
from prefs_recs.data.interactions import Interactions
from prefs_recs.evaluation.config import EvaluationConfig
from prefs_recs.evaluation.ground_truth import GroundTruth
from prefs_recs.evaluation.metrics import compute_ndcg
from prefs_recs.evaluation.protocols import create_ground_truth, has_held_out_users
from prefs_recs.inference.rescoring import clip_to_finite
from prefs_recs.inference.trend import Link, Trend, TrendSettings
from prefs_recs.runtime.arrays import to_host
from prefs_recs.runtime.errors import PrefsError, logger

VALIDATION_CUTOFF = 20
MAX_VALIDATION_SCORES = 8_000_000

# Half-lives are multiples of the validation window's duration, so they suit any time scale.
RELATIVE_HALF_LIVES = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 16)
RELATIVE_ACTIVITY_HALF_LIFE = 8
POPULARITY_GRIDS = {
    "strength": (0.25, 0.4, 0.6, 0.8, 1, 1.25, 1.6, 2),
    "mix": (0.001, 0.1, 0.25, 0.5, 0.75, 0.9),
}


def calibrate_trend(
    data: Interactions,
    half_life: Any,
    policy: TrendPolicy,
    fixed_params: Mapping[str, Any],
    get_proxy: ProxyProvider,
) -> tuple[TrendSettings | None, list[str]]:
    """Return a model's trend parameters, or None for no trend, and the names that were searched.

    Args:
        half_life: The value of the model's hyperparameter.
        fixed_params: The fields of `TrendSettings` that the model prescribes.
    """
    if "half_life" in fixed_params:
        return TrendSettings(**fixed_params), []
    half_life = resolve_half_life(half_life, policy, data)
    if half_life and data.has_global_time_order:
        if half_life != "auto":
            fixed_params = {**fixed_params, "half_life": convert_half_life(half_life, data)}
        return _search_trend_params(data, fixed_params, get_proxy)
    if half_life or policy != "on_request":
        _report_missing_times(data, half_life)
    return TrendSettings(half_life=None, **fixed_params) if policy == "always" else None, []


def _report_missing_times(data: Interactions, half_life: Any) -> None:
    ambiguity_message = data.schema.time.ambiguity_message if data.times is None else None
    cause = ambiguity_message or (
        "the data has no time column that orders all events. Select one with --time-col."
    )
    if half_life not in (None, "auto"):
        raise PrefsError(f"half_life={half_life} cannot be used: {cause}")
    is_unsplit_event_log = data.schema.is_implicit and not data.split_method
    if half_life == "auto" or (ambiguity_message and is_unsplit_event_log):
        logger.warning("The recommendations follow no trend, because %s", cause)


def _search_trend_params(
    data: Interactions, fixed_params: Mapping[str, Any], get_proxy: ProxyProvider
) -> tuple[TrendSettings, list[str]]:
    window = measure_validation_window(data)
    defaults = TrendSettings(
        half_life=window / 4,
        link="standard",
        strength=0.8,
        mix=0.1,
        activity_half_life=RELATIVE_ACTIVITY_HALF_LIFE * window,
    )
    defaults = replace(defaults, **fixed_params)
    proxy = get_proxy("time")
    if (
        proxy
        and data.schema.has_sessions
        and has_held_out_users(proxy.scorer.data, proxy.validation)
    ):
        objective = _create_session_objective(proxy)
    else:
        objective = proxy and (_create_objective(proxy, False) or _create_objective(proxy, True))
    if not objective:
        logger.debug("The trend uses default parameters: too few users have recent events.")
        return defaults, []
    half_lives = [window * multiple for multiple in RELATIVE_HALF_LIVES]
    links = [defaults.link] if "link" in fixed_params else get_args(Link.__value__)
    all_grids = {**POPULARITY_GRIDS, "half_life": half_lives}
    grids = {name: grid for name, grid in all_grids.items() if name not in fixed_params}
    return TrendSettings(**_search_each_link(objective, asdict(defaults), grids, links)), list(
        grids
    )


def _search_each_link(
    objective: Objective, initial_params: Params, grids: ParamGrids, links: Sequence[Link]
) -> Params:
    best_params, *alternatives = (
        run_coordinate_search(objective, initial_params | {"link": link}, grids) for link in links
    )
    for params in alternatives:
        if is_improvement(objective(params), objective(best_params)):
            best_params = params
    return best_params


def create_proxy_evaluator(proxy: Proxy, include_seen: bool) -> ValidationEvaluator | None:
    """Return an evaluator for a sample of the proxy's users, or None if there are too few."""
    data, config = proxy.scorer.data, EvaluationConfig(include_seen=include_seen)
    try:
        ground_truth = GroundTruth(data, proxy.validation, config)
    except PrefsError:  # every validation pair is a repeat
        return None
    max_users = MAX_VALIDATION_SCORES // data.n_items
    users = np.sort(np.random.default_rng(0).permutation(ground_truth.users)[:max_users])
    if len(users) < MIN_VALIDATION_USERS:
        return None
    return ValidationEvaluator(ground_truth, users, proxy.scorer.device.host, VALIDATION_CUTOFF)


def _create_objective(proxy: Proxy, include_seen: bool) -> Objective | None:
    """Return per-user nDCG as a function of the trend's parameters, or None for too few users."""
    if (evaluator := create_proxy_evaluator(proxy, include_seen)) is None:
        return None
    data, users = proxy.scorer.data, evaluator.users
    model_scores = clip_to_finite(to_host(proxy.scorer.score_users(users)))

    def evaluate_params(params: Params) -> np.ndarray:
        trend = Trend(data, TrendSettings(**params))

        def score_rows(rows: slice) -> np.ndarray:
            scores = trend.apply(model_scores[rows].copy())
            if data.has_auxiliary_events and not include_seen:
                # The history stage ranks these items, so the trend is tuned for all others.
                history = data.matrix[users[rows]]
                scores[get_row_indices(history), history.indices] = -np.inf
            return scores

        return evaluator.evaluate(score_rows)

    return evaluate_params


def _create_session_objective(proxy: Proxy) -> Objective | None:
    """Like `_create_objective`, for the prefixes of sessions that the proxy was not fitted on."""
    scorer, data = proxy.scorer, proxy.scorer.data
    if not any(map(scorer.model.supports, ("score_profiles", "score_session"))):
        return None
    try:
        truth = create_ground_truth(data, proxy.validation, EvaluationConfig())
    except PrefsError:  # no session has two events
        return None
    max_cases, cutoff = MAX_VALIDATION_SCORES // data.n_items, min(VALIDATION_CUTOFF, data.n_items)
    truth.users = np.sort(np.random.default_rng(0).permutation(truth.users)[:max_cases])
    if len(truth.users) < MIN_VALIDATION_USERS:
        return None

    def evaluate_params(params: Params) -> np.ndarray:
        blocks = truth.rank_items(
            replace(scorer, trend=Trend(data, TrendSettings(**params))), cutoff
        )
        items = np.concatenate([block.indices for block in blocks])
        return compute_ndcg(truth.compute_relevance(truth.users, items, cutoff))

    return evaluate_params
