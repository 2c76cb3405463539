"""Coordinate search over small hyperparameter grids."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

type Params = dict[str, Any]
type ParamGrids = Mapping[str, Sequence[Any]]
type Objective = Callable[[Params], np.ndarray]  # one value for each user; higher is better


def run_coordinate_search(
    objective: Objective, initial_params: Params, param_grids: ParamGrids, min_z_score: float = 1
) -> Params:
    """Optimise one hyperparameter at a time over its values in `param_grids`, until none changes.

    A step to the next grid value is accepted if `is_improvement` holds.
    """
    evaluated: dict[tuple[Any, ...], np.ndarray] = {}

    def evaluate(params: Params) -> np.ndarray:
        point = tuple(params[name] for name in param_grids)
        if point not in evaluated:
            evaluated[point] = objective(params)
        return evaluated[point]

    def search_direction(params: Params, name: str, grid_values: list[Any]) -> Params:
        for grid_value in grid_values:
            candidate = params | {name: grid_value}
            if not is_improvement(evaluate(candidate), evaluate(params), min_z_score):
                break
            params = candidate
        return params

    best_params, previous_params = initial_params, None
    while best_params != previous_params:
        previous_params = best_params
        for name, grid in param_grids.items():
            start = best_params[name]
            higher = sorted(value for value in grid if value > start)
            best_params = search_direction(best_params, name, higher)
            if best_params[name] == start:
                lower = sorted((value for value in grid if value < start), reverse=True)
                best_params = search_direction(best_params, name, lower)
    return best_params


def is_improvement(values: np.ndarray, baseline_values: np.ndarray, min_z_score: float = 1) -> bool:
    """Return whether the mean per-user gain exceeds `min_z_score` standard errors."""
    gains = values - baseline_values
    return bool(gains.mean() > min_z_score * gains.std() / np.sqrt(len(gains)))
