"""The training data's schema applies to updates and test files."""

from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.io.loader import load_test_set
from tests.io.helpers import load_content, to_triples, update_with_content

TIMED_LOG = "user,item,date\n1,a,2024-01-30\n2,b,2024-01-31\n"
ORDINAL_LOG = "user,item,time\n1,a,0\n2,b,100\n1,b,59900\n"


def fit_content(content, **options):
    return pr.Popularity().fit(load_content(content, **options))


def test_schema_survives_save_and_load():
    content = "user,item,rating,time,note\n1,007,5,1700000000000,x\nNULL,008,4,1700000001000,y\n"
    model = fit_content(content, unrated=-1)
    model.save("model.prefs")
    assert pr.load_model("model.prefs").data.schema == model.data.schema


@pytest.mark.parametrize(
    "update",
    [
        "WHAT,Who\nb,3\n",
        "item,user\nb,3\n",
        "user_id,who,what\n9,3,b\n",
        "3,b\n",
    ],
)
@pytest.mark.parametrize(
    "options", [{"user_col": "who", "item_col": "what"}, {"user_col": 1, "item_col": 2}]
)
def test_columns_are_matched_by_stored_headers_or_else_inferred(update, options):
    model = update_with_content(fit_content("who,what\n1,a\n", **options), update)
    assert to_triples(model.data) == [("1", "a", 1), ("3", "b", 1)]


def test_column_options_of_the_training_file_do_not_apply_to_standard_names():
    model = fit_content("who,what,much\n1,a,5\n", user_col="who", item_col="what", rating_col=3)
    model.update(pd.DataFrame({"rating": [2], "item": "b", "user": 3}))
    assert to_triples(model.data) == [("1", "a", 5), ("3", "b", 2)]


def test_ignored_column_does_not_replace_a_missing_one():
    model = fit_content("customer_id,session_id,item\n1,7,a\n")
    with pytest.raises(pr.PrefsError, match="cannot infer the user column"):
        update_with_content(model, "session_id,item\n8,a\n")


@pytest.mark.parametrize(
    "update",
    [
        "user,item,date\n",
        "user,item,date\nNULL,a,2024-02-01\nguest,b,2024-02-01\n",
        "user,item,date\nTotal,,3\n",
    ],
)
def test_update_without_events_adds_nothing(update):
    model = fit_content(TIMED_LOG)
    data = model.data
    assert update_with_content(model, update).data is data


def test_stored_marker_is_missing_among_text_ids():
    model = fit_content("user,item\nann,a\nbo,a\n" + "guest,a\n" * 5)
    update_with_content(model, "user,item\nGuest,b\nNULL,b\ncy,b\n")
    assert model.data.users.ids.tolist() == ["bo", "ann", "cy"]


@pytest.mark.parametrize("has_id_formats", [True, False])
def test_float_suffix_is_removed_beside_a_text_id(has_id_formats):
    data = load_content("user,item\n17850,a\n")
    if not has_id_formats:  # as in a model file of format 2
        data.schema = replace(data.schema, id_formats={})
    model = update_with_content(pr.Popularity().fit(data), "user,item\n17850.0,b\nTEST,b\nNA,b\n")
    assert model.data.users.ids.tolist() == ["17850", "TEST"]


@pytest.mark.parametrize(
    ("training", "update", "expected_message"),
    [
        (
            "user,item\n1,0108775044\n",
            "user,item\n2,1108775044\n2,108775044\n",
            "line 3: the item '108775044' in column 'item' would be '0108775044'.*leading zeros",
        ),
        ("user,item\n1,07\n1,123\n", "user,item\n2,7\n", "line 2: the item '7'.*'07'"),
        ("user,item\n1,caf\u00e9\n", "user,item\n2,cafe\u0301\n", "line 2: .*Unicode form"),
        ("item,user\na,1\n", "a,2\n", "column 1 holds the training data's items"),
        ("user,item\n7,a\n", "user,item\n007,b\n", "line 2: the user '007'.*'7'"),
        (
            TIMED_LOG,
            "user,item,date\n1,b,7\n",
            "line 2: the time '7' in column 'date' is an ordinal",
        ),
        (
            ORDINAL_LOG,
            "user,item,time\n3,b,2024-01-31\n",
            "line 2: .*'2024-01-31'.* is a timestamp",
        ),
        (
            ORDINAL_LOG,
            "user,item,time\n3,b,1700000000\n",
            "line 2: .*'1700000000'.* is a timestamp",
        ),
        (
            "user,item,date\n1,a,31/01/2024\n",
            "user,item,date\n1,b,02/13/2024\n",
            "line 2: the time '02/13/2024' in column 'date' .* order dmy.*--date-order",
        ),
        (
            "user,item,date,time\n1,a,2024-01-31,10:00\n",
            "user,item,date\n1,a,2024-01-31\n",
            "line 2: the date '2024-01-31' in column 'date' has no time of day",
        ),
        (
            "user,item,rating\n1,a,5\n",
            "user,item,plays\n1,b,70\n",
            "line 2: column 'plays' holds counts",
        ),
        (
            "user,item,weight\n1,a,1\n",
            "user,item,weight\n1,b,3\n",
            "line 2: the weight 3 in column",
        ),
    ],
)
def test_contradiction_is_reported_with_column_value_and_line(training, update, expected_message):
    with pytest.raises(pr.PrefsError, match=expected_message):
        update_with_content(fit_content(training), update)


