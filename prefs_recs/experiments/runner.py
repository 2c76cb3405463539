"""Fit and evaluate many models, sharing trained embeddings and reusing cached results."""

import copy
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

from prefs_recs.embedding.trainer import EmbeddingCache
from prefs_recs.evaluation.evaluator import (
    disable_default_trend,
    evaluate_model,
    require_metric_support,
)
from prefs_recs.evaluation.ground_truth import GroundTruth
from prefs_recs.evaluation.metrics import Metric, select_ranking_metrics
from prefs_recs.evaluation.result import Evaluation
from prefs_recs.experiments.experiment import Experiment, FoldKey
from prefs_recs.experiments.provenance import convert_to_json_value
from prefs_recs.experiments.result_cache import ResultCache
from prefs_recs.models.auto import Auto
from prefs_recs.models.base import Recommender
from prefs_recs.models.cbow import CBOW
from prefs_recs.models.registry import is_file_spec, make_model, parse_spec
from prefs_recs.models.trending import Trending
from prefs_recs.runtime.errors import PrefsError, escape_control_characters, logger
from prefs_recs.runtime.executor import TaskExecutor, WorkerLostError
from prefs_recs.runtime.progress import track_iterable


@dataclass(frozen=True)
class ModelEntry:
    """An unfitted model in an experiment.

    Attributes:
        label: The SPEC as the user wrote it.
        fixed_params: The hyperparameters that the user set, which are not tuned.
        is_cacheable: False for an instance or a model from a Python file, because the cache key
            would not detect a change to its code.
    """

    model: Recommender
    label: str
    fixed_params: frozenset[str]
    is_cacheable: bool

    @classmethod
    def from_model(
        cls, model: str | Recommender, *, seed: int, threads: int | None, device: str
    ) -> Self:
        """Create an entry from a SPEC or an instance, whose explicit runtime values are kept."""
        if isinstance(model, str):
            name, params = parse_spec(model)
            instance = make_model(model, seed=seed, threads=threads, device=device)
            return cls(instance, model, frozenset(params), is_cacheable=not is_file_spec(name))
        instance = model.with_runtime(
            seed=model.seed if model.has_explicit_seed else seed,
            threads=threads if model.threads is None else model.threads,
            device=device if model.device == "cpu" else model.device,
        )
        fixed_params = frozenset(instance.get_non_default_settings())
        return cls(instance, instance.spec, fixed_params, is_cacheable=False)

    def add_seed_offset(self, offset: int) -> Self:
        """Return a copy whose model's seed is increased by `offset`."""
        return replace(self, model=self.model.with_runtime(seed=self.model.seed + offset))

    def replace_params(self, params: dict[str, Any]) -> Self:
        """Return a copy with these hyperparameter values, labelled with its new SPEC."""
        model = self.model.clone_with_settings(params)
        return replace(self, model=model, label=model.spec)

    def apply_half_life(self, half_life: str | float) -> Self:
        """Return a copy with this `half_life`, unless the model sets or cannot use one."""
        model = self.model
        # Without a trend, `trending` and `repeat` would both be `popularity`.
        needs_trend = model.trend_policy == "always" and half_life == "none"
        has_own_value = "half_life" in self.fixed_params or model.half_life != "default"
        if model.trend_policy == "never" or needs_trend or has_own_value:
            return self
        return replace(
            self,
            model=model.clone_with_settings({"half_life": half_life}),
            fixed_params=self.fixed_params | {"half_life"},
        )


class Trial(NamedTuple):
    """One model to fit and evaluate on one fold."""

    entry: ModelEntry
    fold_key: FoldKey


class Failure(NamedTuple):
    """A model that could not be loaded, fitted or evaluated.

    Attributes:
        model: The model's label.
        error: The error message.
        traceback: The formatted traceback, or None if the library itself rejected the model.
    """

    model: str
    error: str
    traceback: str | None = None

    @classmethod
    def from_exception(cls, label: str, error: Exception) -> Self:
        is_expected = isinstance(error, PrefsError)
        has_traceback = not is_expected or error.__cause__ is not None
        return cls(
            label,
            str(error) if is_expected else repr(error),
            "".join(traceback.format_exception(error)) if has_traceback else None,
        )

    @property
    def label(self) -> str:
        return self.model

    def format_traceback(self) -> str:
        """Return the traceback without control characters other than newlines."""
        return "\n".join(map(escape_control_characters, (self.traceback or "").splitlines()))

    def to_dict(self) -> dict[str, Any]:
        return {"model": self.model, "label": self.label, "metrics": {}, **self._asdict()}


type TrialResult = Evaluation | Failure
# Returns the result of each trial, in the same order.
type TrialFunction = Callable[[Sequence[Trial]], list[TrialResult]]
# Trials that run as one task and share an embedding cache, keyed by trial index.
type _Job = dict[int, Trial]


