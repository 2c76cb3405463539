"""The history stage: its equation, its explanations, profiles, plugins and persistence."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.data.events import Events
from prefs_recs.inference.candidates import CandidateFilter
from prefs_recs.inference.history import HistorySettings, HistoryStage
from prefs_recs.inference.pipeline import Pipeline
from prefs_recs.inference.score_input import ProfileBatch, UserBatch
from tests.helpers import make_clickstream

DAY = 86_400
PAIR_FEATURES = [
    *("bias", "base", "decayed_count", "target_similarity", "item_targets"),
    *("squared_item_targets", "item_repeat_rate", "item_lift", "user_items", "user_targets"),
    *("user_age", "short_age", "long_age", "rank"),
]
TYPE_FEATURES = [
    *("bias", "count", "item_count", "squared_item_count", "item_conversion", "item_targets"),
    *("user_count", "short_age", "long_age", "rank", "is_last"),
]


@pytest.fixture(scope="module")
def events():
    return make_clickstream().astype({"item": str})


@pytest.fixture(scope="module")
def model(events):
    return pr.make_model("ease:l2=20").fit(events)


def get_scores(frame):
    return frame.set_index("item")["score"]


def compute_naive_item_features(events, event_type):
    """Return each item's centred log count and log conversion rate for one event type."""
    pairs = events[events["event"] == event_type].drop_duplicates(["user", "item"])
    purchases = events[events["event"] == "purchase"].groupby(["user", "item"]).size()
    successes = purchases.reindex(zip(pairs["user"], pairs["item"], strict=True), fill_value=0)
    pairs = pairs.assign(successes=successes.to_numpy() - (event_type == "purchase"))
    totals = pairs.groupby("item")["successes"].agg(["size", "sum"])
    totals = totals.reindex(events["item"].unique(), fill_value=0)
    log_counts = np.log1p(totals["size"])
    rates = (totals["sum"] / pairs["successes"].mean() + 10) / (totals["size"] + 10)
    return log_counts - np.average(log_counts, weights=totals["size"]), np.log(rates)


def compute_naive_logits(events, user, settings, lift, vectors, schema):
    """Return the logit of each of the user's items, without the base term."""
    item_features = {name: compute_naive_item_features(events, name) for name in schema.event_types}
    own = events[events["user"] == user]
    own = own.assign(age=(events["time"].max() - own["time"]).dt.total_seconds() / (3 * DAY))
    bought = set(own[own["event"] == "purchase"]["item"])
    logits = {}
    for item, pair in own.groupby("item"):
        weights = [schema.event_rules[name].weight for name in pair["event"]]
        item_targets = item_features["purchase"][0][item]
        features = {
            "bias": 1,
            "base": 0,
            "short_age": np.log1p(64 * pair["age"].min()),
            "long_age": np.log1p(4 * pair["age"].min()),
            "rank": np.log1p(own[own["time"] > pair["time"].max()]["time"].nunique()),
            "decayed_count": np.log((weights * 0.5 ** pair["age"]).sum()),
            "target_similarity": np.arcsinh(
                sum(vectors[item] @ vectors[j] for j in bought - {item})
            ),
            "item_targets": item_targets,
            "squared_item_targets": item_targets**2,
            "item_repeat_rate": item_features["purchase"][1][item],
            "item_lift": np.log(lift[item]),
            "user_items": np.log1p(own["item"].nunique()),
            "user_targets": np.log1p(len(bought)),
            "user_age": np.log1p(64 * own["age"].min()),
        }
        logits[item] = sum(settings.weights[name] * features[name] for name in PAIR_FEATURES)
        for event_type, entry in pair.groupby("event"):
            rank = own[own["time"] > entry["time"].max()]["time"].nunique()
            features |= {
                "count": np.log(len(entry)),
                "item_count": item_features[event_type][0][item],
                "squared_item_count": item_features[event_type][0][item] ** 2,
                "item_conversion": item_features[event_type][1][item],
                "user_count": np.log1p(own[own["event"] == event_type]["item"].nunique()),
                "short_age": np.log1p(64 * entry["age"].min()),
                "long_age": np.log1p(4 * entry["age"].min()),
                "rank": np.log1p(rank),
                "is_last": rank == 0,
            }
            type_weights = settings.type_weights[event_type]
            logits[item] += sum(type_weights[name] * features[name] for name in TYPE_FEATURES)
    return pd.Series(logits)


