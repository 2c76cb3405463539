"""The table interface that the format readers return, before column roles are assigned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from prefs_recs.runtime.errors import PrefsError

SAMPLE_ROW_COUNT = 200
MAX_COLUMNS = 10_000
PEAK_BYTES_PER_ROW = 50  # peak memory use while loading


@dataclass
class TableSource:
    """A table whose columns are read on demand. Row and column indices start at 0.

    Attributes:
        source: The name of the table in messages, usually its path.
        names: The column names, or None if the table has no header.
        sample: The first data rows as text, for inferring column roles.
        read_columns: Reads the complete columns at the given indices.
        locate_row: Formats a row index as a location in the source, such as "line 12".
        partition_row_counts: For a table of several files, returns the number of rows of each.
            It may be called only after `read_columns`.
        metadata: The detected format and dialect, for the `LoadReport`.
    """

    source: str
    names: list[str] | None
    sample: list[list[str]]
    read_columns: Callable[[Sequence[int]], list[pa.ChunkedArray]]
    locate_row: Callable[[int], str] = lambda row_index: f"row {row_index + 1}"
    metadata: dict[str, Any] = field(default_factory=dict)
    partition_row_counts: Callable[[], list[int]] | None = None

    @property
    def width(self) -> int:
        if self.names:
            return len(self.names)
        return len(self.sample[0]) if self.sample else 0

    def get_label(self, column_index: int) -> str:
        """Return the column's name, or "column N" if the table has no header."""
        return self.names[column_index].strip() if self.names else f"column {column_index + 1}"

    def get_sample_values(self, column_index: int) -> list[str]:
        """Return the column's non-empty cells in the sample, without surrounding whitespace."""
        cells = (row[column_index].strip() for row in self.sample if column_index < len(row))
        return [cell for cell in cells if cell]

    def make_row_error(self, row_index: int, message: str) -> PrefsError:
        return PrefsError(f"{self.source}, {self.locate_row(row_index)}: {message}")
