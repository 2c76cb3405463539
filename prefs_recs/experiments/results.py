"""The results of several models, and the significance tests between them."""

from dataclasses import dataclass
from functools import cached_property
from string import ascii_lowercase
from typing import Any

import pandas as pd

from prefs_recs.evaluation.metrics import Metric
from prefs_recs.evaluation.result import Evaluation
from prefs_recs.experiments.breakdowns import (
    compute_activity_breakdown,
    compute_popularity_breakdown,
)
from prefs_recs.experiments.runner import Failure, TrialResult
from prefs_recs.experiments.statistics import PairedTest, list_fit_params

# The notes that hold metrics by history, and their column titles.
HISTORY_TITLES = {"with_history": "with history", "without_history": "without history"}
_STAGE_PHRASES = {"trend": "the trend's weights", "history_stage": "the history stage's weights"}


@dataclass(repr=False)
class ComparisonResults:
    """The data of a `Comparison`, which the table and report modules format."""

    results: list[TrialResult]
    metrics: list[Metric]
    paired_tests: list[PairedTest]
    setup: dict[str, Any]
    published: dict[str, dict[str, float]]  # the paper's metrics, keyed by model label
    reused: int = 0  # the number of results that came from the cache

    @property
    def failures(self) -> list[Failure]:
        """The models that failed, each with its `model`, `error` message and `traceback`."""
        return [result for result in self.results if isinstance(result, Failure)]

    @property
    def evaluations(self) -> dict[int, Evaluation]:
        """The successful results, keyed by row index."""
        return select_evaluations(self.results)

    @cached_property
    def by_activity(self) -> pd.DataFrame:
        """Each metric for each quintile of the users, by their number of training ratings.

        The columns are model, group, metric, value, low and high (a 95% interval), count and label.
        """
        evaluations = list(self.evaluations.values())
        return compute_activity_breakdown(evaluations, self.metrics, self.setup["seed"])

    @cached_property
    def by_popularity(self) -> pd.DataFrame:
        """The fraction of relevant test items that were recommended, by item popularity.

        The four groups run from the most to the least popular items, and each has a quarter of the
        training ratings. The columns are those of `by_activity`.
        """
        evaluations = list(self.evaluations.values())
        return compute_popularity_breakdown(evaluations, self.metrics, self.setup["seed"])

    @property
    def tests(self) -> list[dict[str, Any]]:
        """The p-value, corrected p-value and winner (if any) for each model pair and metric."""
        results = self.results
        return [
            {
                **test._asdict(),
                "a": results[test.a].model,
                "b": results[test.b].model,
                "winner": None if test.winner is None else results[test.winner].model,
                "a_label": results[test.a].label,
                "b_label": results[test.b].label,
                "winner_label": None if test.winner is None else results[test.winner].label,
            }
            for test in self.paired_tests
        ]

    @property
    def table(self) -> pd.DataFrame:
        """One row per model, with its metrics, timings, intervals and significance letters.

        If the trend adjusted a row's scores, its `label` ends in "+trend", and columns such as
        "ndcg@10 without trend" have the unadjusted metrics. If test items can have prior history,
        there are also columns such as "ndcg@10 with history" and "ndcg@10 without history".
        """
        rows = [self._build_row(index, result) for index, result in enumerate(self.results)]
        return pd.DataFrame(rows).astype({str(metric): float for metric in self.metrics})

    def get_significance_letters(self, row_index: int, metric: Metric) -> str:
        """Return the letters of the rows that are significantly worse than row `row_index`."""
        worse_rows = sorted(
            test.b if test.a == row_index else test.a
            for test in self.paired_tests
            if test.winner == row_index and test.metric == str(metric)
        )
        separator = "" if len(self.results) <= len(ascii_lowercase) else ","
        return separator.join(map(get_row_letter, worse_rows))

    def to_dict(self) -> dict[str, Any]:
        """Return the value that `prefs compare --json` prints."""
        return {
            "results": [result.to_dict() for result in self.results],
            "tests": self.tests,
            "by_activity": self.by_activity.to_dict("records"),
            "by_popularity": self.by_popularity.to_dict("records"),
            "setup": self.setup,
            "published": self.published,
            "reused": self.reused,
        }

    def _build_row(self, row_index: int, result: TrialResult) -> dict[str, Any]:
        if isinstance(result, Failure):
            missing_metrics = {str(metric): None for metric in self.metrics}
            return {
                "model": result.model,
                **missing_metrics,
                "error": result.error,
                "label": result.label,
            }
        row: dict[str, Any] = {
            "model": result.model,
            **result.metrics,
            "fit_seconds": result.fit_seconds,
            "score_seconds": result.score_seconds,
            "letter": get_row_letter(row_index),
        }
        for metric in self.metrics:
            if interval := result.notes["intervals"].get(str(metric)):
                row[f"{metric} low"], row[f"{metric} high"] = interval
                row[f"{metric} beats"] = self.get_significance_letters(row_index, metric)
        for name, standard_deviation in result.notes.get("spread", {}).items():
            row[f"{name} sd"] = standard_deviation
        if "spec" in result.notes:
            row["spec"] = result.notes["spec"]
        for name, value in self.published.get(result.model, {}).items():
            row[f"{name} published"] = value
        row |= {"label": result.label, **result.unadjusted_columns, **get_history_columns(result)}
        if chosen_params := format_chosen_params(result):
            row["chosen_params"] = chosen_params
        return row


def get_history_columns(result: Evaluation) -> dict[str, float]:
    """Return the metrics by history, keyed by a name such as "ndcg@10 with history"."""
    return {
        f"{name} {title}": result.notes[key][name]
        for name in result.metrics
        for key, title in HISTORY_TITLES.items()
        if name in result.notes.get(key, ())
    }


def format_chosen_params(result: Evaluation) -> str:
    """Describe the hyperparameters that were chosen on a holdout, as in "l2=5 or 10" for folds."""
    texts_by_name: dict[str, dict[str, None]] = {}
    for params in list_fit_params(result, "chosen_params"):
        for name, value in params.items():
            text = f"{value:.4g}" if isinstance(value, float) else str(value)
            texts_by_name.setdefault(name, {})[text] = None
    stages = [phrase for name, phrase in _STAGE_PHRASES.items() if texts_by_name.pop(name, None)]
    phrases = [f"{name}={' or '.join(texts)}" for name, texts in texts_by_name.items()]
    return ", ".join([*phrases, *stages])


def select_evaluations(results: list[TrialResult]) -> dict[int, Evaluation]:
    """Return the successful results, keyed by their index in `results`."""
    return {index: result for index, result in enumerate(results) if isinstance(result, Evaluation)}


def get_row_letter(row_index: int) -> str:
    """Return a row's identifier in the sequence a, b, ..., z, aa, bb, ..."""
    cycle, letter_index = divmod(row_index, len(ascii_lowercase))
    return ascii_lowercase[letter_index] * (cycle + 1)
