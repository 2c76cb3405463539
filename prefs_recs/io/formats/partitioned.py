"""Reader that combines a directory or glob of partition files into one table."""

import glob
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from prefs_recs.data.item_metadata import normalise_column_name
from prefs_recs.io.compression import is_auxiliary_file
from prefs_recs.io.table import SAMPLE_ROW_COUNT, TableSource
from prefs_recs.io.value_parsing import concatenate_as_strings
from prefs_recs.runtime.errors import PrefsError, format_truncated_list, logger


def list_source_files(path: Path) -> list[Path]:
    """Return `[path]` for a file, or the sorted non-empty data files of a directory or glob."""
    return [file for file, is_data in _classify_files(path).items() if is_data]


def report_skipped_files(path: Path) -> None:
    """Log the files of a directory or glob that `list_source_files` omits."""
    if skipped := [file for file, is_data in _classify_files(path).items() if not is_data]:
        may_hold_data = [file for file in skipped if file.name[0] != "." and file.lstat().st_size]
        names = dict.fromkeys(file.name for file in may_hold_data + skipped)
        logger.log(
            logging.WARNING if may_hold_data else logging.INFO,
            "%s: skipped these hidden, empty, marker or documentation files: %s.",
            path,
            format_truncated_list(list(names), 20),
        )


def _classify_files(path: Path) -> dict[Path, bool]:
    """Return whether each file that `path` matches holds data, in sorted order."""
    if path.exists() and not path.is_dir():
        return {path: True}
    matches = [path] if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    is_data = {}
    for match in matches:
        for file in match.rglob("*") if match.is_dir() else [match]:
            if not file.is_dir():
                # Spark's _temporary holds incomplete copies, but _day=1 is a partition.
                directories = file.relative_to(match).parts[:-1]
                is_hidden = any(name[0] in "._" and "=" not in name for name in directories)
                is_auxiliary = is_hidden or is_auxiliary_file(file.name)
                is_data[file] = not is_auxiliary and file.stat().st_size > 0
    return dict(sorted(is_data.items()))


def concatenate_tables(source: str, partitions: list[TableSource]) -> TableSource:
    """Concatenate the rows of tables that have the same columns, in any order."""
    partitions = [_add_hive_columns(table, source) for table in partitions]
    first = partitions[0]
    column_maps = [_align_columns(table, first) for table in partitions]
    row_counts: list[int] = []  # set by `read_columns`, which always precedes `locate_row`

    def read_columns(indices: Sequence[int]) -> list[pa.ChunkedArray]:
        columns_by_partition = [
            table.read_columns([column_map[index] for index in indices])
            for table, column_map in zip(partitions, column_maps, strict=True)
        ]
        row_counts[:] = [len(columns[0]) for columns in columns_by_partition]
        return [
            _concatenate_columns(columns) for columns in zip(*columns_by_partition, strict=True)
        ]

    def locate_row(row_index: int) -> str:
        partition_index = int(np.searchsorted(np.cumsum(row_counts), row_index, side="right"))
        table = partitions[partition_index]
        local_row_index = row_index - sum(row_counts[:partition_index])
        return f"{Path(table.source).name}, {table.locate_row(local_row_index)}"

    sample_rows_per_partition = max(1, SAMPLE_ROW_COUNT // len(partitions))
    sample = [
        [row[index] for index in column_map]
        for table, column_map in zip(partitions, column_maps, strict=True)
        for row in table.sample[:sample_rows_per_partition]
    ]
    metadata = first.metadata | {"files": len(partitions)}
    return TableSource(
        source, first.names, sample, read_columns, locate_row, metadata, row_counts.copy
    )


def _align_columns(table: TableSource, reference: TableSource) -> list[int]:
    """Return the index in `table` of each column of `reference`, whatever its spelling."""
    if table.metadata.get("format") in ("baskets", "sequences"):
        raise PrefsError(
            f"--format {table.metadata['format']} does not support multiple files. "
            "Pass a single file."
        )
    labels, expected_labels = (list(map(t.get_label, range(t.width))) for t in (table, reference))
    names = list(map(normalise_column_name, labels))
    expected_names = list(map(normalise_column_name, expected_labels))
    if sorted(names) != sorted(expected_names):
        raise PrefsError(
            f"{table.source} has the columns {format_truncated_list(labels)}, but "
            f"{reference.source} has {format_truncated_list(expected_labels)}. "
            "Pass a single file, or a glob such as 'data/orders-*.csv'."
        )
    if names == expected_names:  # `index` would be wrong for duplicate names
        return list(range(len(names)))
    return [names.index(name) for name in expected_names]


def _concatenate_columns(columns: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    data_type = columns[0].type
    is_text = data_type in (pa.string(), pa.large_string()) or pa.types.is_dictionary(data_type)
    if is_text or any(column.type != data_type for column in columns):
        return concatenate_as_strings(columns)
    return pa.chunked_array([chunk for column in columns for chunk in column.chunks], data_type)


def _add_hive_columns(table: TableSource, source: str) -> TableSource:
    """Add a constant column for each Hive-style directory name, as in date=2024-01-31/part-0."""
    if not table.names:
        return table
    stored_names = set(map(normalise_column_name, table.names))
    pairs = (
        unquote(name).split("=", 1)
        for name in Path(table.source).parent.parts
        # Skip the directories in `source` itself, except year= and month=, which the date needs.
        if "=" in name and (name not in Path(source).parts or name.startswith(("year=", "month=")))
    )
    hive_columns = {
        name: "" if value == "__HIVE_DEFAULT_PARTITION__" else value
        for name, value in pairs
        if normalise_column_name(name) not in stored_names
    }
    if not hive_columns:
        return table
    constants = list(hive_columns.values())

    def read_columns(indices: Sequence[int]) -> list[pa.ChunkedArray]:
        # At least one stored column is required for the row count.
        stored_indices = [index for index in indices if index < table.width] or [0]
        columns = dict(zip(stored_indices, table.read_columns(stored_indices), strict=True))
        row_count = len(columns[stored_indices[0]])
        for index, value in enumerate(constants, start=table.width):
            if index in indices:
                columns[index] = pa.chunked_array([pa.repeat(value, row_count)])
        return [columns[index] for index in indices]

    sample = [row + constants for row in table.sample]
    names = [*table.names, *hive_columns]
    return replace(table, names=names, sample=sample, read_columns=read_columns)
