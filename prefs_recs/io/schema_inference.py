"""Inference of which columns hold the user, the item, the rating, the time and the other roles."""

import re
import statistics
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from prefs_recs.data.event_types import classify_event_name
from prefs_recs.data.times import MIN_UNIX_TIME
from prefs_recs.io.column_patterns import match_headers, rank_header
from prefs_recs.io.number_parsing import BOOLEAN_VALUES
from prefs_recs.io.options import ReadOptions, get_column_option
from prefs_recs.io.table import TableSource
from prefs_recs.io.time_columns import classify_times, find_time_columns
from prefs_recs.io.value_parsing import is_number
from prefs_recs.runtime.errors import PrefsError, format_truncated_list, logger

type ValueType = Literal["date", "text", "small_number", "large_number"]

ID_ROLES = ("user", "item")
DETAIL_ROLES = ("event", "order", "price")  # They are inferred last.
OPTIONAL_ROLES = ("rating", "time", "quantity", *DETAIL_ROLES)
_EVENT_TYPE_PATTERN = (
    r"(?i)(^|[\W_]|page|addto)(pv|view|click|cart|purchase|buy|order|transaction|checkout|fav"
    r"|wishlist|refund)(e?d)?($|[\W_])"
)
_MAX_SAMPLE_EVENT_TYPES = 20
_MIN_ROWS_PER_EVENT_TYPE = 20
_MIN_USUAL_NAME_FRACTION = 0.7
_EXPLICIT_EVENT_HEADER_RANK = 0  # such as `event_type`
_BARE_EVENT_HEADER_RANK = 1  # such as `event`


class ColumnRoles(NamedTuple):
    """The column index of each role that a table has.

    Attributes:
        ambiguity_message: Set if the time column is ambiguous. That becomes an error only when an
            operation needs the times.
    """

    indices: dict[str, int]
    ambiguity_message: str | None = None


class AmbiguousColumnError(PrefsError):
    """Several columns match one role. `ambiguity_message` is the message without the source."""

    def __init__(self, table: TableSource, role: str, column_indices: list[int]) -> None:
        choices = " or ".join(f"{table.get_label(i)!r} (column {i + 1})" for i in column_indices)
        self.ambiguity_message = (
            f"the {role} could be {choices}. Give its number with --{role}-col."
        )
        super().__init__(f"{table.source}: {self.ambiguity_message}")


def find_id_columns(
    table: TableSource, options: ReadOptions, known_roles: Mapping[str, int] | None = None
) -> dict[str, int]:
    """Return `known_roles` with "user" and "item". Without a header, those columns come first."""
    roles = dict(known_roles or {})
    for role in ID_ROLES:
        if role in roles:
            continue
        column_index = find_column(table, role, options, roles.values())
        if column_index is None and table.names is None:
            # Leading empty columns are padding. A later empty column is a column of missing ids.
            first_index = next((i for i in range(table.width) if table.get_sample_values(i)), 0)
            unassigned = _list_unassigned_columns(table, options, roles.values())
            column_index = next((i for i in unassigned if i >= first_index), None)
        if column_index is None:
            raise PrefsError(
                f"{table.source}: cannot infer the {role} column from {_describe_columns(table)}. "
                f"Select it with --{role}-col."
            )
        roles[role] = column_index
    return roles


def infer_column_roles(
    table: TableSource, options: ReadOptions, known_roles: Mapping[str, int] | None = None
) -> ColumnRoles:
    """Assign the roles that `known_roles` lacks: by the options, the headers and the values."""
    roles = find_id_columns(table, options, known_roles)
    for role in OPTIONAL_ROLES:
        is_by_header = f"{role}_col" in options or role in ("rating", "quantity")
        if role in roles or not is_by_header:
            continue
        try:
            if (column_index := find_column(table, role, options, roles.values())) is not None:
                roles[role] = column_index
        except AmbiguousColumnError as error:
            if role != "quantity" or "rating" not in roles or "quantity_col" in options:
                raise
            logger.warning("Returns are not applied. %s", error)

    def list_candidates() -> list[int]:
        return _list_unassigned_columns(table, options, roles.values())

    def is_missing(role: str) -> bool:
        return role not in roles and f"{role}_col" not in options

    if table.names is None:
        candidates = [index for index in list_candidates() if table.get_sample_values(index)]
        missing_roles = list(filter(is_missing, ("rating", "time")))
        event_indices = [i for i in candidates if _has_usual_names(table.get_sample_values(i))]
        if is_missing("event") and len(event_indices) == 1:
            roles["event"] = event_indices[0]
            candidates.remove(roles["event"])
            # Small numbers in an event log are more likely a category than a rating.
            missing_roles = [role for role in missing_roles if role == "time"]
        if candidates and missing_roles:
            roles |= _infer_without_header(table, candidates, missing_roles)
        return ColumnRoles(roles)
    ambiguity_message = None
    if is_missing("time") and "day" not in roles:
        time_roles, tied_indices = find_time_columns(table, list_candidates())
        roles |= time_roles
        if tied_indices:
            ambiguity_message = AmbiguousColumnError(table, "time", tied_indices).ambiguity_message
    if is_missing("rating"):
        detail_indices = [roles[role] for role in DETAIL_ROLES if role in roles]
        roles |= _infer_rating(table, list_candidates(), has_other_columns=bool(detail_indices))
    for role in filter(is_missing, DETAIL_ROLES):
        roles |= _infer_detail(table, list_candidates(), role)
    return ColumnRoles(roles, ambiguity_message)


