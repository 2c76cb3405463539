"""Conditions on the columns of the item table: equality, inequality and ranges."""

import operator
import re
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import sparse

from prefs_recs.data.id_map import normalise_ids
from prefs_recs.data.interactions import Interactions
from prefs_recs.data.item_metadata import normalise_value
from prefs_recs.inference.query import Where
from prefs_recs.runtime.errors import PrefsError, format_truncated_list, logger

_COMPARATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_COMPARISON_PATTERN = re.compile(r"\s*(!=|[<>]=?)\s*(.*)", re.DOTALL)
_ISO_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")

_columns_by_data: WeakKeyDictionary[Interactions, dict[str, "ItemColumn"]] = WeakKeyDictionary()


class ItemColumn:
    """One column of the item table, for the candidate items. A cell "a|b" has two values.

    Attributes:
        values: The distinct non-empty values, normalised.
        membership: A boolean matrix of shape (candidate items, values).
    """

    def __init__(self, name: str, data: Interactions) -> None:
        self.name = name
        cell_indices, cells = pd.factorize(np.append(data.item_metadata.columns[name], ""))
        cell_values = [sorted(set(map(normalise_value, cell.split("|"))) - {""}) for cell in cells]
        indices, self.values = pd.factorize(np.array([*chain(*cell_values)], dtype=object))
        indptr = np.cumsum([0, *map(len, cell_values)])
        matrix = sparse.csr_array(
            (np.ones(len(indices), bool), indices, indptr), (len(cells), len(self.values))
        )
        # An item with no metadata has row -1, which selects the appended empty cell.
        self.membership = matrix[cell_indices[data.item_metadata_rows]]

    @cached_property
    def numbers(self) -> np.ndarray:
        return _parse_numbers(self.values)

    @cached_property
    def dates(self) -> pd.DatetimeIndex:
        return _parse_dates(self.values)

    def compare_values(self, symbol: str, operand: str) -> np.ndarray:
        """Return a mask of the values for which `value symbol operand` is true."""
        is_date = _ISO_DATE_PATTERN.match(operand)
        bound = _parse_bound(operand)
        condition = f"{self.name}{symbol}{operand[:80]}"
        if pd.isna(bound):
            raise PrefsError(
                f"Invalid where condition {condition!r}: {symbol} requires a number, such as 1299.5"
                ", or a date, such as 2024-12-31."
            )
        values = self.dates if is_date else self.numbers
        if (is_invalid := pd.isna(values)).any():
            problem = (
                f"Cannot evaluate {condition!r} for values that are not "
                f"{'YYYY-MM-DD dates' if is_date else 'numbers'}: "
                f"{format_truncated_list(self.values[is_invalid])}."
            )
            if is_invalid.all():
                raise PrefsError(f"{problem} Use COL=VALUE, or convert the column.")
            logger.warning("%s These values do not match.", problem)
        return np.asarray(_COMPARATORS[symbol](values, bound))

    def mark_equal_items(self, operand: str) -> np.ndarray:
        """Return a mask of the items that have the value `operand`, as text or as a number."""
        if not operand:
            return np.asarray(np.diff(self.membership.indptr) == 0)
        is_equal = self.values == normalise_value(operand)
        if re.fullmatch(r"-?\d*\.?\d+", operand) and not is_equal.any():
            is_equal = self.numbers == float(operand)
        if not is_equal.any():  # not an error: `stock!=0` must work when nothing is sold out
            logger.warning("No item has %r in column %r.", operand[:80], self.name)
        return np.asarray(self.membership @ is_equal)


def get_item_column(data: Interactions, name: object, option: str) -> ItemColumn:
    """Return the column `name`, parsed on first use. `option` is named in the error message."""
    data.item_metadata.require_columns(option)
    name = data.item_metadata.resolve_column(str(name))
    columns = _columns_by_data.setdefault(data, {})
    if name not in columns:
        columns[name] = ItemColumn(name, data)
    return columns[name]


def match_items(where: Where, data: Interactions) -> np.ndarray:
    """Return a mask of the candidate items that match the conditions on every column."""
    is_match = np.ones(len(data.candidate_items), dtype=bool)
    for name, conditions in where.items():
        if not (conditions := normalise_ids(conditions)):
            raise PrefsError(
                f"The where condition on {name!r} has no values. List at least one, or omit it."
            )
        is_match &= _match_column(name, conditions, data)
    if not is_match.any():
        logger.warning("No item matches all of the where conditions.")
    return is_match


def _match_column(name: str, conditions: list[str], data: Interactions) -> np.ndarray:
    """Require one of the plain values, if there are any, and all of the comparisons."""
    data.item_metadata.require_columns("--where")
    item_masks, equal_rows, value_masks = [], [], []
    for condition in dict.fromkeys(conditions):
        match = _COMPARISON_PATTERN.fullmatch(condition)
        column = get_item_column(data, name, "--where") if match else None
        if not (match and column) or normalise_value(condition.split("|")[0]) in column.values:
            equal_rows.append(data.item_metadata.find_rows(name, condition))
        elif match[1] == "!=":
            item_masks.append(~column.mark_equal_items(match[2].strip()))
        else:
            value_masks.append(column.compare_values(match[1], match[2].strip()))
    if value_masks:  # in a cell with several values, one value must be within all bounds
        membership = get_item_column(data, name, "--where").membership
        item_masks.append(membership @ np.all(value_masks, axis=0))
    if equal_rows:
        # An item with no metadata has row -1, which selects the extra last element.
        is_equal = np.zeros(len(data.item_metadata.items) + 1, dtype=bool)
        is_equal[np.concatenate(equal_rows)] = True
        item_masks.append(is_equal[data.item_metadata_rows])
    return np.asarray(np.all(item_masks, axis=0))


@lru_cache(maxsize=256)  # parsing takes longer than the rest of a request
def _parse_bound(operand: str) -> Any:
    parse = _parse_dates if _ISO_DATE_PATTERN.match(operand) else _parse_numbers
    return parse(np.array([operand], dtype=object))[0]


def _parse_numbers(strings: np.ndarray) -> np.ndarray:
    """Parse numbers as prices are parsed, as in "$1,299.50" or "4,99", with NaN for other text."""
    import pyarrow as pa

    # The parsers are slow to import, and most queries do not need them.
    from prefs_recs.io.number_parsing import cast_number_strings, parse_amounts
    from prefs_recs.io.value_parsing import Column

    cells = pa.array(strings, pa.string())
    column = Column(pa.chunked_array([cells]), "price", "", lambda _, text: PrefsError(text))
    amounts = parse_amounts(column, decimal_mark=None, expects_decimal_comma=False)
    # Amounts are float32, which cannot separate adjacent values of 8 digits, such as 20241231.
    numbers = cast_number_strings(cells)
    is_exact = np.isclose(numbers, amounts, rtol=1e-6, atol=0)
    return np.where(is_exact, numbers, amounts.astype(str).astype(float))


def _parse_dates(strings: np.ndarray) -> pd.DatetimeIndex:
    dates = [text.upper() if _ISO_DATE_PATTERN.match(text) else None for text in strings]
    return pd.DatetimeIndex(pd.to_datetime(dates, format="ISO8601", errors="coerce", utc=True))
