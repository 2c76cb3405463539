"""The pytest contract suite that every model must pass, including plugins.

Subclass it in a test file:

    class TestMyModel(ModelContract):
        def make(self):
            return MyModel()

A test of an optional method is skipped if the model does not implement that method.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import prefs_recs as pr
from prefs_recs.models.discovery import find_registered_name


def make_two_cluster_ratings(n_users: int = 80, n_items: int = 40, seed: int = 0) -> pd.DataFrame:
    """Generate ratings with two clusters: the even ids and the odd ids.

    A user rates about 60% of the items in the same cluster with 5, and about 15% of the other
    items with 1. The columns are `user`, `item` and `rating`.
    """
    users, items = np.indices((n_users, n_items)).reshape(2, -1)
    is_same_cluster = users % 2 == items % 2
    rating_probabilities = np.where(is_same_cluster, 0.6, 0.15)
    is_rated = np.random.default_rng(seed).random(len(users)) < rating_probabilities
    ratings = np.where(is_same_cluster, 5, 1)
    return pd.DataFrame({"user": users, "item": items, "rating": ratings})[is_rated]


def _append_ratings(frame: pd.DataFrame, user: Any, item: Any, rating: Any) -> pd.DataFrame:
    return pd.concat([frame, pd.DataFrame({"user": user, "item": item, "rating": rating})])


def _compute_same_cluster_fraction(recommendations: pd.DataFrame) -> float:
    user_clusters = recommendations["user"].astype(int) % 2
    item_clusters = recommendations["item"].astype(int) % 2
    return float((user_clusters == item_clusters).mean())


class ModelContract:
    """Base class for the tests of a model. A subclass implements `make`.

    Attributes:
        personalised: Set this to False if the model ranks items identically for all users.
    """

    personalised = True

    def make(self) -> pr.Recommender:
        """Return a new, unfitted model whose fit is deterministic."""
        raise NotImplementedError

    @pytest.fixture
    def fitted(self) -> pr.Recommender:
        return self.make().fit(make_two_cluster_ratings())

    def test_recommends_items_from_user_cluster(self, fitted: pr.Recommender) -> None:
        if not self.personalised:
            pytest.skip("The model is not personalised.")
        assert _compute_same_cluster_fraction(fitted.recommend(n=3)) > 0.9

    def test_recommendations_are_sorted_and_contain_each_unseen_item_once(
        self, fitted: pr.Recommender
    ) -> None:
        ratings = make_two_cluster_ratings()
        for user, rows in fitted.recommend([0, 1, 2], n=100).groupby("user"):
            seen_items = set(ratings["item"][ratings["user"] == int(str(user))])
            assert sorted(rows["item"].astype(int)) == sorted(set(ratings["item"]) - seen_items)
            assert rows["rank"].tolist() == list(range(1, len(rows) + 1))
            assert rows["score"].is_monotonic_decreasing

    def test_scores_are_independent_of_user_batch(self, fitted: pr.Recommender) -> None:
        batch_scores = fitted.create_scorer().score_users(np.array([7, 3, 5]))
        single_user_scores = fitted.create_scorer().score_users(np.array([3]))
        np.testing.assert_allclose(batch_scores[1], single_user_scores[0], rtol=1e-4, atol=1e-5)

    def test_refit_equals_fit_of_new_instance(self, fitted: pr.Recommender) -> None:
        model = self.make().fit(make_two_cluster_ratings(30, 20, seed=1))
        model.similar_items(0)  # Populate the caches that the refit must invalidate.
        model.fit(make_two_cluster_ratings())
        pd.testing.assert_frame_equal(model.recommend(), fitted.recommend())
        pd.testing.assert_frame_equal(model.similar_items(0), fitted.similar_items(0))

    def test_fit_is_independent_of_input_format(
        self, fitted: pr.Recommender, tmp_path: Path
    ) -> None:
        ratings = make_two_cluster_ratings()
        csv_path = tmp_path / "ratings.csv"
        ratings.sample(frac=1, random_state=0).to_csv(csv_path, index=False)
        matrix = sparse.csc_array((ratings["rating"], (ratings["user"], ratings["item"])))
        for source in (csv_path, matrix):
            model = self.make().fit(source)
            pd.testing.assert_frame_equal(model.recommend(7), fitted.recommend("7"))

    def test_fit_and_recommend_do_not_modify_data(self) -> None:
        data = pr.load(make_two_cluster_ratings())
        original_fingerprint = data.compute_fingerprint()
        original_weights = data.weights.copy()
        self.make().fit(data).recommend()
        assert data.compute_fingerprint() == original_fingerprint
        assert np.array_equal(data.weights.data, original_weights.data)

    def test_unknown_user_falls_back_to_popular_items(self, fitted: pr.Recommender) -> None:
        recommendations = fitted.recommend(["unknown", 0], n=2)
        assert recommendations["fallback"].tolist() == [True, True, False, False]
        item_counts = make_two_cluster_ratings()["item"].value_counts()
        assert item_counts[int(recommendations["item"][0])] == item_counts.max()

    def test_similar_items_rejects_unknown_item(self, fitted: pr.Recommender) -> None:
        with pytest.raises(pr.PrefsError, match="Unknown item"):
            fitted.similar_items("unknown")

    def test_similar_items_are_in_same_cluster(self, fitted: pr.Recommender) -> None:
        similar_items = fitted.similar_items(4, n=3)["item"].astype(int)
        assert 4 not in similar_items.tolist()
        assert (similar_items % 2).tolist() == [0, 0, 0]

    def test_user_who_rated_all_items_gets_no_recommendations(self) -> None:
        model = self.make().fit(
            _append_ratings(make_two_cluster_ratings(), user=999, item=range(40), rating=4)
        )
        assert model.recommend([999, 0], n=3)["user"].tolist() == ["0"] * 3

    def test_scores_are_finite_with_zero_ratings_and_isolated_users(self) -> None:
        ratings = _append_ratings(
            make_two_cluster_ratings(),
            user=[900, 900, 901, 902],
            item=[0, 1, 500, 501],
            rating=[0, 0, 5, 0],
        )
        model = self.make().fit(ratings)
        assert np.isfinite(model.create_scorer().score_users(np.arange(model.data.n_users))).all()
        assert not {"0", "1"} & set(model.recommend(900, n=100)["item"])

    def test_scores_are_finite_with_outlier_rating(self) -> None:
        ratings = _append_ratings(
            make_two_cluster_ratings().assign(rating=1), user=[0], item=[500], rating=660
        )
        model = self.make().fit(ratings)
        assert np.isfinite(model.create_scorer().score_users(np.arange(80))).all()

    @pytest.mark.parametrize("size", [2, 10])
    def test_fits_very_small_dataset(self, size: int) -> None:
        ratings = _append_ratings(
            make_two_cluster_ratings(size, size), user=range(size), item=range(size), rating=3
        )
        model = self.make().fit(ratings)
        assert len(model.recommend(n=100)) == size * size - len(model.data)

    def test_unfitted_model_rejects_recommend_and_save(self, tmp_path: Path) -> None:
        with pytest.raises(pr.PrefsError, match="not fitted"):
            self.make().recommend(0)
        with pytest.raises(pr.PrefsError, match="not fitted"):
            self.make().save(tmp_path / "model.prefs")

    def test_cold_start_user_gets_items_from_profile_cluster(self, fitted: pr.Recommender) -> None:
        if not (self.personalised and fitted.supports("score_profiles")):
            pytest.skip("The model is not personalised, or does not implement score_profiles.")
        items = fitted.recommend_for({1: 5, 3: 5, 5: 5, 7: 5, 2: 1}, n=3)["item"].astype(int)
        assert (items % 2 == 1).all()
        assert (items > 7).all()

    def test_update_adds_new_users_and_items(self) -> None:
        ratings = make_two_cluster_ratings(120)
        is_new = (ratings["user"] >= 110) | (ratings["item"] >= 38)
        model = self.make().fit(ratings[~is_new]).update(ratings[is_new])
        recommendations = model.recommend(range(110, 120), n=2)
        assert not recommendations["fallback"].any()
        assert len(model.recommend(n=100)) == 120 * 40 - len(ratings)
        if self.personalised:
            assert _compute_same_cluster_fraction(recommendations) > 0.8

    def test_save_and_load_preserve_results(self, fitted: pr.Recommender, tmp_path: Path) -> None:
        if not fitted.supports("state") or find_registered_name(type(fitted)) is None:
            pytest.skip("The model does not implement state, or is not registered.")
        fitted.save(tmp_path / "model.prefs")
        loaded = pr.load_model(tmp_path / "model.prefs")
        assert loaded.settings().keys() == fitted.settings().keys()
        assert loaded.resolved.keys() == fitted.resolved.keys()
        pd.testing.assert_frame_equal(loaded.recommend(), fitted.recommend())
        pd.testing.assert_frame_equal(loaded.similar_users(3), fitted.similar_users(3))
        if fitted.supports("score_profiles"):
            pd.testing.assert_frame_equal(
                loaded.recommend_for([1, 3]), fitted.recommend_for([1, 3])
            )
