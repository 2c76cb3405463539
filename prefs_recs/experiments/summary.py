"""A non-technical summary of the best model against the best-seller baseline."""

import numpy as np

from prefs_recs.evaluation.metrics import Metric
from prefs_recs.evaluation.result import Evaluation
from prefs_recs.experiments.results import ComparisonResults
from prefs_recs.experiments.statistics import RatioTerms, bootstrap_ratios, get_ratio_terms
from prefs_recs.experiments.tables import shorten_label

# In order of preference.
_BASELINE_NAMES = {"trending": "recent best-sellers", "popularity": "all-time best-sellers"}
# The sentence for each accuracy metric, from the easiest to read to the hardest.
_SENTENCES = {
    "hit": "{value:.1%} of customers went on to {verb} at least one item from their list of {k}, "
    "against {baseline:.1%}",
    "recall": "On average, a list of {k} contained {value:.1%} of the items that the customer went "
    "on to {verb}, against {baseline:.1%}",
    "precision": "On average, a customer went on to {verb} {value:.1%} of the items in their list "
    "of {k}, against {baseline:.1%}",
    **dict.fromkeys(
        ("ndcg", "map", "mrr"),
        "On {name}, a score from 0 to 1 for how high a list of {k} ranks the items that the "
        "customer went on to {verb}, it reached {value:.3f}, against {baseline:.3f}",
    ),
}
_REVENUE_SENTENCE = (
    "The later purchases that a list of {k} contained were worth {value:,.2f} per customer, in the "
    "currency of the prices, against {baseline:,.2f}"
)
_CAVEAT = (
    "The ranges are 95% confidence intervals. These figures show how well the lists predict "
    "held-out data, for the customers who appear in it. Only a live A/B test can show how much "
    "more they sell."
)


def summarise_for_business(comparison: ComparisonResults) -> list[str]:
    """Return the paragraphs of the summary, or none if there is no suitable metric or model."""
    metrics = [metric for metric in comparison.metrics if metric.kind in _SENTENCES]
    revenue_metrics = [metric for metric in comparison.metrics if metric.kind == "revenue"][:1]
    evaluations = list(comparison.evaluations.values())
    models = [result for result in evaluations if _get_model_name(result) not in _BASELINE_NAMES]
    if not models or not (metrics or revenue_metrics):
        return []
    baselines = [
        result
        for name in _BASELINE_NAMES
        for result in evaluations
        if _get_model_name(result) == name
    ]
    if not baselines:
        name = "trending" if comparison.setup["data"]["has_times"] else "popularity"
        return [f"To compare these models with a list of best-sellers, add the model {name}."]

    baseline = baselines[0]
    baseline_name = _BASELINE_NAMES[_get_model_name(baseline)]
    main_metric = (metrics or revenue_metrics)[0]
    best = max(models, key=lambda result: result.metrics[str(main_metric)])
    low, high = _bootstrap_difference(best, baseline, main_metric, comparison.setup["seed"])
    verdict = (
        "better than" if low > 0 else "worse than" if high < 0 else "not clearly different from"
    )
    paragraphs = [
        f"The best model by {main_metric}, {shorten_label(best.label)}, is {verdict} showing "
        f"every customer the {baseline_name}."
    ]
    readable_metrics = sorted(metrics, key=lambda metric: list(_SENTENCES).index(metric.kind))
    for metric in (*readable_metrics[:1], *revenue_metrics):
        value, baseline_value = best.metrics[str(metric)], baseline.metrics[str(metric)]
        text = _SENTENCES.get(metric.kind, _REVENUE_SENTENCE).format(
            name=metric,
            k=metric.k,
            value=value,
            baseline=baseline_value,
            verb=_choose_verb(comparison),
        )
        gain = _describe_gain(best, baseline, metric, comparison.setup["seed"])
        paragraphs.append(f"{text} for the {baseline_name}. {gain}")
    return [*paragraphs, _CAVEAT]


def _get_model_name(result: Evaluation) -> str:
    """Return the name in a row's SPEC, or "" for an external run."""
    spec: str = result.notes.get("spec", result.model)
    return spec.partition(":")[0].strip().lower() if "resolved" in result.notes else ""


def _choose_verb(comparison: ComparisonResults) -> str:
    summary = comparison.setup["data"]
    if summary.get("columns", {}).keys() & {"price", "quantity", "order"}:
        return "buy"
    return "choose" if summary["count_like"] else "like"


def _bootstrap_difference(
    result: Evaluation, baseline: Evaluation, metric: Metric, seed: int
) -> np.ndarray:
    """Return the 95% interval of the mean difference from the baseline, paired by user."""
    terms, baseline_terms = get_ratio_terms(result, metric), get_ratio_terms(baseline, metric)
    differences = terms.numerators - baseline_terms.numerators
    return bootstrap_ratios([RatioTerms(differences, terms.denominators)], seed)[0]


def _describe_gain(result: Evaluation, baseline: Evaluation, metric: Metric, seed: int) -> str:
    """Describe the difference from the baseline and its interval, in the metric's own unit."""
    gain = result.metrics[str(metric)] - baseline.metrics[str(metric)]
    low, high = _bootstrap_difference(result, baseline, metric, seed)
    if metric.kind in ("hit", "recall", "precision"):
        template, scale, unit = "{:+.1f}", 100, " percentage points"
    else:
        template, scale, unit = "{:+,.2f}" if metric.kind == "revenue" else "{:+.3f}", 1, ""
    gain_text, low_text, high_text = (template.format(scale * x) for x in (gain, low, high))
    baseline_value = baseline.metrics[str(metric)]
    relative_gain = f" ({gain / baseline_value:+.0%})" if baseline_value > 0 else ""
    return (
        f"The difference is {gain_text}{unit}{relative_gain}, and is likely to be between "
        f"{low_text} and {high_text}."
    )
