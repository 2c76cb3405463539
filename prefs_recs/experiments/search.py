"""Hyperparameter search: TPE, or a grid if the user's search space is small enough."""

import itertools
import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from prefs_recs.experiments.experiment import Experiment
from prefs_recs.experiments.provenance import convert_to_json_value
from prefs_recs.experiments.runner import Failure, ModelEntry, Trial, TrialResult, TrialRunner
from prefs_recs.models.hyperparameters import Range
from prefs_recs.runtime.arrays import make_slices
from prefs_recs.runtime.errors import PrefsError, import_extra
from prefs_recs.runtime.progress import track_iterable
from prefs_recs.runtime.type_checks import require_type
from prefs_recs.runtime.validation import make_number_validator, validate_positive

type SearchSpace = dict[str, Range | list[Any]]

DEFAULT_TRIAL_COUNT = 20
# The batch size is fixed so that a cluster and a single process propose the same trials, and so
# that a restarted search repeats its earlier trials and finds their results in the cache.
TRIALS_PER_BATCH = 4
_RANDOM_STARTUP_TRIALS = 7


def parse_search_space(space: Mapping[str, Any], entry: ModelEntry) -> SearchSpace:
    """Validate the `space` argument of `tune` against the model's hyperparameters."""
    if not space:
        raise PrefsError("space is empty. Add a hyperparameter, or omit it to use the model's own.")
    parsed_space: SearchSpace = {}
    for name, values in space.items():
        key = f"space[{name!r}]"
        if name in entry.fixed_params:
            raise PrefsError(f"{key} conflicts with the model, which fixes {name}. Set it once.")
        if isinstance(values, Range):
            _validate_range(key, values)
            parsed_space[name], boundary_values = values, [values.low, values.high]
        else:
            # A set is sorted, because its order differs between processes.
            choices = sorted(values, key=repr) if isinstance(values, Set) else values
            boundary_values = [x.item() if isinstance(x, np.generic) else x for x in choices]
            parsed_space[name] = boundary_values
        if not boundary_values:
            raise PrefsError(f"{key} must be a pr.Range or a non-empty list, not {values!r}.")
        for value in boundary_values:
            try:
                entry.replace_params({name: value})
            except PrefsError as error:
                raise PrefsError(f"{key} is invalid. {error}") from None
    return parsed_space


def _validate_range(key: str, values: Range) -> None:
    make_number_validator(math.isfinite, "finite")(f"{key}.low", values.low)
    is_ordered = make_number_validator(lambda high: high >= values.low, f"at least {values.low}")
    is_ordered(f"{key}.high", values.high)
    require_type(f"{key}.log", values.log, bool | np.bool_)
    if values.log:
        validate_positive(f"With log=True, {key}.low", values.low)


