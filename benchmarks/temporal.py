"""Accuracy on time-based splits: trends, repeat purchases and wrong dates."""

from copy import deepcopy
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

import prefs_recs as pr
from benchmarks.datasets import DAY, SPLIT_SEEDS, load_dataset, read_retail_lines, split_last_days
from benchmarks.measurement import run_interleaved
from benchmarks.trials import (
    EXACT_PRIN,
    average_over_seeds,
    check_prefs2vec_against_wsr,
    compare_models,
    compute_metric,
    measure_fit,
)

RETAIL_BASELINES = ["popularity", "trending", "repeat", "wsr", "ease", "wrmf"]
RETAIL_SPECS = [*RETAIL_BASELINES, "prefs2vec", "prin", EXACT_PRIN, "nextitem", "auto"]
RETAIL_COLUMNS = {False: "Items new to the customer", True: "Repeats included"}  # by include_seen
MIN_RETAIL_NDCGS = {
    False: {"prefs2vec": 0.135, "prin": 0.145, EXACT_PRIN: 0.145, "auto": 0.16},
    True: {EXACT_PRIN: 0.372, "auto": 0.372},
}
WRONG_DATE_FRACTION = 0.0005
MAX_WRONG_DATE_EFFECT = 0.03  # the relative change in nDCG@10


def benchmark_trend(report):
    _compare_on_online_retail(report)
    _compare_on_movietweetings(report)
    _measure_trend_overhead(report)


def _compute_user_ndcgs(spec, train, test, seed):
    """Return each user's nDCG@10, with one column per value of `include_seen`."""
    if spec == "auto":  # It selects its model for the protocol, so it needs a fit for each.
        options = {"test": test, "metrics": ["ndcg@10"], "seed": seed, "resume": False}

        def evaluate_protocol(include_seen):
            return pr.compare([spec], train, include_seen=include_seen, **options).results[0]

    else:
        model = pr.make_model(spec, seed=seed).fit(train)
        evaluate_protocol = partial(pr.evaluate, model, test, ["ndcg@10"])
    results = {value: evaluate_protocol(include_seen=value) for value in RETAIL_COLUMNS}
    return pd.DataFrame({value: result.per_user["ndcg@10"] for value, result in results.items()})


def _compare_on_online_retail(report):
    split = split_last_days(load_dataset("Online Retail"), 30)
    columns = dict.fromkeys(RETAIL_COLUMNS.values(), "metric")
    table = report.add_table("retail", {"Model": "text"} | columns)
    user_ndcgs = {}
    for spec in RETAIL_SPECS:
        user_ndcgs[spec] = average_over_seeds(partial(_compute_user_ndcgs, spec, *split))
        table.add_row(f"`{spec}`", *user_ndcgs[spec].mean())
        for include_seen, title in RETAIL_COLUMNS.items():
            table.check(title, at_least=MIN_RETAIL_NDCGS[include_seen].get(spec))
    for include_seen, title in RETAIL_COLUMNS.items():
        means = {spec: frame[include_seen].mean() for spec, frame in user_ndcgs.items()}
        check_prefs2vec_against_wsr(report, f"Online Retail, {title}", means)
    columns = {"Model": "text", "Difference from `repeat`": "difference", "p-value": "scientific"}
    table = report.add_table("against-repeat", columns)
    for spec in RETAIL_SPECS[RETAIL_SPECS.index("repeat") + 1 :]:
        differences = (user_ndcgs[spec][True] - user_ndcgs["repeat"][True]).dropna()
        table.add_row(f"`{spec}`", differences.mean(), stats.ttest_1samp(differences, 0).pvalue)


