import numpy as np
import pytest
from scipy import sparse

import prefs_recs as pr
from prefs_recs.retrieval.tiled_topk import TiledTopK
from tests.retrieval.reference import assert_matches_stable_sort


@pytest.mark.parametrize("seed", range(6))
def test_tiled_top_k_matches_top_k_of_masked_product(seed):
    rng = np.random.default_rng(seed)
    bound = 2 if seed % 2 else 50  # small integers create many ties
    queries = rng.integers(-bound, bound, (40, 4)).astype(np.float32)
    columns = rng.integers(-bound, bound, (4, 3001)).astype(np.float32)
    queries[0] = 0
    seen_items = sparse.csr_array(rng.random((40, 3001)) < 0.2)
    excluded_mask = rng.random(3001) < (0.995 if seed > 3 else 0.3)
    scores = np.where(excluded_mask | seen_items.toarray(), -np.inf, queries @ columns)
    for tiles in (TiledTopK(columns), TiledTopK(columns).drop_columns(excluded_mask)):
        top = tiles.select_top_k(queries, 20, seen_items, excluded_mask)
        assert_matches_stable_sort(top, scores, 20)


@pytest.mark.parametrize("seed", range(6))
def test_norm_pruning_skips_no_top_k_column(seed):
    rng = np.random.default_rng(seed)
    # Integer values make the float32 products exact.
    column_scales = rng.choice([0, 1, 2, 30], 5000, p=[0.1, 0.5, 0.3, 0.1])
    columns = (column_scales * rng.integers(-3, 4, (6, 5000))).astype(np.float32)
    queries = (rng.integers(-3, 4, (70, 6)) * rng.integers(3, size=(70, 1))).astype(np.float32)
    if seed % 2:  # no score is positive, so the columns with the smallest norms rank first
        queries, columns = np.abs(queries), -np.abs(columns)
    seen_items = sparse.csr_array(rng.random((70, 5000)) < 0.05)
    scores = np.where(seen_items.toarray(), -np.inf, queries @ columns)
    top = TiledTopK(columns).select_top_k(queries, 15, seen_items, None)
    assert_matches_stable_sort(top, scores, 15)


def test_second_pass_keeps_lower_index_ties_with_the_raised_threshold():
    columns = np.ones((2, 9000), dtype=np.float32)
    columns[1, -1024:] = 20  # the two tiles of the first pass
    columns[0, 1:30:2] = columns[0, -99::2] = 9  # odd columns are not in the threshold sample
    queries = np.repeat(np.eye(2, dtype=np.float32), [5, 95], axis=0)
    top = TiledTopK(columns).select_top_k(queries, 20, None, None)
    assert_matches_stable_sort(top, queries @ columns, 20)


@pytest.mark.parametrize("spec", ["wrmf:dim=8,epochs=2,l2=1", "popularity"])
def test_tiled_bulk_results_match_single_queries(spec):
    ratings = sparse.random_array((300, 9000), density=0.02, rng=0, format="lil")
    ratings[7] = 0
    ratings.resize((300, 9001))
    ratings[7, 9000] = 1  # user 7 shares no item with another user
    model = pr.make_model(spec).fit(ratings.tocsr())

    bulk = model.recommend(n=5, exclude=range(99))
    compared_columns = ["item", "fallback"]
    for user in ("0", "7", "299"):
        expected = model.recommend(user, n=5, exclude=range(99))[compared_columns]
        actual = bulk.loc[bulk["user"] == user, compared_columns]
        assert actual.values.tolist() == expected.values.tolist()

    bulk_similar, item = model.similar_items(n=5), model.data.items[5]
    expected_items = model.similar_items(item, 5)["item"].tolist()
    assert bulk_similar.loc[bulk_similar["source"] == item, "item"].tolist() == expected_items
