"""Early stopping within three times the default epochs, against the default schedule."""

import numpy as np
from scipy import stats

import prefs_recs as pr
from benchmarks.datasets import SPLIT_SEEDS, load_dataset
from benchmarks.measurement import THREAD_COUNT, create_process_pool

ROUNDS = 5
EPOCH_MULTIPLIER = 3
METRICS = ["ndcg@10", "ndcg@100"]
CASES = [
    (spec, dataset_name, split)
    for specs, dataset_names, split in (
        # On Last.fm, gensim is too slow for three seeds on one thread.
        (["prin"], ["MovieLens 100K", "MovieTweetings"], "random"),
        (["prin:engine=exact", "bpr"], ["MovieLens 100K", "Last.fm"], "random"),
        (["nextitem"], ["MovieLens 100K", "MovieTweetings"], "last"),
    )
    for spec in specs
    for dataset_name in dataset_names
]
COLUMNS = {
    "Model": "text",
    "Data": "text",
    "Default epochs": "count",
    "Mean best epoch": "count",
    "Default": "metric",
    "Early stopping": "metric",
    "Difference": "difference",
    "Standard error": "metric",
}


def _evaluate_schedules(spec, dataset_name, split, seed):
    """Return the default epochs, the best epoch, and the metrics without and with the option."""
    train, test = pr.split(load_dataset(dataset_name), split=split, seed=seed)
    default_model = pr.make_model(spec, seed=seed, threads=1).fit(train)
    epochs = default_model.resolved["epochs"]
    changes = {"epochs": EPOCH_MULTIPLIER * epochs, "early_stopping_rounds": ROUNDS}
    stopped_model = default_model.clone_with_settings(changes).fit(train)
    results = [pr.evaluate(model, test, METRICS) for model in (default_model, stopped_model)]
    values = [[result.metrics[metric] for metric in METRICS] for result in results]
    return epochs, stopped_model.resolved["best_epoch"], values


def benchmark_early_stopping(report):
    tables = [report.add_table(metric, COLUMNS) for metric in METRICS]
    # Each fit uses one thread, which makes it reproducible, and none is timed.
    with create_process_pool(THREAD_COUNT) as pool:
        futures = [
            [pool.submit(_evaluate_schedules, *case, seed) for seed in SPLIT_SEEDS]
            for case in CASES
        ]
    for index, table in enumerate(tables):
        for (spec, dataset_name, _), case_futures in zip(CASES, futures, strict=True):
            runs = [future.result() for future in case_futures]
            epochs, best_epochs, values = zip(*runs, strict=True)
            default, stopped = np.transpose(values)[index]
            means = map(np.mean, (epochs, best_epochs, default, stopped, stopped - default))
            table.add_row(f"`{spec}`", dataset_name, *means, stats.sem(stopped - default))
