"""Reader for text with one line per user or basket: the formats lists, sequences and baskets."""

import csv
from collections.abc import Iterator
from itertools import batched

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefs_recs.io.column_patterns import is_header_row
from prefs_recs.io.encoding import TextFile
from prefs_recs.io.formats.dialect import WHITESPACE
from prefs_recs.io.formats.header_detection import HEADER_SEARCH_ROW_COUNT
from prefs_recs.io.options import ReadOptions
from prefs_recs.io.table import TableSource
from prefs_recs.runtime.errors import PrefsError

_BATCH_LINE_COUNT = 10_000
_MAX_HEADER_TOKENS = 100
_MAX_TABLE_WIDTH = 4  # user, item, rating and time


def is_adjacency_list(text: TextFile, options: ReadOptions) -> bool:
    """Return whether each whitespace-separated line is an item list, rather than a table row.

    Raises:
        PrefsError: If the lines are valid in both formats.
    """
    rows = [tokens for tokens in map(str.split, text.head.split("\n")) if tokens]
    has_header = any(
        is_header_row(row[:_MAX_HEADER_TOKENS], options) for row in rows[:HEADER_SEARCH_ROW_COUNT]
    )
    has_column_option = any(name.endswith("_col") for name in options)
    if not rows or '"' in text.head or has_header or has_column_option:
        return False
    widths = {len(row) for row in rows}
    if len(widths) > 1 and all(row[0] == str(len(row) - 1) for row in rows):
        return True  # each line starts with its item count
    has_duplicate_users = len({row[0] for row in rows}) < len(rows)
    if max(widths) <= 2 or has_duplicate_users:
        return False
    if len(widths) == 1 and max(widths) <= _MAX_TABLE_WIDTH:
        raise PrefsError(
            f"The format of {text.source} is ambiguous: a line could be a user, an item and a "
            "rating, or a user followed by their items. Use --format table or --format lists."
        )
    return True


def open_adjacency_list_table(text: TextFile, separator: str, options: ReadOptions) -> TableSource:
    """Expand item lists to a table with one row per user and item.

    If the lines have no user id, the user is the index of the non-empty line. For sequences, the
    time is the item's index in its line.
    """
    list_format = options.get("format") or "lists"
    batches = batched(_tokenize_lines(text, separator, options), _BATCH_LINE_COUNT, strict=False)
    lines = pa.chunked_array(map(list, batches), pa.large_list(pa.large_string())).combine_chunks()
    non_empty_indices = np.flatnonzero(pc.list_value_length(lines))
    lines = lines.take(non_empty_indices)
    users, item_lists = pc.list_element(lines, 0), pc.list_slice(lines, 1)
    if list_format == "baskets":
        users, item_lists = pa.array(np.arange(len(lines))), lines
    elif _are_item_counts(users, item_lists):
        users = pa.array(np.arange(len(lines)))

    list_indices = pc.list_parent_indices(item_lists).to_numpy()  # one per output row
    lengths = np.asarray(pc.list_value_length(item_lists))
    columns = {
        "user": users.dictionary_encode().take(list_indices),
        "item": pc.list_flatten(item_lists),
    }
    if list_format == "sequences":
        if len(users.unique()) < len(users):
            raise PrefsError(
                f"{text.source} has more than one line for a user, so the item order is undefined. "
                "--format sequences requires one line per user."
            )
        list_offsets = np.cumsum(lengths) - lengths
        columns["time"] = pa.array(np.arange(len(list_indices)) - list_offsets[list_indices])
    chunked_columns = [pa.chunked_array([column]) for column in columns.values()]
    return TableSource(
        text.source,
        names=list(columns),
        sample=[],
        read_columns=lambda indices: [chunked_columns[index] for index in indices],
        locate_row=lambda row_index: f"line {non_empty_indices[list_indices[row_index]] + 1}",
        metadata={"format": list_format, "lines_with_no_item": int((lengths == 0).sum())},
    )


def _tokenize_lines(text: TextFile, separator: str, options: ReadOptions) -> Iterator[list[str]]:
    """Yield the non-empty tokens of each line. A missing user id is kept as ""."""
    for line_number, line in enumerate(text.iter_lines(), start=1):
        if separator == WHITESPACE:
            yield line.split()
            continue
        cells = line.split(separator)
        if '"' in line and len(separator) == 1 and options.get("quotes") is not False:
            try:
                (cells,) = csv.reader([line], delimiter=separator, strict=True)
            except csv.Error as error:
                raise PrefsError(
                    f"{text.source}, line {line_number}: {error}. Fix the line, or use --no-quotes."
                ) from error
        first_cell, *other_cells = map(str.strip, cells)
        items = [cell for cell in other_cells if cell]
        if first_cell or (items and options["format"] != "baskets"):
            yield [first_cell, *items]
        else:
            yield items


def _are_item_counts(first_tokens: pa.Array, item_lists: pa.Array) -> bool:
    """Return whether each line starts with its item count. Unlike user ids, counts repeat."""
    lengths = pc.list_value_length(item_lists).cast(first_tokens.type)
    return bool(first_tokens.equals(lengths)) and len(first_tokens.unique()) < len(first_tokens)
