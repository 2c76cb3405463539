"""A columnar batch of results, which becomes a DataFrame in Python and records over HTTP."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from prefs_recs.data.id_map import make_string_column
from prefs_recs.runtime.resources import resolve_thread_count
from prefs_recs.runtime.threads import BoundedThreadPool

MAX_BATCH_ROWS = 1_000_000


@dataclass(frozen=True)
class DictionaryColumn:
    """A dictionary-encoded string column, whose values are `strings[indices]`."""

    strings: np.ndarray
    indices: np.ndarray

    def tolist(self) -> list[str]:
        return self.strings[self.indices].tolist()


type Column = DictionaryColumn | np.ndarray | list[Any]


class ResultBatch(NamedTuple):
    columns: dict[str, Column]
    unknown_items: tuple[str, ...] | None = None  # ids in the request that the model lacks

    def to_frame(self) -> pd.DataFrame:
        columns = {
            name: make_string_column(column.strings, column.indices)
            if isinstance(column, DictionaryColumn)
            else column
            for name, column in self.columns.items()
        }
        frame = pd.DataFrame(columns, copy=False)
        if self.unknown_items is not None:
            frame.attrs["unknown_items"] = list(self.unknown_items)
        return frame

    def to_records(self) -> list[dict[str, Any]]:
        columns = [
            column if isinstance(column, list) else column.tolist()
            for column in self.columns.values()
        ]
        return [dict(zip(self.columns, row, strict=True)) for row in zip(*columns, strict=True)]

    def list_user_slices(self) -> list[slice]:
        """Return the rows of each requested user. A user with no candidates gets an empty slice."""
        users = self.columns["user"]
        assert isinstance(users, DictionaryColumn)
        bounds = np.searchsorted(users.indices, np.arange(len(users.strings) + 1)).tolist()
        return [slice(start, stop) for start, stop in pairwise(bounds)]


def concatenate_batches(batches: Iterable[ResultBatch]) -> pd.DataFrame:
    """Return all batches as one DataFrame. Each is converted while the next is being ranked."""
    remaining = iter(batches)
    first, second = next(remaining), next(remaining, None)
    if second is None:
        return first.to_frame()
    with BoundedThreadPool(min(2, resolve_thread_count(None))) as pool:
        frames = list(pool.map(ResultBatch.to_frame, chain([first, second], remaining)))
    return pd.concat(frames, ignore_index=True)
