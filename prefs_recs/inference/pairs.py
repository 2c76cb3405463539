"""User-item pairs in a query: pairs to exclude, candidates, and pairs to score."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from prefs_recs.data.id_map import IdMap, normalise_ids
from prefs_recs.data.id_pairs import IdPairs
from prefs_recs.data.interactions import Interactions
from prefs_recs.inference.query import PairSource
from prefs_recs.runtime.errors import PrefsError


@dataclass(frozen=True)
class ItemSets:
    """A set of items for each of `users`, who need not be training users.

    Attributes:
        matrix: Boolean, with a column for each candidate item. It has a row for each of `users`,
            and an empty last row for any other user.
        unknown_items: The item ids that the model lacks.
    """

    users: IdMap
    matrix: sparse.csr_array
    unknown_items: list[str]

    @classmethod
    def from_pairs(cls, pairs: IdPairs, data: Interactions) -> Self:
        item_indices = data.candidate_items.get_indices(pairs.items.ids)
        items = item_indices[pairs.item_indices]
        is_known = items >= 0
        matrix = sparse.csr_array(
            (is_known[is_known], (pairs.user_indices[is_known], items[is_known])),
            (len(pairs.users) + 1, len(data.candidate_items)),
        )
        return cls(pairs.users, matrix, pairs.items[item_indices < 0].tolist())

    def get_rows(self, user_ids: Iterable[Any], item_count: int) -> sparse.csr_array:
        """Return one row for each user id, with the first `item_count` columns."""
        rows = self.matrix[self.users.get_indices(user_ids)]
        return rows if item_count == rows.shape[1] else rows[:, :item_count]


def parse_pairs(source: PairSource, data: Interactions, parameter: str) -> IdPairs:
    """Convert a table, a path, a list of (user, item) tuples or a dict of items by user."""
    if isinstance(source, IdPairs):
        return source
    if isinstance(source, Interactions):
        pairs = source.get_pairs()
        return IdPairs(source.users, pairs.users, source.items, pairs.items)
    if isinstance(source, Mapping):
        source = [(user, item) for user, items in source.items() for item in normalise_ids(items)]
    if isinstance(source, list | tuple | set | zip | np.ndarray):
        rows = source.tolist() if isinstance(source, np.ndarray) else list(source)
        if all(isinstance(row, list | tuple) and len(row) == 2 for row in rows):
            users, items = (normalise_ids([row[index] for row in rows]) for index in (0, 1))
            return IdPairs(*_factorize_ids(users), *_factorize_ids(items))
    else:
        # The table readers are slow to import, and most queries do not need them.
        from prefs_recs.io.formats.dataframe import is_dataframe
        from prefs_recs.io.id_files import read_pairs

        if is_dataframe(source) or isinstance(source, str | os.PathLike):
            return read_pairs(source, data)
    raise PrefsError(
        f"{parameter} must be a DataFrame with the columns user and item, a path, a list of "
        f"(user, item) tuples, or a dict of item ids by user, not this {type(source).__name__}."
    )


def _factorize_ids(ids: list[str]) -> tuple[IdMap, np.ndarray]:
    indices, distinct_ids = pd.factorize(np.array(ids, dtype=object))
    return IdMap(distinct_ids), indices
