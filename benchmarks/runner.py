"""Run each benchmark in its own process, and write its result."""

import logging
import pkgutil
import time
from datetime import date
from multiprocessing import get_context

from benchmarks.environment import describe_environment
from benchmarks.formatting import format_duration
from benchmarks.report import Report, SkipBenchmarkError
from benchmarks.results import write_result

BENCHMARKS = {  # Each function takes a `Report`. Only its own process imports its module.
    "release": "release:benchmark_release",  # before top-n, which reuses its evaluations
    "top-n": "accuracy:benchmark_top_n",
    "tuned-walk": "accuracy:benchmark_tuned_rp3beta",
    "fold-in": "accuracy:benchmark_fold_in",
    "movielens": "movielens:benchmark_movielens",
    "presets": "presets:benchmark_presets",
    "nnmf": "rating:benchmark_nnmf",
    "nnmf-figure": "learning_curves:benchmark_paper_experiments",
    "trend": "temporal:benchmark_trend",
    "wrong-dates": "temporal:benchmark_wrong_dates",
    "next-item": "sequences:benchmark_next_item",
    "sessions": "sequences:benchmark_sessions",
    "event-types": "event_types:benchmark_event_types",
    "together": "together:benchmark_together",
    "early-stopping": "early_stopping:benchmark_early_stopping",
    "metric-parity": "metric_parity:benchmark_metric_parity",
    "updates": "incremental:benchmark_updates",
    "features": "features:benchmark_item_features",
    "peers": "peers:benchmark_peers",
    "whole-job": "end_to_end:benchmark_end_to_end",
    "lists": "lists:benchmark_lists",
    "reading": "loading:benchmark_csv_against_pandas",
    "formats": "loading:benchmark_formats",
    "postgresql": "database:benchmark_postgresql",
    "service": "serving:benchmark_server",
    "commands": "commands:benchmark_commands",
    "million": "million_users:benchmark_default_model",
    "stages": "scale:benchmark_stages",
    "exact-scale": "scale:benchmark_exact_engine",
    "netflix-shape": "scale:benchmark_nnmf_at_netflix_scale",
    "paper-scale": "presets:benchmark_paper_preset_at_scale",
    "gpu": "gpu:benchmark_gpu_against_cpu",
}


def import_benchmark(name):
    return pkgutil.resolve_name(f"benchmarks.{BENCHMARKS[name]}")


def measure_benchmark(function):
    """Return the contents of the JSON file for one call of `function`."""
    result = {"date": date.today().isoformat(), "environment": describe_environment()}
    report, start_time = Report(), time.perf_counter()
    try:
        function(report)
    except SkipBenchmarkError as error:
        return result | {"skipped": str(error)}
    return result | {"total_seconds": time.perf_counter() - start_time} | report.to_dict()


def format_summary(result):
    if "skipped" in result:
        return f"Skipped, because {result['skipped']}."
    lines = []
    for target in result["targets"]:
        value = "no value" if target["value"] is None else f"{target['value']:.4g}"
        comparison = f"{value}, target {target['relation']} {target['bound']:.4g}"
        lines.append(f"{target['status']:6} {target['name']}: {comparison}")
    return "\n".join([*lines, f"Finished in {format_duration(result['total_seconds'])}."])


def _run_and_write(name):
    logging.disable(logging.WARNING)
    result = measure_benchmark(import_benchmark(name))
    write_result(name, result)
    print(f"\n{format_summary(result)}", flush=True)


def run_benchmarks(names):
    """Return the names of the benchmarks that failed, or that Ctrl-C left unfinished."""
    failed_names = []
    for index, name in enumerate(names):
        print(f"\n## {name}", flush=True)
        process = get_context("spawn").Process(target=_run_and_write, args=[name])
        try:
            process.start()
            process.join()
        except KeyboardInterrupt:
            return [*failed_names, *names[index:]]
        if process.exitcode:
            print(f"{name} failed with exit code {process.exitcode}.", flush=True)
            failed_names.append(name)
    return failed_names
