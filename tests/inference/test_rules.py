"""Every combination of list rules, compared with a naive implementation."""

from collections import Counter
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.retrieval import tiled_topk
from tests.helpers import make_shop_log

ITEM_COUNT = 126  # the last 6 have no events
BLOCKLIST = ["60", "61", "123"]
USERS = ["u3", "guest", "u1", "isolated", "u2", "other guest", "u1"]
SPECS = {
    "dense": "ease:half_life=none",
    "sparse": "rp3beta:neighbours=2,alpha=1,beta=0.5,half_life=none",
    "tiled": "wrmf:dim=4,epochs=2,l2=1,half_life=none",
    "trend": "wrmf:dim=4,epochs=2,l2=1,half_life=10d",
    "cold-start": "ease:half_life=10d",
}


def make_items():
    rng = np.random.default_rng(0)
    ids = np.arange(5, ITEM_COUNT)  # items 0 to 4 have no row
    return pd.DataFrame(
        {
            "item": ids.astype(str),
            "kind": np.where(ids % 17, np.where(ids % 2, "odd", "even"), ""),
            "tags": ["|".join(rng.choice([*"abcdefg"], rng.integers(1, 3))) for _ in ids],
            "price": rng.integers(1, 10, len(ids)),
        }
    )


ITEMS = make_items().set_index("item").to_dict("index")


@pytest.fixture(scope="module", params=SPECS)
def model(request):
    log = make_shop_log(n_users=20)
    log.loc[len(log)] = ["isolated", 500, log["date"].max()]
    options = {"feature_cols": ["kind", "tags"]} if request.param == "cold-start" else {}
    model = pr.make_model(SPECS[request.param], threads=1)
    scorer = model.fit(log, items=make_items(), blocklist=BLOCKLIST, **options).create_scorer()
    assert bool(scorer.trend) == (request.param in ("trend", "cold-start"))
    assert bool(scorer.cold_start) == (request.param == "cold-start")
    return model


@pytest.fixture(autouse=True)
def enable_tiles(monkeypatch):
    for name in ("MIN_QUERIES", "MIN_COLUMNS", "SAMPLE_STRIDE"):
        monkeypatch.setattr(tiled_topk, name, 1)
    monkeypatch.setattr(tiled_topk, "MIN_COLUMNS_PER_RESULT", 10)


def iter_rule_combinations(**choices):
    """Yield the keyword arguments for every subset of the rules in `choices`."""
    for flags in product([False, True], repeat=len(choices)):
        yield {name: choices[name] for name, flag in zip(choices, flags, strict=True) if flag}


def make_item_rules(rng):
    return {
        "only": rng.choice(ITEM_COUNT, 90).astype(str).tolist(),
        "exclude": rng.choice(ITEM_COUNT, 20).astype(str).tolist(),
        "where": {"price": [">=2", "<9"], "tags": "!=a"},
        "max_per": [{"kind": 1}, {"tags": 2}, {"kind": 3, "tags": 1}][rng.integers(3)],
    }


@cache
def list_values(item, column):
    return set(ITEMS.get(item, {}).get(column, "").split("|")) - {""}


def matches_where(item):
    return 2 <= ITEMS.get(item, {}).get("price", 0) < 9 and "a" not in list_values(item, "tags")


def apply_rules(ranking, n, rules, user=None):
    """Return the first `n` rows of a complete ranking that satisfy `rules`."""
    rows, counts, max_per = [], Counter(), rules.get("max_per", {})
    for row in ranking:
        item = row["item"]
        if (
            len(rows) < n
            and item in rules.get("only", [item])
            and item not in rules.get("exclude", [])
            and ("where" not in rules or matches_where(item))
            and (user, item) not in rules.get("exclude_pairs", [])
            and (user, item) in rules.get("candidates", [(user, item)])
        ):
            groups = [(column, value) for column in max_per for value in list_values(item, column)]
            if all(counts[group] < max_per[group[0]] for group in groups):
                counts.update(groups)
                rows.append(row | {"rank": len(rows) + 1})
    return rows


def assert_same_rows(frame, expected_rows):
    for name in frame:
        expected = [row[name] for row in expected_rows]
        if name == "score":
            np.testing.assert_allclose(frame[name].to_numpy(), expected, rtol=1e-4, atol=1e-6)
        else:
            assert frame[name].tolist() == expected


