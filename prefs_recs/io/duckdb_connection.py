"""The in-memory DuckDB connection that parses CSV and JSON files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.resources import resolve_thread_count


@contextmanager
def connect_duckdb(source: str) -> Iterator[Any]:
    """Yield a connection, and re-raise DuckDB's errors as a `PrefsError` that names `source`."""
    import duckdb

    config: dict[str, Any] = {
        "threads": resolve_thread_count(None),
        "temp_directory": "",
        "autoinstall_known_extensions": False,
    }
    try:
        with duckdb.connect(config=config) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield connection
    except duckdb.Error as error:
        # DuckDB names the temporary copy, and its line number can be too high by 1.
        cause = re.sub(r' in file ".*?"', "", str(error).splitlines()[0])
        cause = re.sub(r", at byte \d+ in line", " near line", cause)
        raise PrefsError(f"Cannot read {source}: {cause[:300]}") from error


def to_sql_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
