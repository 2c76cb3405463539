"""Nearest-neighbour search by cosine similarity, for embeddings and for sparse rating vectors."""

from functools import cached_property

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import filter_entries, get_row_indices, replace_values
from prefs_recs.retrieval.ivf import search_ivf
from prefs_recs.retrieval.sparse_matmul import SparseMultiplier
from prefs_recs.retrieval.tiled_topk import TILE_ROWS, TiledTopK
from prefs_recs.retrieval.topk import TopK, concatenate_blocks, map_row_blocks, select_top_k
from prefs_recs.runtime.arrays import Array, to_host
from prefs_recs.runtime.device import Device

MAX_POSTING_LIST_LENGTH = 1000  # in an approximate sparse index
MAX_EXACT_SEARCH_SIZE = 100_000  # above this vector count, models default to approximate=True


def normalise_rows(vectors: Array) -> Array:
    """Scale each row of a dense or CSR matrix to unit L2 norm. A zero row stays zero."""
    if not sparse.issparse(vectors):
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors / np.where(norms > 0, norms, np.float32(1))
    rows = get_row_indices(vectors)
    norms = np.sqrt(np.bincount(rows, vectors.data**2)).astype(np.float32)
    return replace_values(vectors, vectors.data / norms[rows])


class CosineIndex:
    """An index that returns the vectors with the highest positive cosine similarity to a query.

    Args:
        vectors: Dense or CSR, one vector per row. Sparse vectors are always searched on the CPU.
        approximate: Whether to find all vectors' neighbours in sub-quadratic time. Dense vectors
            then use IVF, and sparse vectors use truncated posting lists.
    """

    def __init__(self, vectors: Array, device: Device, approximate: bool = False) -> None:
        self._vectors = normalise_rows(vectors)
        self._is_sparse = sparse.issparse(vectors)
        self._device = device.host if self._is_sparse else device
        self._approximate = approximate
        if self._is_sparse:
            posting_lists = self._vectors.T.tocsr()
            if approximate:
                posting_lists = _truncate_posting_lists(posting_lists)
            self._multiplier = SparseMultiplier(posting_lists)
        else:
            self._vectors = device.upload(self._vectors)

    def search(self, queries: Array, k: int) -> TopK:
        """Return the k nearest indexed vectors to each row of the host matrix `queries`."""
        return self._search_normalised(self._device.upload(normalise_rows(queries)), k)

    def find_neighbours(
        self, indices: np.ndarray, k: int, excluded_mask: np.ndarray | None = None
    ) -> TopK:
        """Return the k nearest other vectors to each of the indexed vectors at `indices`.

        Args:
            excluded_mask: True for the indexed vectors that must not be returned.
        """
        supports_ivf = self._approximate and not self._is_sparse and excluded_mask is None
        # Clustering is worth its cost only if most of the vectors are queries.
        if supports_ivf and 2 * len(indices) > self._vectors.shape[0]:
            top = _drop_non_positive(search_ivf(self._vectors, indices, k + 1, self._device))
        else:
            top = self._search_normalised(self._vectors[indices], k + 1, excluded_mask)
        return top.remove_self_matches(indices)

    def compute_cosines(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the dense similarity matrix between two sets of indexed vectors."""
        cosines = self._vectors[rows] @ self._vectors[columns].T
        return cosines.toarray() if self._is_sparse else to_host(cosines)

    @cached_property
    def _tiled_top_k(self) -> TiledTopK:
        return TiledTopK(self._vectors.T)

    def _search_normalised(
        self, queries: Array, k: int, excluded_mask: np.ndarray | None = None
    ) -> TopK:
        shape = (queries.shape[0], self._vectors.shape[0])
        is_dense_on_cpu = not self._is_sparse and not self._device.is_gpu
        use_tiles = is_dense_on_cpu and TiledTopK.is_tiling_faster(*shape, k)
        tiled_top_k = self._tiled_top_k if use_tiles else None  # built before the threads start

        def search_block(rows: slice) -> TopK:
            if tiled_top_k is not None:
                return tiled_top_k.select_top_k(queries[rows], k, None, excluded_mask)
            return select_top_k(self._score_queries(queries[rows], excluded_mask), k)

        block_rows = TILE_ROWS if use_tiles else None
        blocks = map_row_blocks(search_block, shape, self._device, "Finding neighbours", block_rows)
        return _drop_non_positive(concatenate_blocks(blocks))

    def _score_queries(self, queries: Array, excluded_mask: np.ndarray | None) -> Array:
        """Return dense or sparse cosines. Those of excluded vectors are not positive."""
        if self._is_sparse:
            cosines = self._multiplier.multiply_auto(queries)
        else:
            cosines = queries @ self._vectors.T
        if excluded_mask is None:
            return cosines
        if sparse.issparse(cosines):
            cosines.data[excluded_mask[cosines.indices]] = 0
        else:
            cosines[:, self._device.upload(np.flatnonzero(excluded_mask))] = -np.inf
        return cosines


def _drop_non_positive(top: TopK) -> TopK:
    """Replace the results with a score of at most 0 by padding, in place."""
    is_dropped = top.scores <= 0
    top.indices[is_dropped] = -1
    top.scores[is_dropped] = -np.inf
    return top


def _truncate_posting_lists(posting_lists: sparse.csr_array) -> sparse.csr_array:
    """Keep the `MAX_POSTING_LIST_LENGTH` largest entries of each row.

    A long row is a popular feature, and sharing one is weak evidence of similarity.
    """
    rows = get_row_indices(posting_lists)
    descending_order = np.lexsort((-posting_lists.data, rows))
    ranks = np.arange(posting_lists.nnz) - posting_lists.indptr[rows]
    is_kept = np.empty(posting_lists.nnz, dtype=bool)
    is_kept[descending_order] = ranks < MAX_POSTING_LIST_LENGTH
    return filter_entries(posting_lists, is_kept)
