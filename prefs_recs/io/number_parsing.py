"""Parsing of columns of numbers: strictly for ratings, and leniently for quantities and prices."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefs_recs.io.value_parsing import (
    MAX_FLOAT32,
    NUMBER_PATTERN,
    Column,
    concatenate_chunks,
    factorize_column,
    match_regex,
)
from prefs_recs.runtime.arrays import gather

BOOLEAN_VALUES = {
    **dict.fromkeys(("true", "yes", "t", "y", "1"), "1"),
    **dict.fromkeys(("false", "no", "f", "n", "0"), "0"),
}
# Each pair is a pattern and its replacement, applied in this order.
_NUMBER_SPELLINGS = (
    ("[\u2010-\u2015\u2212]", "-"),
    ("^['\u2019]", ""),  # a spreadsheet's escape for text
    (r"^-\s+", "-"),
    (r"^\((.*\d.*)\)$|^(.*\d.*)-$", r"-\1\2"),  # accounting notations
    ("(\\d)[ '\u2019](\\d{3})", r"\1\2"),
)
# A currency or a unit before or after the number, as in "-$5", "EUR 5" or "2 pcs".
_UNIT_PATTERN = r"^(-?)(?:[\pL\p{Sc}]+\.?)?[\s\pZ]*([-+]?[\d.,]+)[\s\pZ]*(?:[\pL\p{Sc}]+\.?)?$"


def parse_numbers(
    column: Column, *, decimal_mark: str | None, expects_decimal_comma: bool
) -> np.ndarray:
    """Parse a column as finite numbers: float32 if its role is "rating", and float64 otherwise.

    Args:
        decimal_mark: "." or ",". If None, values such as "1,234" must be disambiguated by the
            other values in the column.
        expects_decimal_comma: Whether the file's separator suggests a decimal comma, which makes
            "1.234" ambiguous too.
    """
    cells, is_rating = column.cells, column.role == "rating"
    dtype = np.float32 if is_rating else np.float64
    remedy = "Fix the row, or use --rating-col none." if is_rating else "Fix the row."
    if pa.types.is_integer(cells.type) and not cells.null_count:
        return concatenate_chunks(cells, dtype)
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        values = cells.to_numpy()
        # The comparison is negated so that it includes NaN.
        column.reject_rows(~(np.abs(values) <= MAX_FLOAT32), f"is not a finite number. {remedy}")
        return values.astype(dtype)

    strings, codes = factorize_column(cells)
    if pa.types.is_decimal(cells.type):
        decimal_mark = "."

    def reject_values(value_mask: np.ndarray, reason: str) -> None:
        if value_mask.any():
            column.reject_rows(value_mask[codes], reason)

    strings = _replace_booleans(_normalise_spelling(strings))
    if decimal_mark is None:
        for mark in (",", ".") if expects_decimal_comma else (",",):
            reject_values(
                _find_ambiguous_numbers(strings, mark),
                f"is ambiguous: {mark!r} could be a thousands separator or a decimal mark. "
                "Use --decimal . or --decimal ,",
            )
    else:
        strings = _remove_thousands_separators(strings, decimal_mark)
        reject_values(
            match_regex(strings, "," if decimal_mark == "." else r"\."),
            f"is not a valid number with --decimal {decimal_mark}",
        )
    numbers = cast_number_strings(strings)
    reject_values(~(np.abs(numbers) <= MAX_FLOAT32), f"is not a finite number. {remedy}")
    return gather(numbers.astype(dtype), codes)


def parse_amounts(
    column: Column, *, decimal_mark: str | None, expects_decimal_comma: bool
) -> np.ndarray:
    """Parse quantities or prices as float32, with NaN for a cell that is not a number."""
    if pa.types.is_integer(column.cells.type) or pa.types.is_floating(column.cells.type):
        return _to_float32(column.cells.to_numpy())
    strings, codes = factorize_column(column.cells)
    if pa.types.is_decimal(column.cells.type):
        decimal_mark = "."
    strings = pc.replace_substring_regex(_normalise_spelling(strings), _UNIT_PATTERN, r"\1\2")
    marks = [decimal_mark] if decimal_mark else _list_decimal_marks(strings)
    if not marks and column.role == "quantity":
        # If this is wrong, all quantities are scaled alike, and returns still cancel purchases.
        marks = ["," if expects_decimal_comma else "."]
    if len(marks) == 1:
        strings = _remove_thousands_separators(strings, marks[0])
    amounts = _to_float32(cast_number_strings(strings))
    if len(marks) != 1:
        amounts[_find_ambiguous_numbers(strings, ",")] = np.nan
    if column.role == "quantity":  # A return whose size is unknown is still a return.
        amounts[np.isnan(amounts) & match_regex(strings, "^-.*[1-9]")] = -1
    return gather(amounts, codes)


def cast_number_strings(strings: pa.Array) -> np.ndarray:
    """Convert strings with either decimal mark to float64, with NaN for any other text."""
    is_valid = match_regex(strings, f"^{NUMBER_PATTERN}$")
    strings = pc.if_else(is_valid, pc.replace_substring(strings, ",", "."), "nan")
    return np.asarray(strings.cast(pa.float64()))


def _list_decimal_marks(strings: pa.Array) -> list[str]:
    """Return the marks that occur in `strings` where they cannot be a thousands separator."""

    def is_decimal_mark(mark: str) -> bool:
        by_fraction = rf"[{mark}](\d\d?|\d{{4,}})$"  # as in 1,5 or 1,2345
        # As in 0,125 or 1234,500 or 1.000,500.
        by_integer_part = rf"(^-?0|\d{{4}}|[^{mark}\d-]\d{{3}})[{mark}]\d+$"
        return bool(match_regex(strings, f"{by_fraction}|{by_integer_part}").any())

    return list(filter(is_decimal_mark, ".,"))


def _to_float32(numbers: np.ndarray) -> np.ndarray:
    return np.where(np.abs(numbers) <= MAX_FLOAT32, numbers, np.nan).astype(np.float32)


def _normalise_spelling(strings: pa.Array) -> pa.Array:
    strings = pc.utf8_normalize(strings, "NFKC")  # full-width digits and non-breaking spaces
    for pattern, replacement in _NUMBER_SPELLINGS:
        strings = pc.replace_substring_regex(strings, pattern, replacement)
    return strings


def _replace_booleans(strings: pa.Array) -> pa.Array:
    """Replace words such as "Y" and "N" by 1 and 0, unless the column has other numbers."""
    words = pa.array(list(BOOLEAN_VALUES), strings.type)
    word_indices = pc.index_in(pc.utf8_lower(strings), words)
    if match_regex(strings.filter(word_indices.is_null()), f"^{NUMBER_PATTERN}$").any():
        return strings
    digits = pa.array(list(BOOLEAN_VALUES.values()), strings.type)
    return pc.coalesce(digits.take(word_indices), strings)


def _remove_thousands_separators(strings: pa.Array, decimal_mark: str) -> pa.Array:
    mark = "," if decimal_mark == "." else "."
    # Groups of two digits occur in Indian numbers, such as 1,23,456.
    integer_pattern = rf"[1-9]\d{{0,2}}([{mark}]\d{{2,3}})*[{mark}]\d{{3}}"
    is_grouped = match_regex(strings, rf"^[+-]?{integer_pattern}([{decimal_mark}]\d*)?$")
    return pc.if_else(is_grouped, pc.replace_substring(strings, mark, ""), strings)


def _find_ambiguous_numbers(strings: pa.Array, mark: str) -> np.ndarray:
    """Return a mask of the strings in which `mark` could be a thousands separator."""
    has_mark = {symbol: match_regex(strings, f"[{symbol}]") for symbol in ".,"}
    is_grouped = match_regex(strings, rf"^[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([.,]\d*)?$")
    # A value such as "1,5" identifies the decimal mark, unless the column uses both symbols.
    uses_both_marks = has_mark["."].any() and has_mark[","].any()
    is_decimal_mark = not uses_both_marks and (has_mark[mark] & ~is_grouped).any()
    return np.zeros_like(is_grouped) if is_decimal_mark else is_grouped
