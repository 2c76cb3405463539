"""The rows of a comparison: their models and labels, and their results over folds and seeds."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import batched, chain
from typing import Any, NamedTuple

from prefs_recs.evaluation.metrics import Metric
from prefs_recs.experiments import statistics
from prefs_recs.experiments.arguments import ModelOrSpec
from prefs_recs.experiments.experiment import Experiment, FoldKey
from prefs_recs.experiments.runner import Failure, ModelEntry, Trial, TrialResult, TrialRunner
from prefs_recs.experiments.search import drop_test_candidates, run_searches
from prefs_recs.models.discovery import PluginLoadError

# The results of one row, indexed by seed offset and then by fold.
type RowResults = list[list[TrialResult]]

_LABELLED_SPEC = re.compile(r"(?P<label>[^:=]+)=(?P<spec>.+)")


class Row(NamedTuple):
    """A model to compare, and the label that the user gave it, if any."""

    entry: ModelEntry | Failure  # a Failure if its plugin cannot be loaded
    label: str | None


def parse_labels(models: Any) -> list[tuple[str | None, ModelOrSpec]]:
    """Convert the `models` argument of `compare` to (label, model) pairs."""
    pairs: list[tuple[str | None, Any]] = []
    if isinstance(models, Mapping):
        pairs = [(str(label), model) for label, model in models.items()]
    elif models is not None:
        is_list = isinstance(models, Iterable) and not isinstance(models, str)
        for model in models if is_list else [models]:
            match = _LABELLED_SPEC.fullmatch(model) if isinstance(model, str) else None
            pairs.append((match["label"].strip(), match["spec"]) if match else (None, model))
    return pairs


def create_row(
    model: ModelOrSpec,
    label: str | None,
    runtime_params: dict[str, Any],
    half_life: str | float | None,
) -> Row:
    try:
        entry = ModelEntry.from_model(model, **runtime_params)
    except PluginLoadError as error:
        return Row(Failure.from_exception(str(model), error), label)
    return Row(entry if half_life is None else entry.apply_half_life(half_life), label)


def evaluate_rows(
    rows: list[Row],
    experiment: Experiment,
    runner: TrialRunner,
    tuning_trial_count: int | None,
    seed_count: int,
) -> list[RowResults]:
    """Return each row's result on every seed and fold of `experiment`."""
    fold_count = experiment.split.folds
    trials = [
        Trial(entry.add_seed_offset(offset), FoldKey(fold, seed_offset=offset))
        for entry, _ in rows
        if isinstance(entry, ModelEntry)
        for offset in range(seed_count)
        for fold in range(fold_count)
    ]
    if tuning_trial_count is not None:
        # Each fold and seed is tuned separately: the other training sets contain its test ratings.
        validation_trials = [
            Trial(entry, key._replace(is_validation=True)) for entry, key in trials
        ]
        searches = run_searches(
            validation_trials, drop_test_candidates(experiment), runner, tuning_trial_count
        )
        trials = [
            Trial(search.get_best()[0], trial.fold_key)
            for search, trial in zip(searches, trials, strict=True)
        ]
    with runner.open_experiment(experiment) as run_trials:
        runs = batched(run_trials(trials), fold_count, strict=True)
    return [
        [[entry] if isinstance(entry, Failure) else list(next(runs)) for _ in range(seed_count)]
        for entry, _ in rows
    ]


def aggregate_row(
    row: Row, results_by_experiment: Sequence[RowResults], metrics: list[Metric], is_tuned: bool
) -> TrialResult:
    """Aggregate one row's results over all folds and seeds, or return its first failure."""
    evaluations_by_seed, specs = [], []
    for seed_results in zip(*results_by_experiment, strict=True):
        folds = []
        for result in chain.from_iterable(seed_results):
            if isinstance(result, Failure):
                return result._replace(model=row.label or result.model)
            folds.append(result)
            specs.append(result.model)
        evaluations_by_seed.append(statistics.aggregate_folds(folds, metrics))
    aggregated = statistics.aggregate_seeds(evaluations_by_seed, metrics)
    if is_tuned and len(specs) > 1:
        aggregated.notes["tuned"] = specs
        aggregated.model = row.entry.label
    if row.label is not None:
        aggregated.notes["spec"] = aggregated.model
        aggregated.model = row.label
    return aggregated
