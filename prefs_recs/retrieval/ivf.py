"""Approximate nearest-neighbour search with an inverted file (IVF) over k-means clusters."""

import numpy as np
from scipy import sparse

from prefs_recs.retrieval.topk import TopK, map_row_blocks, select_top_k
from prefs_recs.runtime.arrays import Array, make_slices, to_host
from prefs_recs.runtime.device import Device
from prefs_recs.runtime.progress import track_iterable

CLUSTERS_PER_SQRT_VECTORS = 8
CANDIDATES_PER_SQRT_VECTORS = 42
# These limits make the cost linear above about 100,000 vectors.
MAX_CLUSTERS = 2500
MAX_CANDIDATES = 10_000
MIN_CANDIDATES_PER_NEIGHBOUR = 4
KMEANS_ITERATIONS = 6
KMEANS_SAMPLES_PER_CLUSTER = 25
QUERY_BLOCK_ROWS = 256


def get_candidate_count(vector_count: int) -> int:
    """Return the number of vectors with which an approximate search compares each query."""
    return min(round(CANDIDATES_PER_SQRT_VECTORS * vector_count**0.5), MAX_CANDIDATES)


def search_ivf(vectors: Array, query_indices: np.ndarray, k: int, device: Device) -> TopK:
    """Return the approximate k nearest rows of `vectors` to each of `vectors[query_indices]`.

    The rows must have unit norm, and a query can match itself. The queries in one cluster share
    their candidates, so that their similarities are one BLAS product.
    """
    vector_count = len(vectors)
    cluster_count = min(round(CLUSTERS_PER_SQRT_VECTORS * vector_count**0.5), MAX_CLUSTERS)
    centroids = _fit_centroids(vectors, cluster_count, device)
    assignments = _assign_clusters(vectors, centroids, device)
    cluster_sizes = np.bincount(assignments, minlength=len(centroids))
    inverted_lists = np.split(np.argsort(assignments, kind="stable"), np.cumsum(cluster_sizes)[:-1])
    min_candidates = max(get_candidate_count(vector_count), MIN_CANDIDATES_PER_NEIGHBOUR * k)
    min_candidates = min(min_candidates, vector_count)
    k = min(k, vector_count)
    shape = (len(query_indices), k)
    result = TopK(np.empty(shape, np.int32), np.empty(shape, np.float32))

    def search_group(result_rows: np.ndarray) -> None:
        queries = vectors[device.upload(query_indices[result_rows])]
        # Rank the clusters by their smallest gap, over the queries, to a query's best similarity.
        similarities = to_host(queries @ centroids.T)
        relative_similarities = similarities - similarities.max(axis=1, keepdims=True)
        ranked_clusters = np.argsort(-relative_similarities.max(axis=0))
        probe_count = np.searchsorted(np.cumsum(cluster_sizes[ranked_clusters]), min_candidates) + 1
        probed_lists = [inverted_lists[cluster] for cluster in ranked_clusters[:probe_count]]
        candidates = np.sort(np.concatenate(probed_lists))
        candidate_columns = vectors.take(device.upload(candidates), axis=0).T
        for block in make_slices(len(result_rows), QUERY_BLOCK_ROWS):
            top = select_top_k(queries[block] @ candidate_columns, k)
            result.indices[result_rows[block]] = candidates[top.indices]
            result.scores[result_rows[block]] = top.scores

    query_clusters = assignments[query_indices]
    order = np.argsort(query_clusters, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(query_clusters[order])) + 1)
    with device.open_thread_pool() as pool:
        for _ in track_iterable(pool.map(search_group, groups), "Finding neighbours", len(groups)):
            pass
    return result


def _fit_centroids(vectors: Array, cluster_count: int, device: Device) -> Array:
    """Run spherical k-means on a sample of `vectors`, and return the unit-norm centroids."""
    order = np.random.default_rng(0).permutation(len(vectors))
    sample = vectors[device.upload(order[: KMEANS_SAMPLES_PER_CLUSTER * cluster_count])]
    sample_count = len(sample)
    centroids = sample[:cluster_count]
    for _ in range(KMEANS_ITERATIONS):
        assignments = _assign_clusters(sample, centroids, device)
        entries = (np.ones(sample_count, np.float32), (assignments, np.arange(sample_count)))
        membership = sparse.csr_array(entries, (len(centroids), sample_count))
        sums = device.upload_sparse(membership) @ sample
        centroids = sums / (np.linalg.norm(sums, axis=1, keepdims=True) + np.float32(1e-30))
    return centroids


def _assign_clusters(vectors: Array, centroids: Array, device: Device) -> np.ndarray:
    """Return the index of each vector's nearest centroid."""

    def assign_block(rows: slice) -> np.ndarray:
        return to_host((vectors[rows] @ centroids.T).argmax(axis=1))

    shape = (len(vectors), len(centroids))
    return np.concatenate(list(map_row_blocks(assign_block, shape, device)))
