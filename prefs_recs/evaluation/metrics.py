"""Ranking, diversity, novelty and rating metrics, as defined in docs/evaluation.md."""

import inspect
import math
import numbers
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from prefs_recs.runtime.errors import PrefsError, require_choice
from prefs_recs.runtime.type_checks import TypeRule

type MetricFunction = Callable[[list[str], set[str]], float]
type MetricSpecs = Annotated[
    str | MetricFunction | Iterable[str | MetricFunction],
    TypeRule("names such as 'ndcg@10' or functions"),
]

DEFAULT_CUTOFF = 10
ACCURACY_METRICS = ("ndcg@10", "recall@10")
DEFAULT_METRICS = (*ACCURACY_METRICS, "gini@10", "msi@10")


@dataclass
class RelevanceBatch:
    """The relevance of the top-k recommendations for a batch of users.

    Each array has one row per user. The 2-D arrays have at most `k` columns, and padding is 0.
    """

    k: int
    gains: np.ndarray
    hits: np.ndarray  # True where the recommended item is relevant
    ideal_gains: np.ndarray  # the user's test gains in descending order
    relevant_counts: np.ndarray
    self_information: np.ndarray

    def truncate(self, k: int) -> "RelevanceBatch":
        """Return the batch for a smaller cut-off `k`."""
        return RelevanceBatch(
            k,
            gains=self.gains[:, :k],
            hits=self.hits[:, :k],
            ideal_gains=self.ideal_gains[:, :k],
            relevant_counts=self.relevant_counts,
            self_information=self.self_information[:, :k],
        )


def _compute_dcg(gains: np.ndarray) -> np.ndarray:
    ranks = np.arange(1, gains.shape[1] + 1)
    return gains.astype(float) @ (1 / np.log2(ranks + 1))


def compute_ndcg(batch: RelevanceBatch) -> np.ndarray:
    return _compute_dcg(batch.gains) / _compute_dcg(batch.ideal_gains)


def _compute_average_precision(batch: RelevanceBatch) -> np.ndarray:
    ranks = np.arange(1, batch.hits.shape[1] + 1)
    cumulative_hits = batch.hits.cumsum(axis=1, dtype=np.int32)
    # Precision is summed only at the ranks that are hits.
    return (cumulative_hits * batch.hits) @ (1 / ranks) / batch.relevant_counts


def _compute_reciprocal_rank(batch: RelevanceBatch) -> np.ndarray:
    first_hit_ranks = batch.hits.argmax(axis=1) + 1
    return np.where(batch.hits.any(axis=1), 1 / first_hit_ranks, 0.0)


def _compute_gini_complement(recommendation_counts: np.ndarray) -> float:
    """Return 1 minus the Gini index, so that a higher value means more diversity."""
    item_count, total = len(recommendation_counts), recommendation_counts.sum()
    if total == 0:
        return 0.0
    if item_count == 1:
        return 1.0
    sorted_fractions = np.sort(recommendation_counts) / total
    centred_ranks = 2 * np.arange(1, item_count + 1) - item_count - 1
    return float(1 - centred_ranks @ sorted_fractions / (item_count - 1))


# Each returns one value per user.
PER_USER_METRICS: dict[str, Callable[[RelevanceBatch], np.ndarray]] = {
    "ndcg": compute_ndcg,
    "precision": lambda batch: batch.hits.sum(axis=1) / batch.k,
    "recall": lambda batch: batch.hits.sum(axis=1) / batch.relevant_counts,
    "map": _compute_average_precision,
    "mrr": _compute_reciprocal_rank,
    "hit": lambda batch: batch.hits.any(axis=1).astype(float),
    "msi": lambda batch: batch.self_information.sum(axis=1),
}
# Each takes the number of times that each item was recommended.
CATALOGUE_METRICS: dict[str, Callable[[np.ndarray], float]] = {
    "gini": _compute_gini_complement,
    "coverage": lambda recommendation_counts: float((recommendation_counts > 0).mean()),
}
# Each maps prediction errors to losses.
RATING_METRICS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"rmse": np.square, "mae": np.abs}


class Metric(NamedTuple):
    """A metric and its cut-off, such as ndcg@10, or a user's function."""

    kind: str
    k: int = 0  # 0 for a rating metric
    function: Any = None  # a `MetricFunction`, if `kind` is "function"

    def __str__(self) -> str:
        if self.function is not None:
            return str(self.function.__name__)
        return f"{self.kind}@{self.k}" if self.k else self.kind

    def call_function(self, recommended_items: list[str], relevant_items: set[str]) -> float:
        value = self.function(recommended_items, relevant_items)
        if not (isinstance(value, numbers.Real | np.bool_) and math.isfinite(value)):
            raise PrefsError(f"The metric {self} must return a finite number, not {value!r}.")
        return float(value)

    @property
    def is_rating_metric(self) -> bool:
        return self.kind in RATING_METRICS

    @property
    def lower_is_better(self) -> bool:
        return self.is_rating_metric

    def finalise_mean(self, mean: np.ndarray) -> np.ndarray:
        """Convert a mean of per-user or per-rating terms to the metric: RMSE takes its root."""
        return np.sqrt(mean) if self.kind == "rmse" else mean


def has_rating_metric(metrics: Iterable[Metric]) -> bool:
    return any(metric.is_rating_metric for metric in metrics)


def select_ranking_metrics(metrics: Iterable[Metric]) -> list[Metric]:
    """Return the metrics that are computed from recommendation lists."""
    return [metric for metric in metrics if not metric.is_rating_metric]


def parse_metric(text: str) -> Metric:
    kind, separator, cutoff = text.strip().lower().partition("@")
    kinds = [*PER_USER_METRICS, "revenue", *CATALOGUE_METRICS, *RATING_METRICS]
    require_choice("metric", kind, kinds)
    if kind in RATING_METRICS:
        if separator:
            raise PrefsError(f"The metric {kind} takes no cut-off. Use {kind!r}, not {text!r}.")
        return Metric(kind)
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", cutoff):
        raise PrefsError(f"The metric {text!r} needs a cut-off of at least 1, as in {kind}@10.")
    return Metric(kind, int(cutoff))


def parse_metrics(specs: MetricSpecs | None) -> list[Metric]:
    """Parse functions and names, which may be comma-separated, and drop duplicates.

    A function gets lists as long as the largest cut-off among the names.
    """
    if isinstance(specs, str) or callable(specs):
        specs = [specs]
    entries: list[Any] = []
    for spec in ([] if specs is None else list(specs)) or DEFAULT_METRICS:
        if isinstance(spec, str):
            entries += map(parse_metric, spec.split(","))
        else:
            _validate_function(spec)
            entries.append(spec)
    cutoffs = [entry.k for entry in entries if isinstance(entry, Metric) and entry.k]
    k = max(cutoffs, default=DEFAULT_CUTOFF)
    metrics = [
        entry if isinstance(entry, Metric) else Metric("function", k, entry)
        for entry in dict.fromkeys(entries)
    ]
    names = list(map(str, metrics))
    for metric in metrics:
        if metric.function and (names.count(str(metric)) > 1 or str(metric) in RATING_METRICS):
            raise PrefsError(
                f"Two metrics are named {metric}. Give each function a unique __name__."
            )
    return metrics


def _validate_function(function: Any) -> None:
    if not hasattr(function, "__name__"):
        raise PrefsError(f"The function {function!r} in metrics has no __name__. Assign one.")
    try:
        inspect.signature(function).bind([], set())
    except (TypeError, ValueError):
        raise PrefsError(
            f"The function {function.__name__} in metrics must take two arguments: "
            "recommended_items and relevant_items."
        ) from None
