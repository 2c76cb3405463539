"""Escaping of ids that a spreadsheet would evaluate as formulas."""

from pathlib import Path

import pandas as pd

import prefs_recs as pr


def test_formula_ids_are_escaped_in_csv_and_unescaped_on_load(prefs):
    formula_ids = ["=cmd|'/c calc'!A1", "'=1", "@SUM(1)", "-2+3"]
    safe_ids = ["-5", "+4412", "@ann", "'tis"]
    item_ids = formula_ids + safe_ids
    pr.Popularity().fit(pd.DataFrame({"user": "u", "item": item_ids})).save("model.prefs")
    prefs("recommend", "--all", "--include-seen", "-o", "out.csv")
    escaped_ids = [f"'{item_id}" for item_id in formula_ids]
    assert set(pd.read_csv("out.csv", dtype=str)["item"]) == {*escaped_ids, *safe_ids}
    assert set(pr.load("out.csv").items.ids) == set(item_ids)

    Path("only.csv").write_text("item\n''=1\n")
    rows = prefs.json("recommend", "--all", "--include-seen", "--only", "only.csv")
    assert rows[0]["item"] == "'=1"
