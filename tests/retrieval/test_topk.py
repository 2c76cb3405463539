import numpy as np
import pytest

from prefs_recs.retrieval import topk
from prefs_recs.runtime.device import Device
from tests.retrieval.reference import assert_matches_stable_sort


@pytest.mark.parametrize("seed", range(60))
def test_top_k_matches_stable_sort(seed):
    rng = np.random.default_rng(seed)
    shape = (rng.integers(1, 9), rng.choice([1, 2, 7, 300, 5000, 70_003, 70_003]))
    scores = rng.standard_normal(shape, np.float32)
    if seed % 2:  # rounding creates ties, and both 0.0 and -0.0
        scores = np.round(scores * rng.choice(np.float32([0.2, 1, 10])))
    scores[rng.random(shape) < rng.choice([0, 0.5, 0.999])] = -np.inf
    k = rng.choice([1, 5, 100, 6000])
    assert_matches_stable_sort(topk.select_top_k(scores, k), scores, k)


@pytest.mark.parametrize(("threads", "block_rows"), [(1, 16), (2, 17), (3, 256)])
def test_tie_breaking_is_independent_of_threads_and_block_size(threads, block_rows, monkeypatch):
    monkeypatch.setattr(topk, "MAX_CPU_BLOCK_ROWS", block_rows)
    scores = np.random.default_rng(0).integers(3, size=(100, 3000)).astype(np.float32)
    blocks = topk.map_row_blocks(
        lambda rows: topk.select_top_k(scores[rows], 20), scores.shape, Device(threads=threads)
    )
    assert_matches_stable_sort(topk.concatenate_blocks(blocks), scores, 20)
