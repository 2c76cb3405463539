"""Detection of a table's header row and of any preamble, such as a report title, above it."""

from collections import Counter
from typing import NamedTuple

from prefs_recs.io.column_patterns import count_known_headers
from prefs_recs.io.options import ReadOptions
from prefs_recs.io.value_parsing import is_number
from prefs_recs.runtime.errors import PrefsError

HEADER_SEARCH_ROW_COUNT = 30


class TableLayout(NamedTuple):
    """The position and shape of a table. `names` and each `sample` row have the same length."""

    first_data_row: int  # the index of the first row after the preamble and the header
    names: list[str] | None
    sample: list[list[str]]
    column_count: int

    def to_metadata(self) -> dict[str, int]:
        has_header = self.names is not None
        preamble_row_count = self.first_data_row - 1 if has_header else self.first_data_row
        return {"header": has_header, "lines_above": preamble_row_count}


def detect_layout(source: str, rows: list[list[str]], options: ReadOptions) -> TableLayout:
    """Detect the layout from the first `rows` of a text file or a sheet."""
    multi_cell_indices = [i for i, row in enumerate(rows) if len(_drop_empty_cells(row)) > 1]
    if not multi_cell_indices:
        raise PrefsError(
            f"{source} has no rows with two or more columns. "
            "If the separator was not detected, specify it with --sep."
        )
    header_index = _find_header([rows[i] for i in multi_cell_indices], options)
    if header_index is None:
        names = None
        # A row with a single number is malformed data, not a preamble.
        first_data_row = next(
            i for i, row in enumerate(rows) if i in multi_cell_indices or any(map(is_number, row))
        )
    else:
        names = rows[multi_cell_indices[header_index]]
        first_data_row = multi_cell_indices[header_index] + 1

    sample = [row for row in rows[first_data_row:] if _drop_empty_cells(row)]
    row_lengths = Counter(map(len, sample or rows[first_data_row - 1 :]))
    column_count = row_lengths.most_common(1)[0][0]
    if names is not None:
        _reject_data_in_preamble(source, rows[: first_data_row - 1], names, sample)
        # The header and the rows may differ in length only by empty trailing cells.
        common_length = min(column_count, len(names))
        if any(_drop_empty_cells(row[common_length:]) for row in (names, *sample[:1])):
            column_count = len(names)
        names = resize_row(names, column_count)
    sample = [resize_row(row, column_count) for row in sample]
    return TableLayout(first_data_row, names, sample, column_count)


def resize_row(row: list[str], column_count: int) -> list[str]:
    """Truncate `row`, or pad it with empty cells, to `column_count` cells."""
    return (row + [""] * column_count)[:column_count]


def _drop_empty_cells(row: list[str]) -> list[str]:
    return [cell for cell in row if cell.strip()]


def _find_header(rows: list[list[str]], options: ReadOptions) -> int | None:
    """Return the index of the header in `rows`, or None if there is no header."""
    known_counts = [count_known_headers(row, options) for row in rows[:HEADER_SEARCH_ROW_COUNT]]
    if max(known_counts) > 1:
        return known_counts.index(max(known_counts))
    # Otherwise the first row is a header if no cell is a number or recurs in its column, and one
    # cell is either a known header or above a numeric column.
    columns = [
        (name, [row[index] for row in rows[1:] if index < len(row)])
        for index, name in enumerate(rows[0])
        if name.strip()
    ]
    if any(is_number(name) or name in cells for name, cells in columns):
        return None
    has_numeric_column = any(cells and all(map(is_number, cells)) for _, cells in columns)
    return 0 if known_counts[0] or has_numeric_column else None


def _reject_data_in_preamble(
    source: str, preamble: list[list[str]], names: list[str], sample: list[list[str]]
) -> None:
    """Raise if a row above the header has the same cell types as the first data row."""

    def get_numeric_mask(row: list[str]) -> list[bool]:
        return [is_number(cell) for cell in _drop_empty_cells(row)]

    if not sample:
        return
    for row in preamble:
        numeric_mask = get_numeric_mask(row)
        is_complete = len(numeric_mask) == len(_drop_empty_cells(names))
        may_be_label = len(row) <= 2 and not any(numeric_mask)  # such as "Author, Ann"
        if is_complete and numeric_mask == get_numeric_mask(sample[0]) and not may_be_label:
            raise PrefsError(
                f"{source} has a data row above its header: {str(row)[:80]}. "
                "Move the header to the top, or remove that row."
            )
