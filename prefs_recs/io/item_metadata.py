"""Loading of `ItemMetadata` from any table source, or from a mapping of ids to titles."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from prefs_recs.data.id_map import IdMap, normalise_id, normalise_ids
from prefs_recs.data.interactions import Interactions
from prefs_recs.data.item_metadata import ItemMetadata
from prefs_recs.data.tfidf import build_item_features
from prefs_recs.io.column_patterns import match_headers, normalise_header
from prefs_recs.io.dispatch import (
    create_read_directory,
    is_path_source,
    list_local_files,
    open_table_source,
    open_text,
)
from prefs_recs.io.formats import netflix
from prefs_recs.io.formats.csv import QuoteError
from prefs_recs.io.formats.dataframe import Table, is_dataframe
from prefs_recs.io.item_ids import find_id_column, parse_item_ids
from prefs_recs.io.options import ITEM_READ_OPTIONS, OPTIONS_BY_FORMAT, format_cli_flag
from prefs_recs.io.schema_inference import classify_values
from prefs_recs.io.table import TableSource
from prefs_recs.io.value_parsing import factorize_column
from prefs_recs.runtime.errors import PrefsError, format_truncated_list, logger
from prefs_recs.runtime.filesystem import PathLike, get_permission_mask
from prefs_recs.runtime.type_checks import TypeRule, require_type

type _ItemSource = Annotated[
    PathLike | Table | Mapping[Any, Any] | pd.Series,
    TypeRule("a path, a URL, a DataFrame, or a dict or Series of titles by item id"),
]

_FOOTER_LABELS = ("Total", "TOTAL", "total", "Totals", "Grand Total", "Grand total")


def attach_item_metadata(
    data: Interactions, options: Mapping[str, Any], read_options: Mapping[str, Any]
) -> Interactions:
    """Apply the options for the item table to the item metadata of `data`.

    A new item table is merged into the existing one, or replaces it if `replace_items` is set.
    Without any option, return `data` itself.

    Args:
        read_options: The options for the events, which are a fallback for the item table.
    """
    metadata, source = data.item_metadata, options.get("items")
    if not options:
        return data
    if source is None:
        for name in options:
            if name not in ("title_col", "feature_cols"):
                raise PrefsError(f"{format_cli_flag(name)} requires an item table. Pass --items.")
        if not metadata.columns:
            raise PrefsError(
                "--title-col and --feature-col select columns of the item table. "
                "Pass it with --items."
            )
    previous_feature_cols = metadata.features.columns if metadata.features else []
    if source is not None:
        require_type("items", source, _ItemSource)
        metadata = metadata.merge(_read_item_metadata(data, options, read_options))
    if "title_col" in options:
        metadata = replace(metadata, title_col=metadata.resolve_column(str(options["title_col"])))
    requested_cols = normalise_ids(options.get("feature_cols", previous_feature_cols))
    feature_cols = list(dict.fromkeys(map(metadata.resolve_column, requested_cols)))
    features = build_item_features(metadata, feature_cols) if feature_cols else None
    metadata = replace(metadata, features=features)

    if (metadata.items.get_indices(data.items.ids) < 0).all():
        mismatch = (
            f"the item table (ids such as {format_truncated_list(metadata.items[:3])}) shares no "
            f"id with the interactions (ids such as {format_truncated_list(data.items[:3])}). "
            "Use the same item ids in both."
        )
        if metadata.is_complete:
            raise PrefsError(f"--replace-items would remove every item: {mismatch}")
        if feature_cols:
            raise PrefsError(f"No item has both features and events: {mismatch}")
        logger.warning("No titles were attached: %s", mismatch)
    elif metadata.title_col is None and not feature_cols and source is not None:
        logger.warning("No title column was found in the item table. Select one with --title-col.")
    permission_mask = data.permission_mask & get_permission_mask(list_local_files(source))
    if permission_mask == data.permission_mask and metadata.has_same_contents(data.item_metadata):
        return data  # so that an update does not train again
    return replace(data, item_metadata=metadata, permission_mask=permission_mask)


def _read_item_metadata(
    data: Interactions, options: Mapping[str, Any], read_options: Mapping[str, Any]
) -> ItemMetadata:
    """Read the table in the option `items`. Errors name --items-sep instead of --sep, and so on."""
    stored = data.item_metadata
    table_options = {
        name: options[f"items_{name}"] for name in ITEM_READ_OPTIONS if f"items_{name}" in options
    }
    hints = {
        "default_encoding": read_options.get("encoding") or stored.encoding or data.schema.encoding,
        "stored_headers": {"id", *map(normalise_header, stored.columns)} - {""},
    }
    try:
        try:
            return _read_source(data, options, table_options | hints)
        except QuoteError:
            # An item table with valid quoting may accompany events that need --no-quotes.
            if read_options.get("quotes") is None:
                raise
            hints["quotes"] = read_options["quotes"]
            return _read_source(data, options, hints | table_options)
    except PrefsError as error:
        flag_pattern = rf"(?<!\S)--(no-)?({'|'.join(ITEM_READ_OPTIONS)})\b"
        message = str(error)
        if "--items-" not in message:
            message = re.sub(flag_pattern, r"--\1items-\2", message)
        raise PrefsError(message) from error.__cause__


def _read_source(
    data: Interactions, options: Mapping[str, Any], table_options: Any
) -> ItemMetadata:
    source, is_complete = options["items"], bool(options.get("replace_items"))
    if hasattr(source, "keys") and not is_dataframe(source):  # a mapping or a Series
        titles = {normalise_id(item): str(title) for item, title in dict(source).items()}
        if not titles:
            return ItemMetadata(is_complete=is_complete)
        names = ["", data.item_metadata.title_col or "title"]
        with open_table_source(pd.DataFrame(titles.items(), columns=names), {}) as table:
            return _parse_item_table(table, data, is_complete, id_index=0)
    if is_path_source(source):
        with create_read_directory(source) as directory:
            if netflix.is_titles_file(Path(source)):
                table = netflix.open_titles_table(open_text(Path(source), table_options, directory))
                return _parse_item_table(table, data, is_complete, id_index=0)
    with open_table_source(source, table_options, allow_nested=True) as table:
        for name in ITEM_READ_OPTIONS:
            if (
                f"items_{name}" in options
                and name not in OPTIONS_BY_FORMAT[table.metadata["format"]]
            ):
                # `_read_item_metadata` adds the prefix "items-" to the flag.
                raise PrefsError(f"--{name} has no effect on {table.source}. Remove the option.")
        return _parse_item_table(table, data, is_complete)


def _parse_item_table(
    table: TableSource, data: Interactions, is_complete: bool, id_index: int | None = None
) -> ItemMetadata:
    if table.width < 2:
        raise PrefsError(
            f"The item table {table.source} requires at least two columns (an item id and a "
            f"title), but it has {table.width}."
        )
    # A column without a header is named by its 1-based number.
    headers = [table.get_label(i) if table.names else "" for i in range(table.width)]
    names = [header or str(number) for number, header in enumerate(headers, start=1)]
    all_columns = list(map(_flatten_column, table.read_columns(range(table.width))))
    if id_index is None:
        id_index = find_id_column(table, names, all_columns, data)
    # Of several columns with the same name, only the first is used.
    value_indices = [
        i
        for i, name in enumerate(names)
        if i != id_index and names.index(name) == i and not pa.types.is_nested(all_columns[i].type)
    ]

    # The candidates for the title column, in descending priority.
    stored = data.item_metadata
    title_col = stored.title_col
    title_indices = [
        i for i in value_indices if title_col and stored.find_column(names[i]) == title_col
    ]
    title_indices += [
        i for i in match_headers("title", table.names or [], {}) if i in value_indices
    ]
    if title_col is None or is_complete:
        title_indices += [i for i in value_indices if _can_be_title_column(table, i)]

    items, item_indices = parse_item_ids(table, all_columns[id_index], data)
    last_rows = np.full(len(items), -1)  # the last row of a duplicate id takes precedence
    np.maximum.at(last_rows, item_indices, np.arange(len(item_indices)))
    # A repeated header or a footer is not an item, unless the events have that id.
    is_label = np.isin(items.ids, [headers[id_index], *_FOOTER_LABELS])
    is_label &= data.items.get_indices(items.ids) < 0
    is_valid = (items.ids != "") & (last_rows >= 0) & ~is_label
    if not is_valid.any() and (is_complete or not stored.columns):
        raise PrefsError(f"The item table {table.source} has no rows with an item id.")
    return ItemMetadata(
        IdMap(items[is_valid]),
        {names[i]: _gather_strings(all_columns[i], last_rows[is_valid]) for i in value_indices},
        title_col=names[title_indices[0]] if title_indices else None,
        is_complete=is_complete,
        encoding=table.metadata.get("encoding"),
    )


def _flatten_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Join the elements of lists with "|", and convert dates that Python cannot represent."""
    data_type = column.type
    is_list = pa.types.is_list(data_type) or pa.types.is_large_list(data_type)
    if is_list and not pa.types.is_nested(data_type.value_type):
        return pc.binary_join(column.cast(pa.list_(pa.string())), "|")
    if pa.types.is_date(data_type) or pa.types.is_timestamp(data_type):
        try:
            pc.min_max(column).as_py()
        except (OverflowError, ValueError):  # such as PostgreSQL's infinity
            return column.cast(pa.string())
    return column


def _gather_strings(column: pa.ChunkedArray, row_indices: np.ndarray) -> np.ndarray:
    values, codes = factorize_column(column)
    return np.asarray(values.to_numpy(zero_copy_only=False)[codes[row_indices]])


def _can_be_title_column(table: TableSource, column_index: int) -> bool:
    """Return whether a column is text and, if the table has a header, not categories or tags."""
    cells = table.get_sample_values(column_index)
    if not cells or classify_values(cells) != "text":
        return False
    is_mostly_distinct = len(set(cells)) > len(cells) / 2
    is_tag_list = sum("|" in cell for cell in cells) >= len(cells) / 2
    return table.names is None or (is_mostly_distinct and not is_tag_list)