class HyperparameterSearch:
    """A search for one model on one validation set.

    Args:
        trial: The unmodified model, and the key of the validation set.
        space: The user's search space. Without it, the model's own is searched, and the first
            trial is the unmodified model.

    Attributes:
        trial_count: The number of trials to run, which is lower if the space has fewer points.
    """

    def __init__(
        self, trial: Trial, experiment: Experiment, trial_count: int, space: SearchSpace | None
    ) -> None:
        optuna = import_extra("optuna", "tune")
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._space = space or {
            name: values
            for name, values in trial.entry.model.search_space().items()
            if name not in trial.entry.fixed_params
        }
        # These trials run before any that the sampler suggests.
        self._initial_params = _list_grid_points(space, trial_count) if space else [{}]
        is_exhaustive = bool(space and self._initial_params) or not self._space
        self.trial_count = len(self._initial_params) if is_exhaustive else trial_count
        self.history: list[tuple[ModelEntry, TrialResult]] = []
        self._base_trial = trial
        self._metric = experiment.metrics[0]
        sampler = optuna.samplers.TPESampler(
            seed=experiment.split.seed, n_startup_trials=_RANDOM_STARTUP_TRIALS, constant_liar=True
        )
        self._study = optuna.create_study(sampler=sampler)
        self._optuna_trials: dict[int, Any] = {}

    def suggest_trial(self, trial_index: int) -> Trial:
        if trial_index < len(self._initial_params):
            params = self._initial_params[trial_index]
        else:
            optuna_trial = self._optuna_trials[trial_index] = self._study.ask()
            params = {
                name: _suggest_value(optuna_trial, name, values)
                for name, values in self._space.items()
            }
        entry, fold_key = self._base_trial
        return Trial(entry.replace_params(params) if params else entry, fold_key)

    def record_result(self, trial: Trial, result: TrialResult) -> None:
        """Record a trial's result. Results must arrive in the order of `suggest_trial`."""
        if (optuna_trial := self._optuna_trials.get(len(self.history))) is not None:
            self._study.tell(optuna_trial, self._compute_loss(result))
        self.history.append((trial.entry, result))

    def get_best(self) -> tuple[ModelEntry, TrialResult]:
        return min(self.history, key=lambda item: self._compute_loss(item[1]))

    def describe_space(self) -> dict[str, Any]:
        """Return the search space as a JSON value."""
        return {
            name: convert_to_json_value(values._asdict() if isinstance(values, Range) else values)
            for name, values in self._space.items()
        }

    def _compute_loss(self, result: TrialResult) -> float:
        if isinstance(result, Failure):
            return float("inf")
        value = result.metrics[str(self._metric)]
        return value if self._metric.lower_is_better else -value


def _list_grid_points(space: SearchSpace, max_count: int) -> list[dict[str, Any]]:
    """Return every combination, or none if there is a `Range` or more than `max_count` of them."""
    has_range = any(isinstance(values, Range) for values in space.values())
    if has_range or math.prod(map(len, space.values())) > max_count:
        return []
    return [dict(zip(space, point, strict=True)) for point in itertools.product(*space.values())]


def _suggest_value(optuna_trial: Any, name: str, values: Range | list[Any]) -> Any:
    if not isinstance(values, Range):
        # Optuna chooses an index, because it only supports primitive types as categories.
        return values[optuna_trial.suggest_categorical(name, range(len(values)))]
    if isinstance(values.low, Integral) and isinstance(values.high, Integral):
        return optuna_trial.suggest_int(name, values.low, values.high, log=values.log)
    value = optuna_trial.suggest_float(name, values.low, values.high, log=values.log)
    rounded_value = float(f"{value:.3g}")  # three significant digits keep the SPEC readable
    return rounded_value if values.low <= rounded_value <= values.high else value


def run_searches(
    base_trials: Sequence[Trial],
    experiment: Experiment,
    runner: TrialRunner,
    trial_count: int,
    space: SearchSpace | None = None,
) -> list[HyperparameterSearch]:
    """Tune each base trial, whose fold is a validation set, with up to `trial_count` trials."""
    searches = [
        HyperparameterSearch(trial, experiment, trial_count, space) for trial in base_trials
    ]
    batches = make_slices(trial_count, TRIALS_PER_BATCH)
    with runner.open_experiment(experiment) as run_trials:
        for batch in track_iterable(batches, "Tuning", len(batches)):
            suggestions = [
                (search, search.suggest_trial(trial_index))
                for search in searches
                for trial_index in range(batch.start, min(batch.stop, search.trial_count))
            ]
            results = run_trials([trial for _, trial in suggestions])
            for (search, trial), result in zip(suggestions, results, strict=True):
                search.record_result(trial, result)
    return searches


def drop_test_candidates(experiment: Experiment) -> Experiment:
    """Rank all items for validation, because per-user candidates are built from the test set."""
    if experiment.config.candidate_mode != "per-user":
        return experiment
    return replace(experiment, config=replace(experiment.config, candidates="all"))
