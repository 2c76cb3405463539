"""Our metrics and RecTools', on the same splits and lists of MovieLens 100K."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd

import prefs_recs as pr
from benchmarks.datasets import get_cache_path, load_dataset
from benchmarks.peer_environments import ensure_environment
from prefs_recs.data.splits import split_profiles

CUTOFF = 10
NEGATIVES_PER_USER = 100
TOLERANCE = 1e-6


def _sample_candidates(train, test):
    """Return each user's test items, and a sample of the items that they did not rate."""
    rng = np.random.default_rng(0)
    rated_items = pd.concat([train.to_frame(), test.to_frame()]).groupby("user")["item"].agg(list)
    test_items = test.to_frame().groupby("user")["item"].agg(list)
    candidates = {}
    for user, items in test_items.items():
        unrated_items = sorted(set(train.items.ids) - set(rated_items[user]))
        candidates[user] = [*items, *rng.choice(unrated_items, NEGATIVES_PER_USER, replace=False)]
    return candidates


def _iter_cases(data):
    """Yield each protocol's name, model, test set, options, lists and relevant pairs.

    The lists come from `recommend` and `recommend_for`, independently of the evaluation.
    """
    train, test = pr.split(data, split="last", ties="random")
    model = pr.EASE().fit(train)
    yield "Leave-one-out", model, test, {}, model.recommend(n=CUTOFF), test

    options = {"candidates": _sample_candidates(train, test)}
    yield "Per-user candidates", model, test, options, model.recommend(n=CUTOFF, **options), test

    train, test = pr.split(data, split="users")
    model = pr.EASE().fit(train)
    profiles, targets = split_profiles(test)
    lists = [
        model.recommend_for(ratings.to_dict(), n=CUTOFF).assign(user=user)
        for user, ratings in profiles.to_frame().set_index("item").groupby("user")["rating"]
    ]
    yield "Held-out users", model, test, {}, pd.concat(lists), targets


def benchmark_metric_parity(report):
    lists_path, test_path = get_cache_path("parity-lists.csv"), get_cache_path("parity-test.csv")
    script = Path(__file__).with_name("rectools_metrics.py")
    command = [ensure_environment("rectools", report), script, lists_path, test_path, str(CUTOFF)]
    columns = {"Protocol": "text", "Users": "count", "Largest difference": "scientific"}
    table, data = report.add_table("differences", columns), load_dataset("MovieLens 100K")
    for name, model, test, options, lists, targets in _iter_cases(data):
        lists.to_csv(lists_path, index=False)
        targets.to_frame().to_csv(test_path, index=False)
        peer_metrics = json.loads(subprocess.check_output(command))
        result = pr.evaluate(model, test, list(peer_metrics), gain="binary", **options)
        differences = [abs(value - peer_metrics[key]) for key, value in result.metrics.items()]
        table.add_row(name, result.users, np.max(differences))
        table.check("Largest difference", at_most=TOLERANCE)
