"""The item table: titles, columns for filtering, and content features."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import filter_entries
from prefs_recs.data.id_map import IdMap
from prefs_recs.runtime.errors import PrefsError, format_truncated_list, make_unknown_name_error


def normalise_text(text: str) -> str:
    """Return a form of `text` that ignores case, Unicode form and surrounding whitespace."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def normalise_value(text: str) -> str:
    """Return a form of a cell that also ignores a zero fraction, so that 1.0 equals 1."""
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", normalise_text(text))


def normalise_column_name(name: str) -> str:
    """Return a form of a header in which "in_stock", "In Stock" and "inStock" are equal."""
    return re.sub(r"[\s_-]+", "", normalise_text(name))


class ItemFeatures(NamedTuple):
    """TF-IDF features of some columns of the item table.

    Attributes:
        columns: The names of the source columns.
        terms: The feature terms, such as "genre=comedy".
        term_columns: The index in `columns` of each term's source column.
        matrix: Shape (items in the table, terms). Each source column is L2-normalised separately.
    """

    columns: list[str]
    terms: IdMap
    term_columns: np.ndarray
    matrix: sparse.csr_array


@dataclass(eq=False, repr=False)
class ItemMetadata:
    """A table of strings with one row per item. Its items may differ from those with events.

    Attributes:
        is_complete: Whether the table lists the whole catalogue. If so, an item that it lacks is
            never recommended.
        encoding: The encoding of the latest text file, which breaks ties for the next one.
    """

    items: IdMap = field(default_factory=lambda: IdMap([]))
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    title_col: str | None = None
    features: ItemFeatures | None = None
    is_complete: bool = False
    encoding: str | None = None

    def summarise(self, training_items: IdMap) -> dict[str, Any]:
        """Return the item table's entries of `Interactions.summary`."""
        if not self.columns:
            return {}
        return {
            "item_columns": list(self.columns),
            "feature_columns": self.features.columns if self.features else [],
            "items_with_no_events": int((training_items.get_indices(self.items.ids) < 0).sum()),
        }

    def get_titles(self, rows: np.ndarray) -> np.ndarray:
        """Return the title in each of `rows`, or "" for row -1."""
        assert self.title_col is not None
        return np.append(self.columns[self.title_col], "")[rows]

    def get_features(self, items: IdMap, columns: Iterable[str]) -> sparse.csr_array:
        """Return the features from `columns`, with shape (len(items), all terms).

        An item that is not in the table gets an empty row.
        """
        features = self.features
        assert features is not None
        column_indices = [features.columns.index(name) for name in columns]
        is_selected_term = np.isin(features.term_columns, column_indices)
        empty_row = sparse.csr_array((1, features.matrix.shape[1]), dtype=np.float32)
        padded = sparse.csr_array(sparse.vstack([features.matrix, empty_row]))
        matrix = padded[self.items.get_indices(items.ids)]  # Index -1 selects the empty row.
        return filter_entries(matrix, is_selected_term[matrix.indices])

    def require_columns(self, option: str) -> None:
        """Raise a `PrefsError` that names `option` if there is no item table."""
        if not self.columns:
            raise PrefsError(f"{option} requires an item table. Pass --items to train or update.")

    def find_rows(self, column: str, value: str) -> np.ndarray:
        """Return the rows that have `value` in `column`, or raise `PrefsError` if none has."""
        rows_by_value = self._get_inverted_index(self.resolve_column(str(column)))
        if (value := normalise_value(value)) not in rows_by_value:
            raise PrefsError(
                f"No item has {format_truncated_list([value])} in column {column!r}. "
                f"Its values include {format_truncated_list(list(rows_by_value)[:5])}."
            )
        return rows_by_value[value]

    def merge(self, update: "ItemMetadata") -> "ItemMetadata":
        """Return the union of both tables, without features. Cells in `update` take precedence.

        If `update` is complete, the result has only its rows and columns. In both cases, a column
        whose header is spelled differently in `update` keeps its current name.
        """
        names = {name: name for name in update.columns}
        for name in update.columns:
            if (stored_name := self.find_column(name)) and stored_name not in names.values():
                names[name] = stored_name
        update_columns = {names[name]: cells for name, cells in update.columns.items()}
        base = ItemMetadata() if update.is_complete else self
        items, update_rows = base.items.add_ids(update.items)
        columns = {}
        for name in base.columns | update_columns:
            cells = np.full(len(items), "", dtype=object)
            cells[: len(base.items)] = base.columns.get(name, "")
            if name in update_columns:
                cells[update_rows] = update_columns[name]
            columns[name] = cells
        return ItemMetadata(
            items,
            columns,
            title_col=names[update.title_col] if update.title_col else base.title_col,
            is_complete=self.is_complete or update.is_complete,
            encoding=update.encoding or self.encoding,
        )

    def has_same_contents(self, other: "ItemMetadata") -> bool:
        def list_contents(table: ItemMetadata) -> list[Any]:
            cells = {name: column.tolist() for name, column in table.columns.items()}
            terms = table.features.terms.ids.tolist() if table.features else None
            return [table.items.ids.tolist(), cells, table.title_col, terms]

        return self.is_complete == other.is_complete and list_contents(self) == list_contents(other)

    def find_column(self, name: str) -> str | None:
        """Return the column that matches `name` exactly, or else in another spelling, or None."""
        if name in self.columns:
            return name
        key = normalise_column_name(name)
        return next((col for col in self.columns if normalise_column_name(col) == key), None)

    def resolve_column(self, name: str) -> str:
        """Return the result of `find_column`, or raise `PrefsError` if there is none."""
        if (column := self.find_column(name)) is None:
            raise make_unknown_name_error("column of the item table", name, self.columns)
        return column

    def _get_inverted_index(self, column: str) -> dict[str, np.ndarray]:
        """Return row indices by normalised value. A cell "a|b" matches "a", "b" and "a|b"."""
        if column not in self._inverted_indices:
            rows_by_value = defaultdict(list)
            for row, cell in enumerate(self.columns[column]):
                for value in dict.fromkeys([*cell.split("|"), cell]):
                    rows_by_value[normalise_value(value)].append(row)
            self._inverted_indices[column] = {
                value: np.array(rows) for value, rows in rows_by_value.items()
            }
        return self._inverted_indices[column]

    @cached_property
    def _inverted_indices(self) -> dict[str, dict[str, np.ndarray]]:
        return {}
