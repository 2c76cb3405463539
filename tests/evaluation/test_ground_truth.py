import pytest

import prefs_recs as pr
from tests.evaluation.helpers import fit_popularity_model, make_ratings


def test_cold_users_and_training_pairs_are_excluded_but_unknown_items_count():
    model = fit_popularity_model()
    test = make_ratings(
        ("u", "a", 5), ("u", "unknown", 5), ("u", "z", 5), ("cold", "a", 5), ("v1", "c", 0)
    )
    result = pr.evaluate(model, test, ["recall@3"])
    assert result.per_user["recall@3"].to_dict() == {"u": 0.5}
    assert (result.notes["cold_users"], result.notes["overlapping_pairs"]) == (1, 1)


def test_evaluation_on_training_data_is_rejected():
    model = fit_popularity_model()
    with pytest.raises(pr.PrefsError, match="are in the training data"):
        pr.evaluate(model, model.data)


@pytest.mark.parametrize(("candidates", "expected"), [("all", 1 / 3), ("test-items", 1)])
def test_candidates_option_restricts_ranked_items(candidates, expected):
    test = make_ratings(("u", "c", 5))
    result = pr.evaluate(fit_popularity_model(), test, ["mrr@3"], candidates=candidates)
    assert result.metrics["mrr@3"] == expected
