"""A request for recommendations. Python, the CLI and HTTP all build a `Query`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from prefs_recs.data.id_map import OneOrMoreIds, is_collection_type
from prefs_recs.data.id_pairs import IdPairs
from prefs_recs.data.interactions import Interactions
from prefs_recs.inference.profiles import Profile
from prefs_recs.io.formats.dataframe import Table
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.filesystem import PathLike
from prefs_recs.runtime.type_checks import TypeRule, check_types

type ItemFilter = Annotated[
    OneOrMoreIds,
    TypeRule(
        "one id or one flat list of ids for all users",
        remedy="For a different list per user, use candidates or exclude_pairs, or make one call "
        "per user.",
    ),
]
type Where = Annotated[
    Mapping[Any, OneOrMoreIds | bool | Iterable[bool] | None],
    TypeRule("a dict of values or comparisons by column, such as {'colour': 'red'}"),
]
type PairSource = Annotated[
    PathLike | Table | Interactions | IdPairs | Mapping[Any, OneOrMoreIds] | Iterable[Any],
    TypeRule(
        "a DataFrame with the columns user and item, a path, a list of (user, item) tuples, or a "
        "dict of item ids by user"
    ),
]

DEFAULT_LIST_LENGTH = 10


@check_types
@dataclass(frozen=True, kw_only=True)
class Query:
    """A request for recommendations, in raw ids. `Recommender.recommend` describes the filters.

    Attributes:
        users: One user id or several. If both this and `profile` are None, the users of
            `candidates`, or else all users.
        profile: The ratings or liked items of a cold-start user. If `users` is one user, that
            user's current basket.
        include_seen: None means true for a known user with a basket if the data shows that
            repurchases are common, and otherwise false.
        fall_back: Return popular items, instead of raising an error, if a cold-start user's
            profile has no known item.
    """

    users: OneOrMoreIds | None = None
    profile: Profile | None = None
    n: int = DEFAULT_LIST_LENGTH
    only: ItemFilter | None = None
    exclude: ItemFilter | None = None
    where: Where | None = None
    max_per: Mapping[str, int] | None = None
    exclude_pairs: PairSource | None = None
    candidates: PairSource | None = None
    include_seen: bool | None = None
    explain: bool = False
    fall_back: bool = False


def is_single_id(ids: OneOrMoreIds | None) -> bool:
    return ids is not None and not is_collection_type(type(ids))


def parse_where(conditions: Iterable[str]) -> Where:
    """Parse conditions such as COL=VALUE or COL<=VALUE, and group them by column."""
    where: dict[str, list[str]] = {}
    for condition in conditions:
        # The first "=" takes precedence, because a column name may contain "<" or ">".
        match = re.search(r"[<>!]?=", condition) or re.search("[<>]", condition)
        if not match:
            raise PrefsError(
                f"A where condition must be COL=VALUE, or a comparison with !=, <, <=, > or >=, "
                f"not {condition[:80]!r}. In a shell, quote it, as in 'price<5'."
            )
        column, value = condition[: match.start()], condition[match.start() :].removeprefix("=")
        where.setdefault(column.strip(), []).append(value)
    return where


def parse_max_per(caps: Iterable[str]) -> dict[str, int]:
    """Parse COL=N caps. If a column has several, the lowest applies."""
    max_per: dict[str, int] = {}
    for cap in caps:
        if not (match := re.fullmatch(r"(.+)=\s*([0-9]{1,9})", cap.strip())):
            raise PrefsError(f"A cap must be COL=N, such as category=2, not {cap[:80]!r}.")
        column, limit = match[1].strip(), int(match[2])
        max_per[column] = min(limit, max_per.get(column, limit))
    return max_per


def resolve_list_length(n: int, candidate_count: int) -> int:
    """Validate the requested list length, and cap it at the number of candidates."""
    if n < 1:
        raise PrefsError(f"n must be an integer of at least 1, not {n!r}.")
    return min(n, candidate_count)
