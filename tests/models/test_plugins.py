"""Models that are installed as plugins or defined by subclassing `Recommender`."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import prefs_recs as pr
from prefs_recs.testing import ModelContract, make_two_cluster_ratings
from tests.helpers import make_shop_log

EXAMPLE_PLUGIN_DIRECTORY = Path(__file__).parents[2] / "docs" / "example_plugin"


@pytest.fixture(scope="module")
def site_packages(tmp_path_factory):
    """Install the example plugin with pip, and register a plugin whose import fails."""
    directory = tmp_path_factory.mktemp("site")
    pip_install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", directory]
    offline_options = ["--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip_install, *offline_options, EXAMPLE_PLUGIN_DIRECTORY], check=True)

    dist_info = directory / "broken-1.0.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text("Name: broken\nVersion: 1.0\n")
    entry_points = "[prefs_recs.models]\nbroken = no_such_module:Model\n"
    (dist_info / "entry_points.txt").write_text(entry_points)
    return directory


@pytest.fixture(autouse=True)
def add_plugins_to_path(site_packages, monkeypatch):
    monkeypatch.syspath_prepend(site_packages)


class TestExamplePlugin(ModelContract):
    def make(self):
        return importlib.import_module("prefs_closest").Closest()


def test_plugin_works_in_cli_commands(prefs):
    prefs("train", "sample", "-m", "closest:shrink=3", "--threads", 2)
    assert prefs.json("info")["model"] == "closest:shrink=3"
    assert len(prefs.json("recommend", "--liked", 1, "--explain")) == 10
    tuning_result = prefs.json("tune", "sample", "-m", "closest", "--trials", 2)
    assert tuning_result["model"].startswith("closest")
    assert prefs.json("evaluate")["metrics"]["ndcg@10"] > 0.05


def test_plugin_import_error_does_not_affect_other_models(prefs):
    models_by_name = {model["name"]: model for model in prefs.json("models")}
    assert "no_such_module" in models_by_name["broken"]["error"]
    assert models_by_name["closest"]["keys"] == {"shrink": 10.0}
    assert "failed to load" in prefs.error("train", "-m", "broken")
    results = prefs.json("compare", "sample", "-m", "broken", "-m", "closest", status=1)["results"]
    assert ["error" in result for result in results] == [True, False]


class StoredScoresModel(pr.Recommender):
    """A model whose `score` returns a view, with the wrong shape for non-consecutive users."""

    def learn(self, data):
        self.scores = np.ones(data.matrix.shape, dtype=np.float32)

    def score(self, users):
        return self.scores[users[0] : users[-1] + 1]

    def state(self):
        return {"scores": self.scores}


def test_plugin_scores_are_copied_and_validated():
    model = StoredScoresModel().fit(make_two_cluster_ratings())
    model.recommend()
    assert (model.scores == 1).all()
    model.scores[0, 0] = np.nan
    with pytest.raises(pr.PrefsError, match="NaN score"):
        model.recommend()
    with pytest.raises(pr.PrefsError, match="shape"):
        model.recommend([1, 5])


def test_unregistered_model_cannot_be_saved():
    model = StoredScoresModel().fit(make_two_cluster_ratings())
    with pytest.raises(pr.PrefsError, match="not an installed plugin"):
        model.save("model.prefs")


class PrivateParamModel(pr.Recommender):
    def __init__(self, size=1):
        self._size = size

    def learn(self, data):
        pass


def test_spec_includes_hyperparameter_stored_in_private_attribute():
    model = PrivateParamModel.from_settings({"size": 3, "seed": 4}, "PrivateParamModel")
    model.fit(make_two_cluster_ratings())
    assert (model.spec, model.seed) == ("PrivateParamModel:size=3", 4)
    assert model.clone_with_settings({"size": 5}).spec == "PrivateParamModel:size=5"


class WrapperModel(pr.Recommender):
    """A model that calls another model, with a hyperparameter named like an internal attribute."""

    def __init__(self, shared=0.5):
        self.shared = shared

    def learn(self, data):
        self.inner_model = StoredScoresModel().fit(data)

    def score(self, users):
        self.inner_model.recommend()
        return np.full((len(users), self.data.n_items), self.shared)


def test_plugin_can_call_nested_model_and_use_any_hyperparameter_name(sample):
    (result,) = pr.compare([WrapperModel(shared=2)], sample, threads=2).results
    assert result.model == "WrapperModel:shared=2"
    assert result.metrics["ndcg@10"] > 0


class TrendFollowingModel(StoredScoresModel):
    trend_policy = "event_logs"

    def score(self, users):
        return self.scores[users]


def test_plugin_gets_trend_only_if_it_or_its_parent_asks():
    class CustomEASE(pr.EASE):
        pass

    log = pr.load(make_shop_log(n_users=20))
    model = StoredScoresModel().fit(log)
    assert model.resolved["half_life"] is None
    assert set(model.recommend("u0")["score"]) == {1}
    for model in (TrendFollowingModel(), StoredScoresModel(half_life="7d"), CustomEASE()):
        assert "trend" in model.fit(log).resolved


def test_unknown_trend_policy_is_rejected():
    with pytest.raises(pr.PrefsError, match="event_logs"):
        type("Model", (pr.Recommender,), {"trend_policy": "event_log"})


def test_saved_plugin_keeps_stored_trend_after_loading_and_updating(monkeypatch):
    log = make_shop_log(n_users=20).sort_values("date")
    model_class = importlib.import_module("prefs_closest").Closest
    with monkeypatch.context() as patch:
        patch.setattr(model_class, "trend_policy", "event_logs")
        model = model_class().fit(log[:-20])
        model.save("model.prefs")
    loaded = pr.load_model("model.prefs")
    assert loaded.recommend().equals(model.recommend())
    assert loaded.update(log[-20:]).resolved["trend"] == model.resolved["trend"]
    assert loaded.create_scorer().trend is not None
