"""The reasons that the history stage adds to an explanation, such as "in cart 2 days ago"."""

from typing import Any

import numpy as np

from prefs_recs.data.event_types import classify_event_name
from prefs_recs.data.times import TICKS_PER_UNIT
from prefs_recs.inference.history import list_type_names
from prefs_recs.inference.history_features import History, HistoryFeatures
from prefs_recs.inference.rescoring import apply_history, select_rescorers
from prefs_recs.inference.score_input import Session
from prefs_recs.inference.scorer import Scorer
from prefs_recs.runtime.arrays import to_host

_PHRASES_BY_CATEGORY = {
    "purchase": "bought",
    "cart": "in cart",
    "wishlist": "on wish list",
    "favourite": "marked as favourite",
    "like": "liked",
    "follow": "followed",
}
_SECONDS_PER_UNIT = {"day": 86_400, "hour": 3600, "minute": 60}


def explain_history(
    scorer: Scorer, session: Session, items: np.ndarray, include_seen: bool
) -> dict[int, tuple[float, list[dict[str, Any]]]]:
    """Return the earlier score and the reasons of each of `items` that the stage rescores.

    The change of the score is divided among the pair's event types, in proportion to the
    exponential of each type's part of the logit.
    """
    *earlier_stages, last_stage = select_rescorers(scorer, include_seen)
    if last_stage is not apply_history or not len(items):
        return {}
    scores = session.score(scorer)
    for rescore in earlier_stages:
        scores = rescore(scores, session, scorer)
    old_scores = to_host(scores)[0].copy()
    new_scores = to_host(apply_history(scores, session, scorer))[0]
    stage = scorer.history
    assert stage is not None
    features = HistoryFeatures(session.get_events(stage), 1, stage.context)
    history, entry_logits = features.history, stage.compute_entry_logits(features)
    explanations = {}
    for pair in np.flatnonzero(np.isin(history.items, items)):
        item = int(history.items[pair])
        entries = np.flatnonzero(history.entry_pairs == pair)
        odds = np.exp(entry_logits[entries] - entry_logits[entries].max())
        terms = float(new_scores[item] - old_scores[item]) * odds / odds.sum()
        reasons = [
            _describe_entry(scorer, history, entries[position]) | {"term": float(terms[position])}
            for position in np.argsort(-odds, kind="stable")
        ]
        explanations[item] = (float(old_scores[item]), reasons)
    return explanations


def _describe_entry(scorer: Scorer, history: History, entry: int) -> dict[str, Any]:
    schema, type_index = scorer.data.schema, history.entry_types[entry]
    name, count = list_type_names(scorer.data)[type_index], round(history.entry_counts[entry])
    category, _ = classify_event_name(name)
    if not name and schema.columns.keys() & {"order", "price", "quantity"}:
        category = "purchase"
    is_view = category == "view" and ("view" in name.lower() or "pv" in name.lower())
    text = "viewed" if is_view else _PHRASES_BY_CATEGORY.get(category or "", name or "in history")
    if count > 1:
        text += f" {count} times"
    if (times := history.events.times) is not None and schema.has_timestamps:
        age = -int(times[history.last_events[entry]]) / TICKS_PER_UNIT
        if age >= 0:  # An event in the future is wrongly dated.
            text += f"{', last' if count > 1 else ''} {_format_age(age)}"
    source = "repeat" if history.is_target_type[type_index] else "history"
    return {"source": source, **({"event": name} if name else {}), "description": text}


def _format_age(seconds: float) -> str:
    for unit, unit_seconds in _SECONDS_PER_UNIT.items():
        if count := int(seconds // unit_seconds):
            return f"{count} {unit}{'s' if count > 1 else ''} ago"
    return "just now"
