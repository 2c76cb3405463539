import numpy as np
import pytest

import prefs_recs as pr
from prefs_recs.retrieval import knn
from prefs_recs.retrieval.knn import CosineIndex
from prefs_recs.runtime.device import Device


def test_neighbours_exclude_the_query_among_identical_vectors():
    index = CosineIndex(np.ones((5, 3), dtype=np.float32), Device())
    top = index.find_neighbours(np.arange(5), 2)
    assert top.indices.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]]


def test_ivf_search_matches_over_95_percent_of_exact_neighbours():
    rng = np.random.default_rng(0)
    centroids = rng.standard_normal((40, 16), np.float32)
    vectors = centroids[rng.integers(40, size=8000)]
    vectors += rng.standard_normal((8000, 16), np.float32) / 2
    indices, device = np.arange(8000), Device(threads=2)
    exact = CosineIndex(vectors, device).find_neighbours(indices, 20)
    approximate = CosineIndex(vectors, device, approximate=True).find_neighbours(indices, 20)
    assert (approximate.indices != indices[:, None]).all()
    assert (approximate.indices == exact.indices).mean() > 0.95


@pytest.mark.parametrize(
    "spec_prefix", ["wsr:", "prefs2vec:engine=exact,epochs=5,", "prin:engine=exact,epochs=5,"]
)
def test_approximate_mode_loses_under_5_percent_of_ndcg(sample, spec_prefix, monkeypatch):
    monkeypatch.setattr(knn, "MAX_POSTING_LIST_LENGTH", 300)
    specs = [f"{spec_prefix}approximate=false", f"{spec_prefix}approximate=true"]
    ndcg = pr.compare(specs, sample).table["ndcg@10"]
    assert ndcg[1] > 0.95 * ndcg[0]
