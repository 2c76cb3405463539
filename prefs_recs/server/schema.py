"""Pydantic models of the HTTP requests and responses, and their size limits."""

from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    FiniteFloat,
    StrictStr,
    Tag,
    model_validator,
)

from prefs_recs.data.id_map import normalise_id
from prefs_recs.inference.query import DEFAULT_LIST_LENGTH

MAX_LIST_LENGTH = 1000
MAX_EXPLAINED_LIST_LENGTH = 100
MAX_ROWS_PER_PAGE = 10_000
MAX_ID_COUNT = 100_000
MAX_CONDITION_COUNT = 1000
MAX_PAIR_COUNT = 10_000
MAX_EVENTS_PER_ITEM = 1000
MAX_STRING_LENGTH = 10_000


def _normalise_number(value: Any) -> Any:
    """Convert the JSON number 146.0 to the id "146", as the Python API does."""
    return normalise_id(value) if isinstance(value, float) else value


def _normalise_condition_values(values: Any) -> list[Any]:
    values = values if isinstance(values, list) else [values]
    return [normalise_id(value) if isinstance(value, int | float) else value for value in values]


def _normalise_pair(pair: Any) -> Any:
    """Accept a record of an earlier response as a pair."""
    return (pair.get("user"), pair.get("item")) if isinstance(pair, dict) else pair


def _flatten_items_by_user(pairs: Any) -> Any:
    if isinstance(pairs, dict) and all(isinstance(items, list) for items in pairs.values()):
        return [(user, item) for user, items in pairs.items() for item in items]
    return pairs


Id = Annotated[str, BeforeValidator(_normalise_number)]
UserId = Annotated[str, Field(min_length=1), BeforeValidator(_normalise_number)]
# Without `fail_fast`, a list of a million invalid elements would allocate a million errors.
ID_LIST_CONSTRAINTS = Field(max_length=MAX_ID_COUNT, fail_fast=True)
# Keep None inside `Annotated`. Otherwise some FastAPI releases do not parse a repeated query
# parameter as a list.
IdFilter = Annotated[list[Id] | None, ID_LIST_CONSTRAINTS]
Conditions = Annotated[list[str] | None, Field(max_length=MAX_CONDITION_COUNT, fail_fast=True)]
ConditionValues = Annotated[
    list[str],
    Field(min_length=1, max_length=MAX_CONDITION_COUNT, fail_fast=True),
    BeforeValidator(_normalise_condition_values, json_schema_input_type=list[str] | str),
]
BodyConditions = Annotated[
    Annotated[dict[str, ConditionValues], Field(max_length=MAX_CONDITION_COUNT), Tag("columns")]
    | Annotated[Conditions, Tag("conditions")],
    Discriminator(lambda where: "columns" if isinstance(where, dict) else "conditions"),
]
BodyCaps = Annotated[
    Annotated[dict[str, int], Field(max_length=MAX_CONDITION_COUNT), Tag("columns")]
    | Annotated[Conditions, Tag("caps")],
    Discriminator(lambda max_per: "columns" if isinstance(max_per, dict) else "caps"),
]
# A string is invalid here, because the library would open it as a path.
Pairs = Annotated[
    list[Annotated[tuple[UserId, Id], BeforeValidator(_normalise_pair)]],
    Field(max_length=MAX_PAIR_COUNT, fail_fast=True),
    BeforeValidator(_flatten_items_by_user),
]
EventTypes = Annotated[
    list[str], Field(min_length=1, max_length=MAX_EVENTS_PER_ITEM, fail_fast=True)
]
ProfileValue = FiniteFloat | StrictStr | EventTypes | None
Profile = Annotated[
    Annotated[dict[str, ProfileValue], ID_LIST_CONSTRAINTS, Tag("ratings")]
    | Annotated[list[Id], ID_LIST_CONSTRAINTS, Tag("liked")],
    Discriminator(lambda profile: "ratings" if isinstance(profile, dict) else "liked"),
]


