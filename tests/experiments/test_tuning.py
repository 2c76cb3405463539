import pytest

import prefs_recs as pr
from prefs_recs.testing import make_two_cluster_ratings


def list_trial_metrics(tuning):
    return [trial["metrics"] for trial in tuning.trials]


def test_test_set_does_not_influence_selected_hyperparameters(sample):
    train, test = pr.split(sample)
    other_test = test.to_frame().assign(item=lambda rows: rows["item"].to_numpy()[::-1], rating=1)
    first = pr.tune("wsr", train, test=test, trials=10)
    second = pr.tune("wsr", train, test=other_test, trials=10)
    assert list_trial_metrics(first) == list_trial_metrics(second)
    assert first.model == second.model
    assert first.metrics != second.metrics
    assert pr.tune("wsr", sample, trials=10).model == first.model
    best_ndcg = max(metrics["ndcg@10"] for metrics in list_trial_metrics(first))
    assert first.validation_metrics["ndcg@10"] == best_ndcg


def test_hyperparameters_set_in_spec_stay_fixed(prefs):
    tuning = prefs.json("tune", "sample", "-m", "wrmf:dim=8", "--trials", 3)
    assert [pr.make_model(trial["model"]).dim for trial in tuning["trials"]] == [8, 8, 8]


def test_compare_runs_same_trial_count_for_each_model_and_fold(sample):
    options = {"tune": True, "trials": 3, "split": "kfold", "folds": 2}
    comparison = pr.compare(["wsr", "ease"], sample, **options)
    assert [len(result.notes["tuned"]) for result in comparison.results] == [2, 2]
    # 2 models and 2 folds, each with 3 validation trials and 1 final fit.
    assert pr.compare(["wsr", "ease"], sample, **options).reused == 2 * 2 * (3 + 1)


@pytest.mark.parametrize("method", ["random", "time", "last"])
def test_validation_split_uses_method_inferred_from_supplied_test_set(sample, method):
    train, test = pr.split(sample, split=method)
    actual = pr.tune("ease", train, test=test, trials=1)
    expected = pr.tune("ease", sample, split=method, trials=1)
    assert actual.validation_metrics == expected.validation_metrics


@pytest.fixture(scope="module")
def three_way_split():
    development, test = pr.split(make_two_cluster_ratings())
    return *pr.split(development), test, development


def test_supplied_validation_set_selects_model_and_joins_the_final_fit(three_way_split):
    train, validation, test, development = three_way_split
    tuning = pr.tune("ease", train, validation=validation, test=test, space={"l2": [1, 30, 900]})
    expected = [
        pr.evaluate(pr.EASE(l2=l2).fit(train), validation, ["ndcg@10"]).metrics
        for l2 in (1, 30, 900)
    ]
    assert list_trial_metrics(tuning) == expected
    final_model = pr.make_model(tuning.model).fit(development)
    assert tuning.metrics == pytest.approx(pr.evaluate(final_model, test, ["ndcg@10"]).metrics)
    fingerprints = [tuning.setup[f"{name}_fingerprint"] for name in ("data", "validation", "test")]
    assert fingerprints == [subset.compute_fingerprint() for subset in (train, validation, test)]


def test_validation_file_without_test_set_reports_no_test_metrics(three_way_split, prefs):
    for name, subset in zip(("train", "validation"), three_way_split, strict=False):
        subset.to_frame().to_csv(f"{name}.csv", index=False)
    args = ["tune", "train.csv", "-m", "ease", "--validation", "validation.csv", "--trials", 2]
    output = prefs.json(*args)
    assert output["metrics"] == {}
    assert output["validation_metrics"]["ndcg@10"] > 0
    assert "Add --test" in prefs(*args).stdout
    assert "--validation already defines" in prefs.error(*args, "--test-size", 0.1)


def test_every_trial_lies_in_the_supplied_range():
    space = {"l2": pr.Range(10.01, 10.04)}
    tuning = pr.tune("ease", make_two_cluster_ratings(), space=space, trials=3)
    assert [10.01 <= trial["resolved"]["l2"] <= 10.04 for trial in tuning.trials] == [True] * 3
    assert tuning.setup["space"] == {"l2": {"low": 10.01, "high": 10.04, "log": False}}


@pytest.mark.parametrize(
    ("spec", "space", "message"),
    [
        ("ease", {"l3": [1]}, "Did you mean|Choose from"),
        ("ease", {"l2": [1, -1]}, "above 0"),
        ("ease", {"l2": 5}, "non-empty list"),
        ("ease", {"l2": pr.Range(9, 1)}, "high must be at least 9"),
        ("ease", {"l2": pr.Range(0, 1, log=True)}, "log=True"),
        ("ease:l2=5", {"l2": [1]}, "fixes l2"),
    ],
)
def test_invalid_search_space_is_rejected_before_loading(spec, space, message):
    with pytest.raises(pr.PrefsError, match=message):
        pr.tune(spec, "missing.csv", space=space)
