"""Loading, storing and replacing the blocklist."""

from pathlib import Path

import pandas as pd
import pytest

import prefs_recs as pr

LOG = pd.DataFrame({"user": [1, 1, 2, 2], "item": [7, 8, 7, 9], "time": [1, 2, 3, 4]})


def test_blocklist_is_kept_by_splits_and_updates():
    data = pr.load(LOG, blocklist=[7, "new"])
    assert pr.split(data, cut=3)[0].blocklist == ("7", "new")
    model = pr.Popularity().fit(data).update(LOG.assign(item="new", time=5))
    assert model.data.blocklist == ("7", "new")


def test_update_replaces_and_clears_the_blocklist(prefs):
    LOG.to_csv("log.csv", index=False)
    Path("blocked.txt").write_text("7\n")
    prefs("train", "log.csv", "-m", "popularity", "--blocklist", "blocked.txt")
    assert prefs.json("info")["blocklist"] == ["7"]
    for text, expected in (("9\n8\n", ["8", "9"]), ("", None)):
        Path("blocked.txt").write_text(text)
        prefs("update", "--blocklist", "blocked.txt")
        assert prefs.json("info").get("blocklist") == expected


def test_missing_blocklist_file():
    with pytest.raises(pr.PrefsError, match="no blocklist file POST"):
        pr.load(LOG, blocklist="POST")
