import json

import pandas as pd
import pytest

import prefs_recs as pr


def test_breakdowns_match_values_computed_from_recommendations(sample):
    train, test = pr.split(sample)
    comparison = pr.compare("ease", train, test=test, metrics=["recall@5"])

    recall = comparison.results[0].per_user["recall@5"]
    profile_lengths = train.to_frame()["user"].value_counts()[recall.index]
    assert comparison.by_activity["count"].sum() == len(recall)
    for row in comparison.by_activity.itertuples():
        min_length, max_length = map(int, row.group.split("-"))
        group_recall = recall[profile_lengths.between(min_length, max_length)]
        assert row.value == pytest.approx(group_recall.mean())
        assert row.high - row.low == pytest.approx(2 * 1.96 * group_recall.sem(), rel=0.15)

    popularity = train.to_frame()["item"].value_counts()
    head_items = popularity.index[popularity.cumsum() - popularity < len(train) / 4]
    relevant = test.to_frame().query("item in @head_items")
    assert set(relevant["item"]) <= set(head_items)
    hits = pd.merge(relevant, pr.EASE().fit(train).recommend(n=5), on=["user", "item"])
    first_row = comparison.by_popularity.iloc[0]
    assert first_row["group"] == "head"
    assert first_row["value"] == pytest.approx(len(hits) / len(relevant))
    assert len(json.loads(json.dumps(comparison.to_dict()))["by_popularity"]) == 4
