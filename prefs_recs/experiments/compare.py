"""Compare several models on the same split, with confidence intervals and significance tests."""

import html
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Unpack

import pandas as pd

from prefs_recs.calibration.half_life import validate_half_life
from prefs_recs.evaluation.external_runs import RunSource, evaluate_run, read_run
from prefs_recs.evaluation.metrics import MetricSpecs
from prefs_recs.evaluation.options import (
    EvaluationOptions,
    ExperimentOptions,
    SplitOptions,
    expand_options,
)
from prefs_recs.evaluation.result import Evaluation
from prefs_recs.experiments import presets, statistics, table_export, tables
from prefs_recs.experiments.arguments import (
    ModelOrSpec,
    reject_split_options,
    validate_run_options,
)
from prefs_recs.experiments.experiment import Experiment, FoldKey
from prefs_recs.experiments.provenance import describe_setup
from prefs_recs.experiments.report import render_html_report
from prefs_recs.experiments.results import ComparisonResults, select_evaluations
from prefs_recs.experiments.rows import aggregate_row, create_row, evaluate_rows, parse_labels
from prefs_recs.experiments.runner import TrialRunner
from prefs_recs.experiments.search import DEFAULT_TRIAL_COUNT
from prefs_recs.io.loader import Source
from prefs_recs.io.options import LoadOptions, document_options
from prefs_recs.runtime.errors import PrefsError, escape_control_characters, logger, require_choice
from prefs_recs.runtime.filesystem import PathLike, write_text
from prefs_recs.runtime.resources import limit_threads
from prefs_recs.runtime.type_checks import TypeRule, check_types
from prefs_recs.runtime.validation import make_number_validator, validate_positive_int
from prefs_recs.storage.table_writer import TABLE_SUFFIXES, require_suffix, write_frames

COMPARISON_SUFFIXES = (*TABLE_SUFFIXES, ".json", ".md", ".tex", ".html")
_validate_alpha = make_number_validator(lambda alpha: 0 < alpha < 1, "between 0 and 1")


type _Models = Annotated[
    ModelOrSpec | Iterable[ModelOrSpec] | Mapping[Any, ModelOrSpec],
    TypeRule("SPECs such as 'ease' or instances such as pr.EASE(): one, a list or a dict of them"),
]
type _Folds = Annotated[
    Iterable[tuple[Source, Source]], TypeRule("a list of pairs such as [(train, test)]")
]


class Comparison(ComparisonResults):
    """The result of `compare`. It prints as a table, followed by the protocol.

    Attributes:
        results: The `Evaluation` or the failure of each model, in input order.
        setup: The version, options and data fingerprints that reproduce the comparison.
    """

    def __repr__(self) -> str:
        return str(self._build_display_frame().to_string(index=False))

    def __str__(self) -> str:
        lines = [repr(self), "", *tables.build_table_notes(self)]
        if history_table := tables.build_history_table(self):
            header, rows, notes = history_table
            lines += ["", pd.DataFrame(rows, columns=header).to_string(index=False), "", *notes]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in tables.build_table_notes(self))
        return str(self._build_display_frame().to_html(index=False)) + notes

    @check_types
    def write(
        self,
        path: PathLike,
        *,
        columns: str | Iterable[str] | None = None,
        latex_labels: Mapping[str, str] | None = None,
    ) -> None:
        """Write a .json, .csv, .tsv, .parquet, .md or .tex table, or an .html report.

        Args:
            path: The file, whose suffix selects the format.
            columns: The table's columns after the model, in order: any of the metrics,
                "fit_seconds" and "score_seconds". A .json file always has every value.
            latex_labels: LaTeX source to use in a .tex file instead of a row's escaped label, keyed
                by the row's value in the column `model`.
        """
        column_names = tables.parse_columns(columns, self.metrics)
        table_export.validate_latex_labels(latex_labels, self)
        match require_suffix(path, COMPARISON_SUFFIXES):
            case ".html":
                write_text(path, render_html_report(self, column_names))
            case ".json":
                write_text(path, json.dumps(self.to_dict(), indent=1))
            case ".md":
                write_text(path, table_export.format_markdown(self, column_names))
            case ".tex":
                text = table_export.format_latex(self, column_names, latex_labels, Path(path).stem)
                write_text(path, text)
            case _:
                write_frames([table_export.select_frame_columns(self, column_names)], path)

    def _build_display_frame(self) -> pd.DataFrame:
        header, rows = tables.build_text_rows(self)
        return pd.DataFrame(rows, columns=header)


