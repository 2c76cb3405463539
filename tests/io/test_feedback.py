import pytest

import prefs_recs as pr
from tests.io.helpers import load_content, update_with_content


def load_timed_values(header, values):
    rows = "".join(f"1,{i},{value},{1_700_000_000 + i}\n" for i, value in enumerate(values))
    return load_content(f"user,item,{header},time\n{rows}")


@pytest.mark.parametrize(
    ("header", "values", "expected_feedback"),
    [
        ("weight", [1, 1], "events"),
        ("value", [1, 1], "events"),
        ("weight", [1, 3], "counts"),
        ("minutes", [10, 3], "counts"),
        ("rating", [1, 1], "counts"),
        ("rating", [1, 5], "ratings"),
    ],
)
def test_weighted_timed_events_are_implicit(header, values, expected_feedback):
    assert load_timed_values(header, values).schema.feedback == expected_feedback


@pytest.mark.parametrize("words", ["YN", "tf", ("Yes", "NO"), ("true", "0")])
def test_boolean_words_are_1_and_0(words):
    assert load_timed_values("liked", words).matrix.data.tolist() == [1, 0]


def test_unrated_value_is_named_and_can_count_as_an_interaction(caplog):
    rows = "".join(f"1,{item},{rating}\n" for item, rating in enumerate([-1, 2, 4, 7, 9, 10]))
    load_content("user,item,rating\n" + rows)
    assert "--unrated=-1" in caplog.text
    model = pr.Popularity().fit("ratings.csv", unrated=-1)
    update_with_content(model, "user,item,rating\n2,0,-1\n")
    assert model.data.matrix.toarray()[:, 0].tolist() == [7, 7]


def test_scale_with_dislikes_has_no_unrated_value(caplog):
    load_timed_values("rating", [-1, 1, 1, -1, 0])
    assert "--unrated" not in caplog.text


def test_unrated_option_requires_ratings():
    with pytest.raises(pr.PrefsError, match="--unrated has no effect"):
        load_content("user,item\n1,2\n", unrated=-1)
