"""Conversion of a query's profile, in raw ids, to a `Session`."""

import numbers
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from prefs_recs.data.events import Events
from prefs_recs.data.id_map import OneOrMoreIds, normalise_id, normalise_ids
from prefs_recs.data.interactions import Interactions
from prefs_recs.data.netting import compute_net_events
from prefs_recs.data.schema import Schema
from prefs_recs.inference.score_input import Session
from prefs_recs.inference.scorer import Scorer
from prefs_recs.io.column_patterns import match_headers
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.type_checks import TypeRule

# A rating or event types by item id, or the ids of liked items.
type Profile = Annotated[
    Mapping[Any, Any] | OneOrMoreIds,
    TypeRule(
        "a dict of ratings by item id, or a list of ids", remedy="Pass only one column of a table."
    ),
]

MAX_ABSOLUTE_RATING = 1e15


def parse_profile(profile: Any, scorer: Scorer, user: int | None) -> tuple[Session, list[str]]:
    """Convert a profile to a session. Also return the item ids that the model cannot use."""
    if _is_rating_mapping(profile):
        entries = [(normalise_id(item), rating) for item, rating in profile.items()]
    else:
        entries = [(item_id, None) for item_id in normalise_ids(profile)]
    indices = scorer.items.get_indices([item_id for item_id, _ in entries]).tolist()
    rows = [
        (index, *event)
        for (item_id, value), index in zip(entries, indices, strict=True)
        for event in _parse_value(item_id, value, scorer)
        if index >= 0
    ]
    unknown_ids = [
        item_id
        for (item_id, _), index in zip(entries, indices, strict=True)
        if not scorer.can_represent_item(index)
    ]
    events = _build_events(rows)
    ratings = _merge_ratings(compute_net_events(events, scorer.data.schema), scorer.data.schema)
    # The history stage counts events, whatever their rating is.
    events = replace(events, values=(events.values > 0).astype(np.float32))
    return Session.from_events(user, events, ratings, scorer), list(dict.fromkeys(unknown_ids))


def parse_liked_entries(entries: list[str], data: Interactions) -> dict[str, Any]:
    """Parse ITEM, ITEM=RATING and ITEM=EVENT entries. A known id may contain "="."""
    profile: dict[str, Any] = {}
    for entry, index in zip(entries, data.candidate_items.get_indices(entries), strict=True):
        item, text = entry.rsplit("=", 1) if "=" in entry and index < 0 else (entry, None)
        # Sequential models use the order, so a repeated item moves to its last position.
        earlier_values, value = profile.pop(item, []), parse_text_value(text, data)
        profile[item] = [*earlier_values, value] if data.schema.event_types else value
    return profile


def parse_text_value(value: Any, data: Interactions) -> Any:
    """Convert a numeric string to a rating, unless it names an event type."""
    if isinstance(value, str):
        with suppress(PrefsError):
            data.schema.find_event_type(value)
            return value
        with suppress(ValueError):
            return float(value)
    return value


def _parse_value(item_id: str, value: Any, scorer: Scorer) -> list[tuple[float, int]]:
    """Return the rating and the type index of each event that one entry of a profile describes."""
    schema, liked_value = scorer.data.schema, scorer.data.weighting.liked
    if schema.event_types and isinstance(value, list | tuple) and value:
        return [event for element in value for event in _parse_value(item_id, element, scorer)]
    if schema.event_types and isinstance(value, str):
        return [(1 if schema.is_implicit else liked_value, schema.find_event_type(value))]
    rating = liked_value if value is None else value
    if not isinstance(rating, numbers.Real) or not abs(float(rating)) < MAX_ABSOLUTE_RATING:
        remedy = (
            "It may also be an event type" if schema.event_types else "The model has no event types"
        )
        raise PrefsError(
            f"The rating of item {item_id!r} must be a finite number, not {rating!r}. {remedy}."
        )
    return [(float(rating), -1)]


def _build_events(rows: list[tuple[int, float, int]]) -> Events:
    """Convert rows of (item, rating, type), oldest first, to events."""
    items, values, types = np.array(rows, dtype=float).reshape(-1, 3).T
    return Events(
        users=np.zeros(len(rows), np.int32),
        items=items.astype(np.int32),
        values=values.astype(np.float32),
        times=np.arange(1 - len(rows), 1),
        event_types=types.astype(np.int16) if (types >= 0).any() else None,
    )


def _merge_ratings(events: Events, schema: Schema) -> dict[int, float]:
    """Return each item's last rating or, with event types, the sum of its weighted events."""
    ratings: dict[int, float] = {}
    values = events.values * schema.get_event_weights(events)
    for item, value in zip(events.items.tolist(), values.tolist(), strict=True):
        ratings[item] = value if events.event_types is None else value + ratings.get(item, 0)
    return ratings


def _is_rating_mapping(profile: Any) -> bool:
    """Tell ratings by item id from a collection of item ids. A Series can be either."""
    if not isinstance(profile, pd.Series):
        return isinstance(profile, Mapping)
    if _is_item_header(profile.name) or not is_numeric_dtype(profile):
        return False
    if _is_item_header(profile.index.name) or not is_numeric_dtype(profile.index):
        return True
    raise PrefsError(
        "The profile is a Series that could hold either liked item ids or ratings by item id. "
        "Pass series.tolist() or series.to_dict()."
    )


def _is_item_header(name: object) -> bool:
    return bool(match_headers("item", [str(name)], {}))
