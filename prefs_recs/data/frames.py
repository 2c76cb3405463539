"""Conversion of events to a DataFrame whose headers and values the loader reads back."""

from typing import Any

import numpy as np
import pandas as pd

from prefs_recs.data.events import MISSING_VALUES, EventLog
from prefs_recs.data.id_map import make_string_column
from prefs_recs.data.schema import Schema
from prefs_recs.data.times import TICKS_PER_UNIT

# Only the hash of an order id is stored. The loader does not hash an id with this prefix again.
ORDER_HASH_PREFIX = "hash:"


def build_event_frame(log: EventLog, schema: Schema) -> pd.DataFrame:
    """Return one row per event of `log`, with a column for each one that the events have."""
    events = log.events
    columns: dict[str, Any] = {
        "user": make_string_column(log.users.ids, events.users),
        "item": make_string_column(log.items.ids, events.items),
        "rating" if schema.has_values else "count": events.values,
    }
    if events.times is not None:
        columns["time"] = events.times / TICKS_PER_UNIT
    if events.event_types is not None:
        names = np.array([*schema.event_types, None], dtype=object)
        columns["event_type"] = make_string_column(names, events.event_types)
    if events.orders is not None:
        indices, hashes = pd.factorize(events.orders)
        order_ids = np.array([f"{ORDER_HASH_PREFIX}{value:016x}" for value in hashes], dtype=object)
        order_ids[hashes == MISSING_VALUES["orders"]] = None
        columns["order_id"] = make_string_column(order_ids, indices)
    amounts = {"quantity": events.quantities, "price": events.prices}
    return pd.DataFrame(
        columns | {name: cells for name, cells in amounts.items() if cells is not None}
    )
