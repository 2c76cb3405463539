"""The speed of ranking, evaluation and fitting, compared with implicit and irspack."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from threadpoolctl import threadpool_limits

import prefs_recs as pr
from benchmarks.datasets import SPLIT_SEEDS, get_cache_path, load_dataset, load_published_split
from benchmarks.environment import get_versions
from benchmarks.measurement import THREAD_COUNT, measure_interleaved
from prefs_recs.evaluation.config import EvaluationConfig
from prefs_recs.evaluation.ground_truth import GroundTruth
from prefs_recs.retrieval.topk import BLOCK_ELEMENTS
from prefs_recs.runtime.arrays import make_slices
from prefs_recs.runtime.device import Device

ALL_METRICS = [
    f"{name}@100"
    for name in ("ndcg", "precision", "recall", "map", "mrr", "hit", "gini", "msi", "coverage")
]
COLUMNS = {
    "Task": "text",
    "Baseline": "text",
    "Our time": "seconds",
    "Its time": "seconds",
    "Ratio": "ratio",
    "Our nDCG": "metric",
    "Its nDCG": "metric",
}
MAX_EASE_ITEMS = 10_000


def benchmark_peers(report):
    report.peer_versions = get_versions("irspack")
    table, gowalla = report.add_table("tasks", COLUMNS), load_published_split("Gowalla")
    _compare_ranking(table, *gowalla)
    movielens = pr.split(load_dataset("MovieLens 1M"), seed=SPLIT_SEEDS[0])
    _compare_fits(table, "MovieLens 1M", *movielens)
    _compare_fits(table, "Gowalla", *gowalla)


def _add_comparison(table, task, ours, peer_name, peer, max_ratio=None, show_ndcg=False):
    """Add a row for the measurements `ours` and `peer`. `show_ndcg` includes their results."""
    ndcgs = (ours.result, peer.result) if show_ndcg else (None, None)
    table.add_row(task, peer_name, ours.seconds, peer.seconds, ours.seconds / peer.seconds, *ndcgs)
    table.check("Ratio", at_most=max_ratio)


def make_matmul_baselines(left, right):
    """Return two functions that compute `left @ right` in row blocks and discard the result.

    The faster of the two is a lower bound on the time of an exact top-k search.
    """

    def multiply_with_blas_threads():
        scores = np.empty((1024, right.shape[1]), dtype=np.float32)
        for rows in make_slices(len(left), 1024):
            np.matmul(left[rows], right, out=scores[: rows.stop - rows.start])

    def multiply_with_thread_pool():
        with Device.from_name().open_thread_pool() as pool:
            block_size = max(128, BLOCK_ELEMENTS // right.shape[1])
            pool.run(lambda rows: left[rows] @ right, make_slices(len(left), block_size))

    return multiply_with_blas_threads, multiply_with_thread_pool


def _make_blas_variants(function):
    """Return `function` with default BLAS threads and with one. The faster one is reported."""

    def run_with_one_blas_thread():
        with threadpool_limits(1, "blas"):
            return function()

    return function, run_with_one_blas_thread


def _fit_implicit_als(model, confidences):
    """Fit implicit's ALS with the hyperparameters of the fitted WRMF `model`."""
    from implicit.cpu.als import AlternatingLeastSquares

    with threadpool_limits(1, "blas"):
        als = AlternatingLeastSquares(
            model.resolved["dim"],
            model.resolved["l2"],
            iterations=model.epochs,
            num_threads=THREAD_COUNT,
            random_state=0,
        )
        als.fit(confidences, show_progress=False)
    return als


def _compute_irspack_ndcg(recommender, relevance):
    from irspack import Evaluator

    evaluator = Evaluator(sparse.csr_matrix(relevance), cutoff=100, n_threads=THREAD_COUNT)
    return evaluator.get_score(recommender)["ndcg"]


def _compute_our_ndcg(model, test):
    # irspack always computes all of its metrics, so compute all of ours too.
    return pr.evaluate(model, test, ALL_METRICS, gain="binary").metrics["ndcg@100"]


def _compare_fits(table, name, train, test):
    from implicit.cpu.bpr import BayesianPersonalizedRanking
    from irspack import CosineUserKNNRecommender, DenseSLIMRecommender

    relevance = GroundTruth(train, test, EvaluationConfig()).matrix
    weights = sparse.csr_matrix(train.weights)

    def evaluate_irspack_knn():
        knn = CosineUserKNNRecommender(weights, normalize=True, top_k=60, n_threads=THREAD_COUNT)
        return _compute_irspack_ndcg(knn.learn(), relevance)

    def fit_implicit_bpr():
        model = BayesianPersonalizedRanking(64, 0.05, 0.01, iterations=20, num_threads=THREAD_COUNT)
        model.fit(weights, show_progress=False)

    ours, peer = measure_interleaved(
        lambda: _compute_our_ndcg(pr.WSR(neighbours=60, sharpness=1).fit(train), test),
        evaluate_irspack_knn,
        repeats=3,
    )
    task = f"`wsr`, fit and evaluate, {name}"
    _add_comparison(table, task, ours, "irspack", peer, max_ratio=0.5, show_ndcg=True)

    wrmf = pr.WRMF(dim=64, alpha=4, l2=60).fit(train)
    confidences = wrmf.compute_confidences(train.weights)
    ours, peer = measure_interleaved(
        lambda: wrmf.fit(train), lambda: _fit_implicit_als(wrmf, confidences), repeats=3
    )
    _add_comparison(table, f"`wrmf` fit, {name}", ours, "implicit", peer, max_ratio=1.1)

    bpr = pr.BPR(dim=64, epochs=20, l2=0.01)
    ours, peer = measure_interleaved(lambda: bpr.fit(train), fit_implicit_bpr)
    _add_comparison(table, f"`bpr` fit, {name}", ours, "implicit", peer, max_ratio=1.1)

    if train.n_items < MAX_EASE_ITEMS:
        binary = sparse.csr_matrix((train.weights > 0).astype(np.float32))
        ours, peer = measure_interleaved(
            lambda: _compute_our_ndcg(pr.EASE(l2=1000).fit(train), test),
            lambda: _compute_irspack_ndcg(
                DenseSLIMRecommender(binary, reg=1000).learn(), relevance
            ),
            repeats=3,
        )
        _add_comparison(
            table, f"`ease`, fit and evaluate, {name}", ours, "irspack", peer, show_ndcg=True
        )


