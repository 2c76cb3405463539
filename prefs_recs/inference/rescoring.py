"""The rescoring stages. Each takes a block of scores, which it may overwrite, and returns one."""

from collections.abc import Callable

import numpy as np

from prefs_recs.inference.score_input import ScoreInput, Session
from prefs_recs.inference.scorer import Scorer
from prefs_recs.runtime.arrays import Array, to_host

type Rescorer = Callable[[Array, ScoreInput, Scorer], Array]

BASKET_HISTORY_STRENGTH = 0.4  # selected on validation cuts of an order log


def select_rescorers(scorer: Scorer, include_seen: bool) -> list[Rescorer]:
    """Return the stages that apply to a model, in order."""
    rescorers: list[Rescorer] = []
    if scorer.trend:
        rescorers.append(apply_trend)
    if scorer.cold_start:
        rescorers.append(append_cold_start_items)
    rescorers.append(apply_popularity_fallback)
    # Without auxiliary events, the history consists of seen items.
    if scorer.history and (include_seen or scorer.data.has_auxiliary_events):
        rescorers.append(apply_history)
    return rescorers


def apply_trend(scores: Array, score_input: ScoreInput, scorer: Scorer) -> Array:
    """Reweight the scores by recent popularity. A plugin's score of -inf stays -inf."""
    assert scorer.trend is not None
    if scorer.skip_score_validation:
        return scorer.trend.apply(scores)
    is_excluded = np.isneginf(scores)
    scores = scorer.trend.apply(clip_to_finite(scores))
    scores[is_excluded] = -np.inf
    return scores


def append_cold_start_items(scores: Array, score_input: ScoreInput, scorer: Scorer) -> Array:
    """Add a column for each item that has features but no events."""
    assert scorer.cold_start is not None
    scores = to_host(scores)
    weights = scorer.data.weigh(score_input.get_ratings(scorer.data))
    shrink_to_baseline = scorer.max_cold_start_exposure is not None
    return np.hstack([scores, scorer.cold_start.score(scores, weights, shrink_to_baseline)])


def apply_popularity_fallback(scores: Array, score_input: ScoreInput, scorer: Scorer) -> Array:
    """Replace the rows that the model cannot personalise with the items' popularity."""
    rows = np.flatnonzero(score_input.mark_fallback_rows(scorer))
    if len(rows):
        scores[np.asarray(rows, like=scores)] = np.asarray(scorer.popularity, like=scores)
    return scores


def apply_history(scores: Array, score_input: ScoreInput, scorer: Scorer) -> Array:
    """Rescore the items that each user has events with."""
    assert scorer.history is not None
    # The stage is fitted without baskets, so in full it would rank habits above the basket.
    has_basket = isinstance(score_input, Session) and score_input.has_user_and_basket
    strength = BASKET_HISTORY_STRENGTH if has_basket else 1
    scorer.history.apply(scores, score_input.get_history_logits(scorer.history), strength)
    return scores


def clip_to_finite(scores: np.ndarray) -> np.ndarray:
    """Replace infinite scores with the bounds of the finite ones."""
    is_finite = np.isfinite(scores)
    if is_finite.all():
        return scores
    finite_scores = scores[is_finite]
    return scores.clip(finite_scores.min(initial=0), finite_scores.max(initial=0))
