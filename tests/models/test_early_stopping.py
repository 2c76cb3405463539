"""`early_stopping_rounds`: the stopping rule, the holdouts, and their use by models and plugins."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata

import prefs_recs as pr
from prefs_recs.calibration.early_stopping import EarlyStopping
from prefs_recs.calibration.holdout import create_last_event_holdout, create_random_holdout
from prefs_recs.runtime.device import Device

SPECS = [
    "prin:dim=8,epochs=3,temperature=1,prior_power=1",
    "prin:engine=exact,dim=8,epochs=3,batch_size=120",
    "prefs2vec:engine=exact,side=item,dim=8,epochs=3,batch_size=100,neighbours=20",
    "nextitem:dim=8,epochs=3,batch_size=1000",
    "bpr:dim=8,epochs=3",
    "wrmf:dim=8,epochs=3,l2=5",
    "nnmf:dim=2,epochs=3,cooldown_epochs=1,batch_size=1000",
]


class ScriptedModel(pr.Recommender):
    """Ranks by popularity after its second epoch, and by the inverse after any other."""

    def __init__(self, epochs=10, early_stopping_rounds=None):
        self.epochs, self.early_stopping_rounds = epochs, early_stopping_rounds

    def learn(self, data):
        self.step_count, self.epoch_sizes = np.zeros(1), []
        for train in self.iter_epochs(self.epochs):
            assert self.data is train
            self.epoch_sizes.append(len(train))
            self.step_count += 1

    def score(self, users):
        sign = 1 if self.step_count[0] == 2 else -1
        return np.tile(sign * self.data.item_counts, (len(users), 1))

    def state(self):
        return {"step_count": self.step_count}


@pytest.fixture(scope="module")
def small_data(sample):
    return sample.select(sample.get_pairs().users < 200)


@pytest.fixture
def validated_epochs(monkeypatch):
    """The index of each epoch that any model validates during the test."""
    epoch_indices, record_epoch = [], EarlyStopping.record_epoch

    def record_and_count(self, epoch_index, weights):
        epoch_indices.append(epoch_index)
        return record_epoch(self, epoch_index, weights)

    monkeypatch.setattr(EarlyStopping, "record_epoch", record_and_count)
    return epoch_indices


def get_validation_curve(model):
    curves = model.learning_curve()
    (name,) = [name for name in curves if name.startswith("validation")]
    return curves[name]


def create_new_event(data):
    return data.to_frame().tail(1).assign(user="new")


def test_log_auc_equals_a_naive_implementation_with_ties(small_data):
    holdout = create_random_holdout(small_data, 0, Device())
    shape = (len(holdout.users), small_data.n_items)
    scores = np.random.default_rng(0).integers(20, size=shape).astype(np.float32)
    is_seen = holdout.train.matrix[holdout.users].toarray() > 0
    is_held_out = (small_data.matrix[holdout.users].toarray() > 0) & ~is_seen
    ranks = rankdata(np.where(is_seen, np.inf, -scores), axis=1)
    expected = np.mean(1 - np.log(ranks) / np.log(shape[1]), axis=1, where=is_held_out)
    log_auc = holdout.compute_log_auc(lambda rows: scores[rows].copy())
    np.testing.assert_allclose(log_auc, expected, atol=1e-6)


def test_last_event_holdout_keeps_indices_and_takes_only_the_latest_events(small_data):
    holdout = create_last_event_holdout(small_data, 0, Device(), max_users=150)
    assert len(holdout.users) == 150
    assert list(holdout.train.items.ids) == list(small_data.items.ids)
    for user in range(small_data.n_users):
        times = small_data.get_user_events(user).times
        expected = times[times < times.max()] if user in holdout.users else times
        np.testing.assert_array_equal(holdout.train.get_user_events(user).times, expected)


def test_average_weights_late_epochs_most_and_restarts_at_epoch_zero(small_data):
    validated_values = []

    def create_scorer(holdout, weights):
        validated_values.append(weights["value"][0])
        return lambda rows: np.zeros((len(holdout.users[rows]), small_data.n_items), np.float32)

    holdout = create_random_holdout(small_data, 0, Device())
    stopping = EarlyStopping(holdout, 1, create_scorer, averages_weights=True, min_epochs=3)
    assert not stopping.record_epoch(0, {"value": np.array([np.nan])})
    decisions = [stopping.record_epoch(i, {"value": np.array([i + 1.0])}) for i in range(3)]
    assert decisions == [False, False, True]
    assert validated_values[-1] == pytest.approx(np.average([1, 2, 3], weights=[1, 4, 10]))
    assert stopping.best_weights["value"] == [1]


@pytest.mark.parametrize("spec", SPECS)
def test_curve_and_best_epoch_survive_saving_and_updating(small_data, spec, validated_epochs):
    model = pr.make_model(spec, early_stopping_rounds=2, threads=1).fit(small_data)
    curve, best_epoch = get_validation_curve(model), model.resolved["best_epoch"]
    assert best_epoch == 1 + (np.argmin if model.name == "nnmf" else np.argmax)(curve)
    assert model.data.matrix is small_data.matrix
    model.save("model.prefs")
    validated_epochs.clear()
    loaded = pr.load_model("model.prefs").update(create_new_event(small_data))
    assert not validated_epochs
    assert get_validation_curve(loaded) == curve
    assert loaded.get_chosen_params()["best_epoch"] == best_epoch


@pytest.mark.parametrize(
    ("spec", "half_life"), [(SPECS[0], None), (SPECS[3], "auto"), (SPECS[5], "auto")]
)
def test_engines_stop_and_no_proxy_model_is_validated(small_data, spec, half_life, monkeypatch):
    metric_values = iter([0.1, 0.3, 0.3, 0.2])
    monkeypatch.setattr(EarlyStopping, "_compute_metric", lambda *_: next(metric_values))
    params = {"epochs": 10_000, "early_stopping_rounds": 2, "half_life": half_life, "threads": 1}
    model = pr.make_model(spec).clone_with_settings(params).fit(small_data)
    assert model.resolved["best_epoch"] == 2
    assert {len(curve) for curve in model.learning_curve().values()} == {4}


def test_stopped_run_shares_no_cached_network(small_data):
    spec = "prin:engine=exact,dim=8,epochs=2,batch_size=120"
    specs = [spec, f"{spec},early_stopping_rounds=1"]
    shared_results = pr.compare(specs, small_data).results
    for spec, shared_result in zip(specs, shared_results, strict=True):
        (result,) = pr.compare([spec], small_data, resume=False).results
        assert result.metrics == shared_result.metrics
        assert result.learning_curve == shared_result.learning_curve


@pytest.mark.parametrize("spec", [SPECS[1], SPECS[3], SPECS[4], SPECS[6]])
def test_data_too_small_for_a_holdout_gets_a_warning_and_a_normal_fit(sample, spec, caplog):
    data = sample.select(sample.get_pairs().users < 10)
    model = pr.make_model(spec, early_stopping_rounds=2, threads=1).fit(data)
    assert caplog.text.count("too small for a holdout") == 1
    assert model.resolved["best_epoch"] is None
    expected = pr.make_model(spec, threads=1).fit(data).recommend()
    pd.testing.assert_frame_equal(model.recommend(), expected)


def test_plugin_restores_the_best_epoch_and_then_learns_all_data(small_data):
    model = ScriptedModel(early_stopping_rounds=3).fit(small_data)
    assert model.resolved["best_epoch"] == 2
    assert len(get_validation_curve(model)) == 5
    assert max(model.epoch_sizes[:5]) < len(small_data)
    assert model.epoch_sizes[5:] == [len(small_data)]
    assert model.step_count == [3]
    model.update(create_new_event(small_data))
    assert model.epoch_sizes == [len(small_data) + 1] * 2


def test_plugin_without_the_option_runs_every_epoch_on_all_data(small_data):
    model = ScriptedModel().fit(small_data)
    assert model.epoch_sizes == [len(small_data)] * 10
    assert model.learning_curve() == ScriptedModel().learning_curve() == {}


def test_plugin_without_state_cannot_stop_early(small_data):
    class StatelessModel(ScriptedModel):
        state = pr.Recommender.state

    with pytest.raises(pr.PrefsError, match="has no state"):
        StatelessModel(early_stopping_rounds=1).fit(small_data)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("bpr:early_stopping_rounds=0", "early_stopping_rounds must be"),
        ("ease:early_stopping_rounds=2", "early_stopping_rounds"),
        ("nnmf:early_stopping_rounds=2,patience=3", "contradicts patience=3"),
        ("nnmf:early_stopping_rounds=2,holdout=0", "needs holdout"),
    ],
)
def test_invalid_early_stopping_settings_are_rejected(spec, message):
    with pytest.raises(pr.PrefsError, match=message):
        pr.make_model(spec)
