"""Compute the metrics of one fitted model, or of precomputed recommendations."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from prefs_recs.evaluation.ground_truth import GroundTruth
from prefs_recs.evaluation.metrics import (
    CATALOGUE_METRICS,
    PER_USER_METRICS,
    RATING_METRICS,
    Metric,
    has_rating_metric,
    select_ranking_metrics,
)
from prefs_recs.evaluation.relevance import RelevanceLabels
from prefs_recs.evaluation.result import POPULARITY_GROUPS, Evaluation
from prefs_recs.inference.query import DEFAULT_LIST_LENGTH
from prefs_recs.inference.recommend import build_list_columns
from prefs_recs.inference.result_batch import ResultBatch
from prefs_recs.inference.scorer import Scorer, ScoringModel


def require_metric_support(model: ScoringModel, metrics: list[Metric]) -> None:
    """Raise a `PrefsError` if `metrics` need rating predictions and `model` has none."""
    if has_rating_metric(metrics) and not model.supports("predict_ratings"):
        model.predict_ratings(np.empty(0), np.empty(0))  # the base method raises the error


def evaluate_model(scorer: Scorer, truth: GroundTruth, metrics: list[Metric]) -> Evaluation:
    """Evaluate `scorer`. With cold-start scoring, also evaluate known and new items separately."""
    model = scorer.model
    scorer = disable_default_trend(scorer, truth)
    require_metric_support(model, metrics)
    start_time = time.perf_counter()
    accumulator = MetricAccumulator(truth, metrics)
    if accumulator.list_length:
        batches = truth.rank_items(scorer, accumulator.list_length)
        accumulator.add_lists(ranked.indices for ranked in batches)
    if has_rating_metric(metrics):
        accumulator.add_predictions(model.predict_ratings(truth.pairs.users, truth.pairs.items))
    result = accumulator.build_evaluation(model.spec)
    result.score_seconds = time.perf_counter() - start_time
    result.learning_curve = model.learning_curve()
    if scorer.cold_start and (ranking_metrics := select_ranking_metrics(metrics)):
        for name, partition in truth.partition_by_item_status().items():
            result.notes[name] = evaluate_model(scorer, partition, ranking_metrics).metrics
    return result


def iter_evaluated_lists(
    scorer: Scorer, truth: GroundTruth, metrics: list[Metric]
) -> Iterator[pd.DataFrame]:
    """Iterate over batches of the recommendations that `evaluate_model` evaluates."""
    train, offset = truth.train, 0
    list_length = min(max(metric.k for metric in metrics) or DEFAULT_LIST_LENGTH, truth.n_items)
    for ranked in truth.rank_items(disable_default_trend(scorer, truth), list_length):
        users = truth.users[offset : offset + len(ranked.indices)]
        columns = build_list_columns(ranked, truth.list_ids.ids[users], train)
        offset += len(users)
        yield ResultBatch(columns).to_frame()


def disable_default_trend(scorer: Scorer, truth: GroundTruth) -> Scorer:
    """Remove a trend that the user did not request, unless the test set follows in time."""
    if scorer.trend and not scorer.is_trend_requested and not truth.is_time_split:
        return replace(scorer, trend=None)
    return scorer


class _PerUserValues:
    """Collects the per-user values of ranking metrics for one set of labels."""

    def __init__(self, labels: RelevanceLabels, metrics: list[Metric]) -> None:
        self.labels, self._metrics = labels, metrics
        self._batches: dict[str, list[np.ndarray]] = defaultdict(list)

    def add_lists(self, users: np.ndarray, items: np.ndarray, k: int) -> np.ndarray:
        """Score the lists of `users`, who must have a relevant item. Return the mask of hits."""
        labels = self.labels
        relevance = labels.compute_relevance(users, items, k)
        for metric in self._metrics:
            top_items = items[:, : metric.k]
            if metric.function is not None:
                item_ids = labels.train.candidate_items
                lists = (item_ids[row[row >= 0]].tolist() for row in top_items)
                values = np.fromiter(
                    map(metric.call_function, lists, labels.iter_relevant_ids(users)), float
                )
            elif metric.kind == "revenue":
                values = labels.compute_revenues(users, top_items)
            else:
                values = PER_USER_METRICS[metric.kind](relevance.truncate(metric.k))
            self._batches[str(metric)].append(values)
        return relevance.hits

    def get_columns(self) -> dict[str, np.ndarray]:
        return {name: np.concatenate(arrays) for name, arrays in self._batches.items()}


class MetricAccumulator:
    """Computes metrics from recommendations and rating predictions, and builds an `Evaluation`."""

    def __init__(self, truth: GroundTruth, metrics: list[Metric]) -> None:
        truth.require_scorable(metrics)
        self._truth, self._metrics = truth, metrics
        self._max_cutoff = max(metric.k for metric in metrics)
        self.list_length = min(self._max_cutoff, truth.n_items)
        self._values: dict[str, float] = {}
        self._notes: dict[str, Any] = dict(truth.notes)
        self._per_user_frames: list[pd.DataFrame] = []  # indexed by user index
        self._popularity_counts: dict[str, np.ndarray] = {}

    def add_lists(self, batches: Iterable[np.ndarray]) -> None:
        """Compute the ranking metrics, also for the test items with and without history.

        Args:
            batches: Arrays of item indices, padded with -1, whose rows follow `truth.users`.
        """
        truth = self._truth
        metrics = select_ranking_metrics(self._metrics)
        user_metrics = [metric for metric in metrics if metric.kind not in CATALOGUE_METRICS]
        accuracy_metrics = [metric for metric in user_metrics if metric.kind != "msi"]
        per_user = _PerUserValues(truth, user_metrics)
        subsets = {
            name: _PerUserValues(labels, accuracy_metrics)
            for name, labels in truth.partition_by_history().items()
        }
        # The extra last element counts the padding index -1.
        recommendation_counts = {
            metric: np.zeros(truth.n_items + 1, dtype=int)
            for metric in metrics
            if metric.kind in CATALOGUE_METRICS
        }
        hit_users, hit_items = [], []
        offset = 0
        for items in batches:
            users = truth.users[offset : offset + len(items)]
            offset += len(items)
            hits = per_user.add_lists(users, items, self._max_cutoff)
            for subset in subsets.values():
                if (has_pairs := subset.labels.relevant_counts[users] > 0).any():
                    subset.add_lists(users[has_pairs], items[has_pairs], self._max_cutoff)
            for metric, counts in recommendation_counts.items():
                np.add.at(counts, items[:, : metric.k].ravel(), 1)
            rows, ranks = hits[:, : metrics[0].k].nonzero()
            hit_users.append(users[rows])
            hit_items.append(items[rows, ranks])

        columns = per_user.get_columns()
        self._per_user_frames.append(pd.DataFrame(columns, index=truth.users))
        self._values |= _compute_means(columns)
        for metric, counts in recommendation_counts.items():
            self._values[str(metric)] = CATALOGUE_METRICS[metric.kind](counts[:-1])
        for name, subset in subsets.items():
            self._notes[f"{name}_pairs"] = len(subset.labels.relevant_pairs.users)
            if means := _compute_means(subset.get_columns()):
                self._notes[name] = means
        self._popularity_counts = _count_by_popularity_group(
            truth, np.concatenate(hit_users), np.concatenate(hit_items)
        )

    def add_predictions(self, predictions: np.ndarray) -> None:
        """Compute the rating metrics as means over the test ratings of training users.

        Args:
            predictions: One prediction for each of `truth.pairs`.
        """
        pairs = self._truth.pairs
        is_known_user = pairs.users >= 0
        users = pairs.users[is_known_user]
        errors = (np.asarray(predictions, dtype=float) - pairs.ratings)[is_known_user]
        rating_counts = np.bincount(users)
        evaluated_users = np.flatnonzero(rating_counts)
        columns = {}
        for metric in self._metrics:
            if metric.is_rating_metric:
                losses = RATING_METRICS[metric.kind](errors)
                self._values[str(metric)] = float(metric.finalise_mean(losses.mean()))
                loss_sums = np.bincount(users, weights=losses)
                mean_losses = loss_sums[evaluated_users] / rating_counts[evaluated_users]
                columns[str(metric)] = metric.finalise_mean(mean_losses)
        self._per_user_frames.append(pd.DataFrame(columns, index=evaluated_users))

    def build_evaluation(self, label: str) -> Evaluation:
        """Build the `Evaluation` of the model named `label`."""
        truth, test_users = self._truth, self._truth.pairs.users
        per_user = pd.concat(self._per_user_frames, axis=1)
        users = per_user.index.to_numpy()
        per_user.index = pd.Index(truth.user_ids[users], name="user")
        columns = {
            "training": truth.profile_lengths,
            "test": np.bincount(test_users[test_users >= 0], minlength=truth.n_users),
            **self._popularity_counts,
        }
        counts = pd.DataFrame({name: columns[name][users] for name in columns}, per_user.index)
        if "cases" in truth.notes:
            # The cases of a session are not independent, so the session is the sampling unit.
            per_user = per_user.groupby("user", sort=False).mean()
            counts = counts.assign(cases=1).groupby("user", sort=False).sum()
            counts["training"] /= counts["cases"]
        metrics = {str(metric): self._values[str(metric)] for metric in self._metrics}
        return Evaluation(label, metrics, per_user, notes=self._notes, user_counts=counts)


def _compute_means(columns: dict[str, np.ndarray]) -> dict[str, float]:
    return {name: float(values.mean()) for name, values in columns.items()}


def _count_by_popularity_group(
    truth: GroundTruth, hit_users: np.ndarray, hit_items: np.ndarray
) -> dict[str, np.ndarray]:
    """Count each user's hits and relevant test items in each popularity group."""
    group_count = len(POPULARITY_GROUPS)
    order = np.argsort(-truth.item_popularity, kind="stable")
    sorted_popularity = truth.item_popularity[order]
    preceding_ratings = np.cumsum(sorted_popularity) - sorted_popularity
    item_groups = np.empty_like(order)
    item_groups[order] = np.minimum(
        preceding_ratings * group_count // max(len(truth.train), 1), group_count - 1
    )
    relevant = truth.relevant_pairs.take(truth.relevant_pairs.items >= 0)
    pairs = {"hits": (hit_users, hit_items), "relevant": (relevant.users, relevant.items)}
    return {
        f"{kind} {group}": np.bincount(
            users[item_groups[items] == group_index], minlength=truth.n_users
        )
        for kind, (users, items) in pairs.items()
        for group_index, group in enumerate(POPULARITY_GROUPS)
    }
