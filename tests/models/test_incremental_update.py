"""How `update` changes a fitted model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.testing import make_two_cluster_ratings
from tests.data.helpers import get_pair_values
from tests.helpers import make_shop_log
from tests.released.prefs_closest import Closest

FORMAT_1_MODELS = [
    path
    for path in sorted(Path(__file__).parents[1].glob("released/format_1/*/*.model"))
    if path.parent.name != "tiny"
]


def test_update_advances_the_trend():
    log = make_shop_log()
    early, late = (rows for _, rows in log.groupby(log["date"] >= "2024-02-15"))
    model = pr.EASE(half_life="7d").fit(early)
    # In the shop log, item i is most popular on day i.
    old_median_item = model.recommend("unknown_user")["item"].astype(int).median()
    new_median_item = model.update(late).recommend("unknown_user")["item"].astype(int).median()
    assert old_median_item < 60 < new_median_item


@pytest.mark.parametrize("spec", ["prin", "prin:engine=exact", "prefs2vec", "wrmf", "bpr", "nnmf"])
def test_iterative_models_warm_start_from_their_weights(spec):
    model = pr.make_model(spec, threads=1).fit(make_two_cluster_ratings())
    old_vectors = np.array(model.vectors("user"))
    model.seed = 5  # A fit from scratch would now give uncorrelated vectors.
    model.update(pd.DataFrame({"user": [900], "item": [1], "rating": [5]}))
    new_vectors = model.vectors("user")[:-1]
    assert np.corrcoef(old_vectors.ravel(), new_vectors.ravel())[0, 1] > 0.8


class InterruptedOnRefit(Closest):
    def learn(self, data):
        super().learn(data)
        vars(self).setdefault("fit_sizes", []).append(len(data))
        if len(self.fit_sizes) > 1:
            raise KeyboardInterrupt


def test_interrupted_update_leaves_model_unchanged():
    model = InterruptedOnRefit().fit(make_two_cluster_ratings())
    expected = model.recommend()
    with pytest.raises(KeyboardInterrupt):
        model.update(make_two_cluster_ratings(100, 50, seed=1))
    assert len(model.fit_sizes) == 1
    pd.testing.assert_frame_equal(model.recommend(), expected)


@pytest.mark.parametrize("path", FORMAT_1_MODELS, ids=lambda path: "/".join(path.parts[-2:]))
def test_format_1_model_can_be_updated(path):
    model = pr.load_model(path)
    old_values = get_pair_values(model)
    old_rows = model.data.to_frame().drop(columns="count", errors="ignore")
    new_rows = old_rows[old_rows["user"] == old_rows["user"][0]].assign(user="new_user")
    # Only events with times can be recognised as duplicates.
    model.update(pd.concat([old_rows, new_rows]) if "time" in old_rows else new_rows)
    model.save("updated.prefs")
    model = pr.load_model("updated.prefs")
    assert get_pair_values(model).items() > old_values.items()
    assert not model.recommend("new_user", n=1)["fallback"].any()


def test_update_with_the_same_events_and_item_table_changes_nothing(caplog):
    orders = make_shop_log(n_users=30)
    items = pd.DataFrame({"item": range(120), "title": "a title", "kind": ["even", "odd"] * 60})
    model = pr.EASE(half_life="none").fit(orders, items=items, feature_cols=["kind"])
    data = model.data
    assert model.update(orders, items=items).data is data
    assert "already has all of these events" in caplog.text
    assert model.update(orders, items=items, replace_items=True).data is not data
