"""Time and memory on synthetic data of the sizes that the papers use."""

import time
from dataclasses import replace

import numpy as np
from scipy import sparse

import nnmf
import prefs_recs as pr
from benchmarks.datasets import (
    ensure_synthetic_csv,
    get_cache_path,
    get_rating_arrays,
    load_dataset,
    load_synthetic_arrays,
)
from benchmarks.measurement import measure_call, run_in_subprocess
from benchmarks.peers import ALL_METRICS, make_matmul_baselines
from prefs_recs.embedding import exact_engine
from prefs_recs.embedding.defaults import get_default_config
from prefs_recs.retrieval.knn import CosineIndex
from prefs_recs.runtime.device import Device

STAGE_SPECS = (
    "popularity",
    "wrmf:epochs=3",
    "nnmf:epochs=1,cooldown_epochs=1",
    "wsr:side=item",
    "prin:epochs=1",
    "prin:engine=exact,dim=128,epochs=2",  # the stages after fitting use this last model
)


def _measure_stages(shape_name):
    """Return the measurements by stage, the kNN search time and its matrix product time."""
    import gensim  # noqa: F401  (keeps the import time out of the fit time)

    measurements = {}

    def run_stage(name, function):
        measurement = measure_call(function)
        measurements[name] = measurement._replace(result=None)
        return measurement.result

    data = run_stage("Load data", lambda: pr.load(ensure_synthetic_csv(shape_name)))
    train, test = run_stage("Split", lambda: pr.split(data))
    for spec in STAGE_SPECS:
        model = run_stage(f"Fit `{spec}`", lambda spec=spec: pr.make_model(spec).fit(train))
    model_path = get_cache_path(f"{shape_name}.prefs")
    run_stage("Top 100 for all users", lambda: sum(map(len, model.answer(pr.Query(n=100)))))
    run_stage("The same with all metrics", lambda: pr.evaluate(model, test, ALL_METRICS))
    run_stage("Save model", lambda: model.save(model_path))
    run_stage("Load model", lambda: pr.load_model(model_path))
    run_stage("Fold in 20 users", lambda: model.create_scorer().score_profiles(train.matrix[:20]))
    vectors = model.vectors("user")
    users = np.arange(len(vectors))
    knn = measure_call(lambda: CosineIndex(vectors, Device.from_name()).find_neighbours(users, 100))
    matmul = min(measure_call(function) for function in make_matmul_baselines(vectors, vectors.T))
    return measurements, knn.seconds, matmul.seconds


def benchmark_stages(report):
    for shape_name in ("2m", "20m"):  # generate the files outside the measured processes
        ensure_synthetic_csv(shape_name)
    small_stages, _, _ = run_in_subprocess(_measure_stages, "2m")
    large_stages, knn_seconds, matmul_seconds = run_in_subprocess(_measure_stages, "20m")
    columns = {"Stage": "text", "2 million": "seconds", "20 million": "seconds"}
    ratio_columns = {"Time ratio": "number", "Memory ratio": "number"}
    table = report.add_table("stages", columns | {"Peak memory": "gigabytes"} | ratio_columns)
    for name, small in small_stages.items():
        large = large_stages[name]
        ratios = large.seconds / small.seconds, large.peak_gb / small.peak_gb
        table.add_row(name, small.seconds, large.seconds, large.peak_gb, *ratios)
        for title in ratio_columns:
            table.check(title, at_most=13)
    columns = {"Task": "text", "Time": "seconds", "Matrix product": "seconds", "Ratio": "ratio"}
    table = report.add_table("neighbours", columns)
    ratio = knn_seconds / matmul_seconds
    table.add_row("100 neighbours of all users", knn_seconds, matmul_seconds, ratio)
    table.check("Ratio", at_most=1.5)


def _measure_exact_epoch_seconds(shape_name):
    users, items, ratings = load_synthetic_arrays(shape_name, array_count=3)
    data = pr.load(sparse.coo_array((ratings, (users, items))))
    default_config = get_default_config("exact", "user", data, False)
    config = replace(default_config, dim=128, epochs=2, negatives=2048)
    profiles = data.weights.T.tocsr()
    training = measure_call(lambda: exact_engine.train(profiles, config, Device.from_name()))
    return training.seconds / config.epochs


def benchmark_exact_engine(report):
    small_seconds, large_seconds = map(_measure_exact_epoch_seconds, ("2m-few-items", "20m"))
    columns = {"2 million": "seconds", "20 million": "seconds", "Time ratio": "number"}
    table = report.add_table("epoch", columns)
    table.add_row(small_seconds, large_seconds, large_seconds / small_seconds)
    table.check("Time ratio", at_most=15)


def _measure_nnmf_fit(model, users, items, ratings):
    """Measure a fit. The result is the throughput of the median epoch, in ratings per second."""
    end_times = []
    fit = measure_call(
        lambda: model.fit(
            users, items, ratings, on_epoch=lambda _: end_times.append(time.perf_counter())
        )
    )
    return fit._replace(result=len(ratings) / np.median(np.diff(end_times)))


def _measure_nnmf_at_netflix_scale():
    model = nnmf.BiasedMF(epochs=3, cooldown_epochs=1, patience=3)
    return _measure_nnmf_fit(model, *load_synthetic_arrays("100m", array_count=3))


def benchmark_nnmf_at_netflix_scale(report):
    load_synthetic_arrays("100m", array_count=0)  # generate the file outside the measured process
    columns = {"Data": "text", "Ratings per second": "count", "Fit time": "seconds"}
    table = report.add_table("throughput", columns | {"Peak memory": "gigabytes"})
    small = _measure_nnmf_fit(nnmf.BiasedMF(), *get_rating_arrays(load_dataset("MovieLens 1M")))
    table.add_row("MovieLens 1M", small.result, small.seconds, None)
    large = run_in_subprocess(_measure_nnmf_at_netflix_scale)
    table.add_row("100 million ratings, four epochs", large.result, large.seconds, large.peak_gb)
    table.check("Ratings per second", at_least=small.result / 2)
    table.check("Peak memory", at_most=4)
