"""Recommendation of items that have features but no interactions."""

import logging

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import prefs_recs as pr
from prefs_recs.calibration import feature_selection
from prefs_recs.server import create_app
from tests.model_helpers import (
    COLD_ITEMS,
    FAST_PRIN_SPEC,
    KNOWN_ITEM_COUNT,
    ODD_COLD_ITEM,
    get_integer_ids,
    make_implicit_feedback,
    make_item_table,
    sum_explanation_terms,
)
from tests.released.prefs_closest import Closest


@pytest.fixture(scope="module")
def item_table():
    return make_item_table()


@pytest.fixture(scope="module")
def interactions():
    return make_implicit_feedback()


@pytest.mark.parametrize(
    ("model", "feature_column"),
    [
        (pr.PRIN(threads=1), "kind"),
        (pr.PRIN(engine="exact"), "text"),
        (pr.Prefs2Vec(engine="exact"), "tags"),
        (pr.EASE(), "kind"),
        (pr.WSR(), "text"),
        (Closest(), "kind"),
    ],
    ids=str,
)
def test_cold_items_are_recommended_to_users_in_same_cluster(
    interactions, item_table, model, feature_column
):
    model.fit(interactions, items=item_table, feature_cols=[feature_column])
    top_items = model.recommend(n=1, only=COLD_ITEMS)
    assert (get_integer_ids(top_items) % 2 == get_integer_ids(top_items, "user") % 2).mean() > 0.95
    assert (get_integer_ids(model.recommend()) >= KNOWN_ITEM_COUNT).any()
    assert (get_integer_ids(model.similar_items(ODD_COLD_ITEM, n=5)) % 2 == 1).all()
    assert (get_integer_ids(model.audience(ODD_COLD_ITEM), "user") % 2 == 1).all()
    (reasons,) = model.recommend(1, only=[ODD_COLD_ITEM], explain=True)["because"]
    assert reasons[-1]["source"] == "features"
    assert str(ODD_COLD_ITEM) not in set(model.recommend_for([1, ODD_COLD_ITEM], n=50)["item"])


def test_coarse_features_do_not_let_cold_items_dominate(sample):
    item_ids = np.arange(1, 2401)  # The sample has interactions for items 1 to 240.
    item_table = pd.DataFrame({"item": item_ids, "genre": item_ids % 6, "title": "x"})
    recommendations = pr.EASE().fit(sample, items=item_table, feature_cols=["genre"]).recommend()
    assert 0 < (get_integer_ids(recommendations) > 240).mean() < 0.12


def test_model_without_feature_support_warns_and_omits_cold_items(interactions, item_table, caplog):
    with caplog.at_level(logging.WARNING):
        model = pr.Popularity().fit(interactions, items=item_table, feature_cols=["kind"])
    assert "popularity cannot use item features" in caplog.text
    assert get_integer_ids(model.recommend(n=100)).max() < KNOWN_ITEM_COUNT


@pytest.mark.parametrize("spec", ["prin", "prin:engine=exact", "ease"])
def test_features_are_saved_and_updated(interactions, item_table, spec):
    model = pr.make_model(spec, threads=1)
    model.fit(interactions, items=item_table, feature_cols=["kind", "tags"]).save("model.prefs")
    loaded = pr.load_model("model.prefs", threads=1)
    pd.testing.assert_frame_equal(loaded.recommend(n=50), model.recommend(n=50))

    new_interactions = pd.DataFrame({"user": [1, 3], "item": ODD_COLD_ITEM})
    new_items = pd.DataFrame({"sku": [0, 98, 99], "kind": ["Gone", "Even", "Odd"], "tags": "fresh"})
    loaded.update(new_interactions, items=new_items).save("updated.prefs")
    updated = pr.load_model("updated.prefs")
    assert updated.data.n_items == KNOWN_ITEM_COUNT + 1
    assert updated.recommend(5, n=1, only=[98, 99])["item"].tolist() == ["99"]
    assert updated.recommend(5, where={"kind": "gone"})["title"].tolist() == ["Thing 0"]


def fit_with_tied_cold_items(spec, cold_item_count):
    items = np.arange(KNOWN_ITEM_COUNT + cold_item_count)
    item_table = pd.DataFrame({"item": items, "kind": items % 2})
    model = pr.make_model(spec)
    return model.fit(make_implicit_feedback(), items=item_table, feature_cols=["kind"])


