import copy
import importlib
import pickle
from pathlib import Path

import numpy as np
import pytest

import prefs_recs as pr
from prefs_recs.experiments import presets
from prefs_recs.experiments.presets import get_paper_models
from prefs_recs.runtime import resources
from prefs_recs.testing import make_two_cluster_ratings
from tests.helpers import make_shop_log

CUSTOM_MODEL_SOURCE = """
import numpy as np
import prefs_recs as pr
from prefs_recs.experiments.presets import get_paper_models
from custom_utils import get_item_counts

class Custom(pr.Recommender):
    def __init__(self, sign=1):
        self.sign = sign
    def learn(self, data):
        pass
    def score(self, users):
        return np.tile(self.sign * get_item_counts(self.data), (len(users), 1))
    def search_space(self):
        return {"sign": [-1, 2]}
"""
CUSTOM_UTILS_SOURCE = """
def get_item_counts(data):
    return data.item_counts
"""


@pytest.mark.parametrize(
    ("args", "rejected_option"),
    [
        ("--last 2", "--last"),
        ("--split last --test-size 0.1", "--test-size"),
        ("--split random --folds 3", "--folds"),
        ("--trials 3", "--trials"),
        ("--as-written", "--as-written"),
    ],
)
def test_option_without_effect_is_rejected(prefs, args, rejected_option):
    assert rejected_option in prefs.error("compare", "sample", *args.split())


@pytest.mark.parametrize("engine", ["gensim", "exact"])
def test_paper_preset_runs_with_as_written(engine):
    comparison = pr.compare(
        data=make_two_cluster_ratings(), preset="paper", as_written=True, engine=engine
    )
    assert not comparison.failures
    assert "biases=false" in comparison.results[-1].model


def test_as_written_disables_spectral_initialisation_and_neighbour_exponents(sample):
    for spec in get_paper_models(engine=None, as_written=True):
        resolved = pr.make_model(spec).fit(sample).resolved
        assert resolved.get("initialisation", "random") == "random"
        assert resolved.get("popularity_power", 0) == resolved.get("density_power", 0) == 0


def test_model_from_python_file_is_evaluated_and_tuned_but_not_saved_or_cached(prefs):
    Path("src").mkdir()
    Path("src/Custom.py").write_text(CUSTOM_MODEL_SOURCE)
    Path("src/custom_utils.py").write_text(CUSTOM_UTILS_SOURCE)
    spec = "src/Custom.py:Custom"
    output = prefs.json("compare", "-m", "popularity", "-m", spec, "-m", f"inverted={spec}:sign=-1")
    popularity, custom, inverted = output["results"]
    assert popularity["metrics"] == custom["metrics"] != inverted["metrics"]
    assert (inverted["model"], inverted["spec"]) == ("inverted", f"{spec}:sign=-1")
    assert prefs.json("compare", "-m", spec)["reused"] == 0
    assert prefs.json("evaluate", "sample", "-m", spec)["metrics"] == custom["metrics"]
    tuning = prefs.json("tune", "sample", "-m", spec, "--trials", 3)
    assert tuning["metrics"]["ndcg@10"] == custom["metrics"]["ndcg@10"]
    assert "plugin" in prefs.error("train", "-m", spec)
    assert "from: Custom" in prefs.error("evaluate", "-m", "src/Custom.py:Cusotm")


def test_default_models_are_omitted_only_for_runs_with_an_empty_model_list(prefs, monkeypatch):
    monkeypatch.setattr(presets, "list_default_specs", lambda *_: ["popularity"])
    ratings = make_two_cluster_ratings()
    ratings.to_csv("ratings.csv", index=False)
    prefs("evaluate", "ratings.csv", "-m", "popularity", "-o", "run.trec")
    runs = {"run": "run.trec"}
    assert pr.compare([], ratings, runs=runs).table["model"].tolist() == ["run"]
    assert pr.compare([], ratings).table["model"].tolist() == ["popularity"]
    results = prefs.json("compare", "ratings.csv", "--run", "run=run.trec")["results"]
    assert [result["model"] for result in results] == ["popularity", "run"]


