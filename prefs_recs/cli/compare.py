"""The command `prefs compare`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import prefs_recs as pr
from prefs_recs.cli.evaluate import list_input_files
from prefs_recs.cli.options import (
    FreshOption,
    MetricsOption,
    OptionalDataArgument,
    OutputOptions,
    RuntimeOptions,
    SchedulerOption,
    SeedOption,
    TestFileOption,
    TrialsOption,
    drop_unset_options,
    require_distinct_paths,
    resolve_data_source,
)
from prefs_recs.cli.output import print_json, print_table
from prefs_recs.evaluation.options import EvaluationOptions, SplitOptions
from prefs_recs.io.database_url import redact_passwords
from prefs_recs.io.options import LoadOptions
from prefs_recs.runtime.errors import PrefsError, logger


def compare_models(
    split_options: SplitOptions,
    evaluation_options: EvaluationOptions,
    load_options: LoadOptions,
    runtime_options: RuntimeOptions,
    output_options: OutputOptions,
    data: OptionalDataArgument = None,
    specs: Annotated[
        list[str] | None,
        Option(
            "--model",
            "-m",
            metavar="SPEC",
            help="A model to compare, as SPEC, LABEL=SPEC or FILE.py:Class. Repeat the option for "
            "each model. The default is a standard set that suits the data.",
        ),
    ] = None,
    metrics: MetricsOption = None,
    test: TestFileOption = None,
    runs: Annotated[
        list[str] | None,
        Option(
            "--run",
            metavar="NAME=FILE",
            help="Also evaluate another system's recommendations, from a TREC run or a CSV file. "
            "The option can be repeated.",
        ),
    ] = None,
    preset: Annotated[
        str | None,
        Option(
            help="A predefined set of models: paper reproduces the table of Landin et al., and all "
            "runs every top-N model that can be fitted on the data."
        ),
    ] = None,
    as_written: Annotated[
        bool,
        Option(
            "--as-written",
            help="Run the paper preset without this library's changes to the paper's models.",
        ),
    ] = False,
    engine: Annotated[
        str | None,
        Option(help="The CBOW engine for the preset or the default models: gensim or exact."),
    ] = None,
    half_life: Annotated[
        str | None,
        Option(
            help="Set half_life to auto, none or a duration such as 7d, for every model that can "
            "apply the trend and whose SPEC does not set it."
        ),
    ] = None,
    alpha: Annotated[
        float | None,
        Option(help="The significance level of the paired tests.", show_default="0.01"),
    ] = None,
    tune: Annotated[
        bool,
        Option("--tune", help="Tune each model for the first metric on a validation split."),
    ] = False,
    trials: TrialsOption = None,
    report_path: Annotated[
        Path | None, Option("--report", help="Write an HTML report with charts to this file.")
    ] = None,
    table_paths: Annotated[
        list[Path] | None,
        Option(
            "--output",
            "-o",
            help="Write the table to this file. Its suffix selects the format: .csv, .tsv, "
            ".parquet, .json, .md or .tex. The option can be repeated.",
        ),
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option(
            "--column",
            metavar="NAME",
            help="Show only this column in the tables: a metric, fit_seconds or score_seconds. "
            "Repeat the option for each column, in order.",
        ),
    ] = None,
    latex_labels: Annotated[
        list[str] | None,
        Option(
            "--latex-label",
            metavar="LABEL=LATEX",
            help="In a .tex table, write this unescaped LaTeX instead of a row's label or SPEC. "
            "The option can be repeated.",
        ),
    ] = None,
    scheduler: SchedulerOption = None,
    fresh: FreshOption = False,
    seed: SeedOption = 0,
    seeds: Annotated[
        int,
        Option(help="The number of runs to aggregate. Each has its own seed, split and fit."),
    ] = 1,
) -> None:
    """Compare several models on one split, with confidence intervals and significance tests.

    If a model fails, the other results are still reported, and the exit status is 1.
    """
    from prefs_recs.evaluation.metrics import parse_metrics
    from prefs_recs.experiments.compare import COMPARISON_SUFFIXES
    from prefs_recs.experiments.presets import PAPER_METRICS
    from prefs_recs.experiments.report import require_report_libraries
    from prefs_recs.experiments.tables import (
        build_history_table,
        build_table_notes,
        build_text_rows,
        parse_columns,
    )
    from prefs_recs.storage.table_writer import require_suffix

    run_paths = _parse_run_arguments(runs or [])
    output_paths = list(table_paths or [])
    if report_path is not None:
        output_paths.append(report_path)
    require_distinct_paths(
        [data, test, *list_input_files(load_options, evaluation_options), *run_paths.values()],
        list(output_paths),
    )
    suffixes = [
        require_suffix(path, (".html",) if path == report_path else COMPARISON_SUFFIXES)
        for path in output_paths
    ]
    if ".html" in suffixes:
        require_report_libraries()
    if latex_labels and ".tex" not in suffixes:
        raise PrefsError("--latex-label has no effect without a .tex file. Add -o table.tex.")
    default_metrics = PAPER_METRICS if preset == "paper" else None
    columns = parse_columns(columns or None, parse_metrics(metrics or default_metrics))

    comparison = pr.compare(
        specs or None,
        resolve_data_source(data),
        metrics=metrics,
        test=test,
        runs=run_paths,
        preset=preset,
        as_written=as_written,
        engine=engine,
        half_life=half_life,
        tune=tune,
        trials=trials,
        scheduler=scheduler,
        resume=not fresh,
        seed=seed,
        seeds=seeds,
        **drop_unset_options(alpha=alpha),
        **split_options,
        **evaluation_options,
        **runtime_options.to_kwargs(),
        **load_options,
    )
    comparison.setup["command"] = shlex.join(["prefs", *map(redact_passwords, sys.argv[1:])])
    try:
        if output_options.json:
            print_json(comparison.to_dict())
        else:
            print_table(*build_text_rows(comparison, columns), build_table_notes(comparison))
            if history_table := build_history_table(comparison, columns):
                print()
                print_table(*history_table)
    finally:  # a closed pipe, as with `| head`, must not lose the files
        row_labels = [result.model for result in comparison.results]
        latex_by_label = dict(_parse_latex_label(text, row_labels) for text in latex_labels or ())
        for path in output_paths:
            comparison.write(path, columns=columns, latex_labels=latex_by_label)
    for failure in comparison.failures:
        if failure.traceback:
            print(failure.format_traceback(), file=sys.stderr)
        logger.error("Error: %s failed: %s", failure.model, failure.error)
    if comparison.failures:
        raise typer.Exit(1)


def _parse_latex_label(argument: str, row_labels: list[str]) -> tuple[str, str]:
    """Split LABEL=LATEX after the longest row label, because both parts may contain "="."""
    matches = [label for label in row_labels if argument.startswith(f"{label}=")]
    if not matches:
        raise PrefsError(
            f"Invalid --latex-label value {argument!r}. Use LABEL=LATEX, where LABEL is one of: "
            f"{', '.join(row_labels)}."
        )
    label = max(matches, key=len)
    return label, argument.removeprefix(f"{label}=")


def _parse_run_arguments(arguments: list[str]) -> dict[str, str]:
    """Parse the NAME=FILE values of --run into paths keyed by name."""
    run_paths: dict[str, str] = {}
    for argument in arguments:
        name, _, path = argument.partition("=")
        if not name or not path or name in run_paths:
            raise PrefsError(
                f"Invalid --run value {redact_passwords(argument)!r}. Use --run NAME=FILE, with a "
                "unique name for each run."
            )
        run_paths[name] = path
    return run_paths