def compute_exposure(results):
    return (get_integer_ids(results) >= KNOWN_ITEM_COUNT).mean()


@pytest.mark.parametrize("spec", ["ease", "wsr"])
@pytest.mark.parametrize("cold_item_count", [2, 6, 120, 500])
def test_exposure_of_tied_cold_items_is_just_below_cap(spec, cold_item_count):
    cap = min(0.1, cold_item_count / (KNOWN_ITEM_COUNT + cold_item_count))
    model = fit_with_tied_cold_items(spec, cold_item_count)
    assert 0.95 * cap <= compute_exposure(model.recommend()) <= cap
    assert 0 < compute_exposure(model.similar_items(range(KNOWN_ITEM_COUNT))) <= cap


def test_exposure_cap_holds_for_users_outside_calibration_sample(sample, monkeypatch):
    monkeypatch.setattr(feature_selection, "MAX_CALIBRATION_SCORES", 0)
    monkeypatch.setattr(feature_selection, "MIN_CALIBRATION_USERS", sample.n_users // 2)
    item_table = pd.DataFrame({"item": range(1, 601), "genre": np.arange(1, 601) % 6})
    recommendations = pr.EASE().fit(sample, items=item_table, feature_cols=["genre"]).recommend()
    assert 0.05 < (get_integer_ids(recommendations) > 240).mean() <= 0.1


def test_similar_cap_is_saved_and_keeps_filtered_lists_full():
    fit_with_tied_cold_items("ease", 120).save("model.prefs")
    model = pr.load_model("model.prefs")
    neighbours = model.similar_items(1)
    assert (len(neighbours), compute_exposure(neighbours)) == (10, 0.1)
    assert neighbours["score"].is_monotonic_decreasing
    filtered = model.similar_items(1, only=[1, 3, *range(KNOWN_ITEM_COUNT, 160)])
    assert (len(filtered), compute_exposure(filtered)) == (10, 0.9)


@pytest.mark.parametrize("spec", ["ease", "wsr", "wrmf:dim=4", FAST_PRIN_SPEC])
def test_profile_of_cold_item_is_scored_from_its_features(interactions, item_table, spec):
    model = pr.make_model(spec).fit(interactions, items=item_table, feature_cols=["kind"])
    result = model.recommend_for([ODD_COLD_ITEM], n=100, explain=True)
    assert (get_integer_ids(result)[:5] % 2 == 1).all()
    assert not result["fallback"][:5].any()
    assert not result.attrs["unknown_items"]
    # The content neighbours are neither seen items nor reasons.
    assert set(get_integer_ids(result)) == set(range(COLD_ITEMS.stop)) - {ODD_COLD_ITEM}
    named_items = {reason.get("item") for reasons in result["because"] for reason in reasons}
    assert named_items <= {None, str(ODD_COLD_ITEM)}
    if model.sums_evidence:
        known = result[get_integer_ids(result) < KNOWN_ITEM_COUNT]
        np.testing.assert_allclose(sum_explanation_terms(known), known["score"], atol=1e-4)

    with_basket = model.recommend_for([ODD_COLD_ITEM], user=0)
    assert (get_integer_ids(with_basket) % 2).sum() > (
        get_integer_ids(model.recommend(0)) % 2
    ).sum()


def test_cli_and_http_accept_profile_of_cold_item(prefs):
    model = fit_with_tied_cold_items("ease", 6)
    model.save("model.prefs")
    expected = model.recommend_for([ODD_COLD_ITEM])["item"].tolist()
    assert [row["item"] for row in prefs.json("recommend", "--liked", ODD_COLD_ITEM)] == expected
    assert "features" in prefs("recommend", "--liked", ODD_COLD_ITEM, "--explain").stdout
    response = TestClient(create_app(model)).post("/recommend", json={"profile": [ODD_COLD_ITEM]})
    assert [row["item"] for row in response.json()["items"]] == expected


def test_profile_rejects_cold_item_that_shares_no_feature_term(interactions, item_table):
    item_table = item_table.assign(kind=item_table["kind"].mask(item_table["sku"] == 41, "Unique"))
    model = pr.EASE().fit(interactions, items=item_table, feature_cols=["kind"])
    with pytest.raises(pr.PrefsError, match="only unknown items: '41'"):
        model.recommend_for([41])
    assert model.recommend_for({43: 0})["fallback"].all()
