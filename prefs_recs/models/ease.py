"""EASE: a closed-form linear item-to-item model."""

from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import replace_values
from prefs_recs.data.interactions import Interactions
from prefs_recs.inference.scorer import Terms
from prefs_recs.models.base import Recommender
from prefs_recs.models.hyperparameters import Range, define_param, model_params
from prefs_recs.retrieval.sparse_matmul import SparseMultiplier
from prefs_recs.runtime.arrays import Array, make_slices
from prefs_recs.runtime.device import Device
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.lapack import invert_lower_triangle
from prefs_recs.runtime.resources import resolve_thread_count
from prefs_recs.runtime.validation import validate_positive

MAX_ITEMS = 46_340  # LAPACK indexes the items × items matrix with 32-bit integers
BLOCK_ROWS = 256
PEAK_BYTES_PER_WEIGHT = 5
PEAK_BYTES_PER_INTERACTION = 30


@model_params
class EASE(Recommender, built_in=True):
    """A linear item-to-item model with a closed-form solution (Steck 2019).

    The weight matrix B minimises |X - XB|² + l2 |B|² subject to a zero diagonal, where X is the
    binary interaction matrix.
    """

    l2: float | None = define_param(
        default=None, validator=validate_positive, doc="The L2 penalty on B."
    )

    name = "ease"
    collaborative = True
    sums_evidence = True
    fixed_trend_params: ClassVar[dict[str, Any]] = {"link": "linear"}
    memory_advice = "EASE stores items² numbers. Reduce the number of items, or use -m prin."

    def learn(self, data: Interactions) -> None:
        if data.n_items > MAX_ITEMS:
            raise PrefsError(
                f"{self.spec} supports at most {MAX_ITEMS:,} items, but the data has "
                f"{data.n_items:,}. Use -m prin."
            )
        matrix = self._compute_gram(data.weights)
        matrix[np.diag_indices_from(matrix)] += self.resolved["l2"]
        self._invert_symmetric(matrix)
        matrix /= -matrix.diagonal()
        np.fill_diagonal(matrix, 0)
        self.item_weights = matrix

    def score(self, users: np.ndarray) -> Array:
        return self.score_profiles(self.data.matrix[users])

    def score_profiles(self, ratings: sparse.csr_array) -> Array:
        return self.data.weigh(ratings) @ self.item_weights

    def score_terms(
        self, user: int | None, ratings: sparse.csr_array, items: np.ndarray
    ) -> list[Terms]:
        profile = self.data.weigh(ratings)
        columns = self.item_weights[np.ix_(profile.indices, items)].T
        return [Terms("item", profile.indices, profile.data * column) for column in columns]

    def state(self) -> dict[str, Array]:
        return {"item_weights": self.item_weights}

    def derived_settings(self, data: Interactions) -> dict[str, Any]:
        return {"l2": max(200, 8 * len(data) / data.n_users)}

    def search_space(self) -> dict[str, Any]:
        return {"l2": Range(1.0, 20_000.0, log=True)}

    def memory_needed(self, data: Interactions) -> float:
        return PEAK_BYTES_PER_WEIGHT * data.n_items**2 + PEAK_BYTES_PER_INTERACTION * len(data)

    def _compute_gram(self, weights: sparse.csr_array) -> np.ndarray:
        binary = replace_values(weights, np.ones_like(weights.data))
        transposed, multiplier = binary.T.tocsr(), SparseMultiplier(binary)
        gram = np.empty((binary.shape[1], binary.shape[1]), dtype=np.float32)

        def fill_rows(rows: slice) -> None:
            gram[rows] = multiplier.multiply_dense(transposed[rows])

        with Device.from_name("cpu", self.threads).open_thread_pool() as pool:
            pool.run(fill_rows, make_slices(len(gram), BLOCK_ROWS))
        return gram

    def _invert_symmetric(self, matrix: np.ndarray) -> None:
        """Invert a symmetric positive-definite matrix in place, by Cholesky factorisation."""
        try:
            invert_lower_triangle(matrix, resolve_thread_count(self.threads))
        except np.linalg.LinAlgError as error:
            raise PrefsError(
                f"{self.spec}: the Gram matrix cannot be inverted. Raise l2."
            ) from error
        for rows in make_slices(len(matrix), BLOCK_ROWS):
            diagonal_block = matrix[rows, rows]
            matrix[rows, rows] = np.tril(diagonal_block) + np.tril(diagonal_block, -1).T
            matrix[rows, rows.stop :] = matrix[rows.stop :, rows].T
