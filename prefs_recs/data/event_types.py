"""The default meaning of an event type's name, and the options that override it."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from prefs_recs.runtime.errors import PrefsError, format_truncated_list

# Counts are raised to the power 0.2 afterwards, which turns these into 0.4, 0.63, 0.72 and 1.
_VIEW_WEIGHT, _PLAY_WEIGHT, _INTENT_WEIGHT, _PURCHASE_WEIGHT = 0.01, 0.1, 0.2, 1.0
NO_TYPE = ""  # In `EventRule.cancels`, the events without a type.
_OBJECT = "(product|item|content|video|track|song|article|post|user|event|ecommerce)s?"
_CART = "(shopping)?(cart|basket|bag)s?"
_WISHLIST = "(wish|watch|play)list(s|ed)?|library"
_FAVOURITE = "fav(s|ed?|ou?rite[sd]?)?|collect(ed)?|bookmark(s|ed)?|saved?|star(red)?|pin(ned)?"
_LIKE = "like[sd]?|loved?|thumbs?up|upvoted?"
_FOLLOW = "follow(s|ed)?|subscribed?"
_PURCHASE = "purchase[sd]?|buy(s|ing)?|bought|order(s|ed)?|transactions?|sales?|bookings?|booked"
_COMPLETED = "completed?|placed?|paid|confirm(ed|ation)?|success(ful)?|created?|made|make"
_ADD, _REMOVE = "add(ed)?(to|2)?", "(removed?|deleted?|del|rm|undo)(from)?"
_REFUND = "refund(s|ed)?|return(s|ed)?|cancel(l?ed|lation)?|chargeback"


class _Category(NamedTuple):
    """The names that have one meaning. The patterns match whole normalised names."""

    weight: float
    pattern: str
    cancel_pattern: str = "(?!)"


def _make_list_category(nouns: str) -> _Category:
    """Return the category of a list that users add items to and remove them from."""
    return _Category(
        _INTENT_WEIGHT,
        f"({_ADD})?({nouns})({_ADD})?",
        f"(un|{_REMOVE})({nouns})|({nouns})({_REMOVE})",
    )


_CATEGORIES = {
    "purchase": _Category(
        _PURCHASE_WEIGHT,
        f"({_COMPLETED}|inapp|online)?({_PURCHASE})({_COMPLETED})?|pa(y|id)|payment|alipay|sold"
        "|conversions?|checkout(completed?|success)|completed?checkout",
        f"({_PURCHASE})?(partial(ly)?)?({_REFUND})({_PURCHASE})?",
    ),
    "cart": _Category(
        _INTENT_WEIGHT,
        f"(wishlist)?({_ADD})?{_CART}({_ADD})?|add(ed)?|carted|atc",
        f"(un|{_REMOVE}){_CART}|{_CART}({_REMOVE})|removed?",
    ),
    "wishlist": _make_list_category(_WISHLIST),
    "favourite": _make_list_category(_FAVOURITE),
    "like": _make_list_category(_LIKE),
    "follow": _make_list_category(_FOLLOW),
    "intent": _Category(
        _INTENT_WEIGHT,
        r"\w*checkout\w*|(add)?(payment|shipping)info\w*|(share|rate)[sd]?|rating"
        "|(download|comment|review)(s|ed)?",
    ),
    "negative": _Category(
        0.0,
        "dislike[sd]?|undislike|thumbs?down|downvoted?|skip(s|ped)?|hid(e|den)|dismiss(ed)?|hate"
        r"|block(ed)?|report(ed)?|notinterested|\w*impressions?|exposure|expose[d]?|shown?"
        "|view(ed)?(list|promotion)|(list|promotion|collection)view(ed)?"
        f"|({_PURCHASE}|payment)(failed|declined)",
    ),
    "play": _Category(_PLAY_WEIGHT, "(play|listen|watch|stream|read)(s|ed)?"),
    "view": _Category(
        _VIEW_WEIGHT,
        "i?pv|(detail)?(page)?(view|click|select|visit|open)"
        f"(s|ed)?(details?|page|out|{_CART})?|{_CART}view(ed)?|details?|browse",
    ),
}


class EventRule(NamedTuple):
    """How the events of one type are used.

    Attributes:
        weight: The factor on an event's value in training. 0 means that it is no interaction.
        is_target: Whether this is a type to predict.
        cancels: The types whose latest earlier event each event of this type cancels.
        is_recognised: Whether the name is a usual one, or an option sets its meaning.
    """

    weight: float = 1.0
    is_target: bool = True
    cancels: tuple[str, ...] = ()
    is_recognised: bool = False

    def describe(self) -> str:
        if self.cancels:
            return f"cancels {' or '.join(filter(None, self.cancels)) or 'events without a type'}"
        if not self.weight:
            return "ignored"
        note = "" if self.is_recognised else ", name not recognised"
        return f"{'target, ' if self.is_target else ''}weight {self.weight:.3g}{note}"


def normalise_event_name(name: str) -> str:
    """Remove case and separators, so that "Add To Cart" equals "add_to_cart"."""
    return re.sub(r"[\s_.:/-]+", "", unicodedata.normalize("NFKC", name).casefold()) or name


def find_event_type(name: str, event_types: Sequence[str]) -> int:
    """Return the index of `name` in `event_types`, or raise `PrefsError` if it is absent."""
    keys = list(map(normalise_event_name, event_types))
    if (key := normalise_event_name(name)) in keys:
        return keys.index(key)
    if not event_types:
        raise PrefsError(
            f"There is no event type {name!r}, because the data has no event types. "
            "Select their column with --event-col when the data is loaded."
        )
    raise PrefsError(
        f"There is no event type {name!r}. The types are {format_truncated_list(event_types, 30)}."
    )


def classify_event_name(name: str) -> tuple[str | None, bool]:
    """Return the category of a usual name, or None, and whether the event cancels that category."""
    key = normalise_event_name(name)
    for stem in (key, re.sub(_OBJECT, "", key)):
        for category, (_, pattern, cancel_pattern) in _CATEGORIES.items():
            if re.fullmatch(cancel_pattern, stem):
                return category, True
            if re.fullmatch(pattern, stem):
                return category, False
    return None, False


def resolve_event_rules(
    event_types: Sequence[str],
    options: Mapping[str, Any],
    *,
    has_untyped_targets: bool = False,
    has_ratings: bool = False,
) -> dict[str, EventRule]:
    """Return the rule of each type, from its name and the options.

    Args:
        options: May have `target_events`, `event_weights` and `cancel_events`.
        has_untyped_targets: Whether the data started as a log without types. Its events are assumed
            to be purchases, unless the types are those of a media log.
        has_ratings: Whether every event has a rating, which default weights must not distort.
    """
    names_by_key = {normalise_event_name(name): name for name in event_types}

    def find_name(name: str) -> str:
        return names_by_key.get(normalise_event_name(name), name)

    user_targets = list(map(find_name, options.get("target_events", ())))
    user_weights = {find_name(k): weight for k, weight in options.get("event_weights", {}).items()}
    user_cancels = {find_name(k): find_name(v) for k, v in options.get("cancel_events", {}).items()}
    meanings = {name: classify_event_name(name) for name in event_types}
    categories = {name: category for name, (category, _) in meanings.items()}

    weights = {}  # of the positive types
    for name, (category, is_cancellation) in meanings.items():
        weight = 0 if is_cancellation else _CATEGORIES[category or "view"].weight
        is_positive = user_weights.get(name, weight or name in user_targets)
        if is_positive and name not in user_cancels:
            weights[name] = weight or _VIEW_WEIGHT
    targets = user_targets or [name for name in weights if meanings[name] == ("purchase", False)]
    if targets or (has_untyped_targets and "play" not in categories.values()):
        weights |= dict.fromkeys(targets, _PURCHASE_WEIGHT)
    else:
        targets, max_weight = list(weights), max(weights.values(), default=1)
        weights = {name: round(weight / max_weight, 3) for name, weight in weights.items()}
    weights = (dict.fromkeys(weights, 1.0) if has_ratings else weights) | user_weights

    def list_cancelled_types(name: str) -> list[str]:
        category, is_cancellation = meanings[name]
        if name in user_cancels:
            return [user_cancels[name]]
        if not is_cancellation or name in weights:
            return []
        matches = [other for other in event_types if meanings[other] == (category, False)]
        if category != "purchase":
            return matches
        return [*(matches or (other for other in user_targets if not categories[other])), NO_TYPE]

    configured_names = {*user_targets, *user_weights, *user_cancels}
    return {
        name: EventRule(
            weight=weights.get(name, 0.0),
            is_target=name in targets,
            cancels=tuple(list_cancelled_types(name)),
            is_recognised=bool(categories[name]) or name in configured_names,
        )
        for name in event_types
    }
