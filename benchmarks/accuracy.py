"""Top-N accuracy of the default settings on real data."""

from functools import partial

import gensim  # noqa: F401  (keeps the import time out of the first fit time)
import numpy as np
import pandas as pd

import prefs_recs as pr
from benchmarks.datasets import SPLIT_SEEDS, TEST_FILES, load_dataset, load_published_split
from benchmarks.measurement import measure_call
from benchmarks.trials import (
    EXACT_PRIN,
    average_over_seeds,
    check_prefs2vec_against_wsr,
    compare_models,
    compute_metric,
)
from prefs_recs.evaluation.config import EvaluationConfig
from prefs_recs.evaluation.evaluator import MetricAccumulator
from prefs_recs.evaluation.ground_truth import GroundTruth
from prefs_recs.evaluation.metrics import parse_metrics
from prefs_recs.retrieval.topk import select_top_k

METRICS = ["recall@20", "ndcg@20", "ndcg@100"]
TARGET_BASELINES = ["wsr", "wrmf", "ease"]  # the targets are relative to these
EMBEDDING_SPECS = ["prefs2vec", "prin", "prefs2vec:engine=exact", EXACT_PRIN]
PERSONALISED_SPECS = [*TARGET_BASELINES, "rp3beta", "bpr", *EMBEDDING_SPECS]
DEFAULT_SPECS = ["popularity", *PERSONALISED_SPECS]
ITEM_SIDE_SPECS = ["wsr:side=item", "prefs2vec:side=item", "prefs2vec:engine=exact,side=item"]
APPROXIMATE_SPECS = {  # by the SPEC of the exact computation
    "wsr": "wsr:approximate=true",
    "prefs2vec": "prefs2vec:approximate=true",
    f"{EXACT_PRIN},approximate=false": EXACT_PRIN,
}
RANDOM_SPLIT_DATASETS = [
    *("MovieLens 100K", "MovieLens 1M", "MovieTweetings", "Last.fm", "citeulike-a"),
    *("Beauty", "Online Retail"),
]
MIN_GOWALLA_RECALLS = {"prefs2vec": 0.178, EXACT_PRIN: 0.1963}
PUBLISHED_GOWALLA_METRICS = {  # Recall@20 and nDCG@20
    "LightGCN, on the BARS leaderboard": (0.1820, 0.1547),
    "UltraGCN, on the BARS leaderboard": (0.1862, 0.1580),
    "SimpleX, on the BARS leaderboard": (0.1872, 0.1557),
    "ChebyCF, as published": (0.1941, 0.1616),
}


def _compare_defaults(specs, dataset_name):
    """Return the means over the seeds, with the options of `release_job`.

    The result cache of `compare`, whose key covers the code, the libraries and the data, supplies
    the trials that `release` or an interrupted run has finished.
    """
    test_file = TEST_FILES.get(dataset_name)
    options = {"test": load_dataset(test_file)} if test_file else {"split": "random"}
    data = load_dataset(dataset_name)
    return average_over_seeds(partial(compare_models, specs, data, METRICS, True, **options))


def benchmark_top_n(report):
    means = {}
    for name in RANDOM_SPLIT_DATASETS:
        means[name] = _compare_defaults(DEFAULT_SPECS, name)
        ndcg = means[name]["ndcg@100"]
        check_prefs2vec_against_wsr(report, name, ndcg)
        for spec, min_ratio in (("prin", 0.95), (EXACT_PRIN, 1)):
            ratio = ndcg[spec] / ndcg[TARGET_BASELINES].max()
            report.check(f"{name}, `{spec}` / the best baseline", ratio, at_least=min_ratio)
    specs = [spec for spec in DEFAULT_SPECS if spec != "ease"]  # too many items for EASE
    all_specs = dict.fromkeys([*specs, *APPROXIMATE_SPECS, *APPROXIMATE_SPECS.values()])
    means["Gowalla"] = _compare_defaults(list(all_specs), "Gowalla")
    for table_name, column, unit in (
        ("ndcg", "ndcg@100", "metric"),
        ("fit-times", "fit_seconds", "seconds"),
    ):
        table = report.add_table(table_name, {"Model": "text"} | dict.fromkeys(means, unit))
        values = pd.DataFrame({name: frame[column] for name, frame in means.items()})
        for spec in DEFAULT_SPECS:
            table.add_row(f"`{spec}`", *values.loc[spec])
    _add_gowalla_tables(report, specs, means["Gowalla"])


