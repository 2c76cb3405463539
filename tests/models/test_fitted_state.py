"""The fitted state is independent of failed fits and of later changes to hyperparameters."""

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.testing import make_two_cluster_ratings
from tests.helpers import make_shop_log
from tests.released.prefs_closest import Closest

NEW_RATINGS = pd.DataFrame({"user": 900, "item": [1, 3], "rating": 5})


class FailsOnSmallData(Closest):
    min_pair_count = 0

    def learn(self, data):
        super().learn(data)
        if len(data) < self.min_pair_count:
            raise MemoryError("out of memory")


def test_failed_refit_keeps_previous_fit():
    model = FailsOnSmallData().fit(make_two_cluster_ratings())
    expected, model.min_pair_count = model.recommend(), len(model.data)
    with pytest.raises(MemoryError):
        model.fit(NEW_RATINGS)
    pd.testing.assert_frame_equal(model.recommend(), expected)


def test_failed_proxy_fit_is_reported(monkeypatch, caplog):
    data = pr.load(make_shop_log(n_users=30))
    monkeypatch.setattr(FailsOnSmallData, "min_pair_count", len(data))
    model = FailsOnSmallData.from_settings({"half_life": "auto"}, "plugin")
    assert "trend" in model.fit(data).resolved
    (record,) = (record for record in caplog.records if "proxy model" in record.message)
    assert record.levelname == "WARNING"
    assert "out of memory" in record.message


@pytest.mark.parametrize("spec", ["ease:l2=2", "wrmf:dim=4,l2=2", "bpr:dim=4,epochs=5,l2=2"])
def test_hyperparameter_set_after_fit_affects_only_the_next_fit(spec, prefs):
    ratings = make_two_cluster_ratings()
    model, unchanged = (pr.make_model(spec, threads=1).fit(ratings) for _ in range(2))
    model.l2 = 5
    model.save("fitted.prefs")
    model.update(NEW_RATINGS).save("updated.prefs")
    pd.testing.assert_frame_equal(model.recommend(), unchanged.update(NEW_RATINGS).recommend())
    for path in ("fitted.prefs", "updated.prefs"):
        description = prefs.json("info", path)
        assert description["model"] == unchanged.spec
        assert description["settings"]["l2"] == 2
    assert model.fit(ratings).resolved["l2"] == 5


def test_bpr_update_gives_new_users_the_item_bias():
    model = pr.make_model("bpr:dim=4,epochs=5").fit(make_two_cluster_ratings()).update(NEW_RATINGS)
    np.testing.assert_array_equal(model.factors.user_factors[:, -1], 1)


def test_side_set_after_fit_affects_only_the_next_fit():
    ratings = make_two_cluster_ratings()
    model = pr.Prefs2Vec(engine="exact", dim=4, epochs=2).fit(ratings)
    expected = model.recommend_for(["1", "3"])
    model.side = "item"
    pd.testing.assert_frame_equal(model.recommend_for(["1", "3"]), expected)
    assert model.update(NEW_RATINGS).resolved["side"] == "user"
    assert model.fit(ratings).resolved["side"] == "item"
