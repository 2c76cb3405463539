"""Spectral embeddings: the leading singular vectors of a degree-normalised bipartite graph."""

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import get_row_indices, replace_values
from prefs_recs.runtime.arrays import make_slices
from prefs_recs.runtime.resources import resolve_thread_count
from prefs_recs.runtime.threads import BoundedThreadPool

POWER_ITERATIONS = 3
OVERSAMPLING = 8
BLOCK_ROWS = 4096
NOISE_STD = 0.05  # fills the dimensions beyond the rank of the data


def compute_spectral_embedding(
    graph: sparse.csr_array, dim: int, seed: int, iterations: int = POWER_ITERATIONS
) -> tuple[np.ndarray, np.ndarray]:
    """Return a columns × dim matrix of right singular vectors, and the singular values.

    Rows and columns are scaled by degree^-½ first. The SVD is randomised, and its rank is at most
    the smaller side of `graph`.
    """
    row_scales, column_scales = (
        np.maximum(graph.sum(axis=axis), 1e-30, dtype=np.float32) ** -0.5 for axis in (1, 0)
    )
    values = graph.data * row_scales[get_row_indices(graph)] * column_scales[graph.indices]
    graph = replace_values(graph, values.astype(np.float32))
    transposed = graph.T.tocsr()
    rank = min(dim + OVERSAMPLING, *graph.shape)
    vectors = np.random.default_rng(seed).standard_normal((graph.shape[1], rank), np.float32)
    for _ in range(iterations):
        basis = np.empty((graph.shape[0], rank), np.float32)
        _multiply(graph, vectors, out=basis)
        _multiply(transposed, _orthonormalise(basis), out=vectors)
    transform, singular_values = _compute_whitening(vectors)
    return vectors @ transform[:, :dim], singular_values[:dim]


def create_spectral_weights(
    profiles: sparse.csr_array, dim: int, seed: int, iterations: int = POWER_ITERATIONS
) -> np.ndarray:
    """Return initial embeddings of the columns of `profiles`, with a standard deviation near 1."""
    graph = replace_values(profiles, np.sqrt(profiles.data))
    vectors, singular_values = compute_spectral_embedding(graph, dim + 1, seed, iterations)
    # The first component encodes only the degrees. The median shrinks the vectors of rare entities.
    degrees = graph.sum(axis=0)
    vectors[:, 0] = 0
    vectors *= singular_values.astype(np.float32)
    vectors /= np.sqrt(degrees + np.median(degrees) + np.float32(1e-30))[:, None]
    component_count = vectors.shape[1] - 1
    vectors *= np.sqrt(len(vectors) * component_count) / max(np.linalg.norm(vectors), 1e-15)
    weights = np.random.default_rng(seed).standard_normal((len(vectors), dim), np.float32)
    weights *= NOISE_STD
    weights[:, :component_count] += vectors[:, 1:]
    return weights


def _multiply(matrix: sparse.csr_array, dense: np.ndarray, out: np.ndarray) -> None:
    def multiply_rows(rows: slice) -> None:
        out[rows] = matrix[rows] @ dense

    with BoundedThreadPool(resolve_thread_count(None)) as pool:
        pool.run(multiply_rows, make_slices(len(out), BLOCK_ROWS))


def _orthonormalise(basis: np.ndarray) -> np.ndarray:
    return basis @ _compute_whitening(basis)[0]


def _compute_whitening(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the map from `matrix` to its left singular vectors, and its singular values.

    This uses the small Gram matrix, which is several times faster than a QR decomposition.
    """
    variances, axes = np.linalg.eigh((matrix.T @ matrix).astype(float))
    variances, axes = variances[::-1], axes[:, ::-1]
    is_spanned = variances > 1e-6 * variances.max()
    scales = is_spanned / np.sqrt(np.where(is_spanned, variances, 1))
    return (axes * scales).astype(np.float32), np.sqrt(variances * is_spanned)
