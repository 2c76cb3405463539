import numpy as np
import pytest

import nnmf
import prefs_recs as pr
from nnmf.network import ITEM_BIAS, USER_BIAS
from nnmf.training import Trainer


def compute_rmse(model, data):
    users, items, ratings = data
    return np.sqrt(np.mean((model.predict(users, items) - ratings) ** 2))


@pytest.mark.parametrize(("min_rating", "max_rating"), [(1, 5), (0, 10), (-10, 10), (0, 100)])
def test_defaults_outperform_bias_only_model_on_any_scale(rating_split, min_rating, max_rating):
    train, test = (
        (users, items, min_rating + (ratings - 1) * (max_rating - min_rating) / 4)
        for users, items, ratings in rating_split
    )
    model, baseline = nnmf.BiasedMF().fit(*train), nnmf.BiasedMF(dim=0).fit(*train)
    assert compute_rmse(model, test) < 0.95 * compute_rmse(baseline, test)
    predictions = model.predict(*test[:2])
    assert min_rating <= predictions.min() < predictions.max() <= max_rating


def test_fit_converges_when_one_item_has_most_ratings():
    rng = np.random.default_rng(0)
    items = np.where(rng.random(60_000) < 0.7, 0, rng.integers(1, 50, size=60_000))
    ratings = np.where(items == 0, 5, 2) + rng.normal(0, 0.5, len(items))
    data = (np.arange(len(items)) // 2, items, ratings)
    assert compute_rmse(nnmf.BiasedMF(dim=20).fit(*data), data) < 0.55


def test_early_stopping_restores_best_epoch(rating_split):
    train, validation = rating_split
    model = nnmf.BiasedMF(l2=0, patience=3, cooldown_epochs=0, rmsprop_epochs=2)
    model.fit(*train, validation=validation)
    rmses = [epoch.validation_rmse for epoch in model.history]
    assert [epoch.method for epoch in model.history[:3]] == ["rmsprop", "rmsprop", "momentum"]
    assert len(rmses) == model.best_epoch + 3
    assert compute_rmse(model, validation) == pytest.approx(min(rmses), rel=1e-5)


@pytest.mark.parametrize(
    ("params", "expected_epoch_count", "expected_best_epoch"),
    [
        ({}, 3, 3),
        ({"dim": 3, "l2": 0.1}, 3, 3),
        ({"min_improvement": 0}, 5, 4),
        ({"learning_rate": 0.005}, 5, 4),
        ({"patience": 2}, 6, 4),
        ({"patience": 2, "min_improvement": 0.02}, 4, 4),
    ],
)
def test_early_stopping_requires_min_improvement(
    monkeypatch, params, expected_epoch_count, expected_best_epoch
):
    rmses = iter([1, 0.9, 0.89, 0.885, 0.886, 0.887])
    monkeypatch.setattr(Trainer, "compute_holdout_rmse", lambda *_: next(rmses))
    indices = np.arange(200)
    model = nnmf.BiasedMF(**params).fit(indices % 20, indices % 7, indices % 5)
    assert len(model.history) == expected_epoch_count + model.cooldown_epochs
    assert model.best_epoch == expected_best_epoch


def test_holdout_is_trained_on_when_cooldown_epochs_is_0():
    signs = np.resize([1, -1], 2000)
    model = nnmf.BiasedMF(dim=0, holdout=0.5, cooldown_epochs=0)
    model.fit(np.arange(2000), np.zeros(2000, dtype=int), signs)
    assert (np.sign(model.user_rows[:, USER_BIAS]) == signs).all()


@pytest.mark.parametrize(("rounds", "expected"), [(None, 0.02), (1, 0)])
def test_early_stopping_rounds_counts_any_improvement(sample, rounds, expected):
    model = pr.NNMF(dim=2, epochs=1, early_stopping_rounds=rounds).fit(sample)
    assert model.network.resolve_min_improvement() == model.resolved["min_improvement"] == expected


def test_predict_uses_known_biases_for_unknown_user_or_item(rating_split):
    train, _ = rating_split
    model = nnmf.BiasedMF(dim=5).fit(*train)
    biases = np.array([model.item_rows[3, ITEM_BIAS], model.user_rows[2, USER_BIAS], 0])
    expected = model.rating_mean + model.rating_std * (model.global_bias + biases)
    np.testing.assert_allclose(model.predict([-1, 2, 10**6], [3, 10**6, -1]), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (([0], [0], [np.nan]), "finite"),
        (([0, 1], [0], [1]), "same length"),
        (([0.5], [0], [1]), "integer"),
        (([-1], [0], [1]), "from 0"),
        (([10**12], [0], [1]), "from 0"),
    ],
)
def test_fit_rejects_invalid_input(data, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        nnmf.BiasedMF().fit(*data)


def test_diverged_refine_leaves_the_model_unchanged(rating_split):
    train, test = rating_split
    model = nnmf.BiasedMF(dim=4, rmsprop_epochs=0).fit(*train)
    expected_predictions = model.predict(*test[:2])
    model.learning_rate = 1e6
    with pytest.raises(nnmf.DivergenceError):
        model.refine(*train)
    np.testing.assert_array_equal(model.predict(*test[:2]), expected_predictions)
