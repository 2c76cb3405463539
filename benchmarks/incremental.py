"""Incremental updates compared with full refits."""

from functools import partial

import numpy as np
import pandas as pd

import prefs_recs as pr
from benchmarks.datasets import DAY, SPLIT_SEEDS, load_dataset, read_retail_lines
from benchmarks.measurement import measure_call
from benchmarks.trials import EXACT_PRIN, compute_metric, measure_fit, run_trial

UPDATE_SPECS = ["prefs2vec", "prin", EXACT_PRIN, "nextitem"]


def benchmark_updates(report):
    _compare_daily_updates(report)
    _compare_rating_updates(report)


def _compare_daily_updates(report):
    """Fit on Online Retail without its last 60 days, update daily for 30, and test on the rest."""
    events = read_retail_lines().dropna(subset="CustomerID")
    times = events["InvoiceDate"]
    test_start = times.max() - 30 * DAY
    update_start = test_start - 30 * DAY
    daily_events = [
        events[times.between(day_start, day_start + DAY, inclusive="left")]
        for day_start in pd.date_range(update_start, periods=30, freq=DAY)
    ]
    initial_train = pr.load(events[times < update_start])
    full_train = pr.load(events[times < test_start])
    test = pr.load(events[times.between(test_start, test_start + 30 * DAY)])

    def compute_ndcgs(model):
        """Return the nDCG@10 of all users, and of the users that an update added."""
        per_user = pr.evaluate(model, test, ["ndcg@10"]).per_user["ndcg@10"]
        is_new_user = initial_train.users.get_indices(per_user.index) < 0
        return per_user.mean(), per_user[is_new_user].mean()

    def evaluate_seed(spec, seed):
        """Return both nDCGs and the time, for a refit and for the updated model."""
        refit = measure_fit(spec, full_train, seed=seed)
        model = pr.make_model(spec, seed=seed).fit(initial_train)
        durations = [
            measure_call(partial(model.update, day)).seconds for day in daily_events if len(day)
        ]
        return [
            (*compute_ndcgs(refit.result), refit.seconds),
            (*compute_ndcgs(model), np.median(durations)),
        ]

    change_columns = {"Change, all users": "change", "Change, added users": "change"}
    columns = {"Model": "text", "nDCG@10, full fit": "metric"} | change_columns
    columns |= {"Full fit": "seconds", "Daily update": "seconds", "Time ratio": "ratio"}
    table = report.add_table("daily", columns)
    for spec in UPDATE_SPECS:
        refit, updated = np.mean([evaluate_seed(spec, seed) for seed in SPLIT_SEEDS], axis=0)
        *ndcg_ratios, time_ratio = updated / refit
        changes = np.subtract(ndcg_ratios, 1)
        table.add_row(f"`{spec}`", refit[0], *changes, refit[-1], updated[-1], time_ratio)
        for title in change_columns:
            table.check(title, at_least=-0.03)
        table.check("Time ratio", at_most=0.1)


def _compare_rating_updates(report):
    """Compare a refit of `nnmf` with an update that adds 10% of the ratings."""
    train, test = pr.split(load_dataset("MovieLens 1M"), 0.1, seed=SPLIT_SEEDS[0])
    events = train.to_frame()
    refit = run_trial("nnmf", train, test, ["rmse"])
    (refit_rmse,) = refit.values
    # The file is sorted by user, so its last 10% contains only new users.
    orderings = {"New users": events, "Random ratings": events.sample(frac=1, random_state=0)}
    update_start = -len(events) // 10
    columns = {"Update": "text", "RMSE, full fit": "metric", "RMSE, updated": "metric"}
    table = report.add_table("ratings", columns | {"Full fit": "seconds", "Update time": "seconds"})
    for name, ordered_events in orderings.items():
        model = pr.NNMF().fit(ordered_events[:update_start])
        update = measure_call(partial(model.update, ordered_events[update_start:]))
        rmse = compute_metric(model, test, "rmse")
        table.add_row(name, refit_rmse, rmse, refit.fit_seconds, update.seconds)
        table.check("RMSE, updated", at_most=refit_rmse + 0.005)
