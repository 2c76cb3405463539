"""Conversion of a validated HTTP request to a `Query`."""

import dataclasses
from http import HTTPStatus

from fastapi import HTTPException

from prefs_recs.data.interactions import Interactions
from prefs_recs.inference.profiles import parse_liked_entries, parse_text_value
from prefs_recs.inference.query import Query, parse_max_per, parse_where
from prefs_recs.server.schema import MAX_EXPLAINED_LIST_LENGTH, FilteredRequest

_QUERY_FIELD_NAMES = {field.name for field in dataclasses.fields(Query)}


def build_query(request: FilteredRequest, data: Interactions) -> Query:
    """Copy the fields that `request` shares with `Query`, and parse those in URL syntax."""
    fields = dict(request)
    if fields.get("explain") and request.n > MAX_EXPLAINED_LIST_LENGTH:
        raise HTTPException(
            HTTPStatus.UNPROCESSABLE_ENTITY,
            f"With explain, n is at most {MAX_EXPLAINED_LIST_LENGTH}.",
        )
    for name in ("only", "exclude", "liked"):
        if fields.get(name) is not None:
            fields[name] = split_item_ids(fields[name], data)
    for name, parse_strings in (("where", parse_where), ("max_per", parse_max_per)):
        if isinstance(fields[name], list):
            fields[name] = parse_strings(fields[name])
    if fields.get("liked") is not None:
        fields["profile"] = parse_liked_entries(fields["liked"], data)
    elif isinstance(profile := fields.get("profile"), dict):
        fields["profile"] = {item: parse_text_value(value, data) for item, value in profile.items()}
    options = {name: value for name, value in fields.items() if name in _QUERY_FIELD_NAMES}
    return Query(users=fields.get("user"), fall_back=True, **options)


def split_item_ids(values: list[str], data: Interactions) -> list[str]:
    """Split each value at its commas, unless the whole value is a known item id."""
    item_ids = []
    for value, index in zip(values, data.candidate_items.get_indices(values), strict=True):
        item_ids += [value] if index >= 0 else value.split(",")
    return [item_id.strip() for item_id in item_ids if item_id]
