import json

import pytest

import prefs_recs as pr
from tests.io.helpers import load_content


def test_key_that_first_occurs_after_the_sample_becomes_a_column():
    rows = [{"user": 1, "item": item} for item in range(3000)]
    rows.append({"item": 1, "user": 2, "rating": 5})
    with pytest.raises(pr.PrefsError, match="line 1: the rating ''"):
        load_content("\n".join(map(json.dumps, rows)), "rows.jsonl")


@pytest.mark.parametrize(("template", "size"), [("{}\n", 12), ("[{}]", 12), ("{}\n", 45)])
def test_object_above_the_row_size_limit_is_rejected(template, size):
    row = '{"user": 1, "item": 2, "note": "' + "x" * size * 1_000_000 + '"}'
    with pytest.raises(pr.PrefsError, match="row size limit of 10 MB"):
        load_content(template.format(row), "rows.json")


def test_more_keys_than_the_column_limit_are_rejected():
    row = {"user": 1, "item": 2} | dict.fromkeys(map(str, range(20_000)), 0)
    with pytest.raises(pr.PrefsError, match="limit of 10,000 columns"):
        load_content(json.dumps(row), "rows.jsonl")


def test_row_that_is_not_an_object_is_rejected():
    with pytest.raises(pr.PrefsError, match="one flat JSON object per row"):
        load_content('{"user": 1, "item": 2}\n7\n', "rows.jsonl")
