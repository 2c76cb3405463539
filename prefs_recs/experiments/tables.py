"""The cells and footnotes of a comparison table, which every output format shares."""

from collections.abc import Iterable
from typing import NamedTuple

from prefs_recs.evaluation.metrics import Metric
from prefs_recs.evaluation.result import TREND_SUFFIX, Evaluation
from prefs_recs.experiments.presets import PAPER_CAVEAT
from prefs_recs.experiments.provenance import describe_protocol, describe_provenance
from prefs_recs.experiments.results import (
    ComparisonResults,
    format_chosen_params,
    get_history_columns,
    get_row_letter,
)
from prefs_recs.experiments.runner import Failure
from prefs_recs.runtime.errors import PrefsError, escape_control_characters, require_choice

MAX_LABEL_LENGTH = 40
TIMING_HEADERS = {"fit_seconds": "Fit s", "score_seconds": "Score s"}
TREND_NOTE = f"{TREND_SUFFIX} means that the model's scores were adjusted for recent popularity."
# The letter q is missing because few fonts have its superscript.
_SUPERSCRIPTS = str.maketrans("abcdefghijklmnoprstuvwxyz", "ᵃᵇᶜᵈᵉᶠᵍʰⁱʲᵏˡᵐⁿᵒᵖʳˢᵗᵘᵛʷˣʸᶻ")


class Cell(NamedTuple):
    text: str
    significance_letters: str = ""
    annotation: str = ""  # such as " ±0.0042 (sd 0.0011) [0.1203]"
    is_best: bool = False


def format_value(value: float) -> str:
    return f"{value:.{_choose_decimals(value)}f}"


def _choose_decimals(value: float) -> int:
    return 4 if abs(value) < 10 else 2


def shorten_label(label: str) -> str:
    """Truncate and escape a model's label. `build_table_notes` gives the full text."""
    name = label.removesuffix(TREND_SUFFIX)
    if len(name) > MAX_LABEL_LENGTH:
        label = name[: MAX_LABEL_LENGTH - len("...")] + "..." + label[len(name) :]
    return escape_control_characters(label)


def parse_columns(columns: str | Iterable[str] | None, metrics: list[Metric]) -> list[str] | None:
    """Validate the user's choice of columns. Names may be comma-separated."""
    if columns is None:
        return None
    choices = ["model", *map(str, metrics), *TIMING_HEADERS]
    names = []
    for text in [columns] if isinstance(columns, str) else columns:
        names += [name.strip() for name in text.split(",")]
    for name in names:
        require_choice("entry of columns (--column)", name, choices)
    if not (names := [name for name in dict.fromkeys(names) if name != "model"]):
        raise PrefsError(f"columns needs at least one of these: {', '.join(choices[1:])}.")
    return names


def build_cells(
    comparison: ComparisonResults, columns: list[str] | None = None
) -> tuple[list[str], list[list[Cell]]]:
    """Return the header and the rows of the table. By default, it has every column."""
    metrics = {str(metric): metric for metric in comparison.metrics}
    published_names = list(next(iter(comparison.published.values()), ()))
    if columns is None:
        columns = [*metrics, *TIMING_HEADERS]
    else:
        published_names = [name for name in published_names if name in columns]
    # The published values follow the last metric.
    index = max((columns.index(name) + 1 for name in metrics if name in columns), default=0)
    paper_columns = {f"paper {name}": name for name in published_names}
    columns = [*columns[:index], *paper_columns, *columns[index:]]

    def build_cell(row_index: int, result: Evaluation | Failure, column: str) -> Cell:
        if isinstance(result, Failure):
            return Cell("failed" if column == columns[0] else "")
        if column in metrics:
            return _build_metric_cell(comparison, row_index, metrics[column])
        if column in TIMING_HEADERS:
            seconds = getattr(result, column)
            return Cell("" if seconds is None else f"{seconds:.1f}")
        published = comparison.published.get(result.model)
        return Cell(format_value(published[paper_columns[column]]) if published else "")

    rows = [
        [
            Cell(get_row_letter(row_index)),
            Cell(shorten_label(result.label)),
            *(build_cell(row_index, result, column) for column in columns),
        ]
        for row_index, result in enumerate(comparison.results)
    ]
    return ["", "Model", *(TIMING_HEADERS.get(name, name) for name in columns)], rows


def _build_metric_cell(comparison: ComparisonResults, row_index: int, metric: Metric) -> Cell:
    name, evaluations = str(metric), comparison.evaluations
    value, notes = evaluations[row_index].metrics[name], evaluations[row_index].notes
    column_values = [result.metrics[name] for result in evaluations.values()]
    best_value = min(column_values) if metric.lower_is_better else max(column_values)
    annotation = ""
    if name in notes["intervals"]:
        low, high = notes["intervals"][name]
        annotation += f" ±{(high - low) / 2:.{_choose_decimals(value)}f}"
    if "spread" in notes:
        annotation += f" (sd {format_value(notes['spread'][name])})"
    if without_trend := evaluations[row_index].without_trend:
        annotation += f" [{format_value(without_trend.metrics[name])}]"
    letters = comparison.get_significance_letters(row_index, metric)
    return Cell(format_value(value), letters, annotation, is_best=value == best_value)


