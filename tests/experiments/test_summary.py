import re

import numpy as np
import pytest

import prefs_recs as pr
from prefs_recs.experiments.summary import summarise_for_business
from tests.helpers import make_shop_log


@pytest.fixture(scope="module")
def shop_log():
    return pr.load(make_shop_log(n_users=60).assign(price=lambda rows: rows["item"] + 1))


def test_summary_has_paired_interval_of_best_model_against_trending(shop_log):
    models = {"old": "popularity", "recent": "trending:half_life=7d", "ours": "repeat:half_life=7d"}
    metrics = ["ndcg@5", "recall@5", "revenue@5"]
    comparison = pr.compare(models, shop_log, metrics=metrics, include_seen=True)
    verdict, recall, revenue, _ = summarise_for_business(comparison)
    assert "ours, is better than showing every customer the recent best-sellers" in verdict
    _, baseline, best = (result.per_user for result in comparison.results)
    assert f"{best['recall@5'].mean():.1%} of the items" in recall
    differences = (best - baseline)["revenue@5"]
    margin = 1.96 * differences.std() / np.sqrt(len(differences))
    bounds = re.search(r"between (\S+) and (\S+)\.$", revenue).groups()
    expected = [differences.mean() - margin, differences.mean() + margin]
    assert list(map(float, bounds)) == pytest.approx(expected, abs=margin / 5)


def test_summary_claims_no_gain_for_identical_lists_and_needs_a_baseline(shop_log):
    models = ["repeat:half_life=7d", "trending:half_life=7d"]
    assert "not clearly different" in summarise_for_business(pr.compare(models, shop_log))[0]
    assert "add the model trending" in summarise_for_business(pr.compare(models[:1], shop_log))[0]
