from pathlib import Path

import pytest

import prefs_recs as pr
from prefs_recs.io.loader import load_train_test
from tests.io.helpers import to_triples


@pytest.mark.parametrize(
    "file_names",
    [("mv_0000001.txt", "mv_0000002.txt"), ("combined_data_1.txt", "combined_data_2.txt")],
)
def test_probe_pairs_move_from_the_training_set_to_the_test_set(file_names, prefs):
    Path("netflix").mkdir()
    contents = [
        "1:\n30,3,2005-09-06\n4,5,2005-05-13\n9,4,2005-01-01\n",
        "2:\n30,1,2004-01-02\n4,2,2004-01-03\n",
    ]
    for file_name, content in zip(file_names, contents, strict=True):
        Path("netflix", file_name).write_text(content)
    Path("probe.txt").write_text("1:\n4\n2:\n30\n")
    train, test = load_train_test("netflix", "probe.txt")
    assert to_triples(test) == [("4", "1", 5), ("30", "2", 1)]
    assert to_triples(train) == [("4", "2", 2), ("9", "1", 4), ("30", "1", 3)]
    result = prefs.json(
        "evaluate", "netflix", "--test", "probe.txt", "-m", "nnmf", "--metric", "rmse"
    )
    assert (result["users"], result["overlapping_pairs"]) == (2, 0)


def test_titles_file_and_probe_and_qualifying_pairs_are_read(prefs):
    Path("movie_titles.csv").write_bytes("1,2003,Amélie, or not\n2,NULL,Up\n".encode("latin-1"))
    Path("ratings.csv").write_text("user,item,rating\n30,1,5\n4,2,1\n")
    prefs("train", "ratings.csv", "--items", "movie_titles.csv", "-m", "nnmf:dim=1")
    assert pr.load_model("model.prefs").data.titles == {"1": "Amélie, or not", "2": "Up"}
    for content in ("1:\n4\n2:\n30\n", "1:\n4,2005-12-19\n2:\n30,2005-12-23\n"):
        Path("pairs.txt").write_text(content)
        predictions = prefs.json("predict", "--pairs", "pairs.txt")
        assert [(row["user"], row["item"]) for row in predictions] == [("4", "1"), ("30", "2")]
