"""Scores that are dot products of user factors and item factors."""

from functools import cached_property
from typing import Self

import numpy as np

from nnmf import compute_paired_dots
from prefs_recs.data.interactions import Interactions
from prefs_recs.models.interface import ModelInterface
from prefs_recs.retrieval.tiled_topk import TiledTopK
from prefs_recs.runtime.arrays import Array, make_slices
from prefs_recs.runtime.device import Device

MAX_SMALL_BATCH_USERS = 32
SMALL_BATCH_TILE_COLUMNS = 4096  # so that a tile stays in the CPU cache
NEW_FACTOR_SCALE = 0.01


class Factors:
    """User and item factors. A bias is an extra factor that is multiplied by a constant 1.

    Attributes:
        user_factors: users × factors.
        item_columns: factors × items. BLAS is faster on this layout, for one user and for many.
    """

    def __init__(self, user_factors: np.ndarray, item_columns: np.ndarray, device: Device) -> None:
        self.user_factors = np.ascontiguousarray(user_factors, dtype=np.float32)
        self.item_columns = np.ascontiguousarray(item_columns, dtype=np.float32)
        self._device = device

    def extend(self, data: Interactions, seed: int) -> Self:
        """Return a copy with small random factors for the new users and items in `data`."""
        rng = np.random.default_rng(seed)

        def pad_rows(factors: np.ndarray, row_count: int) -> np.ndarray:
            new_rows = rng.random((row_count - len(factors), factors.shape[1]))
            return np.vstack([factors, NEW_FACTOR_SCALE * new_rows])

        user_factors = pad_rows(self.user_factors, data.n_users)
        item_factors = pad_rows(self.item_columns.T, data.n_items)
        return type(self)(user_factors, item_factors.T, self._device)

    def score(self, user_vectors: np.ndarray) -> Array:
        """Return the scores of all items for rows of `user_factors`, or for folded-in vectors."""
        vectors = user_vectors.astype(np.float32, copy=False)
        if self._device.is_gpu or not 1 < len(vectors) <= MAX_SMALL_BATCH_USERS:
            return self._device.upload(vectors) @ self._item_columns_on_device
        # One vector-matrix product for each user gives bit-identical scores, whichever other
        # requests the server has put in the same batch.
        item_count = self.item_columns.shape[1]
        scores = np.empty((len(vectors), 1, item_count), np.float32)
        for tile in make_slices(item_count, SMALL_BATCH_TILE_COLUMNS):
            tile_columns, tile_scores = self.item_columns[:, tile], scores[:, :, tile]
            np.matmul(vectors[:, None], tile_columns, out=tile_scores)
        return scores[:, 0]

    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the score of each pair of indices, at the cost of one dot product each."""
        return compute_paired_dots(self.user_factors, users, self._item_rows, items)

    @cached_property
    def tiled_top_k(self) -> TiledTopK:
        return TiledTopK(self.item_columns)

    @cached_property
    def item_gram(self) -> np.ndarray:
        return self.item_columns @ self.item_columns.T

    @cached_property
    def _item_rows(self) -> np.ndarray:
        return np.ascontiguousarray(self.item_columns.T)

    @cached_property
    def _item_columns_on_device(self) -> Array:
        return self._device.upload(self.item_columns)


class FactorMixin(ModelInterface):
    """Implements scoring and saving for a model whose `learn` sets `factors`."""

    factors: Factors

    def score(self, users: np.ndarray) -> Array:
        return self.factors.score(self.factors.user_factors[users])

    def get_factor_model(self) -> Factors | None:
        return self.factors

    def vectors(self, side: str) -> Array:
        return self.factors.user_factors if side == "user" else self.factors.item_columns.T

    def state(self) -> dict[str, Array]:
        factors = self.factors
        return {"user_factors": factors.user_factors, "item_columns": factors.item_columns}

    def restore(self, state: dict[str, Array]) -> None:
        device = self.get_compute_device()
        self.factors = Factors(state["user_factors"], state["item_columns"], device)
