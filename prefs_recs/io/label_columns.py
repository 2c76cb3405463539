"""Parsing of the event type and order id columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandas.util import hash_array

from prefs_recs.data.event_types import normalise_event_name
from prefs_recs.data.events import MISSING_VALUES
from prefs_recs.data.frames import ORDER_HASH_PREFIX
from prefs_recs.data.id_map import IdMap
from prefs_recs.io.event_parser import EventParser
from prefs_recs.io.value_parsing import (
    MISSING_MARKER_PATTERN,
    Column,
    factorize_column,
    match_regex,
)
from prefs_recs.runtime.arrays import gather
from prefs_recs.runtime.errors import logger

_MAX_EVENT_TYPES = 1000


def parse_event_types(parser: EventParser) -> tuple[tuple[str, ...], np.ndarray | None]:
    """Return the names of the event types in lower case, and each row's index or -1."""
    if "event" not in parser.column_indices:
        return (), None
    column = parser.pop_column("event")
    strings, codes = _factorize_labels(column)
    is_used = np.bincount(codes, minlength=len(strings)) > 0
    names = sorted(set(strings.filter(is_used).to_pylist()) - {""})
    if len(names) > _MAX_EVENT_TYPES:
        logger.warning(
            "%s: column %r is not read as the event type, because it has over %s distinct values.",
            parser.table.source,
            column.header,
            f"{_MAX_EVENT_TYPES:,}",
        )
        del parser.column_indices["event"]
        return (), None
    # "add to cart" and "add_to_cart" are one type.
    names_by_key = {normalise_event_name(name): name for name in names}
    indices = IdMap(list(names_by_key)).get_indices(map(normalise_event_name, strings.to_pylist()))
    return tuple(names_by_key.values()), gather(indices.astype(np.int16), codes)


def parse_orders(parser: EventParser) -> np.ndarray | None:
    """Return the hash of each row's order id, if the table has the column."""
    if "order" not in parser.column_indices:
        return None
    strings, codes = _factorize_labels(parser.pop_column("order"))
    # Overlapping exports must match, even if a spreadsheet has removed the leading zeros of one.
    strings = pc.replace_substring_regex(strings, r"^0+(\d+)$", r"\1")
    hashes = hash_array(strings.to_numpy(zero_copy_only=False), categorize=False)
    is_hash = match_regex(strings, f"^{ORDER_HASH_PREFIX}[0-9a-f]{{16}}$")
    hashes[is_hash] = [int(text[-16:], 16) for text in strings.filter(is_hash).to_pylist()]
    hashes[match_regex(strings, "^$")] = MISSING_VALUES["orders"]
    return gather(hashes, codes)


def _factorize_labels(column: Column) -> tuple[pa.Array, np.ndarray]:
    """Factorize a column whose case and ".0" suffix are irrelevant. A missing value is ""."""
    strings, codes = factorize_column(column.cells)
    strings = pc.utf8_normalize(strings, "NFKC")
    strings = pc.replace_substring_regex(strings, rf"{MISSING_MARKER_PATTERN}|\.0$", "")
    return pc.utf8_lower(strings), codes