def test_date_order_option_overrides_the_stored_order():
    model = fit_content("user,item,date\n1,a,31/01/2024\n")
    update_with_content(model, "user,item,date\n1,b,02/13/2024\n", date_order="mdy")
    assert pd.Timestamp(model.data.times.max(), unit="us") == pd.Timestamp("2024-02-13")
    assert model.data.schema.time.date_orders == ("dmy",)


def test_ordinal_times_in_the_range_of_serial_dates_stay_ordinal():
    model = update_with_content(fit_content(ORDINAL_LOG), "user,item,time\n3,a,40000\n3,b,40001\n")
    assert model.data.to_frame()["time"].tolist()[-2:] == [40000, 40001]


def test_same_event_in_another_time_layout_counts_once():
    model = fit_content("user,item,date,time\n1,a,31.01.2024,10:00:00\n")
    data = model.data
    for update in (
        "user,item,time\n1,a,1706695200000000\n",
        "user,item,date\n1,a,2024-01-31 10:00\n",
        "Time,Date,Item,User\n10:00 AM,2024-01-31,a,1\n",
        "1,a,1706695200\n",
    ):
        assert update_with_content(model, update).data is data


@pytest.mark.parametrize("options", [{}, {"encoding": "cp1251"}])
@pytest.mark.parametrize("update_encoding", ["cp1251", "utf-8"])
def test_stored_encoding_breaks_a_tie(options, update_encoding):
    model = fit_content("user,item\n1,чайник\n".encode("cp1251"), **options)
    update_with_content(model, "user,item\n2,Б-1\n".encode(update_encoding))
    assert model.data.items[1] == "Б-1"


def test_test_set_has_the_stored_feedback_or_none():
    train = load_content("user,item,plays\n1,a,5\n")
    Path("test.csv").write_text("user,item,rating\n1,b,2\n1,b,3\n")
    assert to_triples(load_test_set("test.csv", train, {})) == [("1", "b", 5)]
    Path("test.csv").write_text("user,item\n1,b\n")
    assert not load_test_set("test.csv", train, {}).schema.has_values


@pytest.mark.parametrize("cell", ["17850.00", '"17,850"', "'17850", '"=""17850"""'])
def test_known_id_in_another_number_format_is_rejected(cell):
    with pytest.raises(pr.PrefsError, match=r"line 2: .* would be '17850'"):
        update_with_content(fit_content("user,item\n17850,a\n"), f"user,item\n{cell},b\n")


@pytest.mark.parametrize(
    ("cell", "expected_rating"), [(Decimal("1.125"), 1.125), ("1,125", 1.125), ("1.125,5", 1125.5)]
)
def test_inherited_decimal_comma_applies_only_to_text(cell, expected_rating):
    model = fit_content("user;item;rating\n1;a;1,5\n", decimal=",")
    model.update(pd.DataFrame({"user": [2], "item": ["a"], "rating": [cell]}))
    update_with_content(model, "user;item;rating\n3;a;1.125\n")
    assert to_triples(model.data)[1:] == [("2", "a", expected_rating), ("3", "a", 1125)]


@pytest.mark.parametrize(("file_name", "content"), [("new.json", "[]"), ("new.jsonl", "")])
def test_json_update_without_objects_adds_no_events(file_name, content):
    Path(file_name).write_text(content)
    model = fit_content(TIMED_LOG).update(file_name, items={"a": "Tea"})
    assert len(model.data) == 2
    assert model.data.item_metadata.items.ids.tolist() == ["a"]


@pytest.mark.parametrize(
    ("time", "expected_count"),
    [("10:17", 1), ("10:17:23", 1), ("10:17:23.456", 1), ("10:17:24", 2), ("10:18", 2)],
)
def test_repeated_event_with_a_less_precise_time_counts_once(time, expected_count):
    model = fit_content("user,item,time\n1,a,2024-03-14 10:17:23.456789\n")
    update_with_content(model, f"user,item,time\n1,a,2024-03-14 {time}\n")
    assert to_triples(model.data) == [("1", "a", expected_count)]


@pytest.mark.parametrize(
    ("role", "field"), [("order", "orders"), ("price", "prices"), ("quantity", "quantities")]
)
def test_column_that_an_update_adds_applies_to_later_updates(role, field):
    model = fit_content("user,item,extra\n1,a,5\n", **{f"{role}_col": "none"})
    update_with_content(model, "user,item,extra\n1,b,6\n", **{f"{role}_col": "extra"})
    update_with_content(model, "user,item,extra\n1,c,7\n")
    schema = model.data.schema
    assert (schema.columns[role], schema.ignored_columns) == ("extra", ())
    assert (getattr(model.data.get_event_log().events, field) > 0).tolist() == [False, True, True]