@check_types
@document_options(LoadOptions)
@expand_options(SplitOptions, EvaluationOptions)
def compare(  # type: ignore[misc]  # `folds` also accepts pairs, unlike the split option
    models: _Models | None = None,
    data: Source = "sample",
    *,
    metrics: MetricSpecs | None = None,
    test: Source | None = None,
    folds: int | _Folds | None = None,
    runs: Mapping[str, RunSource] | None = None,
    preset: str | None = None,
    as_written: bool = False,
    engine: str | None = None,
    half_life: str | float | None = None,
    alpha: float = statistics.DEFAULT_ALPHA,
    tune: bool = False,
    trials: int | None = None,
    scheduler: str | None = None,
    resume: bool = True,
    seed: int = 0,
    seeds: int = 1,
    threads: int | None = None,
    device: str = "cpu",
    **options: Unpack[ExperimentOptions],
) -> Comparison:
    """Fit a copy of each model on the same training set, and evaluate it on the same test set.

    `folds` can also be a list of your own (train, test) pairs, which then replaces `data`.

    Args:
        models: SPECs or unfitted models. The default is a standard set that suits the data. To
            label the rows, pass a dict or write "LABEL=SPEC". To evaluate only `runs`, pass [].
        data: Any source that `load` accepts.
        metrics: Names such as "ndcg@10", or functions as in `evaluate`.
        test: A test set to use instead of splitting `data`.
        runs: Other systems' recommendations, keyed by name. Each is a file or a DataFrame with the
            columns user, item, and rank or score.
        preset: "paper" reproduces the table of Landin et al., and "all" runs every top-N model
            that can be fitted on the data.
        as_written: Run the "paper" preset without this library's changes to the paper's models.
        engine: The CBOW engine for the preset or the default models: "gensim" or "exact".
        half_life: "auto", "none" or a duration such as "7d", for every model that can apply the
            trend and does not set its own `half_life`.
        alpha: The significance level of the paired tests.
        tune: Tune each model on the first metric.
        trials: The number of tuning trials per model. The default is 20.
        scheduler: The address of a Dask cluster to run on.
        resume: Reuse the cached results of an identical earlier run.
        seed: The random seed for the split and the models.
        seeds: The number of runs to aggregate, each with its own split and fit. Their seeds start
            at `seed`.
        threads: The number of threads. The default is all cores.
        device: "cpu" or "cuda".
    """
    labelled_models = parse_labels(models)
    _validate_preset_options(preset, as_written, engine, has_models=bool(labelled_models))
    validate_run_options(seed, threads, device)
    validate_positive_int("seeds (--seeds)", seeds)
    validate_half_life("half_life (--half-life)", half_life)
    _validate_alpha("alpha (--alpha)", alpha)
    trials = _resolve_trial_count(tune, trials)
    if folds is None or isinstance(folds, int):
        options["folds"] = folds
        sources = [(data, test)]
    else:
        sources = _parse_folds(folds, data, test)
        if not tune:  # otherwise, the split options define the validation sets
            reject_split_options("folds", options)
    paper_models = {}
    if preset == "paper":
        paper_models = presets.get_paper_models(engine, as_written)
        labelled_models = parse_labels(list(paper_models)) + labelled_models
        metrics = metrics or presets.PAPER_METRICS
        if options.get("candidates") is None:
            options["candidates"] = "test-items"

    # Models are created first, so that an invalid SPEC is reported before the data is loaded.
    runtime_params = {"seed": seed, "threads": threads, "device": device}
    rows = [create_row(model, label, runtime_params, half_life) for label, model in labelled_models]
    uses_default_models = not rows and (models is None or not runs)
    with limit_threads(threads):
        experiments = [
            Experiment.from_sources(*pair, metrics, options, seed=seed, uses_validation=tune)
            for pair in sources
        ]
        experiment = experiments[0]
        if uses_default_models or preset == "all":
            list_specs = presets.list_all_specs if preset else presets.list_default_specs
            specs = list_specs(experiment, engine)
            rows = [create_row(spec, None, runtime_params, half_life) for spec in specs] + rows

        external_results = _evaluate_external_runs(runs or {}, experiments, seeds)
        runner = TrialRunner(scheduler, resume)
        experiment_results = [
            evaluate_rows(rows, fold_experiment, runner, trials, seeds)
            for fold_experiment in experiments
        ]
    if cache_hit_count := runner.cache_hit_count:
        logger.info("Reused %s cached results. Use --fresh to recompute them.", cache_hit_count)
    results = [
        aggregate_row(row, row_results, experiment.metrics, tune)
        for row, *row_results in zip(rows, *experiment_results, strict=True)
    ]
    results += external_results

    setup = describe_setup(experiment) | runtime_params
    setup |= {"preset": preset, "trials": trials or 0, "seeds": seeds}
    setup |= {"half_life": half_life, "alpha": float(alpha)}
    if len(experiments) > 1:
        setup["folds"] = [
            {key: fold.description[key] for key in ("data_fingerprint", "test_fingerprint")}
            for fold in experiments
        ]
    published = {}
    if experiment.data.load_report.dataset_name == presets.PAPER_DATASET:
        # The paper's models are the first rows.
        labels = [result.model for result in results]
        published = dict(zip(labels, paper_models.values(), strict=False))
    evaluations = select_evaluations(results)
    statistics.add_confidence_intervals(list(evaluations.values()), experiment.metrics, seed)
    paired_tests = [
        paired_test
        for metric in experiment.metrics
        for paired_test in statistics.run_paired_tests(evaluations, metric, alpha)
    ]
    return Comparison(results, experiment.metrics, paired_tests, setup, published, cache_hit_count)