def find_column(
    table: TableSource, role: str, options: ReadOptions, assigned_indices: Collection[int] = ()
) -> int | None:
    """Return the index of the column that `<role>_col` selects, or else whose header matches.

    Args:
        assigned_indices: The columns that already have another role.
    """
    requested = get_column_option(options, role)
    if requested is not None and requested.lower() == "none" and role in OPTIONAL_ROLES:
        return None
    matches = _match_columns(table, role, options)
    if requested is None:
        unassigned = _list_unassigned_columns(table, options, assigned_indices)
        matches = [index for index in matches if index in unassigned]
    elif not matches:
        raise PrefsError(
            f"{table.source} has no column {requested!r} (--{role}-col). "
            f"It has {_describe_columns(table)}."
        )
    elif matches[0] in assigned_indices:
        raise PrefsError(
            f"--{role}-col {requested} selects a column that already has another role."
        )
    if len(matches) > 1:
        raise AmbiguousColumnError(table, role, matches)
    return matches[0] if matches else None


def classify_values(cells: list[str]) -> ValueType:
    """Classify a column by a sample of its cells. A "large_number" could be a Unix time.

    The majority determines the type, so that an invalid cell is later reported with its row.
    """
    magnitudes = [abs(float(cell.replace(",", "."))) for cell in cells if is_number(cell)]
    if not magnitudes or len(magnitudes) < len(cells) / 2:
        return "date" if classify_times(cells).value_type in ("date", "datetime") else "text"
    return "large_number" if statistics.median(magnitudes) >= MIN_UNIX_TIME else "small_number"


def _describe_columns(table: TableSource) -> str:
    if table.names:
        return f"the columns {format_truncated_list(table.names, 12)}"
    return f"{table.width} columns without a header"


def _infer_rating(
    table: TableSource, candidates: list[int], has_other_columns: bool
) -> dict[str, int]:
    """Infer the rating column from an ambiguous header: `weight` may be a product attribute."""
    samples = {i: cells for i in candidates if (cells := table.get_sample_values(i))}
    rating_indices = [
        index
        for index in match_headers("flag", table.names or [], {})
        if index in samples
        and (
            statistics.mean(cell.lower() in BOOLEAN_VALUES for cell in samples[index]) >= 0.5
            or classify_values(samples[index]) == "small_number"
        )
    ]
    # An amount is the rating only if it is the one remaining column, apart from dates.
    amount_indices = [i for i in match_headers("amount", table.names or [], {}) if i in samples]
    if amount_indices and not has_other_columns:
        types = {i: classify_values(cells) for i, cells in samples.items() if table.get_label(i)}
        other_indices = [index for index in types if types[index] != "date"]
        rating_indices += [i for i in amount_indices if other_indices == [i] and types[i] != "text"]
    if len(rating_indices) > 1:
        raise AmbiguousColumnError(table, "rating", rating_indices)
    return {"rating": rating_indices[0]} if rating_indices else {}


def _infer_detail(table: TableSource, candidates: list[int], role: str) -> dict[str, int]:
    """Return the column with the best header for `role` whose values fit it, unless two tie."""
    ranks = {
        index: rank
        for index in candidates
        if (rank := rank_header(role, table.get_label(index))) is not None
        and _can_have_role(table.get_sample_values(index), role, rank)
    }
    best = [index for index in ranks if ranks[index] == min(ranks.values())]
    return {role: best[0]} if len(best) == 1 else {}


