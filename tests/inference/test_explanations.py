"""The `because` column that `explain=True` adds."""

import numpy as np
import pytest

import prefs_recs as pr
from tests.helpers import make_shop_log
from tests.model_helpers import make_continuous_ratings, sum_explanation_terms


@pytest.fixture(scope="module")
def data():
    return make_continuous_ratings()


@pytest.fixture(scope="module")
def shop_log():
    return make_shop_log()


@pytest.mark.parametrize(
    "spec", ["wsr", "wsr:side=item", "prefs2vec", "prefs2vec:side=item", "ease"]
)
def test_terms_sum_to_score(data, spec):
    model = pr.make_model(spec).fit(data)
    for recommendations in (
        model.recommend([1, 2], explain=True),
        model.recommend_for({1: 5, 3: 2}, explain=True),
    ):
        assert recommendations["score"].max() > 0
        np.testing.assert_allclose(
            sum_explanation_terms(recommendations), recommendations["score"], rtol=1e-4, atol=1e-6
        )


@pytest.mark.parametrize("spec", ["ease", "wsr", "repeat"])
@pytest.mark.parametrize("include_seen", [False, True])
def test_terms_sum_to_score_with_trend(shop_log, spec, include_seen):
    model = pr.make_model(spec).fit(shop_log)
    for recommendations in (
        model.recommend(["u1", "u2"], explain=True, include_seen=include_seen),
        model.recommend_for([90, 92], explain=True, include_seen=include_seen),
    ):
        personalised = recommendations[~recommendations["fallback"]]
        np.testing.assert_allclose(
            sum_explanation_terms(personalised), personalised["score"], rtol=1e-4
        )


def test_model_without_score_terms_explains_by_item_similarity(data):
    reasons = pr.WRMF(l2=1).fit(data).recommend(1, n=1, explain=True)["because"][0]
    assert [set(reason) for reason in reasons] == [{"item", "similarity"}] * 3
    assert {reason["item"] for reason in reasons} <= set(data.items[data.matrix[[1]].indices])
