"""The cost of list rules, of scoring given pairs, and of the preview page, on Gowalla."""

from functools import partial

import numpy as np
import pandas as pd

import prefs_recs as pr
from benchmarks.datasets import get_cache_path, load_dataset
from benchmarks.measurement import Measurement, measure_cli, measure_cpu_seconds, run_interleaved

SPECS = ("wrmf:epochs=3", "prefs2vec", "rp3beta")  # Only the first uses the tiled top-k.
PAIR_COUNT = 1_000_000
CATEGORY_COUNT = 50
MAX_SLOWDOWN = 1.5
MAX_SCORING_SECONDS = 2


def benchmark_lists(report):
    data, model_path = load_dataset("Gowalla"), get_cache_path("lists.prefs")
    factor_model = pr.make_model(SPECS[0]).fit(data)
    _measure_pair_scoring(report, factor_model)
    items = _make_item_table(factor_model)
    columns = {"Model": "text", "Capped column": "text", "No rules": "seconds"}
    rule_table = report.add_table("rules", columns | {"With rules": "seconds", "Ratio": "ratio"})
    columns = {"Model": "text", "Time": "seconds", "Peak memory": "gigabytes"}
    preview_table = report.add_table("preview", columns)
    for spec in SPECS:
        model = pr.make_model(spec).fit(data, items=items)
        model.save(model_path)
        _measure_rules(rule_table, spec, model, model_path)
        preview = partial(measure_cli, "preview", model_path, "-o", get_cache_path("preview.html"))
        (run,) = run_interleaved(preview, repeats=3)
        preview_table.add_row(f"`{spec}`", run.seconds, run.peak_gb)


def _measure_rules(table, spec, model, model_path):
    """Time `recommend --all` with and without a cap, a filter and a million excluded pairs.

    The excluded pairs are each user's best items. Values of `random` are random. Values of
    `cluster` follow the model, so that most of a user's best items share one.
    """
    pairs_path, output_path = get_cache_path("excluded-pairs.csv"), get_cache_path("lists.csv")
    model.recommend(n=1 + PAIR_COUNT // model.data.n_users).to_csv(pairs_path, index=False)
    command = partial(_measure_cli_cpu_time, "recommend", model_path, "--all", "-o", output_path)
    rules = ("--where", "price<80", "--exclude-pairs", pairs_path, "--max-per")
    columns = ("random", "cluster")
    variants = (partial(command, *rules, f"{column}=2") for column in columns)
    baseline, *runs = run_interleaved(command, *variants, repeats=3)
    for column, run in zip(columns, runs, strict=True):
        ratio = run.seconds / baseline.seconds
        table.add_row(f"`{spec}`", f"`{column}`", baseline.seconds, run.seconds, ratio)
        table.check("Ratio", at_most=MAX_SLOWDOWN)


def _measure_pair_scoring(report, model):
    """Time `score_pairs` and `recommend(candidates=)` for a million random pairs."""
    id_maps, rng = {"user": model.data.users, "item": model.data.items}, np.random.default_rng(0)
    pairs = pd.DataFrame({name: rng.choice(ids.ids, PAIR_COUNT) for name, ids in id_maps.items()})
    table = report.add_table("pairs", {"Call": "text", "CPU time": "seconds"})
    for name, call in (
        ("score_pairs(pairs)", partial(model.score_pairs, pairs)),
        ("recommend(candidates=pairs)", partial(model.recommend, candidates=pairs)),
    ):
        table.add_row(f"`{name}`", measure_cpu_seconds(call))
        table.check("CPU time", at_most=MAX_SCORING_SECONDS)


def _make_item_table(model):
    data, vectors, rng = model.data, model.vectors("item"), np.random.default_rng(0)
    centres = vectors[rng.choice(data.n_items, CATEGORY_COUNT, replace=False)]
    centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    return pd.DataFrame(
        {
            "item": data.items.ids,
            "random": rng.integers(CATEGORY_COUNT, size=data.n_items),
            "cluster": (vectors @ centres.T).argmax(axis=1),
            "price": rng.integers(10_000, size=data.n_items) / 100,
        }
    )


def _measure_cli_cpu_time(*arguments):
    """Measure a `prefs` command by its CPU time, which other processes hardly affect."""
    return Measurement(measure_cpu_seconds(partial(measure_cli, *arguments)), peak_gb=np.nan)