def test_recommend_matches_naive_rules(model):
    rng = np.random.default_rng(0)
    rankings = {
        (user, include_seen): model.recommend(user, 200, include_seen=include_seen).to_dict(
            "records"
        )
        for user, include_seen in product(USERS, [False, True])
    }
    assert not {row["item"] for rows in rankings.values() for row in rows} & set(BLOCKLIST)
    pair_rules = {
        "exclude_pairs": {
            (user, row["item"]) for user in USERS[:4] for row in rankings[user, True][:16:2]
        },
        "candidates": {
            (user, str(item)) for user in USERS[:5] for item in rng.choice(ITEM_COUNT, 50)
        },
    }
    for rules in iter_rule_combinations(**make_item_rules(rng), **pair_rules):
        if "max_per" in rules:
            rules["max_per"] = make_item_rules(rng)["max_per"]
        n, include_seen = int(rng.choice([2, 6])), bool(rng.integers(2))
        expected = [
            row
            for user in USERS
            for row in apply_rules(rankings[user, include_seen], n, rules, user)
        ]
        assert_same_rows(model.recommend(USERS, n, include_seen=include_seen, **rules), expected)


def test_profile_and_popular_lists_match_naive_rules(model):
    rng = np.random.default_rng(2)
    profile_ranking = model.recommend_for([40, 42], 200).to_dict("records")
    popular_ranking = model.recommend("guest", 200).to_dict("records")
    for rules in iter_rule_combinations(**make_item_rules(rng)):
        assert_same_rows(
            model.recommend_popular(5, **rules), apply_rules(popular_ranking, 5, rules)
        )
        rules["exclude_pairs"] = [("new", row["item"]) for row in profile_ranking[:2]]
        expected = apply_rules(profile_ranking, 5, rules, "new")
        assert_same_rows(model.recommend_for([40, 42], 5, **rules), expected)


def test_similar_items_obey_rules(model):
    sources = model.data.items[40:44].tolist()
    rankings = {item: model.similar_items([item], 200).to_dict("records") for item in sources}
    assert not {row["item"] for rows in rankings.values() for row in rows} & set(BLOCKLIST)
    for rules in iter_rule_combinations(**make_item_rules(np.random.default_rng(3))):
        similar = model.similar_items(sources, 4, **rules)
        expected = [row for item in sources for row in apply_rules(rankings[item], 4, rules)]
        if not model.create_scorer().cold_start:
            assert_same_rows(similar, expected)
            continue
        # The quota of cold-start items changes the lists, but must not shorten them.
        assert len(similar) >= len(expected)
        lists = [rows.to_dict("records") for _, rows in similar.groupby("source", sort=False)]
        assert_same_rows(similar, [row for rows in lists for row in apply_rules(rows, 4, rules)])


def test_score_pairs_equals_scores_of_recommend(model):
    rows = model.recommend(USERS, 200, include_seen=True).sample(frac=1, random_state=0)
    scored = model.score_pairs(rows)
    assert list(scored) == ["user", "item", "score", "fallback"]
    assert_same_rows(scored, rows.to_dict("records"))
    unseen_rows = model.recommend(USERS, 200)
    assert_same_rows(model.score_pairs(unseen_rows), unseen_rows.to_dict("records"))


def test_together_matches_naive_rules():
    log = make_shop_log(n_users=20)
    model = pr.make_model("popularity").fit(
        log.assign(order_id=log.index // 3), items=make_items(), blocklist=BLOCKLIST
    )
    sources = model.data.items[40:44].tolist()
    rankings = {item: model.recommend_together(item, 200).to_dict("records") for item in sources}
    assert not {row["item"] for rows in rankings.values() for row in rows} & set(BLOCKLIST)
    for rules in iter_rule_combinations(**make_item_rules(np.random.default_rng(1))):
        expected = [apply_rules(rankings[item], 4, rules) for item in sources]
        assert_same_rows(model.recommend_together(sources[0], 4, **rules), expected[0])
        lists = model.recommend_together(n=4, **rules).set_index("source").loc[sources]
        assert_same_rows(lists, [row for rows in expected for row in rows])


def test_estimated_depth_does_not_change_capped_lists(monkeypatch):
    items = pd.DataFrame({"item": range(120), "title": "a title", "kind": np.arange(120) // 20})
    model = pr.WSR(half_life="none").fit(make_shop_log(n_users=40), items=items)
    expected = model.recommend(max_per={"kind": 2})
    monkeypatch.setattr("prefs_recs.inference.pipeline.MIN_DEPTH_ESTIMATE_USERS", 1)
    pd.testing.assert_frame_equal(model.recommend(max_per={"kind": 2}), expected)
