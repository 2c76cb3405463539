"""A list of user-item pairs in raw ids."""

from dataclasses import dataclass

import numpy as np

from prefs_recs.data.id_map import IdMap


@dataclass(frozen=True, eq=False)
class IdPairs:
    """Dictionary-encoded pairs in their source's order, including duplicates."""

    users: IdMap
    user_indices: np.ndarray
    items: IdMap
    item_indices: np.ndarray
