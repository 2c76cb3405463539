"""Regular expressions that map column headers to roles such as user, item, rating and time."""

import re
from collections.abc import Sequence
from typing import Any, cast

from prefs_recs.io.options import ReadOptions, get_column_option

_MAX_HEADER_LENGTH = 100  # characters; the rest of a header is ignored

SEQUENCE_HEADER = "sequenceposition"  # normalised; `prefs split` writes it for sequences

_USER = (
    "user|customer|cust|client|member|visitor|account|buyer|shopper|reviewer|listener|reader|"
    "viewer|player|person|subscriber"
)
_GROUP = "household|session|visit|device|cookie|profile|playlist|basket|cart"
_ITEM = (
    "item|movie|film|product|prod|article|book|track|song|artist|album|video|game|business|venue|"
    "anime|recipe|course|content"
)
_ID = "(id|idx|no|nr|num|number|key|code|uuid)"
_EVENT = (
    "event|order|purchase|review|rating|rated|invoice|transaction|click|created|unix|unixreview"
)
_ACTION = "play|click|view|listen|visit|purchase|scrobble|download|stream|interaction"
_COUNT = f"counts?|cnt|freq|frequency|(n|num|total)?({_ACTION})s|({_ACTION}|event|order)s?counts?"
_QUANTITY = "(order|item|product|sales?)?(quantity|qty)(ordered|sold)?|units(sold)?"
_WEIGHT = "weight|strength|confidence|hours|minutes|playtime"
_NON_EVENT_DATE = "birth|(?<!a)dob|release|publi|(?<!as)(?<!de)(?<!con)sign|regist|join|expir"
_ORDER = "order|invoice|transaction|basket|cart|receipt|purchase|checkout"
_EVENT_TYPE = "event|action|behaviou?r|interaction|activity"
_FIELD_ALIASES = {"year": ("yyyy|yr",), "month": ("mm|mon",), "day": ("dd|dayofmonth",)}

# The patterns of each role, in descending priority. They match normalised headers.
_ROLE_PATTERNS = {
    "user": (
        f"({_USER}){_ID}|uid",
        _USER,
        f"({_USER})(name|email)|email",
        f"household{_ID}?",
        "(userpseudo|anonymous|distinct|fullvisitor)id",
        f"(user)?({_GROUP}){_ID}|session",
        f"(ga|user)session{_ID}?",
    ),
    "item": (
        f"({_ITEM}|stock){_ID}|iid|(product|item)?(sku|isbn|asin|ean|upc){_ID}?",
        _ITEM,
        f"({_ITEM})(name|title)|title",
        "aid",
    ),
    "rating": (
        f"({_USER}|{_ITEM}|star|review|my|your)?(ratings?|stars)|ratingvalue",
        f"(review|user)?score|grade|overall|{_COUNT}",
    ),
    "time": (
        f"({_EVENT})?(timestamp|datetime|date|time|ts)(ms|utc)?|({_EVENT})(at|on)|epoch"
        f"|{SEQUENCE_HEADER}",
        ".*(timestamp|date|edat)|day|when|tdat|dt",
    ),
    **{
        field: (f"({_EVENT}|{_ACTION})?{field}", *_FIELD_ALIASES.get(field, ()))
        for field in ("year", "month", "day", "hour", "minute", "second")
    },
    "event": (f"({_EVENT_TYPE})(type|name|kind)", f"{_EVENT_TYPE}|btag", "type|kind"),
    "order": ("orderid", f"({_ORDER})(id|uuid)", f"({_ORDER})({_ID}|ref|reference)", _ORDER),
    "price": (
        "unitprice|price(each|perunit)",
        "(item|product|sales?|selling|purchase)?price(usd|eur|gbp)?",
    ),
    "quantity": (_QUANTITY,),
    "title": (f"({_ITEM})?(title|name)", f"({_ITEM})?description|label"),
    "rank": ("rank|position",),
    "score": ("score|prediction",),
    "flag": (
        f"label|target|y|feedback|relevan(t|ce)|(is)?(liked?|bought|watched|({_ACTION})(e?d)?)",
    ),
    "amount": (f"{_WEIGHT}|value|preference",),
}
# The roles whose headers are specific enough to identify a header row.
_HEADER_ROW_ROLES = ("user", "item", "rating", "time", "quantity", "title", "rank", "score")


def match_headers(role: str, names: Sequence[str], options: ReadOptions) -> list[int]:
    """Return the indices of the headers in `names` that match `role`.

    If `options` names a column for the role, only that name matches. Otherwise the result holds
    the matches of the highest-priority pattern that has any.
    """
    normalised = [normalise_header(name) for name in names]
    if (requested := get_column_option(options, role)) is not None:
        if exact_matches := [i for i, name in enumerate(names) if name.strip() == requested]:
            return exact_matches
        requested = normalise_header(requested)
        return [i for i, name in enumerate(normalised) if name and name == requested]
    candidates = [i for i, name in enumerate(names) if role != "time" or can_be_event_time(name)]
    for pattern in _ROLE_PATTERNS[role]:
        if matches := [i for i in candidates if re.fullmatch(pattern, normalised[i])]:
            return matches
    return []


def rank_header(role: str, header: str) -> int | None:
    """Return the index of the first of `role`'s patterns that matches `header`, if any."""
    name = normalise_header(header)
    patterns = enumerate(_ROLE_PATTERNS[role])
    return next((rank for rank, pattern in patterns if re.fullmatch(pattern, name)), None)


def can_be_rating(header: str) -> bool:
    """Return False for the header of numbers that are no amount, such as ids or a pandas index."""
    pattern = f"({_ID}|zip|year|month|day|week|hour|type|index)$|^(age$|unnamed|indexlevel)"
    return not re.search(pattern, normalise_header(header))


def is_weight_header(header: str) -> bool:
    """Return whether a rating column holds the strength of an event, and not an opinion."""
    return bool(re.fullmatch(_WEIGHT, normalise_header(header)))


def can_be_event_time(header: str) -> bool:
    """Return False for the header of an unrelated date, such as a birth or release date."""
    return not re.search(_NON_EVENT_DATE, normalise_header(header))


def is_count_header(header: str) -> bool:
    """Return whether a rating column holds counts, which are summed for duplicate pairs."""
    return bool(re.fullmatch(f"{_COUNT}|weight|{_QUANTITY}", normalise_header(header)))


def count_known_headers(row: Sequence[str], options: ReadOptions) -> int:
    """Count the cells of `row` that match a column role, or a header of the training data."""
    cells = [cell for cell in row if not cell.strip().isdigit()]
    indices = {index for role in _HEADER_ROW_ROLES for index in match_headers(role, cells, options)}
    if stored_headers := cast(Any, options).get("stored_headers"):  # an inherited option
        indices |= {i for i, cell in enumerate(cells) if normalise_header(cell) in stored_headers}
    return len(indices)


def is_header_row(row: Sequence[str], options: ReadOptions) -> bool:
    """Return whether at least two cells of `row` match a column role."""
    return count_known_headers(row, options) > 1


def normalise_header(header: str) -> str:
    """Remove case, punctuation and a RecBole type suffix such as ":token"."""
    name = re.sub(r":(token|float)(_seq)?$", "", header.strip()[:_MAX_HEADER_LENGTH])
    return re.sub(r"[\W_]+", "", name.casefold())
