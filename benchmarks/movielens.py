"""MovieLens 1M with the paper's protocol: our models, and both engines against the reference."""

from unittest.mock import patch

import pandas as pd
from gensim.models import Word2Vec

import prefs_recs as pr
from benchmarks.accuracy import ITEM_SIDE_SPECS
from benchmarks.datasets import load_dataset
from benchmarks.measurement import measure_call
from benchmarks.reference import evaluate_reference
from benchmarks.trials import EXACT_PRIN, average_over_seeds, compare_models, measure_fit

# Both were tuned on validation splits.
BEST_MOVIELENS_SPEC = "prin:engine=exact,dim=256,epochs=60,learning_rate=0.025"
FAST_MOVIELENS_SPEC = (
    "prin:engine=exact,dim=96,epochs=14,learning_rate=0.06,weight_decay=0.4,batch_size=200,"
    "input_speed=3,kept_weight=1,temperature=1,prior_power=1.1"
)
SPECS = ["wrmf", "prefs2vec", EXACT_PRIN, *ITEM_SIDE_SPECS]
SPECS += [BEST_MOVIELENS_SPEC, FAST_MOVIELENS_SPEC]
METRICS = ["ndcg@100", "gini@100", "msi@100"]
MODEL_NAMES = ("prefs2vec", "prin")
MIN_SPEEDUPS = {  # keyed by the suffix of the SPEC
    "": 5,
    ":engine=exact,dim=64,epochs=16,learning_rate=0.05,weight_decay=0.45": 50,
}


def _evaluate_split(seed):
    train, test = pr.split(load_dataset("MovieLens 1M"), seed=seed)
    engine_specs = [name + suffix for suffix in MIN_SPEEDUPS for name in MODEL_NAMES]
    specs = list(dict.fromkeys([*SPECS, *engine_specs]))
    results = compare_models(specs, train, METRICS, test=test, candidates="test-items", seed=seed)
    return pd.concat([results, evaluate_reference(train, test)])


def benchmark_movielens(report):
    means = average_over_seeds(_evaluate_split)
    columns = {"Model": "text", "nDCG@100": "metric", "Gini@100": "metric", "MSI@100": "number"}
    table = report.add_table("models", columns | {"Fit time": "seconds"})
    for spec in SPECS:
        table.add_row(f"`{spec}`", *means.loc[spec])
        if spec == "prefs2vec":
            table.check("nDCG@100", at_least=0.453)
        if spec in ("prefs2vec", FAST_MOVIELENS_SPEC):
            table.check("nDCG@100", at_least=means["ndcg@100"]["wrmf"])
        if spec == FAST_MOVIELENS_SPEC:
            table.check("Fit time", at_most=means["fit_seconds"]["wrmf"])
    _add_reference_table(report, means[["ndcg@100", "fit_seconds"]])
    _add_gensim_loop_table(report)


def _add_reference_table(report, means):
    columns = {"Model": "text", "nDCG@100": "metric", "Fit time": "seconds", "Speed-up": "number"}
    table = report.add_table("reference", columns)
    for name in MODEL_NAMES:
        reference_ndcg, reference_seconds = means.loc[f"reference {name}"]
        table.add_row(f"Reference for {name}", reference_ndcg, reference_seconds, None)
        for suffix, min_speedup in MIN_SPEEDUPS.items():
            ndcg, seconds = means.loc[name + suffix]
            table.add_row(f"`{name}{suffix}`", ndcg, seconds, reference_seconds / seconds)
            table.check("nDCG@100", at_least=reference_ndcg)
            table.check("Speed-up", at_least=min_speedup)


def _add_gensim_loop_table(report):
    train_epoch, epoch_durations = Word2Vec._train_epoch_corpusfile, []

    def measure_epoch(*arguments, **options):
        epoch = measure_call(lambda: train_epoch(*arguments, **options))
        epoch_durations.append(epoch.seconds)
        return epoch.result

    with patch.object(Word2Vec, "_train_epoch_corpusfile", measure_epoch):
        fit = measure_fit("prefs2vec", load_dataset("MovieLens 1M"))
    columns = {"Model": "text", "Fit time": "seconds", "In gensim's training loop": "fraction"}
    table = report.add_table("gensim-loop", columns)
    table.add_row("`prefs2vec`", fit.seconds, sum(epoch_durations) / fit.seconds)
    table.check("In gensim's training loop", at_least=0.9)
