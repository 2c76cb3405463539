"""Parsing of Arrow columns as strings and as ids.

String operations run on a column's distinct values, and the results are gathered for its rows.
"""

import re
import unicodedata
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefs_recs.data.id_map import FORMULA_PATTERN, IdMap, normalise_id
from prefs_recs.data.schema import IdFormat
from prefs_recs.runtime.arrays import gather
from prefs_recs.runtime.errors import PrefsError, format_truncated_list, logger

type RowErrorFactory = Callable[[int, str], PrefsError]  # takes a row index and a message

NUMBER_PATTERN = r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]+)?"
MAX_FLOAT32 = np.finfo(np.float32).max
MISSING_MARKER_PATTERN = (
    r"(?i)^(#?n/?a|<na>|nan|\(?null\)?|none|nil|undefined|unknown|guest|anonymous|\\N|-|\?)$"
)
# The null values of exports. Other missing markers, such as "NA" or "nil", can be real ids.
_NULL_MARKER_PATTERN = r"^(NULL|\\N|#N/A|<NA>|NaN|\((null|NULL)\))$"
_MIN_NULL_MARKER_ROWS = 3
_MIN_WORD_MARKER_ROWS = 5
_MAX_TEXT_ID_FRACTION = 0.1  # An integer column may have a few text ids, such as "TEST".
# A long integer after conversion to a float. "1e10" is not one, since it can be hexadecimal.
_ROUNDED_ID_PATTERN = r"^-?\d([.,]\d+[eE]\+?\d|[eE]\+\d\d)\d{0,2}$"
_FLOAT_SUFFIX_PATTERN = r"^(-?\d+)\.0$"
_MAX_CELL_LENGTH = 80  # characters of a cell that a message shows
_SAMPLE_SIZE = 2000
# Below these magnitudes, a float represents every integer exactly.
_FLOAT32_PRECISION_LIMIT = 2.0**24
_FLOAT64_PRECISION_LIMIT = 2.0**53


class Column(NamedTuple):
    """A column's cells, and what an error message needs to name one of them."""

    cells: pa.ChunkedArray
    role: str
    header: str
    make_row_error: RowErrorFactory

    def make_cell_error(self, row_index: int, reason: str) -> PrefsError:
        strings, codes = factorize_column(self.cells[row_index : row_index + 1])
        cell = strings[codes[0]].as_py()[:_MAX_CELL_LENGTH]
        value = "nan" if not cell and pa.types.is_floating(self.cells.type) else repr(cell)
        name = self.header if self.header.startswith("column ") else f"column {self.header!r}"
        subject = f"the {self.role.replace('_', ' ')} {value}"
        return self.make_row_error(row_index, f"{subject} in {name} {reason}")

    def reject_rows(self, row_mask: np.ndarray, reason: str) -> None:
        """Raise an error that names the first row in `row_mask`, if there is one."""
        if row_mask.any():
            raise self.make_cell_error(int(row_mask.argmax()), reason)


class ParsedIds(NamedTuple):
    ids: IdMap
    indices: np.ndarray
    format: IdFormat


def sample_evenly(values: np.ndarray) -> np.ndarray:
    return values[:: 1 + len(values) // _SAMPLE_SIZE]


def is_number(cell: str) -> bool:
    return re.fullmatch(NUMBER_PATTERN, cell.strip()) is not None


def match_regex(strings: pa.Array, pattern: str) -> np.ndarray:
    """Return a boolean mask of the strings that contain a match of `pattern`."""
    return np.asarray(pc.match_substring_regex(strings, pattern), dtype=bool)


def format_cell(cell: object, precision_limit: float = _FLOAT64_PRECISION_LIMIT) -> str:
    """Convert a typed cell to a string. None and NaN become "", and lists are joined with "|".

    Args:
        precision_limit: Floats of at least this magnitude may have lost digits. They are written
            in scientific notation, which `parse_id_column` rejects.
    """
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float | np.floating) and not abs(float(cell)) < precision_limit:
        return "" if np.isnan(cell) else f"{cell:.16e}"
    if isinstance(cell, Decimal):
        digits = f"{cell:f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    if isinstance(cell, list | tuple | np.ndarray):
        return "|".join(map(format_cell, cell))
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return "" if cell is None else normalise_id(cell)


