"""The holdout sample, and the coordinate search that tunes hyperparameters on it."""

import numpy as np
import pytest

import prefs_recs as pr
from prefs_recs.calibration.coordinate_search import run_coordinate_search
from prefs_recs.calibration.holdout import create_random_holdout
from prefs_recs.runtime.device import Device


def test_holdout_takes_up_to_three_interactions_per_user_and_empties_no_profile(sample):
    holdout = create_random_holdout(sample, 0, Device())
    train_counts = np.diff(holdout.train.matrix.indptr)
    held_out_counts = np.diff(sample.matrix.indptr) - train_counts
    assert set(held_out_counts[holdout.users]) <= {1, 2, 3}
    assert train_counts.min() > 0
    oracle_scores = (sample.matrix - holdout.train.matrix)[holdout.users].toarray()
    np.testing.assert_allclose(holdout.evaluate(lambda block: oracle_scores[block].copy()), 1)


def test_coordinate_search_finds_the_optimum_and_ignores_insignificant_gains():
    rng = np.random.default_rng(0)

    def compute_objective(params):
        noise = rng.normal(size=1000)
        return noise - noise.mean() - abs(params["a"] - 7) + 1e-3 * params["b"]

    param_grids = {"a": range(10), "b": range(3)}
    assert run_coordinate_search(compute_objective, {"a": 2, "b": 1}, param_grids) == {
        "a": 7,
        "b": 1,
    }


@pytest.mark.parametrize("spec", ["wsr:neighbours=30", "prefs2vec:neighbours=30,epochs=2"])
def test_explicit_hyperparameter_is_not_tuned(sample, spec):
    assert pr.make_model(spec).fit(sample).resolved["neighbours"] == 30
