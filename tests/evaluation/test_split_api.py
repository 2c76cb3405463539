import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr


def test_cut_is_in_the_unit_of_ordinal_times(prefs):
    rng = np.random.default_rng(0)
    users, items = rng.integers(30, size=(2, 600))
    log = pd.DataFrame({"user": users, "item": items, "time": np.arange(0, 60_000, 100)})
    for train, test in (pr.split(log, cut=40000), next(pr.folds(log, cut="40000"))):
        assert train.to_frame(train.get_events())["time"].max() == 39_900
        assert test.to_frame(test.get_events())["time"].min() == 40_000
    log.to_csv("log.csv", index=False)
    for command in ("evaluate", "compare"):
        output = prefs(command, "log.csv", "-m", "popularity", "--cut", 40000).stdout
        assert "cut at 40000;" in output
    with pytest.raises(pr.PrefsError, match="ordinal"):
        pr.split(log, cut="2024-01-31")


def test_filter_k_core_applies_separate_counts_like_the_core_option(sample, prefs):
    expected = sample.to_frame()
    for _ in range(20):
        user_counts, item_counts = (
            expected.groupby(side)[side].transform("size") for side in ("user", "item")
        )
        expected = expected[(user_counts >= 5) & (item_counts >= 20)]
    core = pr.filter_k_core(sample, 5, 20)
    assert core.to_frame().equals(expected.reset_index(drop=True))
    assert sum(map(len, pr.split(sample, core=(5, 20)))) == len(core) < len(sample)
    paths = ["--train-out", "train.csv", "--test-out", "test.csv"]
    assert sum(prefs.json("split", "sample", "--core", "5,20", *paths).values()) == len(core)


@pytest.mark.parametrize("core", ["5,x", "1,2,3", (5, 0), (5, "a"), "-1"])
def test_invalid_core_is_rejected(sample, core):
    with pytest.raises(pr.PrefsError, match=r"^(--)?core must be"):
        pr.split(sample, core=core)
