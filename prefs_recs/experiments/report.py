"""Render a comparison as a self-contained HTML page."""

import base64
import io
import json
import math
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from prefs_recs.evaluation.metrics import Metric
from prefs_recs.evaluation.result import Evaluation
from prefs_recs.experiments.results import ComparisonResults, get_row_letter
from prefs_recs.experiments.statistics import list_fit_params
from prefs_recs.experiments.summary import summarise_for_business
from prefs_recs.experiments.tables import (
    build_cells,
    build_history_table,
    build_table_notes,
    format_value,
    shorten_label,
)
from prefs_recs.runtime.errors import escape_control_characters, import_extra

# The property that each beyond-accuracy metric measures.
_BEYOND_ACCURACY_METRICS = {"gini": "diversity", "coverage": "coverage", "msi": "novelty"}
_REPORTED_LIBRARIES = ("numpy", "scipy", "pandas", "gensim", "implicit")
_MAX_PLOT_COLUMNS = 3
_FIGURE_WIDTH_INCHES = 10
_COLOR_COUNT = 10  # of Matplotlib's default colour cycle
_MARKERS = "os^Dv"

type _EvaluationsByRow = dict[int, Evaluation]


def require_report_libraries() -> None:
    import_extra("jinja2", "report")
    import_extra("matplotlib", "report")


def render_html_report(comparison: ComparisonResults, columns: list[str] | None) -> str:
    require_report_libraries()
    import jinja2

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    header, rows = build_cells(comparison, columns)
    versions = {name: version(name) for name in _REPORTED_LIBRARIES}
    models = [result.model for result in comparison.results]
    resolved = {
        f"{get_row_letter(index)} {result.model}": list_fit_params(result, "resolved")
        for index, result in comparison.evaluations.items()
        if "resolved" in result.notes
    }
    return template.render(
        data=comparison.setup["data"],
        summary=summarise_for_business(comparison),
        header=header,
        rows=rows,
        notes=build_table_notes(comparison),
        charts=[(title, _encode_data_url(figure)) for title, figure in _iter_charts(comparison)],
        history_table=build_history_table(comparison, columns),
        breakdowns=list(_iter_breakdown_tables(comparison)),
        tests=comparison.tests,
        tracebacks=[
            (shorten_label(failure.model), failure.format_traceback())
            for failure in comparison.failures
            if failure.traceback
        ],
        resolved=json.dumps(resolved, indent=2),
        command=escape_control_characters(comparison.setup.get("command", "")),
        setup=json.dumps({"models": models, **comparison.setup, "versions": versions}, indent=2),
    )


def _select_breakdowns(comparison: ComparisonResults) -> dict[str, pd.DataFrame]:
    """Return each non-empty breakdown for its first metric, keyed by a description."""
    breakdowns = {
        "users, by number of training ratings": comparison.by_activity,
        "items, by popularity quartile": comparison.by_popularity,
    }
    return {
        description: table[table["metric"] == table["metric"][0]]
        for description, table in breakdowns.items()
        if len(table)
    }


def _iter_breakdown_tables(
    comparison: ComparisonResults,
) -> Iterator[tuple[str, list[str], list[list[str]]]]:
    """Yield the title, header and rows of each breakdown, with one column per group."""
    for description, breakdown in _select_breakdowns(comparison).items():
        table = breakdown.drop_duplicates(["label", "group"])
        texts = [
            f"{format_value(row.value)} ±{format_value((row.high - row.low) / 2)}"
            for row in table.itertuples()
        ]
        pivoted = table.assign(text=texts).pivot(index="label", columns="group", values="text")
        pivoted = pivoted.loc[table["label"].unique(), table["group"].unique()].fillna("")
        rows = [[shorten_label(label), *cells] for label, cells in pivoted.iterrows()]
        yield f"{table['metric'].iloc[0]} for {description}", ["Model", *pivoted.columns], rows


def _iter_charts(comparison: ComparisonResults) -> Iterator[tuple[str, Any]]:
    """Yield the title and the Matplotlib figure of each chart."""
    evaluations, metrics = comparison.evaluations, comparison.metrics
    other_metrics = [metric for metric in metrics if metric.kind in _BEYOND_ACCURACY_METRICS]
    accuracy_metrics = [metric for metric in metrics if metric not in other_metrics]
    if not evaluations or not accuracy_metrics:
        return
    yield "95% intervals", _plot_intervals(evaluations, accuracy_metrics[:_MAX_PLOT_COLUMNS])
    if other_metrics:
        yield (
            "Accuracy against diversity and novelty",
            _plot_trade_offs(evaluations, accuracy_metrics[0], other_metrics[:_MAX_PLOT_COLUMNS]),
        )
    if len(comparison.by_activity):
        yield "Accuracy by user activity and item popularity", _plot_breakdowns(comparison)
    with_curves = {index: result for index, result in evaluations.items() if result.learning_curve}
    if with_curves:
        yield "Learning curves", _plot_learning_curves(with_curves)