def _compare_ranking(table, train, test):
    model = pr.WRMF(dim=64, l2=30).fit(train)
    als = _fit_implicit_als(model, model.compute_confidences(train.weights))
    seen_items = sparse.csr_matrix(train.matrix)
    _compare_bulk_ranking(table, model, als, seen_items)
    _compare_similar_items(table, model, als)
    _compare_evaluation(table, model, train, test, seen_items)
    _compare_single_user_latency(table, train, als, seen_items)


def _compare_bulk_ranking(table, model, als, seen_items):
    users = np.arange(seen_items.shape[0])
    ours, *baselines = measure_interleaved(
        lambda: model.recommend(n=100),
        *_make_blas_variants(lambda: als.recommend(users, seen_items, N=100)),
        *make_matmul_baselines(model.factors.user_factors, model.factors.item_columns),
    )
    task = "Top 100 for all Gowalla users"
    _add_comparison(table, task, ours, "implicit", min(baselines[:2]), max_ratio=0.5)
    _add_comparison(table, task, ours, "matrix product", min(baselines[2:]))


def _compare_similar_items(table, model, als):
    items, item_columns = np.arange(model.data.n_items), model.factors.item_columns
    ours, *baselines = measure_interleaved(
        lambda: model.similar_items(n=10),
        *_make_blas_variants(lambda: als.similar_items(items, N=11)),  # includes the query item
        *make_matmul_baselines(np.ascontiguousarray(item_columns.T), item_columns),
    )
    task = "10 neighbours of all Gowalla items"
    _add_comparison(table, task, ours, "implicit", min(baselines[:2]), max_ratio=0.5)
    _add_comparison(table, task, ours, "matrix product", min(baselines[2:]), max_ratio=1.5)


def _compare_evaluation(table, model, train, test, seen_items):
    from irspack.recommenders.base import BaseRecommender

    class PretrainedRecommender(BaseRecommender):
        """An irspack recommender with the factors of `model`."""

        def _learn(self):
            pass

        def get_score(self, user_indices):
            return model.factors.user_factors[user_indices] @ model.factors.item_columns

        def get_score_block(self, begin, end):
            return model.factors.user_factors[begin:end] @ model.factors.item_columns

    relevance = GroundTruth(train, test, EvaluationConfig()).matrix
    ours, peer = measure_interleaved(
        lambda: _compute_our_ndcg(model, test),
        lambda: _compute_irspack_ndcg(PretrainedRecommender(seen_items), relevance),
    )
    task = "Top 100 and all metrics for all Gowalla users"
    _add_comparison(table, task, ours, "irspack", peer, max_ratio=0.5, show_ndcg=True)


def _compare_single_user_latency(table, train, als, seen_items):
    """Compare one user's top 10 from a saved PRIN. This overwrites the factors of `als`."""
    path = get_cache_path("gowalla.prefs")
    pr.PRIN(engine="exact", epochs=2).fit(train).save(path)
    model = pr.load_model(path)
    als.user_factors = model.factors.user_factors
    als.item_factors = np.ascontiguousarray(model.factors.item_columns.T)
    users = range(0, train.n_users, 100)

    def recommend_with_implicit(user):
        items, scores = als.recommend(user, seen_items[user], N=10)
        ids = {"user": train.users[user], "item": train.items[items]}
        return pd.DataFrame({**ids, "rank": np.arange(1, 11), "score": scores})

    def call_for_each_user(function):
        for user in users:
            function(user)

    functions = [
        lambda user: model.recommend(train.users[user]),
        recommend_with_implicit,
        lambda user: model.factors.user_factors[user] @ model.factors.item_columns,
        lambda user: als.item_factors @ model.factors.user_factors[user],
    ]
    totals = measure_interleaved(*(partial(call_for_each_user, function) for function in functions))
    ours, peer, *matmuls = (total._replace(seconds=total.seconds / len(users)) for total in totals)
    task = "One Gowalla user's top 10 from a loaded `prin`"
    _add_comparison(table, task, ours, "implicit and a DataFrame", peer, max_ratio=0.5)
    _add_comparison(table, task, ours, "matrix product", min(matmuls), max_ratio=1.5)
