"""Streaming writers for CSV, TSV, Parquet and TREC run files."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from prefs_recs.data.events import Events, mark_pair_starts
from prefs_recs.data.frames import build_event_frame
from prefs_recs.data.id_map import FORMULA_PATTERN
from prefs_recs.data.interactions import Interactions
from prefs_recs.runtime.arrays import make_slices
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.filesystem import (
    DEFAULT_PERMISSION_MASK,
    PathLike,
    require_writable,
    write_atomically,
)

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
RECOMMENDATION_SUFFIXES = (*TABLE_SUFFIXES, ".trec")
_DELIMITERS = {".csv": ",", ".tsv": "\t", ".trec": " "}
_ID_COLUMNS = ("user", "item", "source")
_ROWS_PER_FRAME = 1_000_000
_TREC_MAX_SCORE = 10**7  # trec_eval parses scores as float32, which is exact below 2**24.


def require_suffix(path: PathLike, suffixes: tuple[str, ...]) -> str:
    """Return the lower-case suffix of `path`, which must be writable and end in one of these."""
    suffix = Path(path).suffix.lower()
    if suffix not in suffixes:
        raise PrefsError(
            f"Cannot infer the output format of {path}. "
            f"Use one of these suffixes: {', '.join(suffixes)}."
        )
    require_writable(path)
    return suffix


def write_frames(
    frames: Iterable[pd.DataFrame], path: PathLike, permission_mask: int = DEFAULT_PERMISSION_MASK
) -> int:
    """Write `frames` atomically as one table in the format of `path`, and return the row count."""
    suffix = require_suffix(path, RECOMMENDATION_SUFFIXES)
    with write_atomically(path, permission_mask) as temporary_path:
        return write_frames_to_file(frames, temporary_path, suffix)


def write_frames_to_file(frames: Iterable[pd.DataFrame], path: Path, suffix: str) -> int:
    """Write `frames` directly to `path` in the format of `suffix`, and return the row count."""
    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    first_table = next(tables)
    all_tables = chain([first_table], tables)
    row_count = 0
    if suffix == ".parquet":
        from pyarrow import parquet

        with parquet.ParquetWriter(path, first_table.schema) as writer:
            for table in all_tables:
                writer.write_table(table)
                row_count += len(table)
        return row_count
    delimiter = _DELIMITERS[suffix]
    with path.open("wb") as stream:
        if suffix != ".trec":
            stream.write(f"{delimiter.join(first_table.column_names)}\n".encode())
        for table in all_tables:
            table = _convert_to_trec(table) if suffix == ".trec" else _escape_formulas(table)
            # Arrow's "needed" style quotes every string, so use it only if some string requires it.
            quoting_style = "needed" if _contains_pattern(table, f'["\r\n{delimiter}]') else "none"
            options = arrow_csv.WriteOptions(
                include_header=False, delimiter=delimiter, quoting_style=quoting_style
            )
            arrow_csv.write_csv(table, stream, options)
            row_count += len(table)
    return row_count


def iter_interaction_frames(data: Interactions) -> Iterator[pd.DataFrame]:
    """Yield rows that load back as `data`: one per rated pair, or per implicit or typed event."""
    schema = data.schema
    # A session's prefixes depend on when its events were cancelled.
    keeps_cancellations = schema.has_sessions and bool(schema.event_types)
    log = data.get_event_log() if keeps_cancellations else data.get_net_event_log()
    events = log.events
    if not schema.has_values and events.times is None:
        events = events.take(np.repeat(np.arange(len(events)), events.values.astype(int)))
    elif (
        schema.has_values
        and not (schema.is_implicit and schema.sums_duplicates)
        and events.event_types is None
    ):
        # A pair keeps the other columns of its latest event.
        is_last = np.append(mark_pair_starts(events)[1:], True)
        events = replace(events.take(is_last), values=data.matrix.data)
    if data.guest_log is not None:  # The id of their user is empty.
        log = data.guest_log.remap(log.users, log.items)
        events = Events.concatenate([events, log.events])
    # The loader infers the schema from these headers.
    headers = {"rating": "count"} if schema.sums_duplicates else {}
    if schema.is_sequential:
        headers["time"] = "sequence_position"
    if schema.has_sessions:
        headers["user"] = "session"
    for rows in make_slices(len(events), _ROWS_PER_FRAME):
        frame = build_event_frame(log._replace(events=events.take(rows)), schema)
        yield frame.drop(columns="count", errors="ignore").rename(columns=headers)


def _contains_pattern(table: pa.Table, pattern: str) -> bool:
    """Return whether any string in `table` matches the regular expression `pattern`."""
    return any(
        pc.any(pc.match_substring_regex(column.unique(), pattern)).as_py()
        for column in table.columns
        if column.type in (pa.string(), pa.large_string())
    )


def _escape_formulas(table: pa.Table) -> pa.Table:
    """Prefix an apostrophe to strings that a spreadsheet would evaluate as formulas.

    The loader strips this apostrophe from ids, so they round-trip.
    """
    for column_index, name in enumerate(table.column_names):
        pattern = f"^('*{FORMULA_PATTERN})" if name in _ID_COLUMNS else r"^(\s*[=+\-@]|[\t\r])"
        if _contains_pattern(table.select([name]), pattern):
            escaped = pc.replace_substring_regex(table[name], pattern, r"'\1")
            table = table.set_column(column_index, name, escaped)
    return table


def _convert_to_trec(table: pa.Table) -> pa.Table:
    """Return a TREC run. trec_eval sorts by score, so scores derive from ranks and never tie."""
    if _contains_pattern(table.select(["user", "item"]), r'[\s"]'):
        raise PrefsError(
            "The TREC format does not support ids with spaces or quotes. "
            "Write to .csv or .parquet instead."
        )
    return pa.table(
        {
            "user": table["user"],
            "iteration": pa.repeat("Q0", len(table)),
            "item": table["item"],
            "rank": table["rank"],
            "score": pc.subtract(_TREC_MAX_SCORE, table["rank"]),
            "run": pa.repeat("prefs", len(table)),
        }
    )
