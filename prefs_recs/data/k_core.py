"""The k-core filter, which drops the users and items that have few pairs."""

import numpy as np

from prefs_recs.data.csr import get_row_indices
from prefs_recs.data.events import EventLog
from prefs_recs.data.id_map import IdMap
from prefs_recs.data.interactions import Interactions
from prefs_recs.runtime.errors import PrefsError


def select_k_core(data: Interactions, min_user_count: int, min_item_count: int) -> Interactions:
    """Return the largest subset in which every user and every item has its minimum pair count."""
    if max(min_user_count, min_item_count) <= 1:
        return data
    while True:
        users, items = get_row_indices(data.matrix), data.matrix.indices
        is_kept = np.bincount(users)[users] >= min_user_count
        is_kept &= np.bincount(items)[items] >= min_item_count
        if is_kept.all():
            return data
        if not is_kept.any():
            counts = ",".join(map(str, dict.fromkeys((min_user_count, min_item_count))))
            raise PrefsError(f"The {counts}-core of the data is empty. Use a lower --core.")
        data = data.select(is_kept)


def drop_ids_outside_core(log: EventLog, train: Interactions, core: Interactions) -> EventLog:
    """Return `log` without the users and items that are in `train` but not in its k-core."""

    def mark_kept(ids: IdMap, train_ids: IdMap, core_ids: IdMap) -> np.ndarray:
        return (core_ids.get_indices(ids.ids) >= 0) | (train_ids.get_indices(ids.ids) < 0)

    is_kept_user = mark_kept(log.users, train.users, core.users)
    is_kept_item = mark_kept(log.items, train.items, core.items)
    return log.take(is_kept_user[log.events.users] & is_kept_item[log.events.items])
