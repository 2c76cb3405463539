"""Format detection, and dispatch to the reader that opens a source as a `TableSource`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, TypeGuard

from prefs_recs.io.compression import decompress_file, get_uncompressed_suffix
from prefs_recs.io.database_url import is_url, parse_database_location, redact_passwords
from prefs_recs.io.encoding import TextFile, detect_encoding
from prefs_recs.io.formats.adjacency_list import is_adjacency_list, open_adjacency_list_table
from prefs_recs.io.formats.database import open_database_table
from prefs_recs.io.formats.dataframe import is_dataframe, open_dataframe_table
from prefs_recs.io.formats.dialect import WHITESPACE, detect_separator, open_delimited_table
from prefs_recs.io.formats.excel import open_excel_table
from prefs_recs.io.formats.json import open_json_table
from prefs_recs.io.formats.parquet import open_parquet_table
from prefs_recs.io.formats.partitioned import (
    concatenate_tables,
    list_source_files,
    report_skipped_files,
)
from prefs_recs.io.formats.sparse import MATRIX_FORMATS
from prefs_recs.io.options import LIST_FORMATS, ReadOptions
from prefs_recs.io.read_errors import translate_read_errors
from prefs_recs.io.signatures import MATRIX_MARKET_BANNER, is_sqlite_file
from prefs_recs.io.standard_input import (
    STANDARD_INPUT_ARGUMENT,
    STANDARD_INPUT_NAME,
    copy_standard_input,
)
from prefs_recs.io.table import TableSource
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.filesystem import PathLike, create_temporary_directory

_FORMAT_BY_SUFFIX = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".mtx": "mtx",
    ".npz": "npz",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".xls": "xlsx",
    ".ods": "xlsx",
}


@contextmanager
def open_table_source(
    source: Any, options: ReadOptions, allow_nested: bool = False
) -> Iterator[TableSource]:
    """Open a DataFrame, an Arrow table, a database URL, "-" or a path as one table.

    The table's columns can be read only inside the block.

    Args:
        allow_nested: Accept JSON arrays and objects as cells. See `open_json_table`.
    """
    if is_dataframe(source):
        yield open_dataframe_table(source)
    elif is_url(source):
        yield open_database_table(source, options)
    elif source == STANDARD_INPUT_ARGUMENT:
        with translate_read_errors(STANDARD_INPUT_NAME), create_temporary_directory() as directory:
            path = copy_standard_input(directory)
            yield _open_file_table(STANDARD_INPUT_NAME, path, options, directory, allow_nested)
    else:
        with create_read_directory(source) as directory:
            yield open_table(Path(source), options, directory, allow_nested)


def is_path_source(source: object) -> TypeGuard[PathLike]:
    """Return whether `source` names files, as opposed to a URL, standard input or an object."""
    is_string_or_path = isinstance(source, str | os.PathLike)
    return is_string_or_path and not is_url(source) and source != STANDARD_INPUT_ARGUMENT


def list_local_files(source: object) -> list[Path]:
    """Return the files that any source reads, including the database of a sqlite:// URL."""
    if not (is_url(source) or is_path_source(source)):
        return []
    location = parse_database_location(source)
    return list_source_files(location) if isinstance(location, Path) else []


@contextmanager
def create_read_directory(source: PathLike) -> Iterator[Path]:
    """Yield a temporary directory for reading `source`, and re-raise errors as `PrefsError`."""
    if not list_source_files(Path(source)) and not Path(source).is_dir():
        raise PrefsError(f"There is no file {redact_passwords(str(source))}.")
    with translate_read_errors(source), create_temporary_directory() as temporary_directory:
        yield temporary_directory


def detect_format(path: Path, options: ReadOptions) -> str | None:
    """Return the format from `options` or the suffix, or None if the content must determine it."""
    return options.get("format") or _FORMAT_BY_SUFFIX.get(get_uncompressed_suffix(path))


def open_table(
    path: Path, options: ReadOptions, temporary_directory: Path, allow_nested: bool = False
) -> TableSource:
    """Open a file, or a directory or glob of partition files, as one table.

    Args:
        allow_nested: Accept JSON arrays and objects as cells. See `open_json_table`.
    """
    if not (files := list_source_files(path)):
        raise PrefsError(f"The directory {path} contains no data files.")
    report_skipped_files(path)
    tables = [
        _open_file_table(
            str(file), file, options, Path(mkdtemp(dir=temporary_directory)), allow_nested
        )
        for file in files
    ]
    return tables[0] if len(tables) == 1 else concatenate_tables(str(path), tables)


def open_text(path: Path, options: Mapping[str, Any], temporary_directory: Path) -> TextFile:
    """Decompress `path` if necessary, and detect its encoding unless `options` specifies it."""
    decompressed_path = decompress_file(path, temporary_directory)
    encoding = options.get("encoding") or detect_encoding(
        decompressed_path, options.get("default_encoding")
    )
    return TextFile(str(path), decompressed_path, encoding.lower(), temporary_directory)


def _open_file_table(
    source: str, path: Path, options: ReadOptions, temporary_directory: Path, allow_nested: bool
) -> TableSource:
    if is_sqlite_file(path):
        return replace(open_database_table(path, options), source=source)
    file_format = detect_format(path, options)
    if file_format == "parquet":
        return open_parquet_table(source, decompress_file(path, temporary_directory))
    if file_format == "xlsx":
        return open_excel_table(source, decompress_file(path, temporary_directory), options)

    text = replace(open_text(path, options, temporary_directory), source=source)
    if file_format in MATRIX_FORMATS or text.head.startswith(MATRIX_MARKET_BANNER):
        raise PrefsError(
            f"{source} is a sparse matrix file. A matrix can be read only as the ratings, "
            "and not as a partition, an item table or an id list. Convert it to CSV or Parquet."
        )
    starts_as_json = text.head.lstrip().startswith(('{"', '[{"'))
    if file_format in ("json", "jsonl") or (file_format is None and starts_as_json):
        table = open_json_table(text, allow_nested)
    else:
        separator = detect_separator(text, options)
        if file_format in LIST_FORMATS or (
            file_format is None and separator == WHITESPACE and is_adjacency_list(text, options)
        ):
            table = open_adjacency_list_table(text, separator, options)
        else:
            table = open_delimited_table(text, separator, options)
    table.metadata["encoding"] = text.encoding
    return table
