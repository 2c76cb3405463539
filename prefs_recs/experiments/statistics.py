"""Fold aggregation, confidence intervals and significance tests, with the user as sampling unit."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from prefs_recs.evaluation.metrics import Metric
from prefs_recs.evaluation.result import Evaluation

DEFAULT_ALPHA = 0.01
RESAMPLE_COUNT = 1000
DIFFERENCE_DECIMALS = 10
_RESAMPLES_PER_BATCH = 20
_PAIR_COUNT_NOTES = (
    *("test_pairs", "repeat_pairs", "new_item_pairs", "overlapping_pairs", "blocked_pairs"),
    *("with_history_pairs", "without_history_pairs", "cases"),
)
_SUBSET_NOTES = ("known_items", "new_items", "with_history", "without_history")


class PairedTest(NamedTuple):
    """A significance test between two models. `a`, `b` and `winner` are indices of results."""

    a: int
    b: int
    metric: str
    p: float
    p_adjusted: float
    winner: int | None


class RatioTerms(NamedTuple):
    """The per-user terms of a statistic that equals sum(numerators) / sum(denominators)."""

    numerators: pd.Series
    denominators: pd.Series


def get_ratio_terms(result: Evaluation, metric: Metric) -> RatioTerms:
    """Return the terms whose ratio gives `metric`, before `Metric.finalise_mean`.

    A user has weight 1 in a ranking metric, and their number of test ratings in a rating metric.
    A session has the weight of its prefix cases. A user with no value has weight 0.
    """
    values = result.per_user[str(metric)]
    weights = values.notna().astype(int)
    if metric.is_rating_metric:
        weights = weights * result.user_counts["test"]
    elif "cases" in result.user_counts:
        weights = weights * result.user_counts["cases"]
    if metric.kind == "rmse":
        values = values**2
    return RatioTerms(values.fillna(0) * weights, weights)


def aggregate_folds(folds: Sequence[Evaluation], metrics: list[Metric]) -> Evaluation:
    """Combine the folds into one value per user, so that no user counts twice in a test."""
    first_fold = folds[0]
    if len(folds) == 1:
        return first_fold
    values, per_user = {}, {}
    for metric in metrics:
        name = str(metric)
        if name not in first_fold.per_user:
            values[name] = float(np.mean([fold.metrics[name] for fold in folds]))
            continue
        fold_terms = [get_ratio_terms(fold, metric) for fold in folds]
        totals = pd.concat([terms.numerators for terms in fold_terms]).groupby("user").sum()
        weights = pd.concat([terms.denominators for terms in fold_terms]).groupby("user").sum()
        user_means = totals / weights
        per_user[name] = metric.finalise_mean(user_means)
        is_weighted = metric.is_rating_metric or "cases" in first_fold.user_counts
        mean = totals.sum() / weights.sum() if is_weighted else user_means.mean()
        values[name] = float(metric.finalise_mean(mean))
    aggregations = dict.fromkeys(first_fold.user_counts, "sum") | {"training": "mean"}
    user_counts = pd.concat([fold.user_counts for fold in folds]).groupby("user").agg(aggregations)
    without_trend = None
    if any(fold.without_trend for fold in folds):
        without_trend = aggregate_folds([fold.without_trend or fold for fold in folds], metrics)
    return Evaluation(
        first_fold.model,
        values,
        pd.DataFrame(per_user, user_counts.index),
        fit_seconds=float(np.mean([fold.fit_seconds or 0 for fold in folds])),
        score_seconds=float(np.mean([fold.score_seconds for fold in folds])),
        notes=_aggregate_notes(folds),
        user_counts=user_counts,
        learning_curve=first_fold.learning_curve,
        without_trend=without_trend,
    )


def _aggregate_notes(folds: Sequence[Evaluation]) -> dict[str, Any]:
    """Sum the pair counts, and average the metrics of each subset of the test set."""
    notes = dict(folds[0].notes)
    for key in notes.keys() & _PAIR_COUNT_NOTES:
        notes[key] = sum(fold.notes.get(key, 0) for fold in folds)
    for key in _SUBSET_NOTES:
        if fold_metrics := [fold.notes[key] for fold in folds if key in fold.notes]:
            notes[key] = pd.DataFrame(fold_metrics).mean().to_dict()
    for key in ("chosen_params", "resolved"):
        notes[f"{key}_per_fit"] = [
            params for fold in folds for params in list_fit_params(fold, key)
        ]
    return notes | {"folds": len(folds)}


def list_fit_params(result: Evaluation, key: str) -> list[dict[str, Any]]:
    """Return the note `key`, "chosen_params" or "resolved", of each fit behind `result`."""
    return list(result.notes.get(f"{key}_per_fit", [result.notes.get(key, {})]))


def aggregate_seeds(runs: Sequence[Evaluation], metrics: list[Metric]) -> Evaluation:
    """Combine runs with different seeds like folds, but keep the first run's counts."""
    if len(runs) == 1:
        return runs[0]
    result = aggregate_folds(runs, metrics)
    del result.notes["folds"]
    first_notes = runs[0].notes
    result.notes |= {
        key: first_notes[key] for key in (*_PAIR_COUNT_NOTES, "folds") if key in first_notes
    }
    run_metrics = [run.metrics for run in runs]
    result.notes |= {"runs": run_metrics, "spread": pd.DataFrame(run_metrics).std().to_dict()}
    return result


