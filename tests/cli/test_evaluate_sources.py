from pathlib import Path

import pandas as pd
import pytest


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
@pytest.mark.parametrize("has_ratings", [True, False])
def test_data_files_and_model_files_give_equal_metrics(prefs, sample, suffix, has_ratings):
    rows = sample.to_frame()
    if not has_ratings:  # An event log, in which every third pair occurs twice.
        rows = pd.concat([rows, rows[::3]])[["user", "item"]]
    rows.to_csv("all.csv", index=False)
    train_path, test_path = f"train.{suffix}", f"test.{suffix}"
    prefs("split", "all.csv", "--train-out", train_path, "--test-out", test_path)
    prefs("train", "all.csv", "-m", "ease", "-o", "all.prefs")
    prefs("train", train_path, "-m", "ease", "-o", "train_only.bin")

    expected = prefs.json("evaluate", "all.csv", "-m", "ease")
    assert expected.keys() >= {"model", "metrics", "users", "fit_seconds", "score_seconds"}
    for args in (
        [train_path, "--test", test_path, "-m", "ease"],
        ["train_only.bin", "--test", test_path],
        ["all.prefs"],
    ):
        assert prefs.json("evaluate", *args)["metrics"] == expected["metrics"]
    assert "in the training data" in prefs.error("evaluate", "all.prefs", "--test", test_path)


@pytest.mark.parametrize("command", ["evaluate", "compare"])
@pytest.mark.parametrize("option", ["--blocklist", "--candidates", "--exclude-pairs"])
def test_output_cannot_overwrite_a_file_of_rules(prefs, command, option):
    Path("rules.csv").write_text("user,item\n1,1\n")
    assert "already an input" in prefs.error(command, option, "rules.csv", "-o", "rules.csv")
