"""Hyperparameters that are resolved from the data during a fit."""

import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.data.weights import Weighting
from prefs_recs.testing import make_two_cluster_ratings


@pytest.mark.parametrize("spec", ["wsr", "ease", "wrmf", "prefs2vec", "prin:engine=exact", "nnmf"])
def test_resolved_params_are_complete_and_not_recomputed_on_load(spec, monkeypatch):
    model = pr.make_model(spec).fit(make_two_cluster_ratings())
    assert model.resolved.keys() == {"weighting", *model.settings()}
    unset_params = [name for name, value in model.resolved.items() if value is None]
    assert unset_params in ([], ["half_life"])
    model.save("model.prefs")
    expected = model.recommend_for({1: 5, 3: 40})

    # A later release may compute other defaults, so loading must call neither function.
    monkeypatch.setattr(type(model), "derived_settings", None)
    monkeypatch.setattr(Weighting, "from_values", None)
    loaded = pr.load_model("model.prefs")
    assert loaded.resolved == model.resolved
    pd.testing.assert_frame_equal(loaded.recommend_for({1: 5, 3: 40}), expected)
