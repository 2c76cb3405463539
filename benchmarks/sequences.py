"""Next-item prediction, for users' sequences and for sessions."""

import numpy as np

import prefs_recs as pr
from benchmarks.datasets import SPLIT_SEEDS, get_dataset_path, split_sequences
from benchmarks.trials import check_prefs2vec_against_wsr, run_trial

NEXT_ITEM_CASES = [  # name, directory, minimum (HR@10, nDCG@10) pairs, maximum fit seconds
    ("Beauty", "beauty", [(0.101, 0.061)], 120),
    ("MovieLens 1M", "ml-1m", [(0.315, 0.182), (0.329, 0.189)], 300),
]
SESSION_SAMPLE_STEP = 20
PUBLISHED_METRICS = {  # HR and nDCG at 10, or for Diginetica, HR and MRR at 20
    "Beauty": {"BSARec": (0.101, 0.061), "PCTM": (0.100, 0.0635)},
    "MovieLens 1M": {"SASRec with a softmax loss": (0.315, 0.182), "HSTU-large": (0.329, 0.189)},
    "Diginetica": {"SR-GNN": (0.507, 0.176), "GCE-GNN": (0.542, 0.190), "RESTC": (0.559, 0.197)},
}


def benchmark_next_item(report):
    columns = {"Data": "text", "Model": "text", "HR@10": "metric", "nDCG@10": "metric"}
    table = report.add_table("accuracy", columns | {"Fit time": "seconds"})
    for name, directory, targets, max_seconds in NEXT_ITEM_CASES:
        split, metrics = split_sequences(directory), ["hit@10", "ndcg@10"]
        trials = (run_trial("nextitem", *split, metrics, seed=seed) for seed in SPLIT_SEEDS)
        means = np.mean([(*trial.values, trial.fit_seconds) for trial in trials], axis=0)
        table.add_row(name, "`nextitem`", *means)
        for min_hit_rate, min_ndcg in targets:
            table.check("HR@10", at_least=min_hit_rate)
            table.check("nDCG@10", at_least=min_ndcg)
        table.check("Fit time", at_most=max_seconds)
        for model_name, values in PUBLISHED_METRICS[name].items():
            table.add_row(name, f"{model_name}, as published", *values, None)


def benchmark_sessions(report):
    train, test = (
        pr.load(get_dataset_path(f"diginetica/{name}.txt.gz"), format="sequences")
        for name in ("train", "test")
    )
    columns = {"Model": "text", "HR@20": "metric", "MRR@20": "metric"}
    columns |= {"Fit time": "seconds", "Evaluation time": "seconds"}
    table = report.add_table("accuracy", columns)

    def add_trial(table, spec, test):
        trial = run_trial(spec, train, test, ["hit@20", "mrr@20"], seed=SPLIT_SEEDS[0])
        table.add_row(f"`{spec}`", *trial.values, trial.fit_seconds, trial.evaluation_seconds)
        return trial.evaluation.metrics["mrr@20"]

    for spec in ("repeat", "rp3beta", "nextitem"):
        add_trial(table, spec, test)
    table.check("HR@20", at_least=0.535)
    table.check("MRR@20", at_least=0.187)
    for model_name, values in PUBLISHED_METRICS["Diginetica"].items():
        table.add_row(f"{model_name}, as published", *values, None, None)

    # `prefs2vec` solves an optimisation problem per prefix, which is too slow for all sessions.
    sample = test.select(test.get_pairs().users % SESSION_SAMPLE_STEP == 0)
    table = report.add_table("sample", columns)
    mrrs = {spec: add_trial(table, spec, sample) for spec in ("wsr", "prefs2vec")}
    check_prefs2vec_against_wsr(report, "Diginetica", mrrs)
