"""Strict parsing of a whole delimited file with DuckDB, with errors located by line number."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from prefs_recs.io.arrow_batches import BATCH_ROW_COUNT, fetch_compact_columns, read_compact_columns
from prefs_recs.io.duckdb_connection import connect_duckdb, to_sql_literal
from prefs_recs.io.encoding import MAX_ROW_BYTES, TextFile
from prefs_recs.io.formats.line_counts import count_non_empty_lines, count_plain_ascii_lines
from prefs_recs.io.value_parsing import is_number, match_regex
from prefs_recs.runtime.errors import PrefsError

_LENIENT_SCAN_OPTIONS = "ignore_errors = true, null_padding = true, parallel = false"
_LITERAL_PATH_PATTERN = re.compile(r"[\w /\\.:-]+")  # DuckDB may expand other paths as globs
_BLANK_ROW_ERROR_PATTERN = r"Original Line: \W*\nExpected Number"
_MAX_ARROW_FILE_BYTES = 2**25  # Arrow holds the whole file as text, whereas DuckDB streams it
_MAX_REGEX_REPEATS = 20
_PARSE_ERRORS = (PrefsError, OSError, pa.ArrowException)


class QuoteError(PrefsError):
    """A file's quotes are unbalanced, or enclose several rows."""


class CsvRow(NamedTuple):
    last_line_number: int  # 1-based; a row with quoted newlines spans several lines
    cells: list[str]


