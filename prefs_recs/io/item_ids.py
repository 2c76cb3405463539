"""The id column of an item table: finding it by its values, and matching it to the known ids."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefs_recs.data.id_map import IdMap
from prefs_recs.data.interactions import Interactions
from prefs_recs.data.item_metadata import normalise_column_name
from prefs_recs.io.column_patterns import match_headers
from prefs_recs.io.table import TableSource
from prefs_recs.io.value_parsing import (
    Column,
    compute_id_keys,
    factorize_column,
    infer_id_format,
    match_regex,
    parse_id_column,
    to_arrow_strings,
)

# Multipliers of a column's count of matching ids. Small integers match ids by coincidence, so
# a column needs clearly more matches than one with a better header.
_STORED_ITEM_HEADER_WEIGHT = 4.0
_ITEM_HEADER_WEIGHT = 1.4
_ID_HEADER_WEIGHT = 1.3
_INDEX_HEADER_WEIGHT = 0.9
_ROW_NUMBER_WEIGHT = 0.4
_INDEX_HEADERS = ("", "index", "unnamed:0", "indexlevel0")  # as pandas writes them, normalised
_MIN_DISTINCT_FRACTION = 0.9
_MIN_CONCLUSIVE_MATCH_COUNT = 20


def find_id_column(
    table: TableSource, names: Sequence[str], columns: Sequence[pa.ChunkedArray], data: Interactions
) -> int:
    """Return the index of the column whose values match the item ids of `data`.

    The headers decide if the values are inconclusive, as in a table of only new items.
    """
    weights = _get_header_weights(table, data.schema.columns.get("item"))
    title_indices = match_headers("title", table.names or [], {})
    # The stored table's columns are attributes. Only its header can make one of them the id.
    is_new = [data.item_metadata.find_column(name) is None for name in names]
    indices = [i for i in range(table.width) if is_new[i] or weights[i] > 1] or [0]
    has_id_header = max(weights) > 1
    default_index = max(
        indices, key=lambda i: (weights[i] > 1, is_new[i], i not in title_indices, weights[i])
    )
    event_ids = compute_id_keys(to_arrow_strings(data.items))

    def compute_score(index: int) -> float:
        if pa.types.is_nested(columns[index].type):
            return 0
        values, _ = factorize_column(columns[index])
        values, row_count = compute_id_keys(values).unique(), len(columns[index])
        match_count = int(np.count_nonzero(pc.is_in(values, event_ids)))
        if index == default_index or weights[index] > 1:
            return weights[index] * match_count
        is_key = len(values) >= _MIN_DISTINCT_FRACTION * row_count
        is_conclusive = match_count >= min(
            len(event_ids) / 2, max(row_count / 2, _MIN_CONCLUSIVE_MATCH_COUNT)
        )
        is_index = weights[index] < 1 and match_regex(values, r"^\d+$").all()
        if not is_key or (has_id_header and (is_index or not is_conclusive)):
            return 0
        return weights[index] * match_count

    return max(indices, key=lambda i: (compute_score(i), i == default_index))


def parse_item_ids(
    table: TableSource, column: pa.ChunkedArray, data: Interactions
) -> tuple[IdMap, np.ndarray]:
    """Return the distinct ids of `column`, spelled as in `data`, and each row's index into them."""
    known_ids = to_arrow_strings(data.items.add_ids(data.item_metadata.items)[0])
    id_format = data.schema.id_formats.get("item") or infer_id_format(known_ids)
    items, item_indices, _ = parse_id_column(
        Column(column, "id", "id", table.make_row_error), id_format
    )
    ids = to_arrow_strings(items)

    # Reject a new id that is another spelling of a known id that `column` lacks.
    absent_ids = known_ids.filter(pc.invert(pc.is_in(known_ids, ids)))
    matches = (
        pc.index_in(compute_id_keys(ids), compute_id_keys(absent_ids)).fill_null(-1).to_numpy()
    )
    is_conflict = (matches >= 0) & ~np.asarray(pc.is_in(ids, known_ids))
    if (row_mask := is_conflict[item_indices]).any():
        row_index = int(row_mask.argmax())
        index = item_indices[row_index]
        raise table.make_row_error(
            row_index,
            f"the item id {ids[index].as_py()!r} is {absent_ids[matches[index]].as_py()!r} in the "
            "interactions or the stored item table, so one of them has lost its leading zeros, "
            "or differs in the number format or the Unicode form. Export the ids as text.",
        )
    return items, item_indices


def _get_header_weights(table: TableSource, item_col: str | None) -> list[float]:
    """Return a weight for each column. It is above 1 if the header suggests an item id."""
    if table.names is None:
        return [_ITEM_HEADER_WEIGHT] + [1.0] * (table.width - 1)
    item_indices = set(match_headers("item", table.names, {}))
    item_indices -= set(match_headers("title", table.names, {}))

    def get_weight(index: int, name: str) -> float:
        if item_col and name == normalise_column_name(item_col):
            return _STORED_ITEM_HEADER_WEIGHT
        if index in item_indices:
            return _ITEM_HEADER_WEIGHT
        if name == "id":
            return _ID_HEADER_WEIGHT
        if name not in _INDEX_HEADERS:
            return 1.0
        cells = table.get_sample_values(index)
        is_row_number = cells == list(map(str, range(len(cells))))
        return _ROW_NUMBER_WEIGHT if is_row_number else _INDEX_HEADER_WEIGHT

    return [get_weight(i, normalise_column_name(name)) for i, name in enumerate(table.names)]
