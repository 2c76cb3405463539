"""The profiles that `recommend_for` accepts."""

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.testing import make_two_cluster_ratings
from tests.model_helpers import (
    KNOWN_ITEM_COUNT,
    get_integer_ids,
    make_implicit_feedback,
    sum_explanation_terms,
)


def compute_relative_rank_of_odd_items(recommendations):
    is_odd = get_integer_ids(recommendations) % 2 == 1
    return recommendations["rank"][is_odd].mean() / len(recommendations)


@pytest.mark.parametrize("spec", ["ease", "wsr", "prin:engine=exact", "wrmf"])
def test_recommend_for_combines_basket_and_user_history(spec):
    interactions = make_implicit_feedback()
    model = pr.make_model(spec).fit(interactions)
    basket = [1, 3]  # Odd items, whereas the history of user 0 has only even items.
    history = interactions["item"][interactions["user"] == 0]
    combined = model.recommend_for(basket, user=0, n=KNOWN_ITEM_COUNT, explain=True)
    basket_only = model.recommend_for(basket, n=KNOWN_ITEM_COUNT)
    history_only = model.recommend(0, n=KNOWN_ITEM_COUNT)

    assert set(combined["user"]) == {"0"}
    assert not {*basket, *history} & set(get_integer_ids(combined))
    assert (
        compute_relative_rank_of_odd_items(basket_only)
        < compute_relative_rank_of_odd_items(combined)
        < compute_relative_rank_of_odd_items(history_only)
    )
    if model.sums_evidence:
        np.testing.assert_allclose(sum_explanation_terms(combined), combined["score"], atol=1e-4)

    with_unknown_item = model.recommend_for(["unknown"], user=0, n=KNOWN_ITEM_COUNT)
    pd.testing.assert_frame_equal(with_unknown_item, history_only)
    with_unknown_user = model.recommend_for(basket, user="unknown")
    assert with_unknown_user["item"].tolist() == basket_only["item"][:10].tolist()


def test_liked_items_get_positive_rating_when_most_ratings_are_zero():
    ratings = make_two_cluster_ratings()
    is_positive = (ratings["rating"] == 5) & (np.arange(len(ratings)) % 10 == 0)
    model = pr.EASE().fit(ratings.assign(rating=is_positive.astype(int)))
    pd.testing.assert_frame_equal(model.recommend_for([1, 3]), model.recommend_for({1: 1, 3: 1}))


def test_recommend_for_accepts_only_unambiguous_series():
    model = pr.EASE().fit(make_two_cluster_ratings())
    frame = pd.DataFrame({"item": [5, 7], "rating": [5, 1]})
    for series, equivalent in (
        (frame["item"], [5, 7]),
        (frame.set_index("item")["rating"], {5: 5, 7: 1}),
    ):
        pd.testing.assert_frame_equal(model.recommend_for(series), model.recommend_for(equivalent))
    for ambiguous_profile in (pd.Series([5, 7]), frame):
        with pytest.raises(pr.PrefsError, match="Pass "):
            model.recommend_for(ambiguous_profile)


@pytest.mark.parametrize("ids", [{1: [6, 10]}, [[1, 6], [2, 10]], pd.Series([[6, 10]])], ids=type)
def test_id_parameters_reject_dicts_and_nested_lists(ids):
    model = pr.EASE().fit(make_two_cluster_ratings())
    for query in (model.recommend, model.similar_items, model.similar_users, model.audience):
        with pytest.raises(pr.PrefsError, match=r"^(users?|item) must be .* a flat list of ids"):
            query(ids)
    with pytest.raises(pr.PrefsError, match="list of"):
        model.recommend(exclude=ids)
