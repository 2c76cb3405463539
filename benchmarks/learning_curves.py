"""The experiments of the nnmf paper: learning curves for each update rule and regularisation."""

from itertools import product

import numpy as np

import nnmf
import prefs_recs as pr
from benchmarks.datasets import SPLIT_SEEDS, get_rating_arrays, load_dataset


def _make_grid(**choices):
    choices = {"rmsprop_rate": [0.003], "learning_rate": [0.01]} | choices
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


PAPER_EPOCHS = 80
LEARNING_RATES, L2_VALUES = (0.0025, 0.005, 0.01), (0.035, 0.05)
VARIANT_GRIDS = {
    "momentum": _make_grid(rmsprop_epochs=[0], learning_rate=LEARNING_RATES, l2=L2_VALUES),
    "RMSProp": _make_grid(rmsprop_epochs=[1000], rmsprop_rate=(0.001, 0.002, 0.004), l2=L2_VALUES),
    "RMSProp(1)": _make_grid(
        rmsprop_epochs=[1], rmsprop_rate=(0.005, 0.01), learning_rate=LEARNING_RATES, l2=L2_VALUES
    ),
    "dropout": _make_grid(
        rmsprop_rate=[0.005], learning_rate=(0.0025, 0.005), l2=[0], dropout=(0.5, 0.7, 0.85)
    ),
    "L2 and dropout": _make_grid(
        rmsprop_rate=[0.005], learning_rate=[0.005], l2=(0.025, 0.04), dropout=(0.1, 0.3)
    ),
}


def _compute_learning_curve(train, test, params, patience):
    """Return the test RMSE per epoch, with the paper's constant rate, plain L2 and no cooldown."""
    pairs = test.get_pairs()
    users = train.users.get_indices(test.users.ids)[pairs.users]
    items = train.items.get_indices(test.items.ids)[pairs.items]
    model = nnmf.BiasedMF(
        dim=100, epochs=PAPER_EPOCHS, patience=patience, cooldown_epochs=0, l2_power=0, **params
    )
    model.fit(*get_rating_arrays(train), validation=(users, items, pairs.values))
    return np.array([epoch.validation_rmse for epoch in model.history])


def benchmark_paper_experiments(report):
    train, test = pr.split(load_dataset("MovieLens 1M"), 0.1, seed=SPLIT_SEEDS[0])
    tuning_split = pr.split(train, 0.1, seed=100)

    def compute_tuning_rmse(params):
        return _compute_learning_curve(*tuning_split, params, patience=4).min()

    columns = {"Configuration": "text", "Best test RMSE": "metric", "Best epoch": "count"}
    columns |= {f"RMSE at epoch {PAPER_EPOCHS}": "metric", "Tuned hyperparameters": "text"}
    table, curves = report.add_table("variants", columns), {}
    for variant, grid in VARIANT_GRIDS.items():
        params = min(grid, key=compute_tuning_rmse)
        curves[variant] = curve = _compute_learning_curve(train, test, params, patience=0)
        description = ",".join(f"{name}={value}" for name, value in params.items())
        table.add_row(variant, curve.min(), curve.argmin() + 1, curve[-1], f"`{description}`")

    target_rmse, momentum_epoch = curves["momentum"].min() + 0.001, curves["momentum"].argmin() + 1
    matching_epochs = np.flatnonzero(curves["RMSProp(1)"] <= target_rmse) + 1
    rmsprop_epoch = matching_epochs[0] if len(matching_epochs) else np.nan
    columns = {"Best epoch of momentum": "count", "Epoch of RMSProp(1) within 0.001 of it": "count"}
    table = report.add_table("convergence", columns | {"Ratio": "ratio"})
    table.add_row(momentum_epoch, rmsprop_epoch, rmsprop_epoch / momentum_epoch)
    table.check("Ratio", at_most=0.6)
    report.check("RMSProp(1), best test RMSE", curves["RMSProp(1)"].min(), at_most=target_rmse)

    table = report.add_table("curves", {"Epoch": "count"} | dict.fromkeys(curves, "metric"))
    for epoch, rmses in enumerate(zip(*curves.values(), strict=True), start=1):
        table.add_row(epoch, *rmses)