def _validate_preset_options(
    preset: str | None, as_written: bool, engine: str | None, *, has_models: bool
) -> None:
    if engine is not None:
        require_choice("engine", engine, ("gensim", "exact"))
    if preset is not None:
        require_choice("preset", preset, presets.PRESETS)
    elif has_models and engine:
        raise PrefsError(
            "--engine applies only to a preset or the default models. For other models, set it in "
            f"the SPEC, as in prin:engine={engine}."
        )
    if as_written and preset != "paper":
        raise PrefsError("--as-written has no effect without --preset paper.")


def _resolve_trial_count(tune: bool, trials: int | None) -> int | None:
    if trials is None:
        return DEFAULT_TRIAL_COUNT if tune else None
    validate_positive_int("trials (--trials)", trials)
    if not tune:
        raise PrefsError("--trials has no effect without --tune. Add --tune or remove --trials.")
    return trials


def _parse_folds(folds: _Folds, data: Source, test: Source | None) -> list[tuple[Source, Any]]:
    """Return the user's own folds as a list of (train, test) pairs."""
    if not (pairs := list(folds)):
        raise PrefsError("folds must be a number or a non-empty list of (train, test) pairs.")
    if test is not None:
        raise PrefsError("folds already has the test sets. Remove either folds or test.")
    if not (isinstance(data, str) and data == "sample"):
        logger.warning("data is not used, because folds has the training and test sets.")
    return pairs


def _evaluate_external_runs(
    runs: Mapping[str, RunSource], experiments: list[Experiment], seed_count: int
) -> list[Evaluation]:
    if not runs:
        return []
    experiment = experiments[0]
    has_several_folds = len(experiments) > 1 or experiment.split.folds > 1
    if has_several_folds or (seed_count > 1 and experiment.has_random_split):
        raise PrefsError(
            "--run requires a single train/test split, so it cannot be combined with multiple "
            "folds, or with --seeds on a random split. Supply the run's test set with --test."
        )
    truth = experiment.get_ground_truth(FoldKey())
    return [
        evaluate_run(escape_control_characters(name), read_run(source), truth, experiment.metrics)
        for name, source in runs.items()
    ]
