"""Fit and evaluate models for the accuracy benchmarks."""

import sys
from functools import partial
from typing import NamedTuple

import pandas as pd

import prefs_recs as pr
from benchmarks.datasets import SPLIT_SEEDS
from benchmarks.measurement import measure_call

EXACT_PRIN = "prin:engine=exact"


class Trial(NamedTuple):
    model: pr.Recommender
    evaluation: pr.Evaluation
    fit_seconds: float
    evaluation_seconds: float

    @property
    def values(self):
        """The metrics, in the order that they were requested."""
        return list(self.evaluation.metrics.values())


def measure_fit(spec, train, **params):
    """Measure a fit. The result is the fitted model."""
    model = pr.make_model(spec, **params)
    if getattr(model, "engine", None) == "gensim":
        import gensim  # noqa: F401  (keeps the import time out of the fit time)
    return measure_call(partial(model.fit, train))


def evaluate_fit(fit, test, metrics, **options):
    """Return the `Trial` for a result of `measure_fit`."""
    evaluation = measure_call(partial(pr.evaluate, fit.result, test, metrics, **options))
    return Trial(fit.result, evaluation.result, fit.seconds, evaluation.seconds)


def run_trial(spec, train, test, metrics, **params):
    return evaluate_fit(measure_fit(spec, train, **params), test, metrics)


def compute_metric(model, test, metric, **options):
    return pr.evaluate(model, test, [metric], **options).metrics[metric]


def compare_models(specs, data, metrics, resume=False, **options):
    """Return `metrics` and "fit_seconds", indexed by spec. Equal networks are trained once."""
    comparison = pr.compare(specs, data, metrics=metrics, resume=resume, **options)
    for failure in comparison.failures:
        sys.exit(f"{failure.model} failed: {failure.traceback or failure.error}")
    return comparison.table[[*metrics, "fit_seconds"]].set_axis(specs)


def average_over_seeds(compute_frame):
    """Return the element-wise mean of the DataFrames `compute_frame(seed=seed)`."""
    frames = pd.concat([compute_frame(seed=seed) for seed in SPLIT_SEEDS])
    return frames.groupby(level=0, sort=False).mean()


def check_prefs2vec_against_wsr(report, name, values, spec_suffix=""):
    """Check that the default model is ahead of `wsr`. `values` has one metric, keyed by spec."""
    value, baseline = values[f"prefs2vec{spec_suffix}"], values[f"wsr{spec_suffix}"]
    report.check(f"{name}, `prefs2vec` against `wsr`", value, at_least=baseline)
