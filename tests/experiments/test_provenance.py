"""What results record about the code, the data, the hyperparameters and failures."""

import json
from pathlib import Path

import numpy as np
import pytest

import prefs_recs as pr
from prefs_recs.testing import make_two_cluster_ratings

FAILING_MODEL_SOURCE = """
import prefs_recs as pr

class Failing(pr.Recommender):
    def learn(self, data):
        raise KeyError("simulated failure")
"""


class UnusualParams(pr.Recommender):
    def __init__(self, weights=None, limit=np.inf, count=np.int64(3)):  # noqa: B008
        self.weights, self.limit, self.count = weights, limit, count

    def learn(self, data):
        pass

    def score(self, users):
        return np.zeros((len(users), self.data.n_items))


@pytest.mark.parametrize("command", ["evaluate", "compare", "tune --trials 1"])
def test_json_has_version_fingerprint_protocol_and_resolved_hyperparameters(prefs, command):
    make_two_cluster_ratings().to_csv("ratings.csv", index=False)
    output = prefs.json(*command.split(), "ratings.csv", "-m", "ease", "--seed", 4)
    setup, result = output["setup"], output.get("results", [output])[0]
    assert setup["version"] == pr.__version__
    assert setup["data_fingerprint"] == pr.load("ratings.csv").compute_fingerprint()
    assert (setup["split"]["method"], setup["protocol"]["candidates"]) == ("random", "all")
    train, _ = pr.split("ratings.csv", seed=4)
    assert result["resolved"] == pr.EASE(seed=4).fit(train).resolved | {"seed": 4}


def test_hyperparameters_of_any_type_are_recorded_as_strict_json():
    comparison = pr.compare([UnusualParams(weights=np.ones(2))], make_two_cluster_ratings())
    (result,) = json.loads(json.dumps(comparison.to_dict(), allow_nan=False))["results"]
    expected = {"weights": "array([1., 1.])", "limit": "inf", "count": 3}
    assert result["resolved"].items() >= expected.items()


def test_failed_plugin_keeps_its_traceback(prefs):
    Path("failing.py").write_text(FAILING_MODEL_SOURCE)
    spec, location = "failing.py:Failing", 'failing.py", line 6, in learn'
    result = prefs("compare", "sample", "-m", spec, "--json", "--report", "report.html", status=1)
    assert location in json.loads(result.stdout)["results"][0]["traceback"]
    assert location in result.stderr
    assert "line 6, in learn" in Path("report.html").read_text()
    assert location in prefs.error("tune", "sample", "-m", spec)


def test_evaluate_records_the_setup_for_a_model_and_for_recommendations():
    train, test = pr.split(make_two_cluster_ratings())
    model = pr.Popularity().fit(train)
    excluded = model.recommend(n=1)
    for subject, options in [(model, {}), (model.recommend(), {"train": train})]:
        result = pr.evaluate(subject, test, "recall@5", exclude_pairs=excluded, **options)
        setup = json.loads(json.dumps(result.notes["setup"]))
        assert (setup["version"], setup["metrics"]) == (pr.__version__, ["recall@5"])
        assert setup["data_fingerprint"] == train.compute_fingerprint()
        assert setup["test_fingerprint"] == test.compute_fingerprint()
        assert "exclude_pairs_fingerprint" in setup["protocol"]
