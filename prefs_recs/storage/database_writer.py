"""Replacement of the rows of a SQLite or PostgreSQL table, in one transaction."""

import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa

from prefs_recs.data.interactions import Interactions
from prefs_recs.io.database import TableName, Transaction, open_transaction, quote_identifier
from prefs_recs.io.database_url import parse_database_location
from prefs_recs.runtime.errors import PrefsError, format_truncated_list
from prefs_recs.runtime.filesystem import require_writable

_STAGING_TABLE = "prefs_staging"
_MAX_NAME_BYTES = 63  # PostgreSQL silently truncates a longer name
_SQL_TYPES = {
    pa.bool_(): "BOOLEAN",
    pa.int32(): "INTEGER",
    pa.int64(): "BIGINT",
    pa.float32(): "REAL",
    pa.float64(): "DOUBLE PRECISION",
}
_LIST_COLUMNS_QUERIES = {
    "sqlite": "SELECT lower(name), type FROM pragma_table_info(?2, ?1)",
    # A cast to a type with its length would silently truncate a longer value.
    "postgresql": """
        SELECT attname, format_type(atttypid, -1) FROM pg_attribute
        WHERE attrelid = format('%I.%I', $1::text, $2::text)::regclass
            AND attnum > 0 AND NOT attisdropped""",
}


def replace_table(
    frames: Iterable[pd.DataFrame], location: str, name: str, training_data: Interactions
) -> int:
    """Replace the rows of the table `name` with `frames`, and return the row count.

    The table is created if necessary. It is never dropped, so its views, grants and indexes remain.
    """
    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    first_table = next(tables)
    schema = first_table.schema
    path = parse_database_location(location)
    if isinstance(path, Path) and not path.is_file():
        require_writable(path)
        path.touch(0o666 & training_data.permission_mask)  # an empty file is an empty database

    with open_transaction(location, is_read_only=False) as transaction:
        cursor, is_sqlite = transaction.cursor, transaction.dialect == "sqlite"
        existing_table = transaction.find_table(name, ignore_case=is_sqlite)
        target = existing_table or _parse_new_table_name(transaction, name)
        column_types = {}
        if existing_table:
            query = _LIST_COLUMNS_QUERIES[transaction.dialect]
            column_types = dict(transaction.fetch_rows(query, target.schema, target.name))
            _require_result_table(target, list(column_types), schema.names, training_data)

        # Scoring can take long, so the target is locked only after all rows are in the database.
        row_count = _write_staging_table(transaction, chain([first_table], tables), schema)
        if is_sqlite:
            cursor.execute("COMMIT")
            cursor.execute("BEGIN IMMEDIATE")
        if existing_table:
            if not is_sqlite:  # this mode blocks other writers, but not readers
                cursor.execute(f"LOCK TABLE {target.to_sql()} IN EXCLUSIVE MODE")
            # Unlike TRUNCATE, DELETE leaves the old rows visible to concurrent readers.
            cursor.execute(f"DELETE FROM {target.to_sql()}")
            for field in schema:
                if field.name not in column_types:
                    cursor.execute(f"ALTER TABLE {target.to_sql()} ADD {_define_columns([field])}")
        else:
            cursor.execute(f"CREATE TABLE {target.to_sql()} ({_define_columns(schema)})")
        columns = list(map(quote_identifier, schema.names))
        # The user may have created the table with integer ids. SQLite converts without a cast.
        values = [
            f"{column}::{column_types[name]}" if name in column_types and not is_sqlite else column
            for name, column in zip(schema.names, columns, strict=True)
        ]
        cursor.execute(
            f"INSERT INTO {target.to_sql()} ({', '.join(columns)}) "
            f"SELECT {', '.join(values)} FROM {_STAGING_TABLE}"
        )
    return row_count


def _parse_new_table_name(transaction: Transaction, name: str) -> TableName:
    """Split SCHEMA.NAME if that schema exists. Otherwise, a dot is part of the table's name."""
    schemas, default_schema = {"main"}, "main"
    if transaction.dialect == "postgresql":
        schemas = {row[0] for row in transaction.fetch_rows("SELECT nspname FROM pg_namespace")}
        default_schema = transaction.fetch_rows("SELECT current_schema()")[0][0] or "public"
    schema, separator, table = name.partition(".")
    if not separator or (schema := _parse_identifier(schema)) not in schemas:
        schema, table = default_schema, name
    table = _parse_identifier(table)
    if not 0 < len(table.encode()) <= _MAX_NAME_BYTES:
        raise PrefsError(
            f"Invalid --output-table {name!r}. Use a name of 1 to {_MAX_NAME_BYTES} bytes."
        )
    return TableName(schema, table)


def _parse_identifier(text: str) -> str:
    return text[1:-1].replace('""', '"') if re.fullmatch('"([^"]|"")+"', text) else text


def _require_result_table(
    table: TableName, columns: list[str], result_columns: list[str], training_data: Interactions
) -> None:
    """Raise `PrefsError` unless the rows of the existing `table` may be deleted."""
    # The existing table may lack these columns. `fallback` is required if the results have no
    # `score`, because only it distinguishes predicted ratings from real ones.
    optional_columns = ["title", "because", *(["fallback"] if "score" in result_columns else [])]
    missing_columns = [name for name in result_columns if name not in columns + optional_columns]
    if _is_training_table(table, training_data):
        reason = "the model was trained on it"
    elif table.is_view:
        reason = "it is a view"
    elif missing_columns:
        reason = (
            "it is not a table of these results: it lacks the columns "
            f"{format_truncated_list(missing_columns)}"
        )
    else:
        return
    raise PrefsError(
        f"Cannot replace the table {str(table)!r}, because {reason}. Choose another --output-table."
    )


def _is_training_table(table: TableName, training_data: Interactions) -> bool:
    """Compare only the names, because one database can have many URLs."""
    if (training_table := training_data.load_report.details.get("table")) is not None:
        return training_table in (str(table), f"{table.schema}.{table.name}")
    query = training_data.schema.read_options.get("query", "")
    pattern = rf"\b(from|join)\s+(\S+\.)?\W?{re.escape(table.name)}(?!\w)"
    return re.search(pattern, query, re.IGNORECASE) is not None


def _write_staging_table(
    transaction: Transaction, tables: Iterable[pa.Table], schema: pa.Schema
) -> int:
    """Copy `tables` to a new temporary table, and return the row count."""
    cursor, row_count = transaction.cursor, 0
    if transaction.dialect == "sqlite":
        cursor.execute("BEGIN")
    cursor.execute(f"CREATE TEMPORARY TABLE {_STAGING_TABLE} ({_define_columns(schema)})")
    for table in tables:
        if transaction.dialect == "sqlite":
            rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
            placeholders = ", ".join("?" * len(schema))
            cursor.executemany(f"INSERT INTO {_STAGING_TABLE} VALUES ({placeholders})", rows)
        elif len(table):
            cursor.adbc_ingest(_STAGING_TABLE, table, mode="append", temporary=True)
        row_count += len(table)
    return row_count


def _define_columns(fields: Iterable[pa.Field]) -> str:
    return ", ".join(
        f"{quote_identifier(field.name)} {_SQL_TYPES.get(field.type, 'TEXT')}" for field in fields
    )
