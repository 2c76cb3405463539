from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gensim.models import KeyedVectors

import prefs_recs as pr
from prefs_recs.testing import make_two_cluster_ratings


def test_user_option_accepts_several_values_before_the_model_path(prefs, saved_wsr_model):
    rows = prefs.json("recommend", "--user", 1, 2, "--user", "unknown", "-n", 2, "model.prefs")
    assert [(row["user"], row["rank"], row["fallback"]) for row in rows] == [
        (user, rank, user == "unknown") for user in ("1", "2", "unknown") for rank in (1, 2)
    ]


def test_filters_apply_before_top_n_selection(prefs, saved_wsr_model):
    def recommend_items(*args):
        return [row["item"] for row in prefs.json("recommend", "--user", 1, *args)]

    ranking = recommend_items("-n", 300)
    Path("only.txt").write_text("\n".join(ranking[50:60]))
    Path("exclude.txt").write_text(ranking[50])
    filtered = recommend_items("-n", 3, "--only", "only.txt", "--exclude", "exclude.txt")
    assert filtered == ranking[51:54]
    assert len(ranking) < len(recommend_items("-n", 300, "--include-seen")) == 240


def test_liked_option_builds_a_profile_and_reports_unknown_items(prefs, saved_wsr_model):
    result = prefs("recommend", "--liked", 1, "7=4", "ghost", "--explain")
    assert "'ghost'" in result.stderr
    assert "more (+" in result.stdout
    assert prefs.json("recommend", "--liked", 1) == prefs.json("recommend", "--liked", "1=5")


def test_similar_ranks_items_and_excludes_the_queried_user(prefs, saved_wsr_model):
    assert [row["rank"] for row in prefs.json("similar", "--item", 1, "-n", 2)] == [1, 2]
    assert "1" not in [row["user"] for row in prefs.json("similar", "--user", 1)]


def test_predict_preserves_pair_order(prefs):
    prefs("train", "sample", "-m", "nnmf:dim=4")
    Path("pairs.csv").write_text("item,user\n3,9\n1,ghost\n3,9\n")
    rows = prefs.json("predict", "--pairs", "pairs.csv")
    pairs = [(row["user"], row["item"]) for row in rows]
    assert pairs == [("9", "3"), ("ghost", "1"), ("9", "3")]
    assert all(1 <= row["rating"] <= 5 for row in rows)


def test_output_escapes_formulas_and_control_characters_and_preserves_ids(prefs):
    titles = {"007": "=1+1", "-5": "@cmd", 'a,"b"': "\x1b[31m[bold]red", "x y": "Plain"}
    events = pd.DataFrame({"user": "u", "item": list(titles)})
    pr.Popularity().fit(events, items=titles).save("model.prefs")
    command = ["recommend", "--all", "--include-seen"]

    prefs(*command, "-o", "out.csv")
    written = pd.read_csv("out.csv", dtype=str)
    assert list(written)[:4] == ["user", "item", "rank", "score"]
    expected_titles = titles | {"007": "'=1+1", "-5": "'@cmd"}
    assert dict(zip(written["item"], written["title"], strict=True)) == expected_titles
    assert r"\x1b[31m[bold]red" in prefs(*command).stdout
    assert "spaces" in prefs.error(*command, "-o", "out.trec")
    assert not Path("out.trec").exists()


@pytest.mark.parametrize("file_name", ["vectors.txt", "vectors.bin"])
def test_export_is_readable_by_gensim(prefs, file_name):
    model = pr.PRIN(engine="exact", dim=6).fit(make_two_cluster_ratings())
    model.save("model.prefs")
    prefs("export", "-o", file_name)
    vectors = KeyedVectors.load_word2vec_format(file_name, binary=file_name.endswith(".bin"))
    items, cosines = zip(*vectors.most_similar("3", topn=4), strict=True)
    expected = model.similar_items(3, 4)
    assert list(items) == expected["item"].tolist()
    np.testing.assert_allclose(cosines, expected["score"], atol=1e-5)


def test_export_of_ids_with_spaces_requires_parquet(prefs):
    ratings = make_two_cluster_ratings()
    ratings["item"] = "item " + ratings["item"].astype(str)
    pr.WRMF(dim=3).fit(ratings).save("model.prefs")
    assert "ids with spaces" in prefs.error("export", "-o", "vectors.txt")
    prefs("export", "-o", "vectors.parquet")
    assert pd.read_parquet("vectors.parquet").set_index("item")["vector"]["item 3"].shape == (3,)
