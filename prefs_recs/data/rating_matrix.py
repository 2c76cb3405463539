"""The size and the statistics of a users × items matrix, which need no events and no schema."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import find_entries, replace_values
from prefs_recs.data.id_map import IdMap
from prefs_recs.runtime.arrays import make_slices


@dataclass(eq=False, repr=False)
class RatingMatrix:
    """A sparse matrix with the ids of its rows and columns."""

    users: IdMap
    items: IdMap
    matrix: sparse.csr_array

    def __len__(self) -> int:
        return int(self.matrix.nnz)

    def describe_size(self) -> str:
        return f"{len(self):,} ratings, {self.n_users:,} users, {self.n_items:,} items"

    @property
    def n_users(self) -> int:
        return len(self.users)

    @property
    def n_items(self) -> int:
        return len(self.items)

    @property
    def density(self) -> float:
        return len(self) / (self.n_users * self.n_items)

    @property
    def density_factor(self) -> float:
        """A scale for default hyperparameters: 0 for an empty matrix, 1 from a density of 4%."""
        return float(min(1, (self.density / 0.04) ** 0.5))

    @property
    def short_profile_factor(self) -> float:
        """A scale for default regularisation: 1 from 10 ratings per user, up to 2.5 at 4."""
        return float(np.clip(10 * self.n_users / len(self), 1, 2.5))

    @cached_property
    def item_counts(self) -> np.ndarray:
        """The number of users with a positive value for each item."""
        counts = np.zeros(self.n_items, np.int32)
        for chunk in make_slices(len(self), max(self.n_items, 2**16)):  # Fits in the CPU cache.
            positive_items = self.matrix.indices[chunk][self.matrix.data[chunk] > 0]
            counts += np.bincount(positive_items, minlength=self.n_items)
        return counts

    @cached_property
    def is_isolated(self) -> np.ndarray:
        """A mask of the users who share no positively rated item with another user."""
        is_positive = replace_values(self.matrix, self.matrix.data > 0)
        return ~np.asarray(is_positive @ (self.item_counts > 1))

    def find_pair_positions(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return each index pair's position in `matrix.data`, or -1. Items may be cold-start."""
        return find_entries(self.matrix, users, np.where(items < self.n_items, items, -1))

    def _summarise_matrix(self) -> dict[str, float]:
        values = self.matrix.data
        return {
            "ratings": len(self),
            "users": self.n_users,
            "items": self.n_items,
            "mean_rating": float(values.mean(dtype=np.float64)),
            "min_rating": float(values.min()),
            "max_rating": float(values.max()),
            "density": self.density,
        }