def build_text_rows(
    comparison: ComparisonResults, columns: list[str] | None = None
) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows as plain text, for a terminal or a notebook."""

    def format_cell(cell: Cell) -> str:
        return cell.text + cell.significance_letters.translate(_SUPERSCRIPTS) + cell.annotation

    header, rows = build_cells(comparison, columns)
    return header, [[format_cell(cell) for cell in row] for row in rows]


def build_history_table(
    comparison: ComparisonResults, columns: list[str] | None = None
) -> tuple[list[str], list[list[str]], list[str]] | None:
    """Return the header, rows and notes of the metrics by history, or None if there are none."""
    evaluations = comparison.evaluations
    values = {index: get_history_columns(result) for index, result in evaluations.items()}
    names = [
        name
        for name in next(iter(values.values()), ())
        if columns is None or name.rpartition(" with")[0] in columns
    ]
    if not names:
        return None
    rows = [
        [
            get_row_letter(index),
            shorten_label(result.label),
            *(format_value(values[index][name]) for name in names),
        ]
        for index, result in evaluations.items()
    ]
    return ["", "Model", *names], rows, [describe_history(next(iter(evaluations.values())))]


def describe_history(result: Evaluation) -> str:
    notes = result.notes
    return (
        f"{notes['with_history_pairs']:,} relevant test pairs have history, which is an earlier "
        f"event of that user with that item, and {notes['without_history_pairs']:,} have none. "
        "Hits with history are reminders, and the others are discoveries. Each column is a mean "
        "over the users who have such pairs."
    )


def build_table_notes(comparison: ComparisonResults) -> list[str]:
    """Return the footnotes of the table."""
    setup = comparison.setup
    evaluations = list(comparison.evaluations.values())
    notes = []
    if evaluations:
        notes.append(describe_protocol(evaluations[0], setup))
    notes.append(
        "± is half the width of the 95% bootstrap interval over users. Superscripts list the rows "
        "that a model significantly outperforms "
        f"(Wilcoxon signed-rank test, Holm-corrected, p < {setup['alpha']:g})."
    )
    if any(evaluation.without_trend for evaluation in evaluations):
        notes.append(f"{TREND_NOTE} Brackets give the same fit's value without the trend.")
    if setup["half_life"] is not None:
        notes.append(f"The default half_life of the models is {setup['half_life']}.")
    if setup["seeds"] > 1:
        notes.append(
            f"Each user's values are averaged over {setup['seeds']} runs, with seeds starting at "
            f"{setup['seed']}. sd is the standard deviation between the runs."
        )
    for row_index, result in enumerate(comparison.results):
        spec = result.model
        if isinstance(result, Evaluation):
            spec = result.notes.get("spec", spec)
        if shorten_label(result.model) != spec:
            notes.append(escape_control_characters(f"Row {get_row_letter(row_index)} is {spec}."))
    chosen_param_notes = describe_chosen_params(evaluations)
    notes += chosen_param_notes
    if setup["trials"]:
        notes.append(f"Each model was tuned with {setup['trials']} trials on a validation split.")
    elif chosen_param_notes:
        notes.append("The other hyperparameters were not tuned. Use --tune to tune them.")
    elif any(evaluation.fit_seconds is not None for evaluation in evaluations):
        notes.append("The models were not tuned. Use --tune to tune them.")
    for evaluation in evaluations:
        if "picked" in evaluation.notes:
            notes.append(f"{evaluation.label} picked {evaluation.notes['picked']} on a holdout.")
    notes += describe_new_item_metrics(evaluations)
    if setup["preset"] == "paper":
        notes.append(PAPER_CAVEAT)
    for failure in comparison.failures:
        notes.append(escape_control_characters(f"{failure.model} failed: {failure.error}"))
    return [*notes, describe_provenance(setup)]


def describe_chosen_params(results: list[Evaluation]) -> list[str]:
    """Return one line for each model that chose hyperparameters on a holdout."""
    return [
        escape_control_characters(f"{result.label} chose on a holdout of its training set: {text}.")
        for result in results
        if (text := format_chosen_params(result))
    ]


def describe_new_item_metrics(results: list[Evaluation]) -> list[str]:
    """Return one line for each separate evaluation of known or new items."""
    lines = []
    for result in results:
        for status in ("known", "new"):
            if metrics := result.notes.get(f"{status}_items"):
                values = ", ".join(f"{name} {format_value(metrics[name])}" for name in metrics)
                label = escape_control_characters(result.label)
                lines.append(f"{label}, {status} items ranked among themselves: {values}.")
    return lines
