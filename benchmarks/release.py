"""Fit time and accuracy with default settings, side by side with the previous release."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pandas as pd

from benchmarks.accuracy import METRICS
from benchmarks.datasets import (
    SPLIT_SEEDS,
    TEST_FILES,
    ensure_cached_file,
    get_cache_path,
    get_dataset_path,
)
from benchmarks.measurement import CHECKOUT, measure_command
from benchmarks.trials import EXACT_PRIN

RELEASE_VERSION, RELEASE_COMMIT = "0.2.0", "427983b"
JOB_SCRIPT = Path(__file__).with_name("release_job.py")
MAX_TIME_RATIOS = {"MovieLens 1M": 0.5, "citeulike-a": 0.5, "Last.fm": 0.5, "Gowalla": 0.7}


def export_release():
    """Return a directory with the release's source, which runs in this environment."""

    def write_archive(path):
        command = ["git", "archive", "--output", path, RELEASE_COMMIT]
        subprocess.run(command, cwd=CHECKOUT, check=True)

    directory = get_cache_path(RELEASE_COMMIT)
    with tarfile.open(ensure_cached_file(f"{RELEASE_COMMIT}.tar", write_archive)) as archive:
        archive.extractall(directory, filter="data")
    return directory


def _run_side_by_side(checkouts, dataset_name, spec):
    """Return a DataFrame per checkout, with the metrics and the fit time for each seed."""
    files = [dataset_name, TEST_FILES.get(dataset_name)]
    paths = [get_dataset_path(file) for file in files if file]
    values_by_seed = []
    for seed in SPLIT_SEEDS:
        command = [sys.executable, "-P", JOB_SCRIPT, spec, seed, ",".join(METRICS), *paths]
        outputs = [
            json.loads(measure_command(*command, checkout=checkout).result)
            for checkout in checkouts
        ]
        if len({output["test_checksum"] for output in outputs}) > 1:
            sys.exit(f"The two versions split {dataset_name} differently with seed {seed}.")
        values_by_seed.append([output["values"] for output in outputs])
    return [pd.DataFrame(values, SPLIT_SEEDS) for values in zip(*values_by_seed, strict=True)]


def benchmark_release(report):
    checkouts = export_release(), CHECKOUT
    columns = {"Data": "text", "Model": "text"}
    columns |= {f"Fit time, {RELEASE_VERSION}": "seconds", "Fit time": "seconds", "Ratio": "ratio"}
    columns |= {f"nDCG@100, {RELEASE_VERSION}": "metric", "nDCG@100": "metric"}
    table = report.add_table("fits", columns)

    def add_comparison(dataset_name, spec, max_time_ratio):
        frames = _run_side_by_side(checkouts, dataset_name, spec)
        old_seconds, seconds = (frame["fit_seconds"].mean() for frame in frames)
        old_ndcg, ndcg = (frame["ndcg@100"].mean() for frame in frames)
        ratio = seconds / old_seconds
        table.add_row(dataset_name, f"`{spec}`", old_seconds, seconds, ratio, old_ndcg, ndcg)
        table.check("Ratio", at_most=max_time_ratio)
        table.check("nDCG@100", at_least=old_ndcg)
        return frames

    for dataset_name, max_time_ratio in MAX_TIME_RATIOS.items():
        for spec in ("prefs2vec", "prin"):
            add_comparison(dataset_name, spec, max_time_ratio)
    old_runs, runs = add_comparison("Gowalla", EXACT_PRIN, 0.6)

    columns = {"Seed": "text", f"Recall@20, {RELEASE_VERSION}": "metric", "Recall@20": "metric"}
    seed_table = report.add_table("seeds", columns)
    for seed in SPLIT_SEEDS:
        seed_table.add_row(str(seed), old_runs["recall@20"][seed], runs["recall@20"][seed])
        seed_table.check("Recall@20", at_least=0.195)