def add_confidence_intervals(
    results: Sequence[Evaluation], metrics: list[Metric], seed: int
) -> None:
    """Set each result's `notes["intervals"]` to the [low, high] bounds of its per-user metrics."""
    for result in results:
        result.notes["intervals"] = {}
    pairs = [
        (result, metric)
        for result in results
        for metric in metrics
        if str(metric) in result.per_user
    ]
    intervals = bootstrap_ratios([get_ratio_terms(*pair) for pair in pairs], seed)
    for (result, metric), interval in zip(pairs, intervals, strict=True):
        result.notes["intervals"][str(metric)] = metric.finalise_mean(interval).tolist()


def bootstrap_ratios(ratios: Sequence[RatioTerms], seed: int) -> np.ndarray:
    """Return 95% percentile intervals of shape (len(ratios), 2), all from the same resamples."""
    if not ratios:
        return np.empty((0, 2))
    numerators, denominators = zip(*ratios, strict=True)
    terms = pd.concat([*numerators, *denominators], axis=1).fillna(0).to_numpy(dtype=float)
    user_count = len(terms)
    rng = np.random.default_rng(seed)
    batches = []
    for _ in range(RESAMPLE_COUNT // _RESAMPLES_PER_BATCH):
        # With a resample expressed as a count per user, one matrix product gives all its sums.
        sample_counts = [
            np.bincount(rng.integers(user_count, size=user_count), minlength=user_count)
            for _ in range(_RESAMPLES_PER_BATCH)
        ]
        batches.append(np.array(sample_counts, dtype=float) @ terms)
    numerator_sums, denominator_sums = np.hsplit(np.concatenate(batches), 2)
    with np.errstate(invalid="ignore"):  # a resample may contain no user of a small group
        estimates = numerator_sums / denominator_sums
    return np.nanquantile(estimates, [0.025, 0.975], axis=0).T


def apply_holm_correction(p_values: Sequence[float]) -> np.ndarray:
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)


def run_paired_tests(
    results: dict[int, Evaluation], metric: Metric, alpha: float
) -> list[PairedTest]:
    """Test every pair of results with a two-sided Wilcoxon test, and apply Holm's correction."""
    name = str(metric)
    indices = [index for index, result in results.items() if name in result.per_user]
    pairs = list(combinations(indices, 2))
    outcomes = [_run_wilcoxon_test(results, a, b, metric) for a, b in pairs]
    adjusted_p_values = apply_holm_correction([p_value for p_value, _ in outcomes]).tolist()
    return [
        PairedTest(a, b, name, p, p_adjusted, better if p_adjusted < alpha else None)
        for (a, b), (p, better), p_adjusted in zip(pairs, outcomes, adjusted_p_values, strict=True)
    ]


def _run_wilcoxon_test(
    results: dict[int, Evaluation], a: int, b: int, metric: Metric
) -> tuple[float, int | None]:
    """Return the p-value, and the index of the better result if there is one."""
    from scipy import stats  # slow to import

    name = str(metric)
    differences = (results[a].per_user[name] - results[b].per_user[name]).dropna().to_numpy()
    # Rounding makes 0.3 - 0.2 tie with 0.1. Zeros must be dropped before SciPy selects its method.
    differences = differences.round(DIFFERENCE_DECIMALS)
    differences = differences[differences != 0]
    if not len(differences):
        return 1.0, None
    p_value = float(stats.wilcoxon(differences).pvalue)
    rank_sign = np.sign(stats.rankdata(np.abs(differences)) @ np.sign(differences))
    mean_sign = np.sign(results[a].metrics[name] - results[b].metrics[name])
    # The test compares ranks and the table shows means, so a winner requires both to agree.
    if rank_sign != mean_sign:
        return p_value, None
    higher, lower = (a, b) if mean_sign > 0 else (b, a)
    return p_value, lower if metric.lower_is_better else higher
