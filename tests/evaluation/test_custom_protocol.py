"""The user's own metrics, recommendations and candidates, the rules, and revenue."""

import functools

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from tests.evaluation.helpers import fit_popularity_model, make_ratings, make_typed_log


def compute_recall(recommended_items, relevant_items):
    return len(relevant_items.intersection(recommended_items)) / len(relevant_items)


def make_constant_metric(value):
    return lambda recommended_items, relevant_items: value


@pytest.fixture(scope="module")
def train_test():
    items = pd.DataFrame({"item": range(12), "colour": list("rgb") * 4, "size": range(12)})
    return pr.split(make_typed_log(200)[["user", "item"]], 0.4, items=items)


def test_function_gets_raw_ids_and_the_largest_cutoff():
    calls = []

    def record_call(recommended_items, relevant_items):
        calls.append((recommended_items, relevant_items))
        return 0.25

    test = make_ratings(("u", "b", 5), ("u", "unknown", 5), ("u", "c", 1))
    metrics = ["hit@1", record_call, "hit@2"]
    result = pr.evaluate(fit_popularity_model(), test, metrics, relevant_from=4)
    assert calls == [(["a", "b"], {"b", "unknown"})]
    assert result.metrics == {"hit@1": 0, "record_call": 0.25, "hit@2": 1}


def test_function_works_in_compare_and_tune(train_test):
    train, test = train_test
    table = pr.compare("ease:l2=5", train, test=test, metrics=["recall@3", compute_recall]).table
    assert table["compute_recall"].item() == pytest.approx(table["recall@3"].item())
    tuning = pr.tune("ease", train, test=test, metric=compute_recall, trials=1)
    assert list(tuning.metrics) == ["compute_recall"]


def test_result_cache_tells_apart_functions_of_one_name(train_test):
    for value in (1, 2):
        comparison = pr.compare("popularity", train_test[0], metrics=[make_constant_metric(value)])
        assert comparison.results[0].metrics == {"<lambda>": value}


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ([make_constant_metric(1), make_constant_metric(2)], "Two metrics are named"),
        ([make_constant_metric(None)], "must return a finite number"),
        ([len], "must take two arguments"),
        ([functools.partial(compute_recall)], "has no __name__"),
        ([10], "metrics must be names"),
        (["revenue@10"], "--price-col"),
    ],
)
def test_invalid_metric_is_rejected(metrics, message):
    with pytest.raises(pr.PrefsError, match=message):
        pr.evaluate(fit_popularity_model(), make_ratings(("u", "a", 5)), metrics)


def test_ready_made_recommendations_score_like_their_model(train_test):
    train, test = train_test
    model = pr.EASE(l2=5).fit(train)
    frame = model.recommend(n=12)
    expected = pr.evaluate(model, test).metrics
    assert pr.evaluate(frame, test, train=train).metrics == expected
    accuracy = {name: expected[name] for name in ("ndcg@10", "recall@10")}
    assert pr.evaluate(frame, test).metrics == pytest.approx(accuracy)
    with pytest.raises(pr.PrefsError, match="needs the training set"):
        pr.evaluate(frame, test, ["gini@10"])
    with pytest.raises(pr.PrefsError, match="model must be a fitted model"):
        pr.evaluate("ease", test)


@pytest.mark.parametrize("name", ["candidates", "exclude_pairs", "where", "max_per"])
def test_rule_changes_lists_of_model_and_run_as_in_recommend(name, train_test):
    train, test = train_test
    model = pr.EASE(l2=5).fit(train)
    pairs = make_typed_log(300)[["user", "item"]]
    rule = {name: {"where": {"size": "<3"}, "max_per": {"colour": 1}}.get(name, pairs)}
    hits = test.to_frame().merge(model.recommend(n=3, **rule), on=["user", "item"])
    expected = pytest.approx({"precision@3": len(hits) / 3 / test.n_users})
    assert pr.evaluate(model, test, "precision@3").metrics != expected
    comparison = pr.compare(
        model, train, test=test, metrics="precision@3", runs={"run": model.recommend(n=12)}, **rule
    )
    assert [result.metrics for result in comparison.results] == [expected, expected]


def test_result_cache_tells_apart_candidate_files(prefs):
    fit_popularity_model().data.to_frame().to_csv("train.csv", index=False)
    make_ratings(("u", "b", 5)).to_csv("test.csv", index=False)
    arguments = ["compare", "train.csv", "--test", "test.csv", "-m", "popularity"]
    arguments += ["--metric", "mrr@3", "--candidates", "pairs.csv"]
    for items, expected in (("ab", 0.5), ("bc", 1)):
        pd.DataFrame({"user": "u", "item": list(items)}).to_csv("pairs.csv", index=False)
        assert prefs.json(*arguments)["results"][0]["metrics"] == {"mrr@3": expected}


def test_blocked_item_is_neither_listed_nor_relevant():
    test = make_ratings(("u", "a", 5), ("u", "b", 5))
    result = pr.evaluate(fit_popularity_model(), test, ["recall@1"], blocklist=["a"])
    assert result.metrics == {"recall@1": 1}
    assert result.notes["blocked_pairs"] == 1


def test_unknown_blocklist_id_is_reported_once(caplog):
    test = make_ratings(("u", "a", 5), ("u", "b", 5))
    pr.evaluate(fit_popularity_model(), test, ["recall@1"], blocklist=["a", "missing"])
    assert caplog.text.count("'missing'") == 1


def test_revenue_sums_price_times_quantity_of_listed_test_purchases():
    log = make_typed_log()
    rng = np.random.default_rng(1)
    log["price"], log["quantity"] = rng.integers(1, 9, size=(2, len(log)))
    train, test = pr.split(log, cut=400)
    model = pr.Popularity().fit(train)
    purchases = log[400:].query("event == 'purchase'")
    hits = purchases.merge(model.recommend(n=3, include_seen=True), on=["user", "item"])
    expected = (hits["price"] * hits["quantity"]).sum() / purchases["user"].nunique()
    result = pr.evaluate(model, test, ["revenue@3"], include_seen=True)
    assert result.metrics["revenue@3"] == pytest.approx(expected)
