"""Tune one model on a validation set, and evaluate the best trial on the test set."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Unpack

from prefs_recs.evaluation.evaluator import require_metric_support
from prefs_recs.evaluation.metrics import MetricFunction
from prefs_recs.evaluation.options import (
    EvaluationOptions,
    ExperimentOptions,
    SplitOptions,
    expand_options,
    partition_options,
)
from prefs_recs.evaluation.result import Evaluation
from prefs_recs.experiments.arguments import (
    ModelOrSpec,
    reject_split_options,
    validate_run_options,
)
from prefs_recs.experiments.experiment import Experiment, FoldKey
from prefs_recs.experiments.provenance import describe_setup
from prefs_recs.experiments.runner import Failure, ModelEntry, Trial, TrialRunner
from prefs_recs.experiments.search import (
    DEFAULT_TRIAL_COUNT,
    drop_test_candidates,
    parse_search_space,
    run_searches,
)
from prefs_recs.io.incremental import apply_update
from prefs_recs.io.loader import Source
from prefs_recs.io.options import LoadOptions, document_options
from prefs_recs.models.hyperparameters import Range
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.resources import limit_threads
from prefs_recs.runtime.type_checks import TypeRule, check_types
from prefs_recs.runtime.validation import validate_positive_int

type _Space = Annotated[
    Mapping[str, Range | Iterable[Any]],
    TypeRule("a dict with a pr.Range or a non-empty list for each hyperparameter"),
]


@dataclass(repr=False)
class Tuning:
    """The result of `tune`.

    Attributes:
        model: The SPEC with the best validation result.
        test: The `Evaluation` of that SPEC on the test set, or None if `tune` got a validation set
            but no test set.
        validation: Its `Evaluation` on the validation set.
        trials: The validation result of every trial.
        reused: The number of results that came from the cache.
        setup: The version, the data fingerprints, the protocol and the search space.
    """

    model: str
    test: Evaluation | None
    validation: Evaluation
    trials: list[dict[str, Any]]
    reused: int
    setup: dict[str, Any]

    def __repr__(self) -> str:
        result = repr(self.test) if self.test else f"validation {self.validation!r}"
        return f"<Tuning, best of {len(self.trials)} trials: {result}>"

    def _repr_html_(self) -> str:
        if self.test is None:
            return f"<p>On the validation set:</p>{self.validation._repr_html_()}"
        return self.test._repr_html_()

    @property
    def metrics(self) -> dict[str, float]:
        """The metrics on the test set, which are empty if there is none."""
        return self.test.metrics if self.test else {}

    @property
    def validation_metrics(self) -> dict[str, float]:
        """The metrics on the validation set."""
        return self.validation.metrics

    def to_dict(self) -> dict[str, Any]:
        """Return the value that `prefs tune --json` prints."""
        if self.test is None:
            fields = {"model": self.model, "metrics": {}}
            fields["resolved"] = self.validation.notes["resolved"]
        else:
            fields = self.test.to_dict()
        return fields | {
            "validation_metrics": self.validation_metrics,
            "trials": self.trials,
            "reused": self.reused,
            "setup": self.setup,
        }


@check_types
@document_options(LoadOptions)
@expand_options(SplitOptions, EvaluationOptions)
def tune(
    model: ModelOrSpec,
    data: Source,
    *,
    metric: str | MetricFunction | None = None,
    trials: int = DEFAULT_TRIAL_COUNT,
    test: Source | None = None,
    validation: Source | None = None,
    space: _Space | None = None,
    scheduler: str | None = None,
    resume: bool = True,
    seed: int = 0,
    threads: int | None = None,
    device: str = "cpu",
    **options: Unpack[ExperimentOptions],
) -> Tuning:
    """Tune a model on a validation set, and evaluate the best trial once on the test set.

    `test`, `scheduler`, `resume`, `seed`, `threads` and `device` are as in `compare`.

    Args:
        model: A SPEC or an unfitted model. The hyperparameters that it sets stay fixed.
        data: Any source that `load` accepts.
        metric: The metric to optimise, or a function to maximise as in `evaluate`. The default is
            "ndcg@10", or "rmse" for a model that predicts ratings.
        trials: The number of hyperparameter combinations to try. Without `space`, the first is the
            unmodified model.
        validation: A validation set to use instead of splitting the training set. Each trial is
            then fitted on all of `data`. If there is a `test` set, the best trial is refitted on
            `data` and `validation` together.
        space: A `Range` or a list of choices for each hyperparameter to search, instead of the
            model's own search space. If it has at most `trials` combinations, each is tried once.
    """
    validate_positive_int("trials (--trials)", trials)
    validate_run_options(seed, threads, device)
    entry = ModelEntry.from_model(model, seed=seed, threads=threads, device=device)
    search_space = None if space is None else parse_search_space(space, entry)
    if metric is None:
        metric = "rmse" if entry.model.supports("predict_ratings") else "ndcg@10"

    with limit_threads(entry.model.threads):
        experiment, test_experiment = _load_experiments(
            data, validation, test, metric, options, seed
        )
        require_metric_support(entry.model, experiment.metrics)
        runner = TrialRunner(scheduler, resume)
        base_trial = Trial(entry, FoldKey(is_validation=validation is None))
        search_experiment = drop_test_candidates(experiment) if test_experiment else experiment
        (search,) = run_searches([base_trial], search_experiment, runner, trials, search_space)
        best_entry, best_result = search.get_best()
        validation_result = _require_success(best_result, "Every trial failed. The first error was")
        test_result = None
        if test_experiment is not None:
            with runner.open_experiment(test_experiment) as run_trials:
                (result,) = run_trials([Trial(best_entry, FoldKey())])
            message = f"The best model, {result.model}, failed on the full training set"
            test_result = _require_success(result, message)

    setup = describe_setup(experiment) | {"seed": seed, "threads": threads, "device": device}
    setup |= {"trials": trials, "space": search.describe_space()}
    if validation is not None:
        test_setup = describe_setup(test_experiment) if test_experiment else {}
        for key in ("test", "test_fingerprint"):
            setup |= {key.replace("test", "validation"): setup[key], key: test_setup.get(key)}
    trial_results = [result.to_dict() for _, result in search.history]
    return Tuning(
        best_entry.label,
        test_result,
        validation_result,
        trial_results,
        runner.cache_hit_count,
        setup,
    )


def _load_experiments(
    data: Source,
    validation: Source | None,
    test: Source | None,
    metric: str | MetricFunction,
    options: Mapping[str, Any],
    seed: int,
) -> tuple[Experiment, Experiment | None]:
    """Return the experiment for the trials, and the one for the final evaluation, if any."""
    if validation is None:
        experiment = Experiment.from_sources(
            data, test, metric, options, seed=seed, uses_validation=True
        )
        if experiment.split.folds > 1:
            raise PrefsError(
                f"tune returns one SPEC, but each of the {experiment.split.folds} folds would "
                "select its own. To tune within each fold, use compare --tune --split kfold."
            )
        return experiment, experiment

    reject_split_options("--validation", options)
    experiment = Experiment.from_sources(data, validation, metric, options, seed=seed)
    if test is None:
        return experiment, None
    train = apply_update(experiment.data, experiment.test_data, {})
    # The test set is read with the schema of the training data, which has the load options.
    evaluation_options, _ = partition_options(options, EvaluationOptions)
    return experiment, Experiment.from_sources(train, test, metric, evaluation_options, seed=seed)


def _require_success(result: Evaluation | Failure, message: str) -> Evaluation:
    if isinstance(result, Evaluation):
        return result
    error = PrefsError(f"{message}: {result.error}")
    if result.traceback:
        error.add_note(result.format_traceback())
    raise error
