"""`EventParser`, which reads the columns of a table and skips the rows that are not events."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from prefs_recs.data.id_map import IdMap
from prefs_recs.data.schema import IdFormat
from prefs_recs.io.column_patterns import rank_header
from prefs_recs.io.number_parsing import parse_amounts, parse_numbers
from prefs_recs.io.options import ReadOptions
from prefs_recs.io.table import TableSource
from prefs_recs.io.value_parsing import (
    MISSING_MARKER_PATTERN,
    Column,
    ParsedIds,
    factorize_column,
    format_cell,
    match_regex,
    parse_id_column,
)
from prefs_recs.runtime.errors import PrefsError, logger
from prefs_recs.runtime.threads import run_concurrently

_MAX_FOOTER_ROWS = 5


class EventParser:
    """Parses the columns of a table, in row order, and skips rows without a user and an item.

    The constructor parses the ids. Every other column can be read once, and is then released.
    `guest_parser` reads the skipped rows that have an item and an order id, if there are any.

    Args:
        column_indices: The column index of each role, including "user" and "item".
        stored_formats: The training data's id format of those two roles. With it, a table without
            events is valid.
        keep_incomplete_rows: Read words such as "unknown" as ids, and keep a row with one empty id.
    """

    def __init__(
        self,
        table: TableSource,
        options: ReadOptions,
        column_indices: Mapping[str, int],
        stored_formats: Mapping[str, IdFormat] | None = None,
        *,
        keep_incomplete_rows: bool = False,
    ) -> None:
        self.table = table
        self.options = options
        self.skipped_row_counts: dict[str, int] = {}
        self.stored_formats = stored_formats or {}
        self.guest_parser: EventParser | None = None
        self._keep_incomplete_rows = keep_incomplete_rows
        self._valid_row_mask: np.ndarray | None = None
        self._columns = dict(
            zip(column_indices, table.read_columns(list(column_indices.values())), strict=True)
        )
        for role in [
            role for role, cells in self._columns.items() if pa.types.is_nested(cells.type)
        ]:
            if role not in ("event", "order", "price", "quantity"):
                raise PrefsError(
                    f"{table.source}: the {role} column {table.get_label(column_indices[role])!r} "
                    "holds lists or objects. It must have one value per row."
                )
            del self._columns[role]
        self.column_indices = {role: column_indices[role] for role in self._columns}
        self._id_headers = self._find_id_headers()
        non_ids = [*self._id_headers, *self._find_footer_labels()]
        users, items = run_concurrently(
            partial(self._parse_ids, "user", non_ids), partial(self._parse_ids, "item", non_ids)
        )
        self.users, self.user_indices = users.ids, users.indices
        self.items, self.item_indices = items.ids, items.indices
        self.id_formats = {"user": users.format, "item": items.format}
        del users, items
        pa.default_memory_pool().release_unused()
        self._drop_invalid_rows()

    def pop_column(self, role: str) -> Column:
        cells = self._columns.pop(role)
        if self._valid_row_mask is not None:
            cells = cells.filter(self._valid_row_mask)
        return Column(cells, role, self.get_header(role), self.make_row_error)

    def mark_missing(self, role: str) -> np.ndarray:
        """Return a mask of the rows whose cell is empty or a marker such as "NULL"."""
        strings, codes = factorize_column(self._columns[role])
        is_missing = match_regex(strings, f"{MISSING_MARKER_PATTERN}|^$")[codes]
        return np.asarray(
            is_missing if self._valid_row_mask is None else is_missing[self._valid_row_mask]
        )

    def parse_numbers(self, role: str, row_mask: np.ndarray | None = None) -> np.ndarray:
        """Parse the column of `role`, or only its rows in `row_mask`, as finite numbers."""
        column = self.pop_column(role)
        if row_mask is not None:
            rows = np.flatnonzero(row_mask)
            column = column._replace(
                cells=column.cells.filter(row_mask),
                make_row_error=lambda index, message: self.make_row_error(
                    int(rows[index]), message
                ),
            )
        return parse_numbers(column, **self._get_decimal_options(role))

    def parse_amounts(self, role: str) -> np.ndarray | None:
        """Parse the quantities or the prices, if the table has them."""
        if role not in self.column_indices:
            return None
        return parse_amounts(self.pop_column(role), **self._get_decimal_options(role))

    def get_partition_indices(self) -> np.ndarray | None:
        """Return the file index of each row, if the table consists of several files."""
        if self.table.partition_row_counts is None:
            return None
        row_counts = self.table.partition_row_counts()
        indices = np.repeat(np.arange(len(row_counts), dtype=np.int32), row_counts)
        return indices if self._valid_row_mask is None else indices[self._valid_row_mask]

    def get_header(self, role: str) -> str:
        return self.table.get_label(self.column_indices[role])

    def make_row_error(self, row_index: int, message: str) -> PrefsError:
        """Create the error for `row_index`, which counts only the rows that were not dropped."""
        if self._valid_row_mask is not None:
            row_index = int(np.flatnonzero(self._valid_row_mask)[row_index])
        return self.table.make_row_error(row_index, message)

    def _get_decimal_options(self, role: str) -> dict[str, Any]:
        # The readers of other formats write typed numbers, such as NUMERIC, with a decimal point.
        is_text = self.table.metadata.get("format") == "delimited" or any(
            "," in cell for cell in self.table.get_sample_values(self.column_indices[role])
        )
        inherited_mark = self.options.get("text_decimal") if is_text else None
        return {
            "decimal_mark": self.options.get("decimal") or inherited_mark,
            "expects_decimal_comma": self.table.metadata.get("separator") == ";",
        }

    def _find_id_headers(self) -> tuple[str, str]:
        """Return the headers of the id columns, even if they were read as the first data row."""
        labels = self.get_header("user"), self.get_header("item")
        if self.table.names is not None or len(self.table.sample) < 2:
            return labels
        (user, *users), (item, *items) = (
            [row[self.column_indices[role]].strip() for row in self.table.sample]
            for role in ("user", "item")
        )
        first_cells = pa.array([user, item])
        if match_regex(first_cells, rf"\d|^$|{MISSING_MARKER_PATTERN}").any():
            return labels
        are_others_integers = all(cell.isdigit() for cell in (*users, *items))
        is_known = rank_header("user", user) is not None and user not in users
        return (user, item) if are_others_integers or is_known else labels

    def _find_footer_labels(self) -> list[str]:
        """Return footer text, such as "Total", from the last rows that lack a user or an item."""
        last_cells = (
            [
                format_cell(cell).strip()
                for cell in self._columns[role][-_MAX_FOOTER_ROWS:].to_pylist()
            ]
            for role in ("user", "item")
        )
        labels = [
            user + item for user, item in zip(*last_cells, strict=True) if not (user and item)
        ]
        return [label for label in labels if any(map(str.isalpha, label))]

    def _parse_ids(self, role: str, non_ids: list[str]) -> ParsedIds:
        return parse_id_column(
            self.pop_column(role),
            self.stored_formats.get(role),
            non_ids=non_ids,
            unescape_formulas=self.table.metadata.get("format") == "delimited",
            keep_markers=self._keep_incomplete_rows,
        )

    def _drop_invalid_rows(self) -> None:
        """Drop and count blank rows, rows with one missing id, and repetitions of the header."""
        user_header, item_header = self._id_headers
        # Fast path on the distinct ids. `parse_id_column` sorts the missing id "" first.
        if len(self.users) and {"", user_header}.isdisjoint(self.users.ids) and self.items[0] != "":
            return
        is_user_missing = (self.users.ids == "")[self.user_indices]
        is_item_missing = (self.items.ids == "")[self.item_indices]
        is_user_header = (self.users.ids == user_header)[self.user_indices]
        is_item_header = (self.items.ids == item_header)[self.item_indices]
        masks = {
            "blank_rows": is_user_missing & is_item_missing,
            "incomplete_rows": (is_user_missing ^ is_item_missing)
            & (not self._keep_incomplete_rows),
            "repeated_headers": is_user_header & is_item_header,
        }
        self.skipped_row_counts = {
            reason: int(mask.sum()) for reason, mask in masks.items() if mask.any()
        }
        if "incomplete_rows" in self.skipped_row_counts:
            first_row = int(masks["incomplete_rows"].argmax())
            missing_role = "user" if is_user_missing[first_row] else "item"
            if "order" in self._columns:
                is_guest_line = is_user_missing & ~is_item_missing & ~self.mark_missing("order")
                self.guest_parser = self._select_guest_rows(is_guest_line)
            self._report_incomplete_rows(first_row, missing_role)
        if self.skipped_row_counts:
            is_valid = self._valid_row_mask = ~np.logical_or.reduce(list(masks.values()))
            self.users, self.user_indices = self.users.compact(self.user_indices[is_valid])
            self.items, self.item_indices = self.items.compact(self.item_indices[is_valid])
        if not len(self.user_indices) and not self.stored_formats:
            raise PrefsError(f"{self.table.source} has no rows with a user and an item.")

    def _select_guest_rows(self, row_mask: np.ndarray) -> Self | None:
        if not row_mask.any():
            return None
        parser = copy.copy(self)
        parser._columns, parser.column_indices = dict(self._columns), dict(self.column_indices)
        parser._valid_row_mask = row_mask
        parser.items, parser.item_indices = self.items.compact(self.item_indices[row_mask])
        parser.users, parser.user_indices = IdMap([""]), np.zeros_like(parser.item_indices)
        return parser

    def _report_incomplete_rows(self, first_row: int, missing_role: str) -> None:
        """Log a warning, or raise if `skip_incomplete` is False or a new dataset has no event."""
        row_count = len(self.user_indices)
        incomplete_count = self.skipped_row_counts["incomplete_rows"]
        are_all_skipped = sum(self.skipped_row_counts.values()) == row_count
        is_empty_dataset = are_all_skipped and not self.stored_formats
        if is_empty_dataset or self.options.get("skip_incomplete") is False:
            raise self.make_row_error(
                first_row,
                f"the {missing_role} is empty. The user or the item is missing in "
                f"{incomplete_count:,} of {row_count:,} rows.",
            )
        logger.warning(
            "%s: skipped %s of %s rows because the user or the item is missing (for example, "
            "guest orders).%s",
            self.table.source,
            f"{incomplete_count:,}",
            f"{row_count:,}",
            " Guests' order lines are kept for 'prefs together'." if self.guest_parser else "",
        )
