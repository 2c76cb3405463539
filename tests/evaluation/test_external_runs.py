from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pytrec_eval

import prefs_recs as pr
from tests.evaluation.helpers import fit_popularity_model, make_ratings


def test_duplicate_entries_are_dropped_and_missing_list_scores_zero():
    Path("run.csv").write_text("user,item,score\nu,a,1\nu,b,2\nu,b,3\n")
    comparison = pr.compare(
        ["popularity"],
        fit_popularity_model().data,
        test=make_ratings(("u", "a", 5), ("v2", "b", 5)),
        runs={"external": "run.csv"},
        metrics=["mrr@2"],
    )
    assert comparison.results[1].per_user["mrr@2"].to_dict() == {"u": 0.5, "v2": 0}


def test_dataframe_run_matches_labelled_model_that_produced_it(sample):
    train, test = pr.split(sample)
    reversed_run = pr.EASE().fit(train).recommend()[["user", "item", "score"]][::-1]
    runs = {"external": reversed_run}
    table = pr.compare({"linear": pr.EASE()}, train, test=test, runs=runs).table
    assert table["model"].tolist() == ["linear", "external"]
    assert table["ndcg@10"][0] == pytest.approx(table["ndcg@10"][1])


def evaluate_run(run, metric, **options):
    """Evaluate `run` for user u, whose candidates are a, b and c, and whose relevant item is b."""
    train, test = fit_popularity_model().data, make_ratings(("u", "b", 5), ("v2", "c", 5))
    comparison = pr.compare([], train, test=test, runs={"run": run}, metrics=metric, **options)
    (result,) = comparison.results
    return result.per_user.loc["u"].tolist()


def make_run(items, user="u"):
    return pd.DataFrame({"user": user, "item": list(items)})


@pytest.mark.parametrize("items", ["ab", "abab"])
def test_run_that_is_wholly_shorter_than_cutoff_is_rejected(items):
    with pytest.raises(pr.PrefsError, match=r"has 2 items, but recall@3 needs 3.*recall@2"):
        evaluate_run(make_run(items), ["hit@1", "recall@3"])
    assert evaluate_run(make_run(items), ["hit@1", "recall@2"]) == [0, 1]


def test_short_lists_are_accepted_if_another_is_full_or_no_candidate_remains():
    assert evaluate_run(pd.concat([make_run("b"), make_run("bcz", "v2")]), "recall@3") == [1]
    assert evaluate_run(make_run("abc"), "recall@20") == [1]
    assert evaluate_run(make_run("cb"), "recall@20", candidates="test-items") == [1]
    with pytest.raises(pr.PrefsError, match="longest list"):
        evaluate_run(make_run("abc"), "recall@20", include_seen=True)


@pytest.mark.parametrize(("path", "iteration"), [("run.trec", "q0"), ("run.txt", "1")])
def test_trec_run_is_ordered_as_by_trec_eval(path, iteration):
    rng = np.random.default_rng(0)
    items = ["9", "10", "100", "a", "B", "é", '"x', "y,z"]
    users = [f"u{index}" for index in range(30)]
    score_texts = ["1.00000001", "1.00000002", "1", "2e-50", "0", "-.5", "1e39", "1E40", "-inf"]
    lines = [
        f" {user}\t{iteration}  {item} {rank} {rng.choice(score_texts)} name"
        for rank, item in enumerate(items)
        for user in users
    ]
    Path(path).write_text("# a comment\n\n" + " extra\r\n".join(lines), encoding="utf-8")
    qrels = {user: {str(rng.choice(items)): 1} for user in users}
    evaluator = pytrec_eval.RelevanceEvaluator(qrels, {"recip_rank"})
    expected = pd.DataFrame(evaluator.evaluate(pytrec_eval.parse_run(lines))).loc["recip_rank"]

    train = make_ratings(*((user, "seen", 1) for user in users), *(("v", i, 1) for i in items))
    test = make_ratings(*((user, *qrels[user], 1) for user in users))
    (result,) = pr.compare([], train, test=test, runs={"run": path}, metrics=["mrr@8"]).results
    assert result.per_user["mrr@8"].to_dict() == pytest.approx(expected.to_dict())


@pytest.mark.parametrize("line", ["u Q0 b 2 0.5", "u Q0 b 2 high name", "u Q0 b 2 nan name"])
def test_malformed_trec_line_is_reported_with_its_number(line):
    Path("run.trec").write_text(f"u Q0 a 1 0.9 name\n\n{line}\n")
    with pytest.raises(pr.PrefsError, match=r"run\.trec, line 3"):
        evaluate_run("run.trec", "mrr@1")
