"""Evaluation on test data that contains cold-start items."""

import pandas as pd

import prefs_recs as pr
from tests.model_helpers import KNOWN_ITEM_COUNT, make_implicit_feedback, make_item_table


def test_evaluate_reports_known_and_new_items_separately(prefs):
    interactions = make_implicit_feedback()
    is_cold = interactions["item"] >= 34
    train, test = (data.to_frame()[["user", "item"]] for data in pr.split(interactions[~is_cold]))
    train.to_csv("train.csv", index=False)
    pd.concat([test, interactions[is_cold]]).to_csv("test.csv", index=False)
    make_item_table()[:KNOWN_ITEM_COUNT].to_csv("items.csv", index=False)

    args = ["evaluate", "train.csv", "--test", "test.csv", "-m", "ease", "--metric", "recall@3"]
    result_without_features = prefs.json(*args, "--candidates", "known-items")
    args += ["--items", "items.csv", "--feature-col", "kind"]
    result = prefs.json(*args)
    assert result["known_items"] == result_without_features["metrics"]
    assert result["new_items"] == {"recall@3": 1}
    assert "new items ranked among themselves: recall@3 1.0000" in prefs(*args).stdout
