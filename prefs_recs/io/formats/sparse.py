"""Reader for SciPy sparse matrices and .mtx and .npz files. The 0-based indices are the ids."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from prefs_recs.data.events import EventLog, Events
from prefs_recs.data.id_map import IdMap
from prefs_recs.data.schema import LoadReport, Schema
from prefs_recs.io.compression import check_zip_compression_ratio
from prefs_recs.io.parsed_source import ParsedSource
from prefs_recs.io.table import PEAK_BYTES_PER_ROW
from prefs_recs.io.value_parsing import MAX_FLOAT32
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.resources import require_memory

MATRIX_FORMATS = ("mtx", "npz")


def parse_matrix(matrix: Any, source: str, source_format: str) -> ParsedSource:
    """Convert each stored entry of a user-by-item matrix to a rating event."""
    entries = sparse.coo_array(matrix, copy=True)
    if entries.ndim != 2 or entries.dtype.kind not in "biuf":
        raise PrefsError(
            f"{source} must be two-dimensional and real-valued, but it has shape {entries.shape} "
            f"and dtype {entries.dtype}."
        )
    is_invalid = ~(np.abs(entries.data) <= MAX_FLOAT32)  # negated so that it includes NaN
    if is_invalid.any():
        index = is_invalid.argmax()
        raise PrefsError(
            f"{source} has the value {entries.data[index]} in row {entries.row[index]}, column "
            f"{entries.col[index]}. Ratings must be finite."
        )
    users, user_indices = IdMap.from_integers(entries.row)
    items, item_indices = IdMap.from_integers(entries.col)
    events = Events(user_indices, item_indices, entries.data.astype(np.float32, copy=False))
    report = LoadReport(source=source, format=source_format)
    return ParsedSource(EventLog(users, items, events), Schema(), report)


def read_matrix(source: str, path: Path, file_format: str) -> Any:
    """Read a file in one of `MATRIX_FORMATS`. `source` is its name in messages."""
    from scipy import io

    try:
        if file_format == "mtx":
            entry_count = io.mminfo(path)[2]
            remedy = "Check the entry count in its size line."
            require_memory(PEAK_BYTES_PER_ROW * entry_count, f"Reading {source}", remedy)
            return io.mmread(path, spmatrix=False)
        with zipfile.ZipFile(path) as archive:
            check_zip_compression_ratio(source, archive)
        matrix = sparse.load_npz(path)  # never unpickles
        if matrix.format in ("csr", "csc", "bsr"):
            matrix.check_format(full_check=True)
        return matrix
    except PrefsError:  # a subclass of ValueError
        raise
    except (ValueError, KeyError, TypeError, OverflowError, NotImplementedError) as error:
        raise PrefsError(f"Cannot read {source} as a sparse matrix: {error}") from error
