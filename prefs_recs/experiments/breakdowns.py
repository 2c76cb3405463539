"""Metrics broken down by user activity and by item popularity."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from prefs_recs.evaluation.metrics import Metric, select_ranking_metrics
from prefs_recs.evaluation.result import POPULARITY_GROUPS, Evaluation
from prefs_recs.experiments.statistics import RatioTerms, bootstrap_ratios, get_ratio_terms

ACTIVITY_GROUP_COUNT = 5
COLUMNS = ["model", "group", "metric", "value", "low", "high", "count", "label"]


class _GroupStatistic(NamedTuple):
    result: Evaluation
    group: str
    metric: Metric
    terms: RatioTerms
    sample_size: int


def compute_activity_breakdown(
    results: Sequence[Evaluation], metrics: list[Metric], seed: int
) -> pd.DataFrame:
    """Compute each metric per quintile of training profile length. Ties share a quintile."""
    statistics = []
    for result in results:
        lengths = result.user_counts["training"].round()
        quintiles = (lengths.rank(method="min") - 1) * ACTIVITY_GROUP_COUNT // len(lengths)
        for metric in metrics:
            if str(metric) not in result.per_user:
                continue
            numerators, denominators = get_ratio_terms(result, metric)
            for quintile, group_lengths in lengths.groupby(quintiles):
                is_in_group = quintiles == quintile
                terms = RatioTerms(
                    numerators.where(is_in_group, 0), denominators.where(is_in_group, 0)
                )
                group = f"{group_lengths.min():.0f}-{group_lengths.max():.0f}"
                user_count = int((terms.denominators > 0).sum())
                statistics.append(_GroupStatistic(result, group, metric, terms, user_count))
    return _build_table(statistics, seed)


def compute_popularity_breakdown(
    results: Sequence[Evaluation], metrics: list[Metric], seed: int
) -> pd.DataFrame:
    """Compute the recall of each popularity group, at the cutoff of the first ranking metric."""
    ranking_metrics = select_ranking_metrics(metrics)
    if not ranking_metrics:
        return _build_table([], seed)
    metric = Metric("found", ranking_metrics[0].k)
    statistics = []
    for result in results:
        counts = result.user_counts
        for group in POPULARITY_GROUPS:
            terms = RatioTerms(counts[f"hits {group}"], counts[f"relevant {group}"])
            relevant_count = int(terms.denominators.sum())
            statistics.append(_GroupStatistic(result, group, metric, terms, relevant_count))
    return _build_table(statistics, seed)


def _build_table(statistics: list[_GroupStatistic], seed: int) -> pd.DataFrame:
    statistics = [statistic for statistic in statistics if statistic.sample_size]
    intervals = bootstrap_ratios([statistic.terms for statistic in statistics], seed)
    rows = []
    for (result, group, metric, terms, count), interval in zip(statistics, intervals, strict=True):
        mean = terms.numerators.sum() / terms.denominators.sum()
        value, low, high = metric.finalise_mean(np.array([mean, *interval]))
        rows.append((result.model, group, str(metric), value, low, high, count, result.label))
    return pd.DataFrame(rows, columns=COLUMNS)
