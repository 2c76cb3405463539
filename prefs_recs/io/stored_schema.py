"""Application of the training data's schema to an update or a test file."""

import shlex
from dataclasses import replace
from typing import Any

from prefs_recs.data.interactions import Interactions
from prefs_recs.data.schema import IdFormat, Schema, TimeFormat
from prefs_recs.io.column_patterns import match_headers, normalise_header
from prefs_recs.io.options import ReadOptions
from prefs_recs.io.schema_inference import (
    ID_ROLES,
    OPTIONAL_ROLES,
    ColumnRoles,
    find_column,
    infer_column_roles,
)
from prefs_recs.io.table import TableSource
from prefs_recs.io.time_columns import classify_times, find_time_of_day
from prefs_recs.io.timestamps import TIME_ROLES
from prefs_recs.io.value_parsing import (
    infer_id_format,
    to_arrow_strings,
)

_STANDARD_HEADERS = {"user", "item", "rating", "time"}
# For each role without its own `<role>_col` option, the option that overrides it.
_OPTION_BY_ROLE = {**dict.fromkeys(TIME_ROLES, "time_col"), "weight": "rating_col"}


def apply_column_roles(
    table: TableSource, options: ReadOptions, schema: Schema
) -> tuple[ColumnRoles, ReadOptions]:
    """Assign roles by this file's own options, then by the stored headers, then by inference.

    Returns:
        The roles, and `options` without the inherited column options that do not fit `table`.
    """
    file_options: Any = dict(options)
    for name, value in schema.read_options.items():
        if name.endswith("_col") and file_options.get(name) == value:
            file_options[name] = _resolve_inherited_option(
                name.removesuffix("_col"), str(value), table, schema
            )
    file_options = {name: value for name, value in file_options.items() if value is not None}
    selected_indices = {
        find_column(table, role, file_options)
        for role in (*ID_ROLES, *OPTIONAL_ROLES)
        if f"{role}_col" in file_options
    }
    if table.names is None:
        file_options = _resolve_third_column(table, file_options, schema)
        return infer_column_roles(table, file_options), file_options

    roles: dict[str, int] = {}
    for role, header in schema.columns.items():
        if _OPTION_BY_ROLE.get(role, f"{role}_col") not in file_options:
            index = _find_header(table, header, {*selected_indices, *roles.values()})
            if index is not None:
                roles[role] = index
    _update_time_roles(table, roles, schema)
    # A column that had no role, such as `ship_date`, must not stand in for an absent one.
    # A placeholder role hides it from inference.
    ignored_headers = set(map(normalise_header, schema.ignored_columns)) - _STANDARD_HEADERS
    reserved = {
        f"ignored {index}": index
        for index, name in enumerate(table.names)
        if normalise_header(name) in ignored_headers
        and index not in {*selected_indices, *roles.values()}
    }
    indices, ambiguity_message = infer_column_roles(table, file_options, roles | reserved)
    indices = {role: index for role, index in indices.items() if role not in reserved}
    return ColumnRoles(indices, ambiguity_message), file_options


def get_id_formats(data: Interactions) -> dict[str, IdFormat]:
    """Return the stored id formats. A matrix or an older model has none, so use its ids."""
    return dict(data.schema.id_formats) or {
        role: infer_id_format(to_arrow_strings(ids))
        for role, ids in (("user", data.users), ("item", data.items))
    }


def get_expected_time_format(data: Interactions | None) -> TimeFormat:
    """Return the format that new times must have. Its kind is "none" if any kind is valid."""
    if data is None:
        return TimeFormat()
    time_format = data.schema.time
    if time_format.date_orders:
        return replace(time_format, kind="timestamp")
    is_fixed = data.schema.has_timestamps or data.has_global_time_order
    return time_format if is_fixed and not time_format.ambiguity_message else TimeFormat()


def _resolve_inherited_option(
    role: str, requested: str, table: TableSource, schema: Schema
) -> str | None:
    """Return the value of an inherited `<role>_col` for `table`, or None if it does not apply."""
    if requested.lower() == "none":
        return requested
    if (index := _find_header(table, schema.columns.get(role, requested), set())) is not None:
        return table.get_label(index)
    is_column_number = requested in map(str, range(1, table.width + 1))
    return (
        requested if is_column_number and not match_headers(role, table.names or [], {}) else None
    )


def _find_header(table: TableSource, header: str, excluded_indices: set[Any]) -> int | None:
    """Return the index of the only column named `header`, matched exactly or else normalised."""
    for normalise in (str.strip, normalise_header):
        matches = [
            index
            for index, name in enumerate(table.names or [])
            if normalise(name) == normalise(header) != "" and index not in excluded_indices
        ]
        if matches:
            return matches[0] if len(matches) == 1 else None
    return None


def _resolve_third_column(table: TableSource, options: Any, schema: Schema) -> Any:
    """Decide whether one column of numbers after the ids is the rating or the time."""
    if table.width != 3 or {"rating_col", "time_col"} & {*options}:
        return options
    is_time = classify_times(table.get_sample_values(2)).value_type != "number"
    if schema.time.kind == "none":
        return options | {"time_col": "none"} if schema.has_values and not is_time else options
    is_ordinal_log = schema.time.kind == "ordinal" and not schema.has_values
    return options | {"time_col": 3} if is_time or is_ordinal_log else options


def _update_time_roles(table: TableSource, roles: dict[str, int], schema: Schema) -> None:
    """Adapt the stored time `roles` to a file that divides the time among other columns."""
    cells = table.get_sample_values(roles["time"]) if "time" in roles else []
    value_type = classify_times(cells).value_type if cells else None
    is_complete = {"year", "month", "day"} <= roles.keys() or (
        "time" in roles and value_type != "time_of_day"
    )
    stored_time_of_day = schema.columns.get("time_of_day") or schema.columns.get("hour")
    for role in ("time_of_day", "hour", "minute", "second") if is_complete else TIME_ROLES:
        roles.pop(role, None)
    if is_complete and table.sample and value_type in (None, "date", "serial_date"):
        candidates = [index for index in range(table.width) if index not in roles.values()]
        header = table.get_label(roles["time"]) if "time" in roles else "date"
        roles |= (time_of_day := find_time_of_day(table, candidates, header))
        if stored_time_of_day and not time_of_day and value_type == "date":
            raise table.make_row_error(
                0,
                f"the date {cells[0]!r} in column {header!r} has no time of day, which the "
                f"training data has in column {stored_time_of_day!r}. Add that column, or use only "
                f"the dates with --time-col {shlex.quote(header)}.",
            )
