import pandas as pd
import pytest

import prefs_recs as pr
from tests.io.helpers import load_content, write_workbook


@pytest.mark.parametrize("file_name", ["ids.csv", "ids.jsonl"])
def test_ids_are_preserved_from_input_to_recommendations(file_name):
    ids = ["007", "7", "NA", "null", "1e5", "12345678901234567890", "12345678901234567891"]
    frame = pd.DataFrame({"user": ids, "item": ids})
    if file_name == "ids.csv":
        content = frame.to_csv(index=False)
    else:  # the last id is written as a JSON number
        content = frame.to_json(orient="records", lines=True).replace(f'"{ids[-1]}"', ids[-1])
    recommendations = pr.Popularity().fit(load_content(content, file_name)).recommend()
    assert set(recommendations["user"]) == set(recommendations["item"]) == set(ids)


@pytest.mark.parametrize("special_id", ["007", "+7", "-7", "0xFFFFF", "7.0", "99999999999"])
def test_non_canonical_id_among_integer_ids_is_preserved(special_id):
    ids = [*map(str, range(200)), special_id]
    assert set(load_content("".join(f"{user},1\n" for user in ids)).users.ids) == set(ids)


def test_ids_in_different_unicode_forms_stay_distinct_with_warning(caplog):
    assert load_content("user,item\n1,caf\u00e9\n1,cafe\u0301\n").n_items == 2
    assert "Unicode form" in caplog.text


@pytest.mark.parametrize("marker", ["NA", "NULL", r"\N", "nan"])
def test_missing_value_marker_is_an_id_only_among_text_ids(marker):
    content = f"user,item\n{marker},1\n{marker},2\n17850.0,1\n12.0,1\n"
    assert load_content(content).users.ids.tolist() == ["12", "17850"]
    assert set(load_content(content + "ann,1\n").users.ids) == {marker, "17850.0", "12.0", "ann"}


def test_ids_rounded_to_floats_are_rejected():
    with pytest.raises(pr.PrefsError, match=r"row 3: .*lost digits"):
        pr.load(write_workbook({"A3": 1234567890123456789, "B3": 2}))
    with pytest.raises(pr.PrefsError, match=r"line 2: .*lost digits"):
        load_content("user,item\n1,9.78031E+12\n")


@pytest.mark.parametrize("rounded_id", ["9,78031E+12", "9.78031E12", "1E+12"])
def test_every_spelling_of_a_rounded_id_is_rejected(rounded_id):
    with pytest.raises(pr.PrefsError, match=r"line 3: .*lost digits"):
        load_content(f"user;item\n1;1e10\n1;{rounded_id}\n")


@pytest.mark.parametrize("marker", ["NULL", r"\N", "None", "guest"])
def test_frequent_marker_among_text_ids_is_missing(marker):
    content = "user,item\nann,1\nbo,1\nnil,1\n" + f"{marker},1\n" * 5
    assert load_content(content).users.ids.tolist() == ["bo", "ann", "nil"]
