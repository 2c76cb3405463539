"""Explanations of why each item was recommended.

An explanation is a list of reasons, strongest first. The reasons that have a "term" sum to the
item's score. A reason that has a "similarity" names a similar item in the user's history.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from prefs_recs.inference.history_reasons import explain_history
from prefs_recs.inference.reranking import RankedItems
from prefs_recs.inference.score_input import Session, compute_blend_weights
from prefs_recs.inference.scorer import Scorer, Side, Terms

type Reason = dict[str, Any]
type Explanation = list[Reason]

MAX_SIMILAR_ITEMS = 3


def explain_recommendations(
    scorer: Scorer, sessions: Iterable[Session], ranked: RankedItems, include_seen: bool
) -> list[Explanation]:
    """Return an explanation for each recommended item, row by row. A fallback item's is empty."""
    explanations: list[Explanation] = []
    for session, items, scores, is_fallback in zip(sessions, *ranked, strict=True):
        is_personalised = (items >= 0) & ~is_fallback
        is_cold_start = items >= scorer.data.n_items
        by_position: dict[int, Explanation] = {}
        history_reasons = explain_history(scorer, session, items[is_personalised], include_seen)
        # The other reasons explain the scores before the history stage.
        scores = np.array(
            [
                history_reasons.get(item, (score,))[0]
                for item, score in zip(items.tolist(), scores.tolist(), strict=True)
            ]
        )
        if len(positions := np.flatnonzero(is_personalised & ~is_cold_start)):
            row = _explain_training_items(scorer, session, items[positions], scores[positions])
            by_position.update(zip(positions.tolist(), row, strict=True))
        if len(positions := np.flatnonzero(is_personalised & is_cold_start)):
            row = _explain_cold_start_items(scorer, session, items[positions], scores[positions])
            by_position.update(zip(positions.tolist(), row, strict=True))
        for position, explanation in by_position.items():
            if (item := int(items[position])) in history_reasons:
                old_score, reasons = history_reasons[item]
                if not any("term" in reason for reason in explanation):
                    explanation.append({"source": "model", "term": old_score})
                explanation += reasons
        list_length = np.count_nonzero(items >= 0)
        explanations += [by_position.get(position, []) for position in range(list_length)]
    return explanations


def aggregate_neighbour_terms(explanation: Explanation) -> Explanation:
    """Replace the terms of other users with their sum, which reveals nothing about any of them."""
    user_terms = [reason["term"] for reason in explanation if "user" in reason]
    other_reasons = [reason for reason in explanation if "user" not in reason]
    if not user_terms:
        return other_reasons
    return [{"source": "similar users", "term": sum(user_terms)}, *other_reasons]


def _explain_cold_start_items(
    scorer: Scorer, session: Session, items: np.ndarray, scores: np.ndarray
) -> list[Explanation]:
    similar_items = _explain_by_similarity(scorer, session, items)
    return [
        [*reasons, {"source": "features", "term": score}]
        for reasons, score in zip(similar_items, scores.tolist(), strict=True)
    ]


def _explain_training_items(
    scorer: Scorer, session: Session, items: np.ndarray, scores: np.ndarray
) -> list[Explanation]:
    item_terms = _compute_model_terms(scorer, session, items)
    if item_terms is None:
        explanations = _explain_by_similarity(scorer, session, items)
    else:
        substitutes = np.setdiff1d(session.ratings.indices, session.profile.indices)
        if len(substitutes) and session.user is not None:
            substitutes = np.setdiff1d(substitutes, scorer.data.get_user_events(session.user).items)
        explanations = [_explain_by_terms(scorer, terms, substitutes) for terms in item_terms]
    if (trend := scorer.trend) is None:
        return explanations

    for explanation, item, score in zip(explanations, items, scores.tolist(), strict=True):
        trend_reason: Reason = {"source": "trend", "lift": float(trend.lift[item])}
        if item_terms is not None:
            model_score = _rescale_terms(explanation, score - float(trend.baseline[item]))
            trend_reason["term"] = score - model_score
        explanation.append(trend_reason)
    return explanations


def _explain_by_terms(scorer: Scorer, terms: Terms, substitutes: np.ndarray) -> Explanation:
    """Sum the terms of `substitutes`: the content neighbours of a profile's cold-start items."""
    if terms.kind == "user" or not len(substitutes):
        return _build_reasons(scorer, *terms, measure="term")
    is_rated = ~np.isin(terms.indices, substitutes)
    reasons = _build_reasons(
        scorer, "item", terms.indices[is_rated], terms.values[is_rated], measure="term"
    )
    return [*reasons, {"source": "features", "term": float(terms.values[~is_rated].sum())}]


def _explain_by_similarity(
    scorer: Scorer, session: Session, items: np.ndarray
) -> list[Explanation]:
    """For each item, list the most similar items that the user rated positively."""
    liked_items = session.list_liked_items(scorer.data)
    cosines = scorer.get_index("item").compute_cosines(items, liked_items).clip(0)
    return [
        _build_reasons(scorer, "item", liked_items, row, measure="similarity")[:MAX_SIMILAR_ITEMS]
        for row in cosines
    ]


def _compute_model_terms(scorer: Scorer, session: Session, items: np.ndarray) -> list[Terms] | None:
    """Return the terms of each item's model score, or None if the model cannot decompose it."""
    if not scorer.model.supports("score_terms"):
        return None
    components = session.list_components(scorer)
    component_terms = []
    for user, ratings in components:
        if (terms := scorer.model.score_terms(user, ratings, items)) is None:
            return None
        component_terms.append(terms)
    if len(components) == 1:
        return component_terms[0]
    component_scores = [component.score(scorer) for component in components]
    weights = compute_blend_weights(component_scores, len(session.items))
    return [_merge_terms(terms, weights) for terms in zip(*component_terms, strict=True)]


def _merge_terms(component_terms: tuple[Terms, ...], weights: list[float]) -> Terms:
    """Return the weighted sum of the components, with one term for each distinct index."""
    all_indices = np.concatenate([terms.indices for terms in component_terms])
    values = [weight * terms.values for terms, weight in zip(component_terms, weights, strict=True)]
    indices, inverse = np.unique(all_indices, return_inverse=True)
    return Terms(component_terms[0].kind, indices, np.bincount(inverse, np.concatenate(values)))


def _rescale_terms(explanation: Explanation, target_sum: float) -> float:
    """Scale the terms in place to sum to `target_sum`, and return their new sum.

    The trend clips a non-positive model score to 0, so such terms are removed.
    """
    current_sum = sum(reason["term"] for reason in explanation)
    if current_sum <= 0:
        explanation.clear()
        return 0
    for reason in explanation:
        reason["term"] *= target_sum / current_sum
    return target_sum


def _build_reasons(
    scorer: Scorer, side: Side, indices: np.ndarray, values: np.ndarray, measure: str
) -> Explanation:
    """Return one reason for each non-zero value, in descending order."""
    id_map = scorer.data.users if side == "user" else scorer.items
    return [
        {side: id_map[indices[position]], measure: float(values[position])}
        for position in np.argsort(-values, kind="stable")
        if values[position]
    ]