class StrictRequest(BaseModel):
    model_config = ConfigDict(
        extra="forbid", coerce_numbers_to_str=True, str_max_length=MAX_STRING_LENGTH
    )


class FilteredRequest(StrictRequest):
    n: int = Field(DEFAULT_LIST_LENGTH, ge=1, le=MAX_LIST_LENGTH)
    only: IdFilter = Field(
        None,
        description="Return only these items. "
        "In a URL, repeat the parameter or separate the ids with commas.",
    )
    exclude: IdFilter = Field(None, description="Exclude these items. The syntax is that of only.")
    where: Conditions = Field(
        None,
        description="Return only the items that match COL=VALUE in the item table, or a "
        "comparison with !=, <, <=, > or >=, such as price<5.",
    )
    max_per: Conditions = Field(
        None, description="COL=N returns at most N items for each value of that item table column."
    )


class SimilarItemsRequest(FilteredRequest):
    item: str | None = Field(None, min_length=1)
    all: bool = Field(False, description="Return the neighbours of every item, one page at a time.")
    page: int = Field(
        1, ge=1, description="Return this page. The response's `pages` is the number of pages."
    )

    @model_validator(mode="after")
    def _require_item_or_all(self) -> Self:
        if self.all == (self.item is not None):
            raise ValueError("give either item or all=true")
        return self


class TogetherRequest(FilteredRequest):
    item: Annotated[list[Id], ID_LIST_CONSTRAINTS] = Field(
        description="The item, or the items of a basket. Repeat the parameter or use commas."
    )


class RecommendRequest(FilteredRequest):
    include_seen: bool | None = Field(
        None,
        description="Allow the items in the user's history. By default it is true only for a "
        "known user with a basket, and only if repurchases are common.",
    )
    explain: bool = False


class UserRequest(RecommendRequest):
    user: str | None = Field(None, min_length=1)
    liked: IdFilter = Field(
        None,
        description="A profile, or with user a basket: ITEM, ITEM=RATING or ITEM=EVENT. "
        "Repeat the parameter or separate the entries with commas.",
    )


class ProfileRequest(RecommendRequest):
    profile: Profile | None = Field(
        None,
        description="A list of item ids, or a mapping of each item id to a rating, an event type "
        "or a list of event types.",
    )
    user: UserId | None = Field(
        None, description="Treat the profile as this user's current basket."
    )
    where: BodyConditions = Field(  # type: ignore[assignment]
        None,
        description="Return only the items that match the item table: a mapping of each column to "
        "one or more values, or a list of COL=VALUE strings.",
    )
    max_per: BodyCaps = Field(  # type: ignore[assignment]
        None, description="A mapping of columns to the most items for each of their values."
    )
    exclude_pairs: Pairs | None = Field(None, description="Exclude these [user, item] pairs.")
    candidates: Pairs | None = Field(None, description="Rank only these [user, item] pairs.")

    @model_validator(mode="after")
    def _require_user_for_pairs(self) -> Self:
        if self.user is None and (self.exclude_pairs, self.candidates) != (None, None):
            raise ValueError("exclude_pairs and candidates require user; else use exclude and only")
        return self


class ScoreRequest(StrictRequest):
    pairs: Pairs = Field(description="[user, item] pairs.")


class RankedItem(BaseModel):
    item: str
    rank: int
    score: float
    title: str | None = None
    user: str | None = None
    source: str | None = Field(
        None, description="With all=true, the item that this item is a neighbour of."
    )
    fallback: bool | None = Field(
        None, description="True if the item was selected by popularity instead of by the model."
    )
    because: list[dict[str, Any]] | None = None


class RankedItemsResponse(BaseModel):
    items: list[RankedItem]
    pages: int | None = None
    unknown_items: list[str] | None = Field(
        None, description="The item ids in the profile or the filters that the model does not know."
    )


class ScoredPair(BaseModel):
    user: str
    item: str
    score: float | None = Field(description="Null if the model cannot score the item.")
    fallback: bool


class ScoredPairsResponse(BaseModel):
    items: list[ScoredPair]
    unknown_items: list[str] | None = None
