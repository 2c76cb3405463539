import numpy as np
import pytest

from nnmf.optimiser import OptimiserConfig
from nnmf.training import Regularisation, Trainer
from tests.nnmf.helpers import make_schedule


def make_config(learning_rate, momentum, uses_rmsprop):
    return OptimiserConfig(
        learning_rate,
        momentum,
        uses_rmsprop,
        rmsprop_decay=0.9,
        rmsprop_damping=1e-6,
        max_row_count=30,
    )


def test_updates_with_batch_size_1_match_equation_7():
    schedule = make_schedule([0, 0, 1, 2, 2], [0, 1, 1, 0, 2], [1, -1, 0.5, 2, -0.5], batch_size=1)
    regularisation = Regularisation(l2=0.1, l2_power=0, dropout=0)
    trainer = Trainer(schedule, 3, None, regularisation, np.random.default_rng(0), map)
    expected = {}
    for index in range(3):
        expected["user", index] = trainer.user_optimiser.weights[index, :3].astype(float)
        expected["item", index] = trainer.item_optimiser.weights[index, :3].astype(float)
    assert max(np.abs(factors).max() for factors in expected.values()) <= 0.01
    expected |= {(name, index): 0.0 for name in ("user bias", "item bias") for index in range(3)}
    expected["global bias"] = 0.0
    velocity, mean_square = dict.fromkeys(expected, 0.0), dict.fromkeys(expected, 0.0)
    assert len(schedule.steps) == 5

    for uses_rmsprop in (True, True, False, False):
        for (batch,) in schedule.steps:
            trainer.train_epoch([[batch]], make_config(0.05, 0.6, uses_rmsprop), 0.05)
            (user,), (item,), (rating,) = batch.users, batch.items, batch.targets
            user_factors, item_factors = expected["user", user], expected["item", item]
            bias_keys = [("user bias", user), ("item bias", item), "global bias"]
            error = rating - user_factors @ item_factors - sum(expected[key] for key in bias_keys)
            derivatives = {("user", user): item_factors, ("item", item): user_factors}
            for key, derivative in (derivatives | dict.fromkeys(bias_keys, 1)).items():
                l2 = 0 if key == "global bias" else 0.1
                gradient = -error * derivative + l2 * expected[key]
                if uses_rmsprop:
                    mean_square[key] = 0.9 * mean_square[key] + 0.1 * gradient**2
                    velocity[key] = -0.05 / np.sqrt(mean_square[key] + 1e-6) * gradient
                else:
                    velocity[key] = 0.6 * velocity[key] - 0.05 * gradient
                expected[key] = expected[key] + velocity[key]

    for index in range(3):
        expected_user_row = [*expected["user", index], expected["user bias", index], 1]
        expected_item_row = [*expected["item", index], 1, expected["item bias", index]]
        np.testing.assert_allclose(
            trainer.user_optimiser.weights[index], expected_user_row, atol=1e-4
        )
        np.testing.assert_allclose(
            trainer.item_optimiser.weights[index], expected_item_row, atol=1e-4
        )
    assert trainer.global_bias == pytest.approx(expected["global bias"], abs=1e-4)


@pytest.mark.parametrize("uses_rmsprop", [True, False])
def test_weights_and_optimiser_state_change_only_for_rows_in_batch(rating_split, uses_rmsprop):
    train, _ = rating_split
    schedule = make_schedule(*train, batch_size=50)
    regularisation = Regularisation(l2=0.1, l2_power=0.3, dropout=0)
    trainer = Trainer(schedule, 4, None, regularisation, np.random.default_rng(0), map)
    trainer.train_epoch(schedule.steps, make_config(0.01, 0.7, uses_rmsprop=True), 0.01)
    (batch,) = schedule.steps[0]
    snapshots = [
        (name, getattr(optimiser, name), getattr(optimiser, name).copy(), batch_rows)
        for optimiser, batch_rows in (
            (trainer.user_optimiser, batch.users),
            (trainer.item_optimiser, batch.items),
        )
        for name in ("weights", "velocity", "mean_square")
    ]
    trainer.train_epoch([[batch]], make_config(0.01, 0.7, uses_rmsprop), 0.01)
    for name, current, previous, batch_rows in snapshots:
        expected = batch_rows.tolist() if uses_rmsprop or name != "mean_square" else []
        assert np.flatnonzero((current != previous).any(axis=1)).tolist() == expected