class TrialRunner:
    """Runs trials locally or on a cluster. Cached results are reused only with `resume`."""

    def __init__(self, scheduler: str | None, resume: bool) -> None:
        self.cache_hit_count = 0
        self._scheduler = scheduler
        self._resume = resume

    @contextmanager
    def open_experiment(self, experiment: Experiment) -> Iterator[TrialFunction]:
        """Send `experiment` to the workers, and yield a function that runs trials on it."""
        # No cache key can cover everything that a metric function may read.
        has_function = any(metric.function for metric in experiment.metrics)
        cache = None if has_function else ResultCache(experiment)
        with TaskExecutor(experiment, self._scheduler) as executor:
            yield partial(self._run_trials, executor, cache)

    def _run_trials(
        self, executor: TaskExecutor, cache: ResultCache | None, trials: Sequence[Trial]
    ) -> list[TrialResult]:
        results: dict[int, TrialResult] = {}
        jobs: dict[Hashable, _Job] = defaultdict(dict)
        # Trials are sorted by fold because the experiment caches only the latest fold.
        for index, trial in sorted(enumerate(trials), key=lambda item: item[1].fold_key):
            if cached_result := cache and self._load_cached_result(cache, trial):
                results[index] = cached_result
                self.cache_hit_count += 1
            else:
                model = trial.entry.model
                group_key = model.get_network_cache_key() if isinstance(model, CBOW) else index
                jobs[trial.fold_key, group_key][index] = trial

        completed_jobs = executor.map(_run_job, jobs.values())
        for job, job_results in track_iterable(completed_jobs, "Models", len(jobs)):
            for index, (entry, fold_key) in job.items():
                if isinstance(job_results, WorkerLostError):
                    results[index] = Failure(entry.label, str(job_results))
                else:
                    results[index] = result = job_results[index]
                    if cache and entry.is_cacheable and isinstance(result, Evaluation):
                        cache.store(entry.model, fold_key, result)
                logger.debug("Finished %s on %s.", entry.label, fold_key)
        return [results[index] for index in range(len(trials))]

    def _load_cached_result(self, cache: ResultCache, trial: Trial) -> Evaluation | None:
        if not (self._resume and trial.entry.is_cacheable):
            return None
        result = cache.load(trial.entry.model, trial.fold_key)
        return None if result is None else replace(result, model=trial.entry.label)


def fit_and_evaluate(
    model: Recommender, truth: GroundTruth, metrics: list[Metric], cache: EmbeddingCache
) -> Evaluation:
    """Fit `model` in place and evaluate it.

    The reported fit time includes the original training time of any network taken from `cache`.
    """
    require_metric_support(model, metrics)
    truth.require_scorable(metrics)
    if isinstance(model, CBOW):
        model.use_cache(cache)
    if isinstance(model, Auto):
        model.set_validation_protocol(truth)
    initial_seconds_saved = cache.seconds_saved
    start_time = time.perf_counter()
    model.fit(truth.train)
    fit_seconds = time.perf_counter() - start_time + cache.seconds_saved - initial_seconds_saved
    result = evaluate_fitted_model(model, truth, metrics)
    result.fit_seconds = fit_seconds
    if isinstance(model, Auto):
        result.model = model.spec
        result.notes["picked"] = model.winner.spec
    return result


def evaluate_fitted_model(
    model: Recommender, truth: GroundTruth, metrics: list[Metric]
) -> Evaluation:
    """Evaluate `model`, and add its hyperparameters and its result without the trend."""
    scorer = disable_default_trend(model.create_scorer(), truth)
    result = evaluate_model(scorer, truth, metrics)
    result.notes["chosen_params"] = model.get_chosen_params()
    result.notes["resolved"] = convert_to_json_value(model.resolved | {"seed": model.seed})
    # The trend is the whole score of `Trending`, not an adjustment to it.
    if scorer.trend and select_ranking_metrics(metrics) and not isinstance(scorer.model, Trending):
        result.without_trend = evaluate_model(replace(scorer, trend=None), truth, metrics)
    return result


def _run_job(experiment: Experiment, job: _Job) -> dict[int, TrialResult]:
    results: dict[int, TrialResult] = {}
    cache = EmbeddingCache()
    for index, (entry, fold_key) in job.items():
        # An error in the data must propagate, rather than be reported as a model's failure.
        truth = experiment.get_ground_truth(fold_key)
        truth.require_scorable(experiment.metrics)
        try:
            result = fit_and_evaluate(copy.deepcopy(entry.model), truth, experiment.metrics, cache)
            results[index] = replace(result, model=entry.label)
        except Exception as error:
            results[index] = Failure.from_exception(entry.label, error)
    return results
