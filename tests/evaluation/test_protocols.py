"""Held-out users and session prefixes."""

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.evaluation import protocols
from prefs_recs.evaluation.metrics import Metric
from prefs_recs.experiments.statistics import get_ratio_terms


class ProfileValueModel(pr.Recommender):
    """Scores each item by its value in the profile, and breaks ties by item index."""

    def learn(self, data):
        """Learn nothing, because the scores are the profile itself."""

    def score(self, users):
        return self.data.matrix[users].toarray()

    def score_profiles(self, ratings):
        return ratings.toarray()


def make_sessions(user_column="session_id"):
    """Return 60 overlapping sessions of 1 to 6 events, in order of their start."""
    rng = np.random.default_rng(0)
    rows = [
        (f"s{session:02}", f"i{rng.integers(12)}", 1_700_000_000 + 100 * session + 61 * step)
        for session in range(60)
        for step in range(rng.integers(1, 7))
    ]
    return pd.DataFrame(rows, columns=[user_column, "item", "time"])


def test_default_split_holds_out_latest_sessions_and_trains_on_nothing_later():
    log = make_sessions()
    train, test = pr.split(log)
    assert test.users.ids.tolist() == [f"s{session}" for session in range(48, 60)]
    assert test.matrix.sum() == (log["session_id"] >= "s48").sum()
    assert train.matrix.sum() == (log["time"] < test.get_events().times.min() / 1e6).sum()


def test_sessions_whose_times_are_steps_are_held_out_at_random():
    log = make_sessions()
    log["time"] = log.groupby("session_id").cumcount()
    train, test = pr.split(log)
    assert (train.n_users, test.n_users) == (48, 12)
    assert train.matrix.sum() + test.matrix.sum() == len(log)


@pytest.mark.parametrize("max_batch_events", [3, protocols.MAX_BATCH_EVENTS])
def test_prefix_metrics_equal_one_request_per_prefix(max_batch_events, monkeypatch):
    monkeypatch.setattr(protocols, "MAX_BATCH_EVENTS", max_batch_events)
    log = make_sessions()
    train, test = pr.split(log)
    model = ProfileValueModel().fit(train)
    rows = []
    for session, items in log[log["session_id"] >= "s48"].groupby("session_id")["item"]:
        for index in range(1, len(items)):
            prefix, target = items.iloc[:index], items.iloc[index]
            ranked = model.recommend_for(dict(prefix.value_counts()), n=4, include_seen=True)
            rank = ranked["rank"][ranked["item"] == target].sum()
            rows.append((session, target in set(prefix), 1 / rank if rank else 0))
    cases = pd.DataFrame(rows, columns=["session", "has_history", "mrr"])

    result = pr.evaluate(model, test, ["mrr@4"])
    assert result.notes["cases"] == result.user_counts["cases"].sum() == len(cases)
    assert result.metrics["mrr@4"] == pytest.approx(cases["mrr"].mean())
    session_means = cases.groupby("session")["mrr"].mean()
    assert result.per_user["mrr@4"].to_dict() == pytest.approx(session_means.to_dict())
    without_history, with_history = cases.groupby("has_history")["mrr"].mean()
    assert result.notes["with_history"] == pytest.approx({"mrr@4": with_history})
    assert result.notes["without_history"] == pytest.approx({"mrr@4": without_history})


def test_prefix_has_the_cancellations_before_its_target_and_no_later_event():
    columns = ["session", "item", "event", "time"]
    events = ["view", "cart", "remove_from_cart", "purchase"]
    train = pd.DataFrame(
        [("old", item, event, time) for item in "abc" for time, event in enumerate(events)],
        columns=columns,
    )
    steps = ["b view", "c cart", "c purchase", "a cart", "a remove_from_cart", "b purchase"]
    steps += ["c remove_from_cart"]
    test = pd.DataFrame(
        [("new", *step.split(), 10 + time) for time, step in enumerate(steps)], columns=columns
    )
    lists = []

    def record_list(recommended_items, relevant_items):
        lists.append((recommended_items, relevant_items))
        return 0

    result = pr.evaluate(ProfileValueModel().fit(train), test, [record_list])
    assert result.notes["cases"] == 2
    assert lists[:2] == [(["c", "b", "a"], {"c"}), (["c", "b", "a"], {"b"})]


def test_held_out_user_is_scored_on_latest_fifth_from_the_rest():
    log = make_sessions("user").drop_duplicates(["user", "item"])
    train, test = pr.split(log, split="users")
    model = pr.EASE(l2=5, half_life=None).fit(train)
    expected = {}
    for user, items in log[log["user"].isin(test.users.ids)].groupby("user")["item"]:
        if profile := items.tolist()[: len(items) * 4 // 5]:
            recommended = set(model.recommend_for(profile, n=3)["item"])
            expected[user] = items[len(profile) :].isin(recommended).mean()
    result = pr.evaluate(model, test, ["recall@3"])
    assert result.per_user["recall@3"].to_dict() == expected
    assert result.notes["skipped_users"] == test.n_users - len(expected) > 0


@pytest.mark.parametrize(
    ("log", "protocol"),
    [
        (
            make_sessions("user")
            .rename_axis("sequence_position")
            .reset_index()
            .drop(columns="time"),
            "session-prefixes",
        ),
        (make_sessions(), "session-prefixes"),
        (make_sessions("user"), "held-out-users"),
        (make_sessions("user").drop(columns="time"), "held-out-users"),
    ],
)
def test_written_split_and_lists_give_the_same_metrics(log, protocol, prefs):
    log.to_csv("log.csv", index=False)
    options = ["-m", "ease:l2=5,half_life=none", "--metric", "ndcg@3"]
    expected = prefs.json("evaluate", "log.csv", "--split", "users", *options, "-o", "lists.csv")
    prefs("split", "log.csv", "--split", "users", "--train-out", "a.csv", "--test-out", "b.csv")
    result = prefs.json("evaluate", "a.csv", "--test", "b.csv", *options)
    assert result["test_protocol"] == expected["test_protocol"] == protocol
    assert result["metrics"] == expected["metrics"]
    assert pr.evaluate("lists.csv", "b.csv", "ndcg@3", train="a.csv").metrics == result["metrics"]


def test_mean_over_seeds_and_its_interval_weight_sessions_by_their_cases():
    single, repeated = (
        pr.compare("popularity", make_sessions(), metrics="mrr@4", seeds=seeds).results[0]
        for seeds in (1, 2)
    )
    assert repeated.metrics == pytest.approx(single.metrics)
    terms = get_ratio_terms(single, Metric("mrr", 4))
    assert terms.denominators.sum() == single.notes["cases"] > single.users


def test_time_split_of_sessions_scores_the_new_sessions():
    result = pr.compare("popularity", make_sessions(), split="time").results[0]
    assert result.notes["test_protocol"] == "session-prefixes"
    assert result.notes["cases"] > 20


def test_rating_metrics_are_rejected_for_held_out_users(sample):
    with pytest.raises(pr.PrefsError, match="need test users who are in the training set"):
        pr.compare("nnmf:dim=0", sample, split="users", metrics=["rmse"])


def test_diginetica_has_the_published_number_of_cases(real_data):
    train, test = (
        pr.load(real_data / f"diginetica/{name}.txt.gz", format="sequences")
        for name in ("train", "test")
    )
    truth = protocols.create_ground_truth(train, test, protocols.EvaluationConfig())
    assert truth.notes["cases"] == 60_858