def _compare_on_movietweetings(report):
    suffix = ":half_life=auto"
    specs = ["popularity", "trending"]
    specs += [name + suffix for name in ("wsr", "ease", "prefs2vec", "prin")]
    specs += [f"{EXACT_PRIN},half_life=auto"]
    compare = partial(compare_models, specs, load_dataset("MovieTweetings"), ["ndcg@10"])
    means = average_over_seeds(partial(compare, split="time", test_size=0.1, gain="binary"))
    ndcgs = means["ndcg@10"]
    table = report.add_table("movietweetings", {"Model": "text", "nDCG@10": "metric"})
    for spec, ndcg in ndcgs.items():
        table.add_row(f"`{spec}`", ndcg)
        if spec.startswith("prin"):
            table.check("nDCG@10", at_least=0.135)
            table.check("nDCG@10", at_least=ndcgs["trending"])
    check_prefs2vec_against_wsr(report, "MovieTweetings", ndcgs, suffix)


def _measure_trend_overhead(report):
    data = load_dataset("Online Retail")
    columns = {"Model": "text", "Fit without the trend": "seconds", "Added": "seconds"}
    table = report.add_table("overhead", columns)
    for spec in ("ease", "wsr", "wrmf", "prefs2vec", "prin", EXACT_PRIN, "nextitem"):
        fits = (partial(measure_fit, spec, data, half_life=value) for value in ("none", "auto"))
        without_trend, with_trend = run_interleaved(*fits, repeats=3)
        overhead = with_trend.seconds - without_trend.seconds
        table.add_row(f"`{spec}`", without_trend.seconds, overhead)
        table.check("Added", at_most=max(5, without_trend.seconds / 2))


def benchmark_wrong_dates(report):
    """Move 0.05% of the training rows to wrong dates, in a fit and in an update of 7 days."""
    events = read_retail_lines().dropna(subset="CustomerID")
    times = events["InvoiceDate"]
    cut = times.max() - 30 * DAY
    train, test = events[times < cut], pr.load(events[times >= cut])
    is_recent = train["InvoiceDate"] >= cut - 7 * DAY
    row_count = round(WRONG_DATE_FRACTION * len(train))
    initial_model = pr.Prefs2Vec(seed=SPLIT_SEEDS[0]).fit(train[~is_recent])

    def compute_ndcgs(wrong_values):
        """Return the nDCG@10 after a fit and after an update."""
        refitted = pr.Prefs2Vec(seed=SPLIT_SEEDS[0])
        refitted.fit(_set_random_rows(train, row_count, wrong_values))
        updated = deepcopy(initial_model)
        updated.update(_set_random_rows(train[is_recent], row_count, wrong_values))
        return np.array([compute_metric(model, test, "ndcg@10") for model in (refitted, updated)])

    rare_item = train["StockCode"].value_counts().index[-1]
    delays = pd.to_timedelta(np.random.default_rng(0).integers(60 * 24, size=row_count), "h")
    cases = {
        "None, in a second run": {},
        "In 2099": {"InvoiceDate": pd.Timestamp("2099-01-01")},
        "Spread over the next 60 days": {"InvoiceDate": cut + delays},
        "30 days ahead": {"InvoiceDate": cut + 30 * DAY},
        "In 1980": {"InvoiceDate": pd.Timestamp("1980-01-01")},
        "30 days ahead, on one rare item": {"InvoiceDate": cut + 30 * DAY, "StockCode": rare_item},
        "One day ahead, on one rare item": {"InvoiceDate": cut + DAY, "StockCode": rare_item},
    }
    baseline_ndcgs = compute_ndcgs({})
    columns = {"After a fit": "change", "After an update": "change"}
    table = report.add_table("changes", {"Wrong dates": "text"} | columns)
    for name, wrong_values in cases.items():
        table.add_row(name, *compute_ndcgs(wrong_values) / baseline_ndcgs - 1)
        for title in columns:
            table.check(title, at_least=-MAX_WRONG_DATE_EFFECT, at_most=MAX_WRONG_DATE_EFFECT)


def _set_random_rows(events, row_count, values_by_column):
    rows, events = events.sample(row_count, random_state=0).index, events.copy()
    for column, values in values_by_column.items():
        events.loc[rows, column] = values
    return events
