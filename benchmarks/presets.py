"""The presets of `prefs compare`, from the command line to the written tables and report."""

import json
from string import ascii_lowercase

from benchmarks.datasets import ensure_synthetic_csv, get_cache_path, get_dataset_path
from benchmarks.measurement import measure_cli
from prefs_recs.experiments.presets import PAPER_METRICS, PAPER_RESULTS

COST_COLUMNS = {"Options": "text", "Models": "count", "Time": "seconds", "Peak memory": "gigabytes"}


def _add_compare_run(table, path, options, max_minutes):
    """Run `prefs compare`, add its cost to `table`, and return its JSON output."""
    outputs = ["-o", get_cache_path("table.tex"), "-o", get_cache_path("table.md")]
    outputs += ["--report", get_cache_path("report.html")]
    run = measure_cli("compare", path, *options.split(), *outputs, "--fresh", "--json")
    comparison = json.loads(run.result)
    table.add_row(f"`{options}`", len(comparison["results"]), run.seconds, run.peak_gb)
    table.check("Time", at_most=60 * max_minutes)
    table.check("Peak memory", at_most=8)
    return comparison


def benchmark_presets(report):
    path, table = get_dataset_path("MovieLens 1M"), report.add_table("cost", COST_COLUMNS)
    options = "--preset all --seeds 3 --metric ndcg@10,ndcg@100,gini@100"
    _add_compare_run(table, path, options, max_minutes=10)
    _add_paper_table(report, _add_compare_run(table, path, "--preset paper", max_minutes=3))


def _add_paper_table(report, comparison):
    units = {"nDCG@100": "metric", "Gini@100": "metric", "MSI@100": "number"}
    paper_units = {f"Paper's {title}": unit for title, unit in units.items()}
    columns = {"Row": "text", "Model": "text", "Outperforms": "text"}
    table = report.add_table("paper", columns | units | paper_units)
    letters = dict(zip(PAPER_RESULTS, ascii_lowercase, strict=False))
    for result in comparison["results"]:
        spec = result["model"]
        worse_rows = sorted(
            letters[test["b"] if test["a"] == spec else test["a"]]
            for test in comparison["tests"]
            if test["winner"] == spec and test["metric"] == "ndcg@100"
        )
        values = [result["metrics"][metric] for metric in PAPER_METRICS]
        labels = letters[spec], f"`{spec}`", ", ".join(worse_rows)
        table.add_row(*labels, *values, *PAPER_RESULTS[spec])


def benchmark_paper_preset_at_scale(report):
    path, table = ensure_synthetic_csv("20m"), report.add_table("cost", COST_COLUMNS)
    columns = {"Engine": "text", "Model": "text", "Fit time": "seconds", "Scoring time": "seconds"}
    model_table = report.add_table("models", columns)
    for engine, max_minutes in (("exact", 20), ("gensim", 45)):
        comparison = _add_compare_run(table, path, f"--preset paper --engine {engine}", max_minutes)
        for result in comparison["results"]:
            durations = result["fit_seconds"], result["score_seconds"]
            model_table.add_row(engine, f"`{result['model']}`", *durations)