def factorize_column(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct values as trimmed strings, and each row's int32 index into them.

    A null becomes "". Values that differ only in surrounding whitespace keep separate entries.
    """
    if not len(column):
        return pa.array([], pa.large_string()), np.empty(0, dtype=np.int32)
    if isinstance(column.type, pa.BaseExtensionType):
        column = column.cast(column.type.storage_type)
    if not pa.types.is_dictionary(column.type):
        encoded = column.dictionary_encode()  # all chunks of the result share one dictionary
        indices = pa.chunked_array([chunk.indices for chunk in encoded.chunks]).combine_chunks()
        column = pa.chunked_array(
            [pa.DictionaryArray.from_arrays(indices, encoded.chunk(0).dictionary)]
        )

    # Merge the dictionaries of the chunks, then remap each chunk's indices without rehashing rows.
    merged = pa.concat_arrays([chunk.dictionary for chunk in column.chunks]).dictionary_encode()
    values = _cast_to_strings(merged.dictionary)
    null_code = len(values)
    entry_codes = merged.indices.fill_null(null_code).to_numpy()
    codes = np.empty(len(column), dtype=np.int32)
    row_offset = entry_offset = 0
    for chunk in column.chunks:
        entry_count = len(chunk.dictionary)
        chunk_codes = entry_codes[entry_offset : entry_offset + entry_count]
        chunk_codes = np.append(chunk_codes, np.int32(null_code))
        indices = chunk.indices.cast(pa.int32()).fill_null(entry_count).to_numpy()
        gather(chunk_codes, indices, out=codes[row_offset : row_offset + len(chunk)])
        row_offset += len(chunk)
        entry_offset += entry_count
    if column.null_count or merged.null_count:
        values = pa.concat_arrays([values, pa.array([""], values.type)])
    return pc.utf8_trim_whitespace(values), codes


def concatenate_chunks(column: pa.ChunkedArray, dtype: type) -> np.ndarray:
    """Copy a numeric column without nulls into one NumPy array of type `dtype`."""
    return np.concatenate([np.asarray(chunk) for chunk in column.chunks], dtype=dtype)


def concatenate_as_strings(columns: Iterable[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Concatenate columns of any types as dictionary-encoded strings.

    pandas writes 7.0 for 7 only in a column with nulls, so that suffix is removed, unless some
    column has it beside other values, such as 7.1.
    """
    factorized = list(map(factorize_column, columns))
    keeps_float_suffix = any(
        match_regex(values, _FLOAT_SUFFIX_PATTERN).any()
        and not match_regex(values, rf"{_FLOAT_SUFFIX_PATTERN}|^$|{MISSING_MARKER_PATTERN}").all()
        for values, _ in factorized
    )
    return pa.chunked_array(
        pa.DictionaryArray.from_arrays(
            codes, values if keeps_float_suffix else _strip_float_suffix(values)
        )
        for values, codes in factorized
    )


def to_arrow_strings(id_map: IdMap) -> pa.Array:
    return pa.array(id_map.ids, pa.large_string())


def parse_id_column(
    column: Column,
    stored_format: IdFormat | None,
    *,
    non_ids: Sequence[str] = (),
    unescape_formulas: bool = False,
    keep_markers: bool = False,
) -> ParsedIds:
    """Parse a column of ids, and infer their format unless `stored_format` is given.

    Ids are sorted by length and then by text, so the indices do not depend on the row order.
    A missing id is "", and sorts first.

    Args:
        non_ids: Cells that do not affect the format, such as a footer's "Total".
        unescape_formulas: Remove the apostrophe that CSV output adds before an id that a
            spreadsheet would evaluate as a formula.
        keep_markers: Keep words such as "NULL" or "unknown" as ids.
    """
    cells = column.cells
    if pa.types.is_signed_integer(cells.type) and len(cells) and not cells.null_count:
        integers = concatenate_chunks(cells, cells.type.to_pandas_dtype())
        if integers.min() >= 0:  # these need no hashing, and have the same order as their strings
            return ParsedIds(*IdMap.from_integers(integers), IdFormat(is_integer=True))

    strings, codes = factorize_column(cells)
    if (is_rounded := match_regex(strings, _ROUNDED_ID_PATTERN)).any():
        reason = "is a floating-point number that has lost digits. Store ids as text."
        column.reject_rows(is_rounded[codes], reason)
    is_non_id = _mark_members(strings, ["", column.header, *non_ids])
    is_marker = match_regex(strings, MISSING_MARKER_PATTERN)
    candidates = strings.filter(~is_non_id & ~is_marker)
    is_integer = stored_format.is_integer if stored_format else _are_mostly_integers(candidates)
    is_missing = np.zeros_like(is_marker)
    if is_marker.any() and not keep_markers:
        is_missing = _mark_missing_ids(strings, codes, is_marker, is_integer, stored_format)
    missing_markers = tuple(sorted(set(strings.filter(is_missing).to_pylist())))
    strings = pc.if_else(is_missing, "", strings)
    if stored_format:
        strips_float_suffix = not stored_format.keeps_float_suffix
    else:  # pandas writes 17850.0 in every row of an integer column with nulls.
        strips_float_suffix = is_integer and not match_regex(candidates, r"^-?\d+$").any()
    if strips_float_suffix:
        strings = _strip_float_suffix(strings)
    if unescape_formulas:
        strings = pc.replace_substring_regex(strings, f"^'('*{FORMULA_PATTERN})", r"\1")
    id_format = infer_id_format(strings.filter(~is_non_id & ~is_missing))
    id_format = replace(id_format, is_integer=is_integer, missing_markers=missing_markers)

    ids = strings.unique()
    _warn_of_unicode_variants(ids)
    sort_keys = pa.table({"length": pc.utf8_length(ids), "id": ids})
    ids = ids.take(pc.sort_indices(sort_keys, [("length", "ascending"), ("id", "ascending")]))
    id_indices = pc.index_in(strings, ids).to_numpy()
    id_map = IdMap(ids.to_numpy(zero_copy_only=False))
    return ParsedIds(id_map, gather(id_indices, codes, out=codes), id_format)


def infer_id_format(ids: pa.Array) -> IdFormat:
    """Infer the format of normalised `ids`. It has no `missing_markers`."""
    integers = ids.filter(pc.ascii_is_decimal(ids))
    widths = pc.utf8_length(integers).unique().to_pylist()
    is_padded = len(widths) == 1 and match_regex(integers, r"^0\d").any()
    markers = ids.filter(match_regex(ids, MISSING_MARKER_PATTERN)).to_pylist()
    return IdFormat(
        is_integer=_are_mostly_integers(ids),
        keeps_float_suffix=bool(match_regex(ids, _FLOAT_SUFFIX_PATTERN).any()),
        padded_width=widths[0] if is_padded else None,
        literal_markers=tuple(sorted(set(markers))),
    )


def compute_id_keys(ids: pa.Array) -> pa.Array:
    """Return keys that are equal for the spellings of one id, such as 017850 and "17,850.00"."""
    keys = pc.utf8_normalize(ids, "NFD")
    # A spreadsheet marks text with a leading apostrophe, or as the formula ="17850".
    keys = pc.replace_substring_regex(keys, r"""^(?:'|=")?0*([\d,]*\d)(?:\.00?)?"?$""", r"\1")
    return pc.replace_substring_regex(keys, r"^(\d{1,3}),(\d{3})(?:,(\d{3}))?$", r"\1\2\3")


def _strip_float_suffix(strings: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(strings, _FLOAT_SUFFIX_PATTERN, r"\1")


def _are_mostly_integers(ids: pa.Array) -> bool:
    is_text = ~match_regex(ids, r"^-?\d+(\.0)?$")
    return len(ids) > 0 and bool(is_text.mean() <= _MAX_TEXT_ID_FRACTION)


def _mark_missing_ids(
    strings: pa.Array,
    codes: np.ndarray,
    is_marker: np.ndarray,
    is_integer: bool,
    stored_format: IdFormat | None,
) -> np.ndarray:
    """Return a mask of the markers in `strings` that mean a missing id.

    Among integer ids, every marker is missing. Among text ids, "NULL" is missing if it has at
    least `_MIN_NULL_MARKER_ROWS` rows, and a word such as "guest" if its row count is an outlier.
    """
    row_counts = np.bincount(codes, minlength=len(strings))
    id_row_counts = row_counts[~is_marker & ~_mark_members(strings, [""])]
    median, p99 = np.quantile(id_row_counts, [0.5, 0.99]) if len(id_row_counts) else (0, 0)
    is_frequent = (row_counts >= max(_MIN_WORD_MARKER_ROWS, 2 * median)) & (row_counts > p99)
    is_null = match_regex(strings, _NULL_MARKER_PATTERN)
    is_missing = is_frequent | is_integer
    if stored_format:
        stored_markers = [marker.lower() for marker in stored_format.missing_markers]
        is_missing |= is_null | _mark_members(pc.utf8_lower(strings), stored_markers)
        is_missing &= ~_mark_members(strings, stored_format.literal_markers)
    return np.asarray(is_marker & is_missing | is_null & (row_counts >= _MIN_NULL_MARKER_ROWS))


def _mark_members(strings: pa.Array, members: Sequence[str]) -> np.ndarray:
    return np.asarray(pc.is_in(strings, pa.array(members, strings.type)))


def _cast_to_strings(array: pa.Array) -> pa.Array:
    if array.type in (pa.string(), pa.large_string()) or pa.types.is_integer(array.type):
        return array.cast(pa.large_string()).fill_null("")
    values = array.to_pylist()
    if array.type == pa.binary(16):
        values = [uuid.UUID(bytes=value) for value in values]
    limit = _FLOAT32_PRECISION_LIMIT if array.type == pa.float32() else _FLOAT64_PRECISION_LIMIT
    return pa.array([format_cell(value, limit) for value in values], pa.large_string())


def _warn_of_unicode_variants(ids: pa.Array) -> None:
    """Warn of ids that are equal after NFKC normalisation. Ids themselves are not normalised."""
    if pc.all(pc.string_is_ascii(ids), min_count=0).as_py():
        return
    variant_counts = Counter(unicodedata.normalize("NFKC", id_) for id_ in ids.to_pylist())
    if duplicates := [id_ for id_, count in variant_counts.items() if count > 1]:
        logger.warning(
            "These ids occur in more than one Unicode form, and each form is a separate id: %s.",
            format_truncated_list(duplicates),
        )
