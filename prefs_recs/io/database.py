"""Transactions on SQLite and PostgreSQL databases, and the resolution of table names."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from prefs_recs.io.database_url import parse_database_location, redact_passwords
from prefs_recs.runtime.errors import PrefsError, import_extra
from prefs_recs.runtime.filesystem import PathLike

_SQLITE_BUSY_TIMEOUT_SECONDS = 60
# Each row has the fields of a `TableName`.
_LIST_TABLES_QUERIES = {
    "sqlite": """
        SELECT 'main', name, 1, type = 'view' FROM sqlite_master
        WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY name""",
    "postgresql": """
        SELECT nspname, relname, pg_table_is_visible(pg_class.oid), relkind IN ('v', 'm')
        FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
        WHERE relkind IN ('r', 'p', 'v', 'm', 'f')
            AND nspname !~ '^pg_' AND nspname <> 'information_schema'
        ORDER BY nspname, relname""",
}


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class TableName(NamedTuple):
    """A table or a view. `is_visible` is whether its name can be used without the schema."""

    schema: str
    name: str
    is_visible: bool = False
    is_view: bool = False

    def __str__(self) -> str:
        return self.name if self.is_visible else f"{self.schema}.{self.name}"

    def to_sql(self) -> str:
        return f"{quote_identifier(self.schema)}.{quote_identifier(self.name)}"


@dataclass(frozen=True)
class Transaction:
    """An open transaction.

    Attributes:
        source: The path, or the URL without its password, for messages.
        cursor: A DB-API cursor of sqlite3 or of ADBC.
    """

    dialect: Literal["sqlite", "postgresql"]
    source: str
    cursor: Any

    def fetch_rows(self, query: str, *parameters: str) -> list[Any]:
        self.cursor.execute(query, parameters)
        return list(self.cursor.fetchall())

    def list_tables(self) -> list[TableName]:
        return [TableName(*row) for row in self.fetch_rows(_LIST_TABLES_QUERIES[self.dialect])]

    def find_table(self, name: str, ignore_case: bool = True) -> TableName | None:
        """Return the table called NAME or SCHEMA.NAME, preferring one with the same case."""
        tables = self.list_tables()
        for normalise in (str, str.casefold) if ignore_case else (str,):
            matches = [
                table for table in tables if normalise(name) in map(normalise, _list_names(table))
            ]
            if len(matches) > 1:
                raise PrefsError(
                    f"The table name {name!r} is ambiguous in {self.source}. "
                    f"Use one of: {', '.join(table.to_sql() for table in matches)}."
                )
            if matches:
                return matches[0]
        return None


@contextmanager
def open_transaction(location: PathLike, *, is_read_only: bool) -> Iterator[Transaction]:
    """Yield a transaction that commits if the block succeeds, and raise errors as `PrefsError`.

    Args:
        location: A URL, or the path of an existing SQLite file.
    """
    target = parse_database_location(location)
    source = str(target) if isinstance(target, Path) else redact_passwords(str(location))
    driver: Any = sqlite3
    if isinstance(target, str):
        driver = import_extra("adbc_driver_postgresql.dbapi", "postgresql")
    elif not target.is_file():
        raise PrefsError(f"There is no file {source}.")
    try:
        if isinstance(target, Path):
            uri = f"{target.resolve().as_uri()}?mode={'ro' if is_read_only else 'rw'}"
            connection = driver.connect(uri, timeout=_SQLITE_BUSY_TIMEOUT_SECONDS, uri=True)
        else:
            connection = driver.connect(target)
        # Closing a connection rolls its transaction back.
        with closing(connection), closing(connection.cursor()) as cursor:
            if isinstance(target, str):
                # A writer needs READ COMMITTED to see the rows of the writer that it waited for.
                mode = "READ ONLY" if is_read_only else "ISOLATION LEVEL READ COMMITTED"
                cursor.execute(f"SET TRANSACTION {mode}")
            yield Transaction("sqlite" if driver is sqlite3 else "postgresql", source, cursor)
            if not is_read_only:
                connection.commit()
    except driver.Error as error:
        cause = _format_cause(str(error).replace(str(target), source))
        # The original message may contain the URL, so it must not appear in a traceback.
        raise PrefsError(
            f"Cannot {'read' if is_read_only else 'write'} {source}: {cause}"
        ) from None


def _list_names(table: TableName) -> list[str]:
    """Return the spellings that refer to `table`, with and without the schema and the quotes."""
    names = [table.name, quote_identifier(table.name)]
    schemas = [table.schema, quote_identifier(table.schema)]
    qualified_names = [f"{schema}.{name}" for schema in schemas for name in names]
    return names + qualified_names if table.is_visible else qualified_names


def _format_cause(message: str) -> str:
    """Return a driver's message without ADBC's prefixes and without our own SQL."""
    message = re.sub(r"^[A-Z_]+: (\[libpq\] )?(.*?ERROR: +)?", "", message)
    message = re.split(r"\n(?:LINE \d|Query was)|\. SQLSTATE", message)[0]
    return " ".join(message.split())