class SeedReporter(pr.Recommender):
    def learn(self, data):
        pass

    def score(self, users):
        return np.zeros((len(users), self.data.n_items))

    def learning_curve(self):
        return {"seed": [self.seed]}


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copied_model_gets_seed_of_comparison_unless_it_has_its_own(clone):
    models = [clone(SeedReporter()), clone(SeedReporter(seed=0))]
    results = pr.compare(models, make_two_cluster_ratings(), seed=3).results
    assert [result.learning_curve["seed"] for result in results] == [[3], [0]]


def test_thread_count_is_respected_while_loading(monkeypatch):
    thread_counts = []

    def record_thread_count(module, name):
        function = getattr(importlib.import_module(f"prefs_recs.{module}"), name)

        def record_and_call(*args, **kwargs):
            thread_counts.append(resources.resolve_thread_count(None))
            return function(*args, **kwargs)

        monkeypatch.setattr(f"prefs_recs.{module}.{name}", record_and_call)

    monkeypatch.setattr(resources, "_count_usable_cores", lambda: 4)
    record_thread_count("models.base", "load")
    record_thread_count("models.base", "apply_update")
    record_thread_count("experiments.evaluate", "load_test_set")
    record_thread_count("experiments.experiment", "load")
    ratings = make_two_cluster_ratings()
    model = pr.Popularity(threads=1).fit(ratings[::3]).update(ratings[1::3])
    pr.evaluate(model, ratings[2::3])
    pr.compare(["popularity"], ratings, threads=1)
    pr.tune("popularity", ratings, threads=1)
    assert len(thread_counts) >= 5
    assert set(thread_counts) == {1}


def test_supplied_folds_equal_the_same_built_in_folds_and_have_their_own_cache_keys():
    data, models = pr.load(make_two_cluster_ratings()), ["popularity", "ease:l2=9"]
    folds = list(pr.folds(data, folds=3))
    actual = pr.compare(models, folds=iter(folds))
    expected = pr.compare(models, data, split="kfold", folds=3)
    for result, expected_result in zip(actual.results, expected.results, strict=True):
        assert result.metrics == pytest.approx(expected_result.metrics)
    assert actual.tests == expected.tests
    assert "3 folds supplied by the user" in str(actual)
    assert actual.reused == 0
    assert pr.compare(models, folds=[folds[0], folds[1][::-1]]).reused == len(models)
    with pytest.raises(pr.PrefsError, match="folds already defines"):
        pr.compare(models, folds=folds, split="time")


def test_alpha_sets_the_significance_threshold(prefs):
    make_two_cluster_ratings().to_csv("ratings.csv", index=False)
    args = ["compare", "ratings.csv", "-m", "popularity", "-m", "ease:l2=9", "--metric", "ndcg@10"]
    (test,) = prefs.json(*args)["tests"]
    assert test["winner"] == "ease:l2=9"
    (strict_test,) = prefs.json(*args, "--alpha", test["p_adjusted"] / 2)["tests"]
    assert strict_test["winner"] is None
    assert "p < 0.05" in prefs(*args, "--alpha", 0.05).stdout


def test_half_life_applies_to_each_model_that_can_take_it_and_has_none_of_its_own():
    log = pr.load(make_shop_log(n_users=20))
    models = ["popularity", "trending", "ease:l2=9", "ease:l2=9,half_life=3d", SeedReporter()]

    def list_half_lives(half_life):
        results = pr.compare(models, log, half_life=half_life, metrics=["hit@5"]).results
        return [result.notes["resolved"].get("half_life") for result in results]

    assert list_half_lives("7d") == [None, "7d", "7d", "3d", "7d"]
    popularity, trending, *others = list_half_lives("none")
    assert [popularity, *others] == [None, None, "3d", None]
    assert trending is not None
