"""The mapping between raw ids, which are always strings, and int32 indices."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from numbers import Number
from typing import Annotated, Any

import numpy as np
import pandas as pd

from prefs_recs.runtime.arrays import gather, make_slices
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.type_checks import TypeRule

# Matches the start of an id that a spreadsheet would evaluate, but not -5, +4412 or @ann.
FORMULA_PATTERN = r"(?s:=|[+\-@].*[(|!+*/&^=<>])"
_MAX_LOOKUP_TABLE_SIZE = 2**24  # Larger integer ids are factorised with a hash table.
_MIN_CHUNK_SIZE = 2**20


def _is_id(value: Any) -> bool:
    """Accept any scalar that has its own string form, such as a UUID."""
    if isinstance(value, (bool, np.bool_)) or is_collection_type(type(value)):
        return False
    return isinstance(value, Number) or type(value).__str__ is not object.__str__


type Id = Annotated[str | int, TypeRule("one id", _is_id)]
# A column of ids may have missing values, which are unknown ids.
type _IdCell = Annotated[Id, TypeRule("an id", lambda x: x is None or x is pd.NA or _is_id(x))]
type OneOrMoreIds = Annotated[
    Id | Iterable[_IdCell],
    TypeRule("one id or a flat list of ids", remedy="Pass only one column of a table."),
]


def normalise_id(value: Any) -> str:
    """Convert to a string, so that 7, 7.0 and "7" are the same id.

    Spreadsheets and columns with missing values store integers as floats.
    """
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def normalise_ids(values: Any) -> list[str]:
    """Normalise a single id or an iterable of ids."""
    if isinstance(values, pd.DataFrame):
        raise PrefsError("Expected a list of ids, not a DataFrame. Pass one of its columns.")
    if isinstance(values, Mapping):
        raise PrefsError("Expected a list of ids, not a dict. Pass a list of its keys or values.")
    values = list(values) if is_collection_type(type(values)) else [values]
    if any(map(is_collection_type, set(map(type, values)))):
        raise PrefsError("Expected a flat list of ids, not a list of lists, pairs or dicts.")
    return [normalise_id(value) for value in values]


def is_collection_type(value_type: type) -> bool:
    return issubclass(value_type, Iterable) and not issubclass(value_type, str)


def make_string_column(strings: np.ndarray, indices: np.ndarray) -> Any:
    """Return `strings[indices]` as a pandas string array, converting as few strings as possible."""
    if len(indices) <= len(strings):
        return pd.Index(strings[indices], dtype="str").array
    return pd.Index(strings, dtype="str").array.take(indices)


class IdMap:
    """User or item ids in index order. `id_map[indices]` is the inverse of `get_indices`."""

    def __init__(self, ids: Any) -> None:
        self.ids: np.ndarray = np.asarray(ids, dtype=object)

    @classmethod
    def from_integers(cls, integers: np.ndarray) -> tuple["IdMap", np.ndarray]:
        """Return a map of the distinct `integers` in ascending order, and each element's index."""
        max_id = int(integers.max()) if len(integers) else -1
        if 0 <= max_id < _MAX_LOOKUP_TABLE_SIZE and integers.min() >= 0:
            distinct, indices = _factorize_bounded(integers, max_id + 1)
        else:
            indices, distinct = pd.factorize(integers, sort=True)
        ids = [str(integer) for integer in distinct.tolist()]
        return cls(ids), indices.astype(np.int32, copy=False)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, indices: Any) -> Any:
        return self.ids[indices]

    @cached_property
    def _index_by_id(self) -> dict[str, int]:
        return dict(zip(self.ids.tolist(), range(len(self)), strict=True))

    def get_indices(self, ids: Iterable[str]) -> np.ndarray:
        """Return the index of each id, or -1 if it is unknown."""
        index_by_id = self._index_by_id
        return np.array([index_by_id.get(raw_id, -1) for raw_id in ids], dtype=np.int32)

    def add_ids(self, other: "IdMap") -> tuple["IdMap", np.ndarray]:
        """Return a map with the new ids of `other` appended, and the indices of `other` in it."""
        indices = self.get_indices(other.ids)
        is_new = indices < 0
        if not is_new.any():
            return self, indices
        indices[is_new] = len(self) + np.arange(is_new.sum())
        return IdMap(np.concatenate([self.ids, other.ids[is_new]])), indices

    def compact(self, indices: np.ndarray) -> tuple["IdMap", np.ndarray]:
        """Return a map of only the ids that `indices` refers to, and `indices` remapped to it."""
        used_indices, indices = _factorize_bounded(indices, len(self))
        return (self if len(used_indices) == len(self) else IdMap(self.ids[used_indices])), indices


def _factorize_bounded(integers: np.ndarray, bound: int) -> tuple[np.ndarray, np.ndarray]:
    """Compute `np.unique(integers, return_inverse=True)` in linear time, for `range(bound)`."""
    is_used = np.zeros(bound, dtype=bool)
    for chunk in make_slices(len(integers), max(bound, _MIN_CHUNK_SIZE)):
        is_used[integers[chunk]] = True
        if is_used.all():
            return np.arange(bound), integers
    return np.flatnonzero(is_used), gather(np.cumsum(is_used, dtype=np.int32) - 1, integers)
