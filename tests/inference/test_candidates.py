"""Filtering of candidate items by item metadata."""

from dataclasses import replace

import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.retrieval import tiled_topk
from tests.model_helpers import (
    KNOWN_ITEM_COUNT,
    get_integer_ids,
    make_implicit_feedback,
    make_item_table,
)

# Column names and values match case-insensitively.
WHERE = {"KIND": "even", "tags": ["size0", "size1"]}


@pytest.fixture
def saved_model():
    pr.WRMF().fit(make_implicit_feedback(), items=make_item_table()).save("model.prefs")
    return pr.load_model("model.prefs")


def test_where_filters_recommendations_and_similar_items(saved_model):
    unfiltered = saved_model.recommend(n=KNOWN_ITEM_COUNT)
    item_ids = get_integer_ids(unfiltered)
    expected = unfiltered[(item_ids % 2 == 0) & (item_ids % 3 < 2)]
    filtered = saved_model.recommend(n=KNOWN_ITEM_COUNT, where=WHERE)
    assert filtered["item"].tolist() == expected["item"].tolist()
    assert set(get_integer_ids(saved_model.similar_items(where={"tags": "size2"})) % 3) == {2}


def test_cli_intersects_where_options_and_reports_invalid_arguments(saved_model, prefs):
    rows = prefs.json("recommend", "--user", 1, "--where", "kind=Odd", "--where", "tags=size0")
    assert {int(row["item"]) % 6 for row in rows} == {3}
    assert "'kind'" in prefs.error("recommend", "--all", "--where", "knd=odd")
    assert "'even'" in prefs.error("similar", "--all", "--where", "kind=evn")
    assert "--feature-col" in prefs.error("similar", "--item", KNOWN_ITEM_COUNT)


def test_where_requires_item_metadata():
    with pytest.raises(pr.PrefsError, match="--items"):
        pr.EASE().fit(make_implicit_feedback()).recommend(where=WHERE)


@pytest.mark.parametrize(
    ("values", "message"), [(["odd", "evn"], "No item has 'evn'"), ([], "has no values")]
)
def test_where_requires_each_value_to_match(saved_model, values, message):
    for query in (saved_model.recommend, saved_model.similar_items):
        with pytest.raises(pr.PrefsError, match=message):
            query(where={"kind": values})


@pytest.mark.parametrize("parameter", ["only", "exclude"])
def test_item_filter_rejects_dict(saved_model, parameter):
    with pytest.raises(pr.PrefsError, match=f"^{parameter} must be .* one call per user"):
        saved_model.recommend([1, 2], **{parameter: {1: [6, 10], 2: [13]}})


@pytest.mark.parametrize("use_tiles", [False, True])
def test_items_missing_from_complete_table_are_never_listed(use_tiles, monkeypatch, caplog):
    if use_tiles:
        for name in ("MIN_QUERIES", "MIN_COLUMNS", "MIN_COLUMNS_PER_RESULT", "SAMPLE_STRIDE"):
            monkeypatch.setattr(tiled_topk, name, 1)
    interactions, item_table = make_implicit_feedback(), make_item_table()
    data = pr.load(interactions, items=item_table[item_table["sku"] >= 10])
    assert get_integer_ids(pr.WRMF(dim=4, l2=1).fit(data).recommend()).min() < 10

    data = replace(data, item_metadata=replace(data.item_metadata, is_complete=True))
    model = pr.WRMF(dim=4, l2=1).fit(data)
    for result in (
        model.recommend(),
        model.recommend("unknown", n=100),
        model.recommend_for([1, 3], include_seen=True),
        model.similar_items(1),
    ):
        assert get_integer_ids(result).min() >= 10
        assert result["rank"].max() >= 10
    assert get_integer_ids(model.similar_users(1, n=20), "user").min() < 10
    assert model.audience(1).empty
    assert "have no audience: '1'" in caplog.text
    test = pd.DataFrame({"user": interactions["user"].unique(), "item": 1})
    assert pr.evaluate(model, test, ["hit@20"]).metrics["hit@20"] == 0


def test_where_requires_dict(saved_model):
    with pytest.raises(pr.PrefsError, match="where must be a dict"):
        saved_model.recommend(where="kind=odd")
