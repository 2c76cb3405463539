"""Readers for files that hold only ids: user-item pairs, and item filters."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from prefs_recs.data.id_map import IdMap
from prefs_recs.data.id_pairs import IdPairs
from prefs_recs.data.interactions import Interactions
from prefs_recs.data.item_metadata import normalise_column_name
from prefs_recs.io.column_patterns import match_headers
from prefs_recs.io.dispatch import (
    create_read_directory,
    detect_format,
    is_path_source,
    open_table,
    open_table_source,
    open_text,
)
from prefs_recs.io.encoding import TextFile
from prefs_recs.io.event_parser import EventParser
from prefs_recs.io.formats import netflix
from prefs_recs.io.formats.dataframe import is_dataframe, open_arrow_table
from prefs_recs.io.formats.dialect import WHITESPACE, detect_separator
from prefs_recs.io.id_consistency import require_compatible_ids
from prefs_recs.io.options import ReadOptions, validate_options
from prefs_recs.io.schema_inference import ID_ROLES, find_column, find_id_columns
from prefs_recs.io.signatures import is_sqlite_file
from prefs_recs.io.stored_schema import get_id_formats
from prefs_recs.io.table import TableSource
from prefs_recs.io.value_parsing import Column, parse_id_column
from prefs_recs.runtime.errors import PrefsError, format_truncated_list
from prefs_recs.runtime.filesystem import PathLike

# Outputs of `prefs recommend` that are no tables: the start of the file, and the ids in a line.
_LINE_FORMAT_PATTERNS = {
    r"\S+[ \t]+Q0[ \t]+\S": r"(?m)^(\S+)[ \t]+Q0[ \t]+(\S+)",  # a TREC run
    r"user  +item  +rank  .*\n\u2500": r"(?m)^(.+?)  +(.+?)  +\d+  ",  # redirected standard output
}
_ID_HEADER_PATTERN = (
    r"item|product|.*(id|idx|no|nr|num|number|key|code|sku|isbn|asin|ean|upc|name|title)"
)


def read_pairs(source: Any, data: Interactions, **options: Unpack[ReadOptions]) -> IdPairs:
    """Return the user and the item of each row of a table, in order. The table may be empty.

    Args:
        source: A path, a database URL, "-", or an in-memory table.
        data: The training data, whose headers and id formats apply to `source`.
    """
    read_options = validate_options(options)
    with _open_pair_table(source, read_options) as table:
        if not table.sample and not table.names:
            no_indices = np.empty(0, np.int32)
            return IdPairs(IdMap([]), no_indices, IdMap([]), no_indices)
        parser = EventParser(
            table,
            read_options,
            _find_pair_columns(table, read_options, data, is_dataframe(source)),
            get_id_formats(data),
            keep_incomplete_rows="skip_incomplete" not in read_options,  # an output row for each
        )
        require_compatible_ids(parser, data)
    return IdPairs(parser.users, parser.user_indices, parser.items, parser.item_indices)


def read_item_list(path: PathLike) -> list[str]:
    """Return the item ids of a file with one id per line, or of a table with an item column."""
    with create_read_directory(path) as temporary_directory:
        cells = _read_item_column(Path(path), temporary_directory)
    column = Column(cells, "id", "id", lambda _, message: PrefsError(f"{path}: {message}"))
    items, item_indices, _ = parse_id_column(column, stored_format=None, unescape_formulas=True)
    return [item for item in items[item_indices] if item]


@contextmanager
def _open_pair_table(source: Any, options: ReadOptions) -> Iterator[TableSource]:
    """Open a table, or a text file that only this reader accepts."""
    if is_path_source(source) and (path := Path(source)).is_file():
        with create_read_directory(path) as directory:
            is_text = detect_format(path, options) not in ("parquet", "xlsx")
            columns = None
            if is_text and not is_sqlite_file(path):
                columns = _read_pair_lines(path, open_text(path, options, directory))
        if columns is not None:
            table = pa.table([pa.array(ids, pa.string()) for ids in columns], ID_ROLES)
            yield open_arrow_table(str(path), table, {})
            return
    with open_table_source(source, options) as table:
        yield table


def _read_pair_lines(path: Path, text: TextFile) -> tuple[Any, ...] | None:
    """Return the users and the items of a file that is empty or is no table, or else None."""
    if text.head.strip() in ("", "[]") and not any(
        line.strip("[] \r\n") for line in text.iter_lines()
    ):
        return [], []
    for start_pattern, line_pattern in _LINE_FORMAT_PATTERNS.items():
        if re.match(start_pattern, text.head):
            pairs = re.findall(line_pattern, "".join(text.iter_lines()))
            return [user for user, _ in pairs], [item for _, item in pairs]
    return netflix.read_probe_pairs(path) if netflix.is_probe_file(path) else None


def _find_pair_columns(
    table: TableSource, options: ReadOptions, data: Interactions, is_in_memory: bool
) -> dict[str, int]:
    """Prefer the options, then the headers "user" and "item", then the training data's headers."""
    names = table.names or []
    columns: dict[str, int] = {}
    for role in ID_ROLES:
        header = role if role in names else data.schema.columns.get(role)
        if header in names and f"{role}_col" not in options:
            columns[role] = names.index(header)
    try:
        return find_id_columns(table, options, columns)
    except PrefsError:
        if not is_in_memory:
            raise
        raise PrefsError(  # the methods that take a table have no column options
            f"Cannot infer the user and item columns from {format_truncated_list(names, 12)}. "
            "Rename them to 'user' and 'item'."
        ) from None


def _read_item_column(path: Path, temporary_directory: Path) -> pa.ChunkedArray:
    if detect_format(path, {}) is None:
        text = open_text(path, {}, temporary_directory)
        if detect_separator(text, {}) == WHITESPACE:  # one id per line, which may contain spaces
            lines = [line.strip().strip('"') for line in text.iter_lines() if line.strip()]
            has_header = bool(lines) and _is_id_header(lines[0])
            return pa.chunked_array([lines[1:] if has_header else lines], pa.string())
    table = open_table(path, {}, temporary_directory)
    if (column_index := find_column(table, "item", {})) is None:
        raise PrefsError(f"{path} must have one item id per line, or a column named 'item'.")
    return table.read_columns([column_index])[0]


def _is_id_header(line: str) -> bool:
    """Return whether `line` can only be a header. A bare noun such as "Book" may be an item id."""
    name = normalise_column_name(line)
    is_item_header = name == "id" or match_headers("item", [line], {})
    return bool(is_item_header and re.fullmatch(_ID_HEADER_PATTERN, name))
