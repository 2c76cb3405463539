import pytest

import prefs_recs as pr
from prefs_recs.models import discovery


@pytest.mark.parametrize(
    ("name", "expected_spec"),
    [
        ("iALS:factors=8", "wrmf"),
        ("Item-KNN", "wsr:side=item"),
        ("user_knn", "wsr:side=user"),
        ("SASRec", "nextitem"),
        ("eaze", "ease"),
    ],
)
def test_unknown_model_name_suggests_the_most_similar_model(name, expected_spec):
    with pytest.raises(pr.PrefsError, match=f"Did you mean '{expected_spec}'"):
        pr.make_model(name)


def test_every_suggestion_is_a_valid_spec():
    for spec in discovery._EXTERNAL_NAMES:
        assert pr.make_model(spec).name == spec.partition(":")[0]
