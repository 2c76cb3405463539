"""Draw the figures of the pages from benchmark results."""

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.temporal import RETAIL_BASELINES


def plot_retail_accuracy(table):
    figure = Figure((8, 3.1), layout="constrained")
    specs = table.pop("Model").str.strip("`")
    colours = ["#9aa1ab" if spec in RETAIL_BASELINES else "#2166ac" for spec in specs]
    subplots = figure.subplots(1, 2, sharey=True)
    for axes, (title, ndcgs) in zip(subplots, table.items(), strict=True):
        bars = axes.barh(specs, ndcgs, color=colours)
        axes.bar_label(bars, fmt="%.3f", padding=3, fontsize=9)
        axes.set(title=title, xticks=[], xlim=(0, 1.15 * max(ndcgs)))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    subplots[0].invert_yaxis()
    return figure


def plot_learning_curves(table):
    figure = Figure((9, 3.4), layout="constrained")
    panels = {  # title: {legend label: column}
        "Update rule": {name: name for name in ("momentum", "RMSProp", "RMSProp(1)")},
        "Regularisation, with RMSProp(1)": {
            "L2": "RMSProp(1)",
            "dropout": "dropout",
            "L2 and dropout": "L2 and dropout",
        },
    }
    subplots = figure.subplots(1, 2, sharey=True)
    for axes, (title, columns) in zip(subplots, panels.items(), strict=True):
        for label, column in columns.items():
            axes.plot(table["Epoch"], table[column], label=label)
        axes.set(title=title, xlabel="epoch", ylabel="test RMSE", ylim=(0.83, 0.92))
        axes.grid(alpha=0.25)
        axes.legend(frameon=False)
    return figure


FIGURES = [  # file name, benchmark, table, function
    ("next-month.png", "trend", "retail", plot_retail_accuracy),
    ("nnmf-figure.png", "nnmf-figure", "curves", plot_learning_curves),
]


def draw_figures(results, output_directory):
    """Write each figure whose benchmark has been run."""
    for file_name, name, table_name, plot_table in FIGURES:
        if name in results:
            table = pd.DataFrame(results[name]["tables"][table_name]["rows"])
            plot_table(table).savefig(output_directory / file_name, dpi=110)
