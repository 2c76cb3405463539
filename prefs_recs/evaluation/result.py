"""The result of evaluating one model."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from prefs_recs.evaluation.metrics import RATING_METRICS

# Item groups in descending order of popularity. Each has a quarter of the training ratings.
POPULARITY_GROUPS = ("head", "second", "third", "tail")
TREND_SUFFIX = "+trend"


@dataclass(repr=False)
class Evaluation:
    """The result of evaluating one model.

    Attributes:
        model: The model's SPEC.
        metrics: The value of each metric, keyed by a name such as "ndcg@10".
        per_user: One row per user, with a column for each metric that is defined per user.
            For session prefixes, a row has the mean over the cases of one session.
        notes: The evaluation options, and counts of the excluded users and pairs. "chosen_params"
            has the hyperparameters that the model chose on a holdout of its training data.
        without_trend: If the trend adjusted the scores, the result of the same fit without it.
    """

    model: str
    metrics: dict[str, float]
    per_user: pd.DataFrame
    fit_seconds: float | None = None
    score_seconds: float = 0.0
    notes: dict[str, Any] = field(default_factory=dict)
    # Per-user counts for intervals and breakdowns. The columns are "training" and "test" (ratings),
    # and for each popularity group, "relevant GROUP" (relevant test ratings) and "hits GROUP".
    # For session prefixes, "cases" is the weight of each row of `per_user` in `metrics`.
    user_counts: pd.DataFrame = field(default_factory=pd.DataFrame)
    learning_curve: dict[str, list[float]] = field(default_factory=dict)
    without_trend: "Evaluation | None" = None

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value:.4f}" for name, value in self._all_metrics.items())
        sample = f"{self.users:,} users"
        if "cases" in self.notes:
            sample = f"{self.notes['cases']:,} prefixes of {self.users:,} sessions"
        elif self.notes.get("test_protocol") == "held-out-users":
            sample = f"{self.users:,} held-out users"
        return f"<Evaluation of {self.label} on {sample}: {values}>"

    def _repr_html_(self) -> str:
        row = pd.DataFrame([{"model": self.label, **self._all_metrics, "users": self.users}])
        return str(row.to_html(index=False, float_format="{:.4f}".format))

    @property
    def label(self) -> str:
        """`model`, followed by "+trend" if the trend adjusted the scores."""
        return self.model + (TREND_SUFFIX if self.without_trend else "")

    @property
    def unadjusted_columns(self) -> dict[str, float]:
        """The metrics of `without_trend`, keyed by a name such as "ndcg@10 without trend"."""
        metrics = self.without_trend.metrics if self.without_trend else {}
        return {f"{name} without trend": value for name, value in metrics.items()}

    @property
    def _all_metrics(self) -> dict[str, float]:
        return self.metrics | self.unadjusted_columns

    @property
    def users(self) -> int:
        """The number of evaluated users."""
        ranking_columns = [name for name in self.per_user if name not in RATING_METRICS]
        if ranking_columns:
            return int(self.per_user[ranking_columns[0]].count())
        return len(self.per_user)

    def to_dict(self) -> dict[str, Any]:
        """Return the value that `prefs evaluate --json` prints."""
        return {
            "model": self.model,
            "label": self.label,
            "metrics": self.metrics,
            "metrics_without_trend": self.without_trend.metrics if self.without_trend else None,
            "users": self.users,
            "fit_seconds": self.fit_seconds,
            "score_seconds": self.score_seconds,
            **self.notes,
        }
