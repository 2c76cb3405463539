"""The commands `prefs evaluate` and `prefs tune`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import prefs_recs as pr
from prefs_recs.cli.options import (
    DataArgument,
    DataOrModelArgument,
    FreshOption,
    MetricsOption,
    ModelOptions,
    OutputOptions,
    RuntimeOptions,
    SchedulerOption,
    SeedOption,
    TestFileOption,
    TrialsOption,
    drop_unset_options,
    require_distinct_paths,
    resolve_data_or_model,
)
from prefs_recs.cli.output import print_json, print_table
from prefs_recs.evaluation.options import EvaluationOptions, SplitOptions
from prefs_recs.io.options import LoadOptions
from prefs_recs.runtime.errors import PrefsError, logger

if TYPE_CHECKING:
    from prefs_recs.evaluation.result import Evaluation


def evaluate_spec(
    model_options: ModelOptions,
    split_options: SplitOptions,
    evaluation_options: EvaluationOptions,
    load_options: LoadOptions,
    runtime_options: RuntimeOptions,
    output_options: OutputOptions,
    source: DataOrModelArgument = None,
    metrics: MetricsOption = None,
    test: TestFileOption = None,
    output_path: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="Also write the evaluated recommendations to this file. Its suffix, such as .trec "
            "or .csv, selects the format.",
        ),
    ] = None,
    seed: SeedOption = 0,
) -> None:
    """Evaluate one model on held-out ratings.

    Without --test, the data is split and the model is fitted on the training set.
    """
    from prefs_recs.evaluation.evaluator import iter_evaluated_lists
    from prefs_recs.experiments.evaluate import run_experiment
    from prefs_recs.experiments.experiment import Experiment, FoldKey
    from prefs_recs.experiments.provenance import describe_setup
    from prefs_recs.storage.model_file import is_model_file
    from prefs_recs.storage.table_writer import (
        RECOMMENDATION_SUFFIXES,
        require_suffix,
        write_frames,
    )

    source = resolve_data_or_model(source)
    if output_path is not None:
        require_suffix(output_path, RECOMMENDATION_SUFFIXES)
        require_distinct_paths(
            [source, test, *list_input_files(load_options, evaluation_options)], [output_path]
        )

    runtime_params = runtime_options.to_kwargs()
    saved_model = pr.load_model(source, **runtime_params) if is_model_file(source) else None
    overrides_model = model_options != ModelOptions() or bool(load_options["feature_cols"])
    refit = saved_model is None or test is None or overrides_model
    if saved_model is None or model_options.spec is not None:
        model = pr.make_model(model_options.build_spec(), seed=seed, **runtime_params)
    elif refit:
        model = saved_model.clone_with_settings(model_options.get_param_overrides())
    else:
        model = saved_model

    data = source if saved_model is None else saved_model.data
    options = {**split_options, **evaluation_options, **load_options}
    experiment = Experiment.from_sources(data, test, metrics, options, seed=seed)
    if output_path is not None and experiment.split.folds > 1:
        raise PrefsError(
            f"--output cannot be combined with {experiment.split.folds} folds, because each fold "
            "has its own recommendations. Use a single split, or remove --output."
        )
    if saved_model is not None and refit:
        subset = "the ratings" if test else "a training split of the ratings"
        logger.info("Refitting %s on %s stored in %s.", model.spec, subset, source)
    result = run_experiment(model, experiment, refit)

    if output_path is not None:
        truth = experiment.get_ground_truth(FoldKey())
        frames = iter_evaluated_lists(model.create_scorer(), truth, experiment.metrics)
        write_frames(frames, output_path, truth.train.permission_mask)
    result.notes["setup"] = describe_setup(experiment)
    if output_options.json:
        print_json(result.to_dict())
    else:
        _print_evaluation(result)


def list_input_files(load_options: LoadOptions, evaluation_options: EvaluationOptions) -> list[Any]:
    """Return the values of the options that may name a file to read."""
    options: dict[str, Any] = {**load_options, **evaluation_options}
    return [options[name] for name in ("items", "blocklist", "candidates", "exclude_pairs")]


def _print_evaluation(result: "Evaluation") -> None:
    from prefs_recs.experiments.provenance import describe_protocol
    from prefs_recs.experiments.tables import describe_new_item_metrics

    timings = f"Scored in {result.score_seconds:.1f} s."
    if result.fit_seconds is not None:
        timings = f"Fit in {result.fit_seconds:.1f} s. {timings}"
    protocol = describe_protocol(result, result.notes["setup"])
    _print_metrics(
        {result.model: result}, [protocol, *describe_new_item_metrics([result]), timings]
    )


def _print_metrics(results: dict[str, "Evaluation"], notes: list[str]) -> None:
    """Print a column for each titled result, and another if the trend adjusted its scores."""
    from prefs_recs.evaluation.result import TREND_SUFFIX
    from prefs_recs.experiments.results import HISTORY_TITLES
    from prefs_recs.experiments.tables import TREND_NOTE, describe_chosen_params, describe_history

    columns = {}
    for title, result in results.items():
        if result.without_trend:
            columns[title + TREND_SUFFIX] = result.metrics
            columns[f"{title} without trend"] = result.without_trend.metrics
        else:
            columns[title] = result.metrics
    if len(columns) > len(results):
        notes = [*notes, TREND_NOTE]
    *_, test_result = results.values()
    for key, title in HISTORY_TITLES.items():
        if key in test_result.notes:
            columns[title] = test_result.notes[key]
    if test_result.notes.keys() & HISTORY_TITLES:
        notes = [*notes, describe_history(test_result)]
    rows = [
        (name, *(column.get(name, "") for column in columns.values()))
        for name in test_result.metrics
    ]
    print_table(["Metric", *columns], rows, [*notes, *describe_chosen_params([test_result])])


def tune_model(
    model_options: ModelOptions,
    split_options: SplitOptions,
    evaluation_options: EvaluationOptions,
    load_options: LoadOptions,
    runtime_options: RuntimeOptions,
    output_options: OutputOptions,
    data: DataArgument,
    metric: Annotated[
        str | None,
        Option(help="The metric to optimise.", show_default="ndcg@10, or rmse for nnmf"),
    ] = None,
    trials: TrialsOption = None,
    test: TestFileOption = None,
    validation: Annotated[
        str | None,
        Option(
            metavar="DATA",
            help="Read the validation set from this source instead of splitting the training set. "
            "For --test, the best trial is refitted on DATA and this source together.",
        ),
    ] = None,
    scheduler: SchedulerOption = None,
    fresh: FreshOption = False,
    seed: SeedOption = 0,
) -> None:
    """Tune a model's hyperparameters on a validation split, and print the best SPEC.

    Hyperparameters that the SPEC sets stay fixed. The best trial is evaluated once on the test set.
    """
    from prefs_recs.experiments.provenance import describe_protocol, describe_provenance

    try:
        tuning = pr.tune(
            model_options.build_spec(),
            data,
            metric=metric,
            test=test,
            validation=validation,
            scheduler=scheduler,
            resume=not fresh,
            seed=seed,
            **drop_unset_options(trials=trials),
            **split_options,
            **evaluation_options,
            **runtime_options.to_kwargs(),
            **load_options,
        )
    except PrefsError as error:
        for traceback in getattr(error, "__notes__", ()):  # of a model that failed
            print(traceback, file=sys.stderr)
        raise
    if output_options.json:
        print_json(tuning.to_dict())
        return
    print(tuning.model)
    results = {"Validation": tuning.validation}
    note = f"This is the best of {len(tuning.trials)} trials on the validation set. "
    if tuning.test is None:
        note += "Add --test for an unbiased estimate of its accuracy."
    else:
        results["Test"] = tuning.test
        note += "It was evaluated once on the test set. "
        note += describe_protocol(tuning.test, tuning.setup)
    _print_metrics(results, [note, describe_provenance(tuning.setup)])
