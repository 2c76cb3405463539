"""Selection of the item features that predict interactions."""

import numpy as np

import prefs_recs as pr
from tests.model_helpers import make_implicit_feedback, make_item_table


def compute_prin_scores(**options):
    model = pr.PRIN(engine="exact")
    model.fit(make_implicit_feedback(), items=make_item_table(), **options)
    return model.score(np.arange(5))


def test_only_informative_feature_columns_affect_scores():
    baseline_scores = compute_prin_scores()
    np.testing.assert_array_equal(compute_prin_scores(feature_cols=["noise"]), baseline_scores)
    assert not np.allclose(compute_prin_scores(feature_cols=["kind"]), baseline_scores)