def _can_have_role(cells: list[str], role: str, header_rank: int) -> bool:
    if any(cell.startswith(("{", "[")) for cell in cells):  # a nested JSON value
        return False
    if role == "price":
        return not cells or any(re.search(r"\d", cell) for cell in cells)
    if role == "event":
        # A bare `event` may name concerts, and a bare `type` may be a product's.
        names = set(cells)
        has_known_name = any(re.search(_EVENT_TYPE_PATTERN, name) for name in names)
        has_few_names = len(names) <= len(cells) / _MIN_ROWS_PER_EVENT_TYPE
        is_event_type = (
            has_known_name
            or header_rank == _EXPLICIT_EVENT_HEADER_RANK
            or (header_rank == _BARE_EVENT_HEADER_RANK and has_few_names)
        )
        return _has_usual_names(cells) or (
            0 < len(names) <= _MAX_SAMPLE_EVENT_TYPES and is_event_type
        )
    return True


def _has_usual_names(cells: list[str]) -> bool:
    """Return whether most of `cells` are the names of well-known event types."""
    counts = Counter(cells)
    usual_count = sum(count for name, count in counts.items() if classify_event_name(name)[0])
    return usual_count > _MIN_USUAL_NAME_FRACTION * len(cells)


def _infer_without_header(
    table: TableSource, candidates: list[int], missing_roles: list[str]
) -> dict[str, int]:
    """Infer the rating and time columns from the value types, or raise if they are ambiguous."""
    types = [classify_values(table.get_sample_values(index)) for index in candidates]
    time_indices = [
        index
        for index, value_type in zip(candidates, types, strict=True)
        if value_type in ("date", "large_number")
    ]
    if missing_roles == ["time"]:
        return {"time": time_indices[0]} if len(time_indices) == 1 else {}
    if types == ["small_number"] or (types == ["large_number"] and missing_roles == ["rating"]):
        return {"rating": candidates[0]}
    if missing_roles == ["rating"] and "small_number" not in types:
        return {}
    if "time" in missing_roles:
        if types == ["date"]:
            return {"time": candidates[0]}
        if len(types) == 2 and len(time_indices) == 1 and "small_number" in types:
            return {"rating": candidates[types.index("small_number")], "time": time_indices[0]}
        # The MovieLens layout with all timestamps replaced by 0.
        if types == ["small_number"] * 2 and set(table.get_sample_values(candidates[1])) == {"0"}:
            return {"rating": candidates[0], "time": candidates[1]}

    if types == ["large_number"]:
        column_number = candidates[0] + 1
        example = table.get_sample_values(candidates[0])[0]
        raise PrefsError(
            f"{table.source} has no header, and column {column_number} ({example}) could be a "
            f"rating or a time. Use --rating-col {column_number} or --time-col {column_number}."
        )
    # Suggest --format lists only if the other columns have the item column's value type.
    cells = [cell for index in candidates for cell in table.get_sample_values(index)]
    id_type = classify_values(table.get_sample_values(candidates[0] - 1))
    has_decimals = any(is_number(cell) and not cell.isdigit() for cell in cells)
    may_be_lists = set(types) == {id_type} and id_type != "date" and not has_decimals
    list_remedy = " If each line is a user followed by their items, use --format lists."
    raise PrefsError(
        f"{table.source} has no header, and the column roles cannot be inferred from rows such as "
        f"{str(table.sample[0])[:200]}. Pass column numbers to --user-col, --item-col, "
        f"--rating-col (or 'none') and --time-col.{list_remedy if may_be_lists else ''}"
    )


def _match_columns(table: TableSource, role: str, options: ReadOptions) -> list[int]:
    """Return the columns that match `role` by header, or else by a 1-based number in `options`."""
    if matches := match_headers(role, table.names or [], options):
        return matches
    requested = get_column_option(options, role) or ""
    if re.fullmatch("[0-9]{1,9}", requested) and 1 <= int(requested) <= table.width:
        return [int(requested) - 1]
    return []


def _list_unassigned_columns(
    table: TableSource, options: ReadOptions, assigned_indices: Collection[int]
) -> list[int]:
    """Return the columns that are neither in `assigned_indices` nor selected by an option."""
    reserved_indices = set(assigned_indices)
    for role in (*ID_ROLES, *OPTIONAL_ROLES):
        if f"{role}_col" in options:
            reserved_indices.update(_match_columns(table, role, options))
    return [index for index in range(table.width) if index not in reserved_indices]