def _add_gowalla_tables(report, specs, means):
    table = report.add_table(
        "gowalla", {"Model": "text", "Recall@20": "metric", "nDCG@20": "metric"}
    )
    for spec in specs:
        table.add_row(f"`{spec}`", *means.loc[spec, ["recall@20", "ndcg@20"]])
        table.check("Recall@20", at_least=MIN_GOWALLA_RECALLS.get(spec))
    for name, values in PUBLISHED_GOWALLA_METRICS.items():
        table.add_row(name, *values)
    ndcg = means["ndcg@100"]
    check_prefs2vec_against_wsr(report, "Gowalla", ndcg)
    columns = {"nDCG@100": "metric", "With `approximate=true`": "metric", "Change": "change"}
    table = report.add_table("approximate", {"Model": "text"} | columns)
    for spec, approximate_spec in APPROXIMATE_SPECS.items():
        change = ndcg[approximate_spec] / ndcg[spec] - 1
        table.add_row(f"`{spec}`", ndcg[spec], ndcg[approximate_spec], change)
        table.check("Change", at_least=-0.01)


def benchmark_tuned_rp3beta(report):
    train, test = load_published_split("Gowalla")
    result = pr.tune("rp3beta", train, test=test, metric="recall@20", resume=False)
    table = report.add_table("tuning", {"Tuned model": "text", "Recall@20": "metric"})
    table.add_row(f"`{result.model}`", result.metrics["recall@20"])
    table.check("Recall@20", at_least=0.175)


def benchmark_fold_in(report):
    """Compare training on 10% of the users with folding them in, from the same ratings."""
    train, test = pr.split(load_dataset("MovieLens 1M"), seed=SPLIT_SEEDS[0])
    is_new_user = np.random.default_rng(0).random(train.n_users) < 0.1
    reduced_train = train.select(~is_new_user[train.get_pairs().users])
    test_users = train.users.get_indices(test.users.ids)[test.get_pairs().users]
    test = test.select(is_new_user[test_users])
    ground_truth = GroundTruth(train, test, EvaluationConfig())
    known_items = train.items.get_indices(reduced_train.items.ids)
    profiles = train.matrix[ground_truth.users][:, known_items]
    n_profiles = profiles.shape[0]

    def evaluate_fold_in(spec):
        """Return the nDCG@100 of the folded-in users, and the scoring time per user."""
        model = pr.make_model(spec).fit(reduced_train)
        scoring = measure_call(lambda: model.create_scorer().score_profiles(profiles))
        scores = scoring.result
        scores[profiles.tocoo().coords] = -np.inf
        accumulator = MetricAccumulator(ground_truth, parse_metrics("ndcg@100"))
        accumulator.add_lists(iter([known_items[select_top_k(scores, 100).indices]]))
        return accumulator.build_evaluation(spec).metrics["ndcg@100"], scoring.seconds / n_profiles

    columns = {"Model": "text", "In the training set": "metric", "As a profile": "metric"}
    table = report.add_table("ndcg", columns | {"Change": "change", "Time per user": "seconds"})
    for spec in [*PERSONALISED_SPECS, *ITEM_SIDE_SPECS, "nnmf"]:
        trained_ndcg = compute_metric(pr.make_model(spec).fit(train), test, "ndcg@100")
        ndcg, seconds = evaluate_fold_in(spec)
        table.add_row(f"`{spec}`", trained_ndcg, ndcg, ndcg / trained_ndcg - 1, seconds)
        table.check("Change", at_least=-0.05)
