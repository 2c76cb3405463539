"""Reader for Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from prefs_recs.io.column_patterns import is_header_row
from prefs_recs.io.compression import check_zip_compression_ratio
from prefs_recs.io.formats.header_detection import HEADER_SEARCH_ROW_COUNT, detect_layout
from prefs_recs.io.options import ReadOptions
from prefs_recs.io.table import SAMPLE_ROW_COUNT, TableSource
from prefs_recs.io.value_parsing import format_cell
from prefs_recs.runtime.errors import PrefsError, format_truncated_list, require_choice
from prefs_recs.runtime.resources import require_memory

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

# calamine allocates the whole bounding box of a sheet's cells, even if it is mostly empty.
# A workbook is rejected if its area, in cells, exceeds both limits.
MAX_UNCHECKED_AREA = 10_000_000
MAX_AREA_PER_FILLED_CELL = 10
BYTES_PER_CELL = 60
_PRECISION_LIMIT = 1e15  # spreadsheets store 15 significant digits

# A <c> element that is not self-closing. The groups are its column letters and row number.
_XLSX_CELL_PATTERN = rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Z]+)(\d+)[^<>]*(?<!/)>"""
# The start tag of a table, a row or a cell. The groups are its name and attributes.
_ODS_TAG_PATTERN = rb"<table:(table|table-row|[\w-]*table-cell)[\s/>]([^<>]*)"


def open_excel_table(source: str, path: Path, options: ReadOptions) -> TableSource:
    if zipfile.is_zipfile(path):
        _check_workbook_size(source, path)
    sheet = _select_sheet(source, _load_sheets(source, path, options.get("sheet")), options)
    layout = detect_layout(source, _read_first_rows(sheet, SAMPLE_ROW_COUNT), options)
    top_row_index, _ = sheet.start or (0, 0)
    first_row_number = top_row_index + layout.first_data_row + 1

    has_decimal_comma = options.get("decimal") == ","

    def format_value(cell: object) -> str:
        """Write a number with the decimal mark of the text cells, so that 1.234 is not 1234."""
        text = format_cell(cell, _PRECISION_LIMIT)
        return text.replace(".", ",") if has_decimal_comma and isinstance(cell, float) else text

    def read_columns(indices: Sequence[int]) -> list[pa.ChunkedArray]:
        rows = sheet.to_python()[layout.first_data_row :]
        return [
            pa.chunked_array([[format_value(row[i]) for row in rows]], pa.string()) for i in indices
        ]

    return TableSource(
        source,
        layout.names,
        layout.sample,
        read_columns,
        locate_row=lambda row_index: f"row {first_row_number + row_index}",
        metadata={"format": "xlsx", "sheet": sheet.name, **layout.to_metadata()},
    )


def _load_sheets(source: str, path: Path, sheet_name: str | None) -> list["CalamineSheet"]:
    """Load the sheet `sheet_name`, or all sheets if it is None."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as stream:
            workbook = CalamineWorkbook.from_filelike(stream)
        if sheet_name is not None:
            require_choice("--sheet", sheet_name, workbook.sheet_names)
        names = [sheet_name] if sheet_name else workbook.sheet_names
        return [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except CalamineError as error:
        raise PrefsError(f"Cannot read {source} as a spreadsheet: {error}") from error


def _select_sheet(
    source: str, sheets: list["CalamineSheet"], options: ReadOptions
) -> "CalamineSheet":
    """Return the only sheet with a recognised header, or else the only non-empty sheet."""
    non_empty_sheets = [sheet for sheet in sheets if sheet.start]
    if not non_empty_sheets:
        raise PrefsError(f"{source} has no rows.")
    sheets_with_header = [
        sheet
        for sheet in non_empty_sheets
        if any(
            is_header_row(row, options) for row in _read_first_rows(sheet, HEADER_SEARCH_ROW_COUNT)
        )
    ]
    candidates = sheets_with_header or non_empty_sheets
    if len(candidates) > 1:
        names = format_truncated_list(sheet.name for sheet in candidates)
        raise PrefsError(f"{source} has data in the sheets {names}. Select one with --sheet.")
    return candidates[0]


def _read_first_rows(sheet: "CalamineSheet", row_count: int) -> list[list[str]]:
    rows = sheet.to_python(nrows=row_count)
    return [[format_cell(cell, _PRECISION_LIMIT) for cell in row] for row in rows]


def _check_workbook_size(source: str, path: Path) -> None:
    """Reject a workbook that would exhaust memory, by scanning its XML before calamine loads it."""
    area = filled_count = 0
    with zipfile.ZipFile(path) as archive:
        check_zip_compression_ratio(source, archive)
        for name in archive.namelist():
            if not name.endswith(".xml"):
                continue
            iter_cells = _iter_ods_cells if name == "content.xml" else _iter_xlsx_cells
            height = width = 0
            for row_number, column_number in iter_cells(archive.read(name)):
                height, width = max(height, row_number), max(width, column_number)
                filled_count += 1
            area += height * width
    if area > max(MAX_UNCHECKED_AREA, MAX_AREA_PER_FILLED_CELL * filled_count):
        raise PrefsError(
            f"{source} has {filled_count:,} non-empty cells in a range of {area:,} cells. The "
            f"limit is {MAX_UNCHECKED_AREA:,} cells, or {MAX_AREA_PER_FILLED_CELL} times the "
            "non-empty cells. Delete the cells far outside the table, or save the sheet as CSV."
        )
    require_memory(BYTES_PER_CELL * area, f"Reading {source}", "Save it as CSV.")


def _iter_xlsx_cells(xml: bytes) -> Iterator[tuple[int, int]]:
    """Yield the 1-based row and column number of each non-empty cell."""
    for match in re.finditer(_XLSX_CELL_PATTERN, xml):
        column_letters, row_digits = match.groups()
        column_number = 0
        for letter in column_letters:
            column_number = 26 * column_number + letter - ord("A") + 1
        yield int(row_digits), column_number


def _iter_ods_cells(xml: bytes) -> Iterator[tuple[int, int]]:
    """Yield the 1-based row and column number of each non-empty cell, or of its last repetition."""
    row_number = column_number = 0
    for match in re.finditer(_ODS_TAG_PATTERN, xml):
        tag, attributes = match.groups()
        repeat_match = re.search(rb'-repeated="(\d{1,18})"', attributes)
        repeat_count = int(repeat_match[1]) if repeat_match else 1
        if tag == b"table":
            row_number = column_number = 0
        elif tag == b"table-row":
            row_number += repeat_count
            column_number = 0
        else:
            column_number += repeat_count
            if b"value-type" in attributes:
                yield row_number, column_number
