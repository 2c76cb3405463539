"""The sources of user-item pairs, for exclusion, candidates and scoring."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.models.common.factors import Factors
from tests.model_helpers import make_implicit_feedback


@pytest.fixture(scope="module")
def factor_model():
    events = make_implicit_feedback().set_axis(["who", "what"], axis=1)
    events["what"] = events["what"].map("{:03}".format)
    return pr.WRMF(dim=4, l2=1, epochs=2).fit(events, user_col="who", item_col="what")


@pytest.fixture
def model(factor_model):
    factor_model.save("model.prefs")
    return factor_model


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "trec", "json", "txt", "db"])
def test_exclude_pairs_reads_earlier_output(model, prefs, suffix):
    path, command = f"sent.{suffix}", ("recommend", "--user", 1, "guest", "-n", 1)
    if suffix == "json":
        Path(path).write_text(prefs(*command, "--json", "--explain").stdout)
    elif suffix == "txt":
        Path(path).write_text(prefs(*command).stdout, encoding="utf-8")
    else:
        prefs(*command, "-o", path, *(["--output-table", "sent"] if suffix == "db" else []))
    expected = model.recommend([1, "guest"], 2).query("rank == 2")["item"].tolist()
    assert [row["item"] for row in prefs.json(*command, "--exclude-pairs", path)] == expected


@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", ""), ("a.csv", "user,item\n"), ("a.trec", ""), ("a.json", "[]\n")]
)
def test_empty_pair_file_has_no_pairs(model, name, text):
    Path(name).write_text(text)
    pd.testing.assert_frame_equal(model.recommend(1, exclude_pairs=name), model.recommend(1))
    assert model.score_pairs(name).shape == (0, 4)


def test_python_accepts_tables_tuples_and_dicts(model):
    pairs = [(2, "003"), (1, "004"), (2, "005")]
    frame = pd.DataFrame(pairs, columns=["who", "what"])
    for source in (pairs, frame, pd.DataFrame(pairs), {2: ["003", "005"], 1: "004"}):
        result = model.recommend(candidates=source, include_seen=True)
        assert result["user"].tolist() == ["2", "2", "1"]
        assert set(zip(result["user"].astype(int), result["item"], strict=True)) == set(pairs)
    for empty in (pd.DataFrame(), frame[:0], [], {}):
        assert model.recommend(candidates=empty).empty
    for source, message in (
        (["003"], "exclude_pairs must be a DataFrame"),
        (frame.set_axis(["a", "b"], axis=1), "Rename them"),
        (frame.astype(int), "leading zeros"),
    ):
        with pytest.raises(pr.PrefsError, match=message):
            model.recommend(exclude_pairs=source)


def test_factor_model_scores_only_the_given_pairs(model, monkeypatch):
    expected = model.recommend([1, 2], 3)
    monkeypatch.delattr(Factors, "score")
    np.testing.assert_allclose(model.score_pairs(expected)["score"], expected["score"], rtol=1e-5)
    pd.testing.assert_frame_equal(model.recommend(candidates=expected), expected)


def test_score_command_keeps_order_duplicates_and_unknown_ids(model, prefs):
    Path("pairs.csv").write_text("item,user\n003,9\n001,guest\nunknown,9\n003,9\n")
    known, unknown_user, unknown_item, duplicate = prefs.json("score", "--pairs", "pairs.csv")
    assert known == duplicate
    assert not known["fallback"]
    popularity = model.recommend_popular(only="001")["score"][0]
    assert unknown_user == {"user": "guest", "item": "001", "score": popularity, "fallback": True}
    assert unknown_item == {"user": "9", "item": "unknown", "score": None, "fallback": True}


def test_recommend_command_ranks_candidates_and_validates_options(model, prefs):
    Path("pairs.csv").write_text("a,b\n9,002\n")
    command = ("recommend", "--candidates", "pairs.csv", "--user-col", "a", "--item-col", "b")
    assert [(row["user"], row["item"]) for row in prefs.json(*command)] == [("9", "002")]
    assert "already an input" in prefs.error(*command, "-o", "pairs.csv")
    assert "--output-table" in prefs.error("recommend", "--all", "--table", "lists")
