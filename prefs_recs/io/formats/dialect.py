"""Dialect detection for delimited text: the separator, the quoting and the first data row."""

import re
from collections import Counter
from dataclasses import replace

from prefs_recs.io.column_patterns import is_header_row
from prefs_recs.io.encoding import TextFile
from prefs_recs.io.formats.csv import CsvParser
from prefs_recs.io.formats.header_detection import HEADER_SEARCH_ROW_COUNT, detect_layout
from prefs_recs.io.options import ReadOptions
from prefs_recs.io.table import MAX_COLUMNS, SAMPLE_ROW_COUNT, TableSource
from prefs_recs.runtime.errors import PrefsError

# In descending priority for ties, so that "1;2;3,5" has three columns.
SEPARATORS = ("::", "\t", ";", ",", "|")
WHITESPACE = " "  # as a separator, this matches any run of whitespace
_MAX_HEADER_LINE_LENGTH = 2000
_QUOTED_CELL_PATTERN = r'(?<![^\s,;|])"(?:[^"]|"")*+"'


def detect_separator(text: TextFile, options: ReadOptions) -> str:
    """Return the separator from `options`, or the best of `SEPARATORS`, or else `WHITESPACE`."""
    if separator := options.get("sep"):
        return separator.replace("\\t", "\t")
    if options.get("format") == "tsv":
        return "\t"
    lines = [line for line in _mask_quoted_cells(text.head) if line.strip()][:SAMPLE_ROW_COUNT]
    header_candidates = text.head.split("\n", HEADER_SEARCH_ROW_COUNT)[:HEADER_SEARCH_ROW_COUNT]

    def has_header(separator: str) -> bool:
        rows = (line[:_MAX_HEADER_LINE_LENGTH].split(separator) for line in header_candidates)
        return any(is_header_row(row, options) for row in rows)

    def count_consistent_lines(separator: str) -> int:
        """Count the lines that have the most common non-zero number of separators."""
        frequencies = Counter(line.count(separator) for line in lines if separator in line)
        return max(frequencies.values(), default=0)

    best = max(SEPARATORS, key=lambda sep: (has_header(sep), count_consistent_lines(sep)))
    is_frequent = bool(lines) and sum(best in line for line in lines) >= len(lines) / 2
    return best if is_frequent or has_header(best) else WHITESPACE


def open_delimited_table(text: TextFile, separator: str, options: ReadOptions) -> TableSource:
    if separator == WHITESPACE:
        text = text.map_lines(_normalise_whitespace)
    # Programs that write a multi-character separator such as "::" do not quote cells.
    quote = '"' if options.get("quotes", len(separator) == 1) else ""
    lines = _mask_quoted_cells(text.head) if quote else text.head.split("\n")
    max_column_count = 1 + max(line.count(separator) for line in lines)
    if max_column_count > MAX_COLUMNS:
        raise PrefsError(
            f"{text.source} has {max_column_count:,} columns, which exceeds the limit of "
            f"{MAX_COLUMNS:,}."
        )
    parser = CsvParser(text, separator, quote, max_column_count, trusts_quotes="quotes" in options)
    first_rows = parser.parse_first_rows(SAMPLE_ROW_COUNT)
    if not first_rows and text.head.strip():
        parser.read_columns([0])  # raises the strict parser's error for the first row
    layout = detect_layout(text.source, [row.cells for row in first_rows], options)
    skipped_rows = first_rows[: layout.first_data_row]
    for last_line_number, cells in skipped_rows:  # a stray quote in the header
        if parser.find_merged_cell(cells) is not None:
            first_line_number = last_line_number - "".join(cells).count("\n")
            raise parser.make_merged_rows_error(cells, first_line_number)
    parser = replace(
        parser,
        column_count=layout.column_count,
        skipped_line_count=skipped_rows[-1].last_line_number if skipped_rows else 0,
    )
    metadata = {"format": "delimited", "separator": separator, **layout.to_metadata()}
    return TableSource(
        text.source, layout.names, layout.sample, parser.read_columns, parser.locate_row, metadata
    )


def _mask_quoted_cells(text: str) -> list[str]:
    """Return the lines of `text`, with each quoted cell replaced by a placeholder."""
    return (re.sub(_QUOTED_CELL_PATTERN, "x", text) if '"' in text else text).split("\n")


def _normalise_whitespace(line: str) -> str:
    """Separate the cells of `line` by single spaces, and leave quoted cells unchanged."""
    cells = re.findall(rf"{_QUOTED_CELL_PATTERN}(?!\S)|\S+", line) if '"' in line else line.split()
    return " ".join(cells) + "\n"
