"""Reader for JSON Lines and JSON arrays with one object per row, parsed by DuckDB."""

import re
from collections.abc import Sequence
from itertools import accumulate, islice
from typing import Any

import pyarrow as pa

from prefs_recs.io.arrow_batches import fetch_compact_columns
from prefs_recs.io.duckdb_connection import connect_duckdb, to_sql_literal
from prefs_recs.io.encoding import MAX_ROW_BYTES, TextFile
from prefs_recs.io.table import MAX_COLUMNS, SAMPLE_ROW_COUNT, TableSource
from prefs_recs.runtime.errors import PrefsError

MAX_NESTING_DEPTH = 100
_STRING_OR_BRACKET_PATTERN = r'"(?:[^"\\]|\\.)*+"|[][{}]'
_DEPTH_CHANGES = {"[": 1, "{": 1, "]": -1, "}": -1}
# SQL for the value at the 1-based `index` of the extracted list `cells`.
_CELL_SQL = "cells[{index}]"
_FLATTENED_CELL_SQL = (
    "CASE WHEN types[{index}] = 'ARRAY' "
    "THEN array_to_string(json_extract_string(cells[{index}], '$[*]'), '|') ELSE cells[{index}] END"
)


def open_json_table(text: TextFile, allow_nested: bool = False) -> TableSource:
    """Open a JSON file as a table with one column per key.

    Args:
        allow_nested: If True, an array value becomes "a|b" and an object value remains JSON text.
            If False, reading a column with such a value is an error.
    """
    is_array = text.head.lstrip().startswith("[")
    scan_sql = (
        f"read_json_objects({to_sql_literal(str(text.write_utf8_copy()))}, "
        f"hive_partitioning = false, format = '{'array' if is_array else 'newline_delimited'}', "
        f"maximum_object_size = {MAX_ROW_BYTES})"
    )
    try:
        with connect_duckdb(text.source) as connection:
            _check_rows(connection, scan_sql, text)
            names = _collect_keys(connection, scan_sql, text.source)
    except PrefsError as error:
        if "maximum_object_size" in str(error.__cause__):
            raise text.make_row_size_error("an object") from None
        raise

    def locate_row(row_index: int) -> str:
        if is_array:
            return f"object {row_index + 1}"
        line_numbers = (number for number, line in enumerate(text.iter_lines(), 1) if line.strip())
        return f"line {next(islice(line_numbers, row_index, None))}"

    def fetch_columns(keys: Sequence[str], limit_sql: str = "") -> list[pa.ChunkedArray]:
        query = _build_query(f"{scan_sql} {limit_sql}", keys, allow_nested)
        with connect_duckdb(text.source) as connection:
            return fetch_compact_columns(connection.sql(query))

    def read_columns(indices: Sequence[int]) -> list[pa.ChunkedArray]:
        *columns, is_nested = fetch_columns([names[index] for index in indices])
        if not allow_nested and (row_index := is_nested.index(True).as_py()) >= 0:
            raise _make_structure_error(f"{text.source}, {locate_row(row_index)}")
        return columns

    *sample_columns, _ = fetch_columns(names, f"LIMIT {SAMPLE_ROW_COUNT}")
    sample_cells = (column.cast(pa.string()).fill_null("").to_pylist() for column in sample_columns)
    sample = [list(row) for row in zip(*sample_cells, strict=True)]
    metadata = {"format": "json" if is_array else "jsonl"}
    return TableSource(text.source, names, sample, read_columns, locate_row, metadata)


def _build_query(scan_sql: str, keys: Sequence[str], flatten_arrays: bool) -> str:
    """Build a query for one column per key, and a last column that flags rows with nested values.

    Values are extracted as strings, so that a 20-digit id keeps all its digits.
    """
    json_pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for key in keys]
    paths = f"[{', '.join(map(to_sql_literal, json_pointers))}]"
    template = _FLATTENED_CELL_SQL if flatten_arrays else _CELL_SQL
    cells = ", ".join(template.format(index=i + 1) for i in range(len(keys)))
    return (
        f"SELECT {cells}, list_has_any(types, ['ARRAY', 'OBJECT']) FROM (SELECT "
        f"json_extract_string(json, {paths}) AS cells, json_type(json, {paths}) AS types "
        f"FROM {scan_sql})"
    )


def _check_rows(connection: Any, scan_sql: str, text: TextFile) -> None:
    """Raise unless each row is an object within the limits on size and nesting depth."""
    # The number of opening brackets is an upper bound on the depth, and is cheap to compute.
    # DuckDB's `maximum_object_size` only sets a buffer size, so it lets larger objects pass.
    candidates = connection.sql(
        f"SELECT json FROM {scan_sql} WHERE json NOT LIKE '{{%' OR strlen(json) > {MAX_ROW_BYTES} "
        f"OR length(json) - length(replace(replace(json, '[', ''), '{{', '')) > {MAX_NESTING_DEPTH}"
    )
    for (document,) in candidates.fetchall():
        if len(document.encode()) > MAX_ROW_BYTES:
            raise text.make_row_size_error(f"the object {document[:40]!r}...")
        tokens = re.findall(_STRING_OR_BRACKET_PATTERN, document)
        depths = accumulate((_DEPTH_CHANGES.get(token, 0) for token in tokens), initial=0)
        if max(depths) > MAX_NESTING_DEPTH:
            raise PrefsError(
                f"{text.source} exceeds the JSON nesting limit of {MAX_NESTING_DEPTH} levels."
            )
        if not document.startswith("{"):
            raise _make_structure_error(text.source)


def _collect_keys(connection: Any, scan_sql: str, source: str) -> list[str]:
    """Return the keys of all objects in the file, in the order of their position in an object."""
    rows = connection.sql(
        "SELECT key FROM (SELECT unnest(keys) AS key, generate_subscripts(keys, 1) AS key_index "
        f"FROM (SELECT DISTINCT json_keys(json) AS keys FROM {scan_sql})) "
        f"GROUP BY key ORDER BY min(key_index), key LIMIT {MAX_COLUMNS + 1}"
    ).fetchall()
    if len(rows) > MAX_COLUMNS:
        raise PrefsError(
            f"{source} exceeds the limit of {MAX_COLUMNS:,} columns, because each distinct JSON "
            'key is a column. Write one object per row, such as {"user": 1, "item": 2}.'
        )
    # A file without objects is the equivalent of a CSV file with only a header.
    return [key for (key,) in rows] or ["user", "item"]


def _make_structure_error(location: str) -> PrefsError:
    return PrefsError(
        f'{location}: expected one flat JSON object per row, such as {{"user": 1, "item": 2}}.'
    )
