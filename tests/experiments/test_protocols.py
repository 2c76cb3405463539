"""`compare` and `tune` with sessions, event types, rules and the user's own candidates."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.experiments import presets
from prefs_recs.experiments.experiment import Experiment
from prefs_recs.testing import make_two_cluster_ratings
from tests.experiments.helpers import make_clickstream, make_session_log


@pytest.mark.parametrize(
    ("make_data", "expected"),
    [
        (make_two_cluster_ratings, set()),
        (make_clickstream, {"repeat"}),
        (make_session_log, {"repeat", "nextitem"}),
    ],
)
def test_default_models_suit_the_protocol(make_data, expected):
    experiment = Experiment.from_sources(make_data(), None, None, {}, seed=0)
    assert set(presets.list_default_specs(experiment, None)) & {"repeat", "nextitem"} == expected


def test_session_statistics_weight_each_session_by_its_cases():
    sessions, options = pr.load(make_session_log()), {"metrics": ["mrr@5"], "half_life": "1d"}
    single = pr.compare("repeat", sessions, **options)
    (result,), (repeated,) = (
        single.results,
        pr.compare("repeat", sessions, seeds=2, **options).results,
    )
    assert repeated.metrics == pytest.approx(result.metrics)
    assert result.per_user["mrr@5"].mean() != pytest.approx(result.metrics["mrr@5"])
    assert f"{result.notes['cases']} prefixes of {result.users} new sessions" in str(single)


def test_every_output_has_the_metrics_by_history(prefs):
    make_clickstream().to_csv("events.csv", index=False)
    args = ["events.csv", "-m", "popularity", "--metric", "recall@5"]
    (result,) = prefs.json("compare", *args, "-o", "table.csv", "--report", "report.html")[
        "results"
    ]
    values = [result[key]["recall@5"] for key in ("with_history", "without_history")]
    columns = ["recall@5 with history", "recall@5 without history"]
    assert pd.read_csv("table.csv")[columns].iloc[0].tolist() == pytest.approx(values)
    outputs = [prefs(command, *args).stdout for command in ("compare", "evaluate")]
    for text in (*outputs, Path("report.html").read_text()):
        assert "without history" in text
        assert all(f"{value:.4f}" in text for value in values)


def test_no_result_is_reused_for_other_rules_candidates_or_metric_functions():
    ratings = make_two_cluster_ratings()
    data = pr.load(ratings, items=pd.DataFrame({"item": range(40), "size": np.arange(40) % 4}))
    pairs = ratings.iloc[:, :2]
    variants = [
        {},
        *({name: rows} for name in ("candidates", "exclude_pairs") for rows in (pairs, pairs[1:])),
        *({"where": {"size": condition}} for condition in ("<2", "<3")),
        *({"max_per": {"size": count}} for count in (1, 2)),
        *({"core": core} for core in (2, (2, 3))),
        {"blocklist": ["1"]},
        *({"metrics": [lambda *_, value=value: value]} for value in (0, 1)),
        {"candidates": pairs.copy()},
    ]
    reused = [pr.compare("popularity", data, **options).reused for options in variants]
    assert reused == [0] * (len(variants) - 1) + [1]


def test_candidates_of_the_test_set_do_not_apply_to_validation():
    train, test = pr.split(make_two_cluster_ratings())
    options = {"test": test, "trials": 2, "candidates": test.to_frame()[["user", "item"]]}
    tuning = pr.tune("ease", train, **options)
    assert (tuning.validation.notes["candidates"], tuning.test.notes["candidates"]) == (
        "all",
        "per-user",
    )
    (result,) = pr.compare("ease", train, tune=True, metrics=["ndcg@10"], **options).results
    assert (result.model, result.metrics) == (tuning.model, tuning.metrics)


@pytest.mark.parametrize(
    ("make_log", "suffix"), [(make_clickstream, "csv"), (make_session_log, "parquet")]
)
def test_split_files_evaluate_like_the_data(prefs, make_log, suffix):
    make_log().to_csv("log.csv", index=False)
    train_path, test_path = f"train.{suffix}", f"test.{suffix}"
    prefs("split", "log.csv", "--train-out", train_path, "--test-out", test_path)
    for path, expected in zip((train_path, test_path), pr.split("log.csv"), strict=True):
        actual = pr.load(path)
        pd.testing.assert_frame_equal(
            actual.to_frame(actual.get_events()), expected.to_frame(expected.get_events())
        )
    (actual,) = pr.compare("popularity", train_path, test=test_path).results
    (expected,) = pr.compare("popularity", "log.csv").results
    assert actual.metrics == expected.metrics
