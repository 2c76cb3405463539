"""Similar-item queries."""

from pathlib import Path

import pandas as pd

import prefs_recs as pr


def test_bulk_similar_items_equal_single_item_queries(sample, prefs):
    model = pr.WRMF(epochs=2).fit(sample)
    bulk_result = model.similar_items(n=3, exclude=[1, 2])
    for item in ("1", "77"):
        actual = bulk_result[bulk_result["source"] == item].drop(columns="source")
        expected = model.similar_items(item, n=3, exclude=[1, 2])
        pd.testing.assert_frame_equal(actual.reset_index(drop=True), expected, atol=1e-5)

    model.save("model.prefs")
    Path("excluded.txt").write_text("1\n2\n")
    prefs("similar", "--all", "-n", 3, "--exclude", "excluded.txt", "-o", "similar.csv")
    assert pd.read_csv("similar.csv", dtype=str)["item"].tolist() == bulk_result["item"].tolist()
