"""Default hyperparameters of WRMF."""

import pandas as pd

import prefs_recs as pr


def test_defaults_are_accurate_on_short_profiles():
    # Each user has 5 consecutive items from one of 4 clusters of 15 items.
    rows = [
        (user, f"{user % 4}-{(user // 4 + offset) % 15}")
        for user in range(120)
        for offset in range(5)
    ]
    (result,) = pr.compare(["wrmf"], pd.DataFrame(rows), metrics=["ndcg@10"]).results
    assert result.metrics["ndcg@10"] > 0.75
