from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pytrec_eval

import prefs_recs as pr
from tests.evaluation.helpers import fit_popularity_model, make_ratings

TREC_MEASURES = {
    "ndcg": "ndcg_cut",
    "precision": "P",
    "recall": "recall",
    "map": "map_cut",
    "hit": "success",
}


@pytest.fixture
def model():
    return fit_popularity_model()


def make_qrels(test):
    return {
        user: dict(zip(rows["item"], rows["rating"].astype(int).tolist(), strict=True))
        for user, rows in test.to_frame().groupby("user")
    }


def assert_metrics_match_trec_eval(train, test, relevant_from):
    model = pr.WSR().fit(train)
    trec_names = {
        f"{kind}@{k}": f"{measure}_{k}"
        for kind, measure in TREC_MEASURES.items()
        for k in (1, 10, 100)
    }
    trec_names["mrr@100"] = "recip_rank"
    actual = pr.evaluate(model, test, list(trec_names), relevant_from=relevant_from).per_user
    run = {
        user: dict(zip(rows["item"], (-rows["rank"]).tolist(), strict=True))
        for user, rows in model.recommend(actual.index, 100).groupby("user")
    }
    measures = {f"{measure}.1,10,100" for measure in TREC_MEASURES.values()} | {"recip_rank"}
    evaluator = pytrec_eval.RelevanceEvaluator(make_qrels(test), measures, relevant_from)
    expected = pd.DataFrame(evaluator.evaluate(run)).T.loc[actual.index, list(trec_names.values())]
    np.testing.assert_allclose(actual[list(trec_names)], expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("relevant_from", [1, 4])
def test_metrics_match_trec_eval_on_sample(sample, relevant_from):
    assert_metrics_match_trec_eval(*pr.split(sample), relevant_from)


@pytest.mark.parametrize("relevant_from", [1, 4])
def test_metrics_match_trec_eval_on_movielens(real_data, relevant_from):
    train, test = (pr.load(real_data / "ml-100k" / name) for name in ("u1.base", "u1.test"))
    assert_metrics_match_trec_eval(train, test, relevant_from)


def test_exported_run_has_same_metrics_in_trec_eval_and_after_reimport(prefs):
    prefs("split", "sample", "--train-out", "train.csv", "--test-out", "test.csv")
    args = ["-m", "popularity", "--metric", "ndcg@20", "--metric", "map@20", "--metric", "gini@20"]
    metrics = prefs.json("evaluate", "sample", *args, "-o", "run.trec")["metrics"]

    run = pytrec_eval.parse_run(Path("run.trec").read_text().splitlines())
    qrels = make_qrels(pr.load("test.csv"))
    evaluator = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut.20", "map_cut.20"})
    expected = pd.DataFrame(evaluator.evaluate(run)).mean(axis=1)
    assert metrics["ndcg@20"] == pytest.approx(expected["ndcg_cut_20"])
    assert metrics["map@20"] == pytest.approx(expected["map_cut_20"])

    prefs("train", "train.csv", "-m", "popularity")
    prefs("recommend", "--all", "-n", 240, "--include-seen", "-o", "run.csv")
    run_args = ["--run", "trec=run.trec", "--run", "csv=run.csv"]
    comparison = prefs.json("compare", "train.csv", "--test", "test.csv", *args, *run_args)
    for result in comparison["results"]:
        assert result["metrics"] == pytest.approx(metrics)


def test_precision_divides_by_k_when_list_is_shorter(model):
    result = pr.evaluate(model, make_ratings(("u", "b", 5)), ["Precision@10"])
    assert result.metrics == {"precision@10": 0.1}


def test_ndcg_truncates_ideal_list_at_k(model):
    test = make_ratings(("u", "a", 5), ("u", "b", 4), ("u", "c", 3))
    assert pr.evaluate(model, test, ["ndcg@2"]).metrics["ndcg@2"] == 1


def test_ndcg_uses_fractional_ratings_unless_gain_is_binary(model):
    test = make_ratings(("u", "a", 3.5), ("u", "b", 5))
    assert pr.evaluate(model, test, ["ndcg@1"]).metrics["ndcg@1"] == pytest.approx(0.7)
    assert pr.evaluate(model, test, ["ndcg@1"], gain="binary").metrics["ndcg@1"] == 1


def test_diversity_and_novelty_metrics_match_their_definitions(model):
    test = make_ratings(("u", "a", 5), ("v2", "z", 5))
    actual = pr.evaluate(model, test, ["gini@2", "coverage@2", "msi@2"]).metrics
    counts = np.array([1, 2, 0, 1])  # u is recommended a and b; v2 is recommended b and c
    gini = np.abs(counts[:, None] - counts).sum() / (2 * 3 * counts.sum())
    novelty = -(np.log(3 / 4) + 2 * np.log(2 / 4) + np.log(1 / 4)) / 2
    assert actual == pytest.approx({"gini@2": 1 - gini, "coverage@2": 0.75, "msi@2": novelty})


def test_rating_metrics_match_prediction_errors_and_require_a_rating_model(sample):
    train, test = pr.split(sample)
    model, test_frame = pr.NNMF(dim=4).fit(train), test.to_frame()
    errors = model.predict(test_frame["user"], test_frame["item"])["rating"] - test_frame["rating"]
    expected = {"rmse": np.sqrt((errors**2).mean()), "mae": errors.abs().mean()}
    assert pr.evaluate(model, test, ["rmse", "mae"]).metrics == pytest.approx(expected)
    with pytest.raises(pr.PrefsError, match="cannot predict ratings"):
        pr.evaluate(pr.WSR().fit(train), test, ["rmse"])
