"""The time of CLI commands, and the cost of opening a large model file."""

import sys
from functools import partial

import prefs_recs as pr
from benchmarks.datasets import ensure_synthetic_csv, get_cache_path, get_dataset_path
from benchmarks.load_testing import get_memory_gb, run_load_test, start_server
from benchmarks.measurement import (
    measure_cli,
    measure_command,
    measure_in_subprocess,
    run_interleaved,
)

SPEC = "prin:engine=exact,epochs=1"
DEFAULT_MODEL_SPEC = (
    "prefs2vec:epochs=1"  # The file's contents have the same shapes for any epochs.
)
MAX_IMPORT_RATIO = 1.5
MAX_TRAINING_GB = 4
WORKER_COUNTS = (1, 2, 4)
SERVED_USER_COUNT = 2000


def benchmark_commands(report):
    paths = {
        SPEC: get_cache_path("prin.prefs"),
        DEFAULT_MODEL_SPEC: get_cache_path("default.prefs"),
    }
    _measure_commands(report, paths[SPEC])
    options = ["-m", DEFAULT_MODEL_SPEC, "-o", paths[DEFAULT_MODEL_SPEC]]
    measure_cli("train", ensure_synthetic_csv("20m"), *options)
    _measure_loading(report, paths)
    _measure_worker_memory(report, paths)


def _measure_commands(report, model_path):
    """Time each command on each input. The model of the largest input remains in `model_path`."""
    sources = {
        "Sample": "sample",
        "MovieLens 1M": get_dataset_path("MovieLens 1M"),
        "20 million ratings": ensure_synthetic_csv("20m"),
    }
    output_path, runs = get_cache_path("lists.csv"), {}
    for name, source in sources.items():
        commands = {
            "info": ["info", source],
            "train": ["train", source, "-m", SPEC, "-o", model_path],
            "recommend --liked": ["recommend", model_path, "--liked", 1, 2, 3],
            "similar": ["similar", model_path, "--item", 1],
            "recommend --all -o": ["recommend", model_path, "--all", "-o", output_path],
        }
        for label, arguments in commands.items():
            runs[label, name] = measure_cli(*arguments)
    columns = {"Command": "text"} | dict.fromkeys(sources, "seconds") | {"Peak memory": "gigabytes"}
    table = report.add_table("commands", columns)
    for label in commands:
        row = [runs[label, name] for name in sources]
        table.add_row(f"`{label}`", *(run.seconds for run in row), max(run.peak_gb for run in row))
        if label == "train":
            table.check("Peak memory", at_most=MAX_TRAINING_GB)


def _measure_loading(report, paths):
    columns = {"Model": "text", "File size": "gigabytes", "`pr.load_model`": "seconds"}
    columns |= dict.fromkeys(["With `memory_map`", "`recommend --user`", "Imports"], "seconds")
    table = report.add_table("loading", columns | {"Ratio": "ratio", "Peak memory": "gigabytes"})
    for spec, path in paths.items():
        *loads, command, imports = run_interleaved(
            partial(measure_in_subprocess, pr.load_model, path),
            partial(measure_in_subprocess, partial(pr.load_model, memory_map=True), path),
            partial(measure_cli, "recommend", path, "--user", 7),
            partial(measure_command, sys.executable, "-c", "import pandas, scipy.sparse"),
            repeats=9,
        )
        durations = (run.seconds for run in (*loads, command, imports))
        ratio = command.seconds / imports.seconds
        table.add_row(f"`{spec}`", path.stat().st_size / 1e9, *durations, ratio, command.peak_gb)
        table.check("Ratio", at_most=MAX_IMPORT_RATIO)


def _measure_worker_memory(report, paths):
    columns = {f"`--workers {count}`": "gigabytes" for count in WORKER_COUNTS}
    table = report.add_table("workers", {"Model": "text"} | columns)

    def measure_memory(path, worker_count):
        with start_server(path, "--workers", str(worker_count)) as server:
            run_load_test(server, range(SERVED_USER_COUNT))
            return get_memory_gb(server)

    for spec, path in paths.items():
        table.add_row(f"`{spec}`", *(measure_memory(path, count) for count in WORKER_COUNTS))
