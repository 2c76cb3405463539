"""Reader for a table or a query of a SQLite or PostgreSQL database."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from prefs_recs.io.database import TableName, Transaction, open_transaction
from prefs_recs.io.formats.dataframe import open_arrow_table
from prefs_recs.io.options import ReadOptions
from prefs_recs.io.table import TableSource
from prefs_recs.io.value_parsing import concatenate_as_strings, format_cell
from prefs_recs.runtime.errors import PrefsError, format_truncated_list
from prefs_recs.runtime.filesystem import PathLike

_SQLITE_BATCH_ROW_COUNT = 50_000
_MAX_LISTED_TABLES = 50
# Arrow would receive an infinite date as an arbitrary finite one.
_FINITE_TIME = "CASE WHEN isfinite({0}) THEN {0} END"
# The expression that selects a column of each PostgreSQL type. Other types are read as text.
_EXPRESSION_BY_TYPE = {
    **dict.fromkeys(["bool", "int2", "int4", "int8", "float4", "float8"], "{0}"),
    **dict.fromkeys(["date", "timestamp", "timestamptz"], _FINITE_TIME),
    **dict.fromkeys(["numeric", "money"], "trim_scale({0}::numeric)::text"),
}


def open_database_table(location: PathLike, options: ReadOptions) -> TableSource:
    """Read the option `table` or `query`, or else the only table, in a read-only transaction.

    All columns are read by one statement, because two statements may order the rows differently.
    """
    query = options.get("query")
    if query is not None and options.get("table") is not None:
        raise PrefsError("--table cannot be combined with --query. Remove one of them.")
    with open_transaction(location, is_read_only=True) as transaction:
        metadata: dict[str, Any] = {"format": transaction.dialect}
        if query is None:
            table_name = _select_table(transaction, options.get("table"))
            relation, metadata["table"] = table_name.to_sql(), str(table_name)
        else:
            # A subquery cannot be a statement such as ATTACH. The newline ends a final comment.
            relation = f"({query.rstrip().rstrip(';')}\n)"
        fetch_table = _fetch_sqlite if transaction.dialect == "sqlite" else _fetch_postgresql
        return open_arrow_table(transaction.source, fetch_table(transaction, relation), metadata)


def _select_table(transaction: Transaction, name: str | None) -> TableName:
    if name is not None and (table := transaction.find_table(name)):
        return table
    tables = transaction.list_tables()
    if not tables:
        raise PrefsError(f"{transaction.source} has no tables.")
    if name is None and len(tables) == 1:
        return tables[0]
    problem = "has several tables" if name is None else f"has no table {name!r}"
    raise PrefsError(
        f"{transaction.source} {problem}. Select one with --table (for --items, with "
        f"--items-table): {format_truncated_list(map(str, tables), _MAX_LISTED_TABLES)}."
    )


def _fetch_postgresql(transaction: Transaction, relation: str) -> pa.Table:
    schema = transaction.cursor.adbc_execute_schema(f"SELECT * FROM {relation} AS source")
    # Aliases by position, because the names of a query's columns need not be unique.
    aliases = [f"c{index}" for index in range(len(schema))]
    expressions = []
    for alias, field in zip(aliases, schema, strict=True):
        type_name = field.metadata.get(b"POSTGRESQL:type", b"").decode()
        default = "{0}::text[]" if pa.types.is_list(field.type) else "{0}::text"
        expressions.append(_EXPRESSION_BY_TYPE.get(type_name, default).format(alias))
    transaction.cursor.execute(
        f"SELECT {', '.join(expressions)} FROM {relation} AS source ({', '.join(aliases)})"
    )
    return transaction.cursor.fetch_arrow_table().rename_columns(schema.names)


def _fetch_sqlite(transaction: Transaction, relation: str) -> pa.Table:
    cursor = transaction.cursor.execute(f"SELECT * FROM {relation}")
    names = [name for name, *_ in cursor.description]
    chunks_by_column: list[list[pa.Array]] = [[] for _ in names]
    while rows := cursor.fetchmany(_SQLITE_BATCH_ROW_COUNT):
        for chunks, cells in zip(chunks_by_column, zip(*rows, strict=True), strict=True):
            chunks.append(_convert_cells(cells))
    return pa.table(list(map(_combine_chunks, chunks_by_column)), names)


def _convert_cells(cells: Sequence[Any]) -> pa.Array:
    """Convert the cells of a SQLite column, each of which has its own type."""
    if set(map(type, cells)) - {type(None)} in ({int}, {float}, {str}):
        return pa.array(cells)
    return pa.array(list(map(format_cell, cells)), pa.string())


def _combine_chunks(chunks: list[pa.Array]) -> pa.ChunkedArray:
    if len({chunk.type for chunk in chunks}) > 1:
        return concatenate_as_strings(pa.chunked_array([chunk]) for chunk in chunks)
    return pa.chunked_array(chunks, chunks[0].type if chunks else pa.string())