def test_scores_equal_naive_implementation(events, model):
    rng, scorer, data = np.random.default_rng(0), model.create_scorer(), model.data

    def draw_weights(names):
        return dict(zip(names, rng.normal(0, 0.3, len(names)), strict=True))

    settings = HistorySettings(
        weights=draw_weights(PAIR_FEATURES),
        type_weights={name: draw_weights(TYPE_FEATURES) for name in data.schema.event_types},
        half_life=3 * DAY,
    )
    stage = HistoryStage(data, settings, scorer.trend.lift)
    batch = UserBatch(np.array([7, 0, 120]))
    before, after = (
        Pipeline(replace(scorer, history=history), CandidateFilter()).score_items(batch)
        for history in (None, stage)
    )
    lift = dict(zip(data.items.ids, scorer.trend.lift, strict=True))
    vectors = dict(zip(data.items.ids, stage.context.item_vectors, strict=True))
    for user, old_row, new_row in zip(data.users[batch.users], before, after, strict=True):
        logits = compute_naive_logits(events, user, settings, lift, vectors, data.schema)
        expected = pd.Series(old_row, data.items.ids, dtype=float)
        origin = expected.mean()
        unit = expected.drop(logits.index).max() - origin
        relative_scores = ((expected[logits.index] - origin) / unit).clip(0.003)
        logits += settings.weights["base"] * np.log(relative_scores)
        expected[logits.index] = origin + unit * np.where(logits > 0, 1 + logits, np.exp(logits))
        np.testing.assert_allclose(new_row, expected, rtol=1e-4)


def test_stage_learns_that_recent_carts_predict_purchases(events, model):
    assert "history_stage" in model.get_chosen_params()
    ranking = model.recommend_for({"2": "view", "4": "add_to_cart", "6": "view"}, n=1)
    assert ranking["item"].tolist() == ["4"]
    specs = ["ease:l2=20", "ease:l2=20,rescore_history=false"]
    comparison = pr.compare(specs, events, metrics=["ndcg@5"], test_size=0.1)
    with_stage, without_stage = comparison.table["ndcg@5"]
    assert with_stage > 1.5 * without_stage


def test_only_target_events_make_an_item_seen(events, model):
    own = events[events["user"] == "u3"]
    bought = set(own[own["event"] == "purchase"]["item"])
    assert bought
    assert set(model.recommend("u3", n=80)["item"]) == set(events["item"]) - bought
    profile = {"2": "view", "4": ["view", "Purchase"], "6": None}
    listed = set(model.recommend_for(profile, n=80)["item"])
    assert listed == set(events["item"]) - {"4", "6"}


def test_unknown_event_type_in_a_profile_is_rejected(model):
    with pytest.raises(pr.PrefsError, match=r"no event type 'veiw'.*add_to_cart"):
        model.recommend_for({"2": "veiw"})


def test_cancelling_event_in_a_profile_undoes_the_cart_event(events):
    removal = events[events["event"] == "add_to_cart"].head(1).assign(event="remove_from_cart")
    model = pr.make_model("ease:l2=20,half_life=none").fit(pd.concat([events[:300], removal]))
    pd.testing.assert_frame_equal(
        model.recommend_for({"2": ["view", "add_to_cart", "remove_from_cart"]}),
        model.recommend_for({"2": "view"}),
    )


@pytest.mark.parametrize("spec", ["ease:l2=20", "wrmf:dim=4,l2=1", "repeat"])
def test_explanations_name_the_events_and_sum_to_the_score(events, spec):
    end_time = events["time"].max()
    own = pd.DataFrame(
        {
            "user": "shopper",
            "item": "2",
            "event": ["view", "view", "add_to_cart"],
            "time": [end_time - pd.Timedelta(hours=hours) for hours in (70, 3, 50)],
        }
    )
    model = pr.make_model(spec).fit(pd.concat([events, own]))
    row = model.recommend("shopper", n=80, explain=True).set_index("item").loc["2"]
    descriptions = {reason["description"] for reason in row["because"] if "event" in reason}
    assert descriptions == {"in cart 2 days ago", "viewed 2 times, last 3 hours ago"}
    total = sum(reason.get("term", 0) for reason in row["because"])
    assert total == pytest.approx(row["score"], rel=1e-4)


def test_profile_batch_equals_single_profiles(model):
    profiles = [{"2": "view", "8": "add_to_cart"}, {"5": "purchase", "3": "view", "9": "view"}]
    items = [item for profile in profiles for item in profile]
    types = [model.data.schema.find_event_type(name) for row in profiles for name in row.values()]
    batch_events = Events(
        users=np.int32([0, 0, 1, 1, 1]),
        items=model.data.items.get_indices(items),
        values=np.ones(5, np.float32),
        times=np.arange(5),
        event_types=np.int16(types),
    )
    pipeline = Pipeline(model.create_scorer(), CandidateFilter())
    ranked = pipeline.rank(ProfileBatch(batch_events, row_count=2), 10)
    for profile, indices, scores in zip(profiles, ranked.indices, ranked.scores, strict=True):
        expected = model.recommend_for(profile)
        assert model.data.items[indices].tolist() == expected["item"].tolist()
        np.testing.assert_allclose(scores, expected["score"], rtol=1e-4)