@dataclass(frozen=True)
class CsvParser:
    """Parses a file in a fixed dialect.

    Attributes:
        quote: The quote character, or "" if cells are not quoted.
        skipped_line_count: The number of lines before the first data row, including the header.
        trusts_quotes: Whether a quoted cell may contain lines that look like rows.
    """

    text: TextFile
    separator: str
    quote: str
    column_count: int
    skipped_line_count: int = 0
    trusts_quotes: bool = False

    def read_columns(self, indices: Sequence[int]) -> list[pa.ChunkedArray]:
        return self._try_read_directly(indices) or self._read_from_copy(indices)

    def parse_first_rows(self, limit: int) -> list[CsvRow]:
        """Apply `parse_rows` to the start of the file. Without quotes, this needs no DuckDB."""
        head = self.text.head
        if '"' in head or len(head) > MAX_ROW_BYTES:
            return self.parse_rows(StringIO(head), limit)
        lines = enumerate(islice(StringIO(head), limit), start=1)
        return [CsvRow(number, line.rstrip("\n").split(self.separator)) for number, line in lines]

    def parse_rows(self, lines: Iterable[str], limit: int, offset: int = 0) -> list[CsvRow]:
        """Leniently parse up to `limit` rows of `lines`, including short and empty rows."""
        with connect_duckdb(self.text.source) as connection:
            relation = self._scan_with_line_numbers(connection, lines, _LENIENT_SCAN_OPTIONS)
            records = relation.limit(limit, offset=offset).fetchall()
        # The continuation lines of a multi-line cell were numbered too.
        line_prefix = re.compile(rf"\n\d+{re.escape(self.separator)}")
        rows = []
        for first_line_number, *padded_cells in records:
            cells = [line_prefix.sub("\n", cell) for cell in padded_cells if cell is not None]
            rows.append(CsvRow(int(first_line_number) + "".join(cells).count("\n"), cells))
        return rows

    def locate_row(self, row_index: int) -> str:
        return f"line {self._find_first_line_number(row_index)}"

    def find_merged_cell(self, cells: list[str]) -> int | None:
        """Return the index of a cell that two stray quotes have made out of several rows.

        Most lines of such a cell are valid rows without the quotes: they have the right number of
        cells, a number where `cells` has one, and no space after a separator, as prose would.
        """

        def is_row(row: list[str], text_index: int) -> bool:
            return len(row) == len(cells) and all(
                (not is_number(reference) or is_number(cell) or not cell)
                and (reference.startswith(" ") or not cell.startswith(" "))
                for index, (cell, reference) in enumerate(zip(row, cells, strict=True))
                if index != text_index
            )

        if self.trusts_quotes:
            return None
        for index, cell in enumerate(cells):
            if "\n" in cell:
                rows = [line.split(self.separator) for line in re.split("\n+", cell)]
                rows[0][:0] = cells[:index]
                rows[-1] += cells[index + 1 :]
                if sum(is_row(row, index) for row in rows) > len(rows) / 2:
                    return index
        return None

    def make_merged_rows_error(self, cells: list[str], first_line_number: int) -> PrefsError:
        index = self.find_merged_cell(cells) or 0
        start = first_line_number + "".join(cells[:index]).count("\n")
        end = start + cells[index].count("\n")
        return QuoteError(
            f"{self.text.source}: the quotes on line {start} and line {end} enclose lines that "
            "look like rows. Use --no-quotes if the quotes in this file are literal text, or "
            "--quotes if those lines are one cell."
        )

    def _find_first_line_number(self, row_index: int) -> int:
        with connect_duckdb(self.text.source) as connection:
            lines = self.text.iter_lines()
            relation = self._scan_with_line_numbers(connection, lines, "ignore_errors = true")
            return int(relation.limit(1, offset=row_index).fetchall()[0][0])

    def _try_read_directly(self, indices: Sequence[int]) -> list[pa.ChunkedArray] | None:
        """Read an unquoted ASCII file without a copy, or return None if that is not possible.

        Most large logs qualify, and the copy would be 25% of their load time.
        """
        path = self.text.path.resolve()
        skipped_lines = self.text.head.split("\n")[: self.skipped_line_count]
        if (
            self.text.encoding != "utf-8"
            or "" in skipped_lines
            or not _LITERAL_PATH_PATTERN.fullmatch(str(path))
        ):
            return None
        if line_count := count_plain_ascii_lines(path):
            with suppress(*_PARSE_ERRORS):  # `_read_from_copy` diagnoses the error
                is_small = path.stat().st_size <= _MAX_ARROW_FILE_BYTES
                if is_small and len(self.separator.encode()) == 1:
                    columns = self._read_with_arrow(path, indices)
                else:
                    columns = self._fetch_columns(path, indices, self.skipped_line_count)
                if len(columns[0]) == line_count - self.skipped_line_count:
                    return columns
        return None

    def _read_with_arrow(self, path: Path, indices: Sequence[int]) -> list[pa.ChunkedArray]:
        """Read a small unquoted file, in a third of DuckDB's time."""
        names = list(map(str, range(self.column_count)))
        table = arrow_csv.read_csv(
            pa.py_buffer(path.read_bytes()),
            arrow_csv.ReadOptions(
                use_threads=False, skip_rows=self.skipped_line_count, column_names=names
            ),
            arrow_csv.ParseOptions(delimiter=self.separator),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        columns = table.select(list(indices)).combine_chunks()
        return read_compact_columns(columns.to_reader(BATCH_ROW_COUNT))

    def _read_from_copy(
        self, indices: Sequence[int], *, retry_without_blank_rows: bool = True
    ) -> list[pa.ChunkedArray]:
        path = self.text.write_utf8_copy(self.skipped_line_count)
        try:
            columns = self._fetch_columns(path, indices)
        except _PARSE_ERRORS as error:
            message = str(error.__cause__ or error)
            if retry_without_blank_rows and re.search(_BLANK_ROW_ERROR_PATTERN, message):
                parser = replace(self, text=self.text.map_lines(self._clear_short_blank_line))
                return parser._read_from_copy(indices, retry_without_blank_rows=False)
            raise self._translate_error(message) or error from None
        # DuckDB silently drops a last row that exceeds its buffer, so verify the line count.
        extra_line_count = count_non_empty_lines(path) - len(columns[0])
        if extra_line_count and extra_line_count != self._count_continuation_lines(path):
            for _ in self.text.iter_lines():  # raises with the line number if one line is too long
                pass
            raise self.text.make_row_size_error("a quoted cell")
        return columns

    def _fetch_columns(
        self, path: Path, indices: Sequence[int], skipped_line_count: int = 0
    ) -> list[pa.ChunkedArray]:
        projection = ", ".join(f"c{index}" for index in indices)
        with connect_duckdb(self.text.source) as connection:
            scan_options = f"skip = {skipped_line_count}"
            relation = self._scan_file(connection, path, self.column_count, scan_options)
            return fetch_compact_columns(relation.project(projection))

    def _scan_file(self, connection: Any, path: Path, column_count: int, scan_options: str) -> Any:
        """Return a DuckDB relation with the string columns c0, c1 and so on."""
        file, separator, quote = map(to_sql_literal, (str(path), self.separator, self.quote))
        columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(column_count))
        # An unquoted cell cannot be a newline, so with this `nullstr` only a missing cell is null.
        return connection.sql(
            f"FROM read_csv({file}, sep = {separator}, quote = {quote}, escape = {quote}, "
            f"columns = {{{columns}}}, header = false, auto_detect = false, strict_mode = true, "
            f"nullstr = '\n', allow_quoted_nulls = false, hive_partitioning = false, "
            f"max_line_size = {MAX_ROW_BYTES}, buffer_size = {2 * MAX_ROW_BYTES}, "
            f"compression = 'none', {scan_options})"
        )

    def _scan_with_line_numbers(
        self, connection: Any, lines: Iterable[str], scan_options: str
    ) -> Any:
        """Scan `lines` with an extra first column of line numbers, which DuckDB does not expose."""
        numbered = (f"{number}{self.separator}{line}" for number, line in enumerate(lines, start=1))
        path = self.text.write_temporary_file(islice(numbered, self.skipped_line_count, None))
        return self._scan_file(connection, path, self.column_count + 1, scan_options)

    def _clear_short_blank_line(self, line: str) -> str:
        """Replace a blank row with too few columns by an empty line, which DuckDB skips."""
        is_short = line.count(self.separator) < self.column_count - 1
        return "\n" if is_short and not line.replace(self.separator, "").strip() else line

    def _translate_error(self, message: str) -> PrefsError | None:
        """Return the error for a DuckDB message, or None if the message is not recognised."""
        if not (location_match := re.search(r"CSV Error on Line: (\d+)", message)):
            return None
        line_number = self._find_line_number(int(location_match[1]))
        location = f"{self.text.source}, line {line_number}"
        if "unterminated quote" in message:
            return QuoteError(
                f"{location}: a quoted cell is not terminated correctly. Close the quote, or use "
                "--no-quotes if the quotes in this file are literal text."
            )
        if count_match := re.search(r"Expected Number of Columns: \d+ Found: (\d+)", message):
            line = next(islice(self.text.iter_lines(), line_number - 1, None), "").rstrip("\n")
            # A header, a date or a decimal number would become an id in a list.
            may_be_lists = not self.skipped_line_count and not re.search(
                r"\d[-/.:]\d", self.text.head
            )
            lists_hint = " If each line is a user followed by their items, use --format lists."
            return PrefsError(
                f"{location}: expected {self.column_count} columns, but found {count_match[1]}: "
                f"{line[:80]!r}. Fix or remove the line.{lists_hint if may_be_lists else ''}"
            )
        if "Maximum line size" in message:
            return self.text.make_row_size_error(f"line {line_number}")
        return None

    def _find_line_number(self, record_number: int) -> int:
        """Convert DuckDB's 1-based record number, which counts a multi-line row once."""
        if record_number != 1:
            previous_rows = self.parse_rows(self.text.iter_lines(), 1, offset=record_number - 2)
            if previous_rows:
                return previous_rows[0].last_line_number + 1
        return self.skipped_line_count + record_number

    def _count_continuation_lines(self, path: Path) -> int:
        """Count the additional non-empty lines of multi-line cells, and reject merged rows."""
        line_count = row_offset = 0
        with connect_duckdb(self.text.source) as connection:
            relation = self._scan_file(connection, path, self.column_count, "parallel = true")
            for batch in relation.to_arrow_reader(BATCH_ROW_COUNT // 10):
                is_candidate = np.zeros(len(batch), dtype=bool)
                for index, column in enumerate(batch.columns):
                    row_indices = np.flatnonzero(pc.match_substring(column, "\n").fill_null(False))
                    cells = column.take(row_indices)
                    line_count += np.sum(pc.count_substring_regex(cells, "\n+").to_numpy())
                    # A cheap necessary condition: a later line has the cells before this column.
                    pattern = rf"\n(.*\Q{self.separator}\E){{{min(index, _MAX_REGEX_REPEATS)}}}"
                    is_candidate[row_indices[match_regex(cells, pattern)]] = True
                rows = zip(*batch.filter(is_candidate).to_pydict().values(), strict=True)
                for row_index, row in zip(np.flatnonzero(is_candidate), rows, strict=True):
                    if self.find_merged_cell(list(row)) is not None:
                        line_number = self._find_first_line_number(int(row_offset + row_index))
                        raise self.make_merged_rows_error(list(row), line_number)
                row_offset += len(batch)
        return int(line_count)