def _plot_intervals(evaluations: _EvaluationsByRow, metrics: list[Metric]) -> Any:
    figure, subplots = _create_figure(len(metrics), 1 + 0.35 * len(evaluations), share_y=True)
    labels = [_format_plot_label(index, result) for index, result in evaluations.items()]
    y_positions = -np.arange(len(evaluations))
    for axes, name in zip(subplots, map(str, metrics), strict=True):
        for y, (index, result) in zip(y_positions, evaluations.items(), strict=True):
            axes.plot(result.notes["intervals"][name], [y, y], color=f"C{index}")
            axes.plot(result.metrics[name], y, **_get_row_style(index))
        axes.set_yticks(y_positions, labels)
        axes.set_xlabel(_escape_plot_text(name))
    return figure


def _plot_trade_offs(
    evaluations: _EvaluationsByRow, y_metric: Metric, x_metrics: list[Metric]
) -> Any:
    figure, subplots = _create_figure(len(x_metrics), share_y=True)
    for axes, x_metric in zip(subplots, x_metrics, strict=True):
        for index, result in evaluations.items():
            point = (result.metrics[str(x_metric)], result.metrics[str(y_metric)])
            label = _format_plot_label(index, result)
            axes.plot(*point, linestyle="none", label=label, **_get_row_style(index))
            axes.annotate(get_row_letter(index), point, xytext=(5, 3), textcoords="offset points")
        axes.margins(0.1)  # keeps the letters inside the axes
        axes.set_xlabel(f"{x_metric} ({_BEYOND_ACCURACY_METRICS[x_metric.kind]})")
    subplots[0].set_ylabel(str(y_metric))
    _add_legend(figure, subplots[0])
    return figure


def _plot_breakdowns(comparison: ComparisonResults) -> Any:
    breakdowns = _select_breakdowns(comparison)
    figure, subplots = _create_figure(len(breakdowns))
    for axes, (description, table) in zip(subplots, breakdowns.items(), strict=True):
        for index, result in comparison.evaluations.items():
            rows = table[table["label"] == result.label].drop_duplicates("group")
            color, label = f"C{index}", _format_plot_label(index, result)
            axes.plot(rows["group"], rows["value"], label=label, **_get_row_style(index))
            axes.fill_between(
                rows["group"], rows["low"], rows["high"], color=color, alpha=0.12, linewidth=0
            )
        axes.set(xlabel=description, ylabel=table["metric"].iloc[0])
    _add_legend(figure, subplots[0])
    return figure


def _plot_learning_curves(evaluations: _EvaluationsByRow) -> Any:
    figure, subplots = _create_figure(len(evaluations), row_height_inches=2.8)
    for axes, (index, result) in zip(subplots, evaluations.items(), strict=True):
        curves = result.learning_curve
        validation_names = [name for name in curves if name.lower().startswith("validation")]
        # A validation metric is not on the scale of the training loss.
        validation_axes = axes.twinx() if 0 < len(validation_names) < len(curves) else axes
        validation_axes.spines["top"].set_visible(False)
        lines = []
        for color_index, (name, values) in enumerate(curves.items()):
            curve_axes = validation_axes if name in validation_names else axes
            style = {"color": f"C{color_index}", "label": _escape_plot_text(name), "marker": "."}
            lines += curve_axes.plot(np.arange(len(values)) + 1, values, **style)
            if curve_axes is not axes:
                curve_axes.tick_params(axis="y", labelcolor=style["color"])
        axes.set_title(_format_plot_label(index, result), fontsize=10)
        axes.set_xlabel("epoch")
        axes.locator_params(axis="x", integer=True)
        validation_axes.legend(handles=lines, frameon=False, loc="center right", fontsize=8)
    return figure


def _create_figure(
    subplot_count: int, row_height_inches: float = 3.6, *, share_y: bool = False
) -> tuple[Any, Any]:
    """Return a figure and its first `subplot_count` axes. The rest of the grid is hidden."""
    from matplotlib.figure import Figure

    column_count = min(subplot_count, _MAX_PLOT_COLUMNS)
    row_count = math.ceil(subplot_count / _MAX_PLOT_COLUMNS)
    figure = Figure((_FIGURE_WIDTH_INCHES, row_height_inches * row_count), layout="constrained")
    subplots = figure.subplots(row_count, column_count, squeeze=False, sharey=share_y).ravel()
    for index, axes in enumerate(subplots):
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.set_visible(index < subplot_count)
    return figure, subplots[:subplot_count]


def _add_legend(figure: Any, axes: Any) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)


def _get_row_style(row_index: int) -> dict[str, str]:
    """Return a row's colour and marker. The marker changes when the colours repeat."""
    marker = _MARKERS[row_index // _COLOR_COUNT % len(_MARKERS)]
    return {"color": f"C{row_index}", "marker": marker}


def _format_plot_label(row_index: int, result: Evaluation) -> str:
    return _escape_plot_text(f"{get_row_letter(row_index)}  {shorten_label(result.label)}")


def _escape_plot_text(text: str) -> str:
    return escape_control_characters(text).replace("$", r"\$")  # $ starts Matplotlib's mathtext


def _encode_data_url(figure: Any) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