def test_stage_survives_saving_and_follows_an_update(events, model, tmp_path):
    model.save(tmp_path / "model.prefs")
    loaded = pr.load_model(tmp_path / "model.prefs")
    pd.testing.assert_frame_equal(loaded.recommend(), model.recommend())
    profile = {"2": "view", "4": "purchase"}
    pd.testing.assert_frame_equal(loaded.recommend_for(profile), model.recommend_for(profile))

    last_item = model.recommend("u0", n=80)["item"].iloc[-1]
    new_rows = {"user": "u0", "item": last_item, "event": ["view", "add_to_cart"]}
    loaded.update(pd.DataFrame(new_rows).assign(time=events["time"].max() + pd.Timedelta(hours=1)))
    assert loaded.resolved["history_stage"] == model.resolved["history_stage"]
    assert last_item in loaded.recommend("u0", n=2)["item"].tolist()


def test_small_data_gets_fixed_weights_that_rank_a_cart_before_a_view(events):
    model = pr.make_model("ease:l2=20").fit(events[:120])
    assert "history_stage" not in model.get_chosen_params()
    first, second = model.data.items.ids[:2]
    ranking = model.recommend_for({first: "add_to_cart", second: "view"}, n=2)
    assert ranking["item"].tolist() == [first, second]


class ConstantModel(pr.Recommender):
    """A plugin that excludes the first item, and prefers items with a higher index."""

    def learn(self, data):
        pass

    def score(self, users):
        return np.tile([-np.inf, *range(1, self.data.n_items)], (len(users), 1))


class RescoredModel(ConstantModel):
    history_policy = "learned"


def test_plugin_gets_the_stage_only_on_request(events):
    assert "history_stage" not in ConstantModel().fit(events).resolved
    for model in (ConstantModel(rescore_history=True).fit(events), RescoredModel().fit(events)):
        lists = model.recommend(n=80)
        assert lists[lists["rank"] == 1]["item"].nunique() > 10
        assert model.data.items[0] not in set(lists["item"])


def test_scores_of_items_without_history_do_not_change(events, model):
    plain = pr.make_model("ease:l2=20,rescore_history=false").fit(events)
    own_items = events[events["user"] == "u5"]["item"]
    actual, expected = (
        get_scores(fitted.recommend("u5", n=80, exclude=own_items)) for fitted in (model, plain)
    )
    pd.testing.assert_series_equal(actual, expected)


def test_repeat_baseline_ranks_a_session_by_recency_without_a_warning(tmp_path, caplog):
    (tmp_path / "sessions.txt").write_text("s1 a b a\ns2 c d b\ns3 d a\n")
    model = pr.Repeat().fit(tmp_path / "sessions.txt", format="sequences")
    ranking = model.recommend_for(["b", "d", "c"], n=4, include_seen=True)
    assert ranking["item"].tolist() == ["c", "d", "b", "a"]
    assert "trend" not in caplog.text


def test_event_without_a_type_scores_like_a_purchase(model):
    scores = [
        get_scores(model.recommend_for({"2": value}, n=80, include_seen=True)).rank()["2"]
        for value in (None, "purchase")
    ]
    assert abs(scores[0] - scores[1]) <= 10
    type_weights = model.resolved["history_stage"]["type_weights"]
    assert type_weights[""] == type_weights["purchase"]


def test_known_user_is_not_recommended_the_cart_but_is_the_viewed_item(model):
    ranking = model.recommend_for({"1": "add_to_cart", "3": "view"}, n=80, user="u0")
    assert "1" not in set(ranking["item"])
    assert "3" in ranking["item"].head(10).tolist()


def test_cancelling_event_in_a_profile_undoes_a_stored_event(events):
    end_time = events["time"].max()
    rows = {"user": "u0", "item": ["1", "3"], "event": ["add_to_cart", "remove_from_cart"]}
    model = pr.make_model("ease:l2=20").fit(
        pd.concat([events, pd.DataFrame(rows | {"time": end_time})])
    )
    assert "1" in model.recommend_for({"5": "view"}, n=3, user="u0")["item"].tolist()
    assert "1" not in model.recommend_for({"1": "remove_from_cart"}, user="u0")["item"].tolist()


def test_update_replaces_fixed_weights_once_the_data_is_large_enough(events):
    ordered = events.sort_values("time")
    model = pr.make_model("ease:l2=20,half_life=none").fit(ordered[:100])
    assert "history_stage" not in model.get_chosen_params()
    assert "history_stage" in model.update(ordered[100:]).get_chosen_params()


def test_views_do_not_make_an_item_a_best_seller(events):
    views = pd.DataFrame({"user": events["user"].unique(), "item": "viewed", "event": "view"})
    model = pr.Popularity().fit(pd.concat([events.drop(columns="time"), views]))
    assert "viewed" not in model.recommend_popular(20)["item"].tolist()


def test_trend_is_calibrated_on_the_prefixes_of_new_sessions(events):
    days = events["time"].dt.day // 3
    sessions = events.assign(session_id=events["user"] + "-" + days.astype(str))
    model = pr.make_model("ease:l2=20").fit(sessions[["session_id", "item", "time"]])
    assert {"trend", "history_stage"} <= model.get_chosen_params().keys()
