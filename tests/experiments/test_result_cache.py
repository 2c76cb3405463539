import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import prefs_recs as pr
from prefs_recs.experiments import result_cache
from prefs_recs.models import registry
from prefs_recs.runtime.filesystem import get_cache_directory
from prefs_recs.testing import make_two_cluster_ratings


def test_cached_result_is_reused_only_for_identical_inputs(sample, monkeypatch):
    def count_cache_hits(model="wsr", data=sample, **options):
        return pr.compare([model], data, **options).reused

    computed = pr.compare(["wsr"], sample)
    cached = pr.compare(["wsr"], sample)
    assert (computed.reused, cached.reused) == (0, 1)
    pd.testing.assert_frame_equal(computed.results[0].per_user, cached.results[0].per_user)
    pd.testing.assert_frame_equal(computed.table, cached.table)

    modified_data = sample.to_frame()
    modified_data.loc[0, "rating"] += 0.5
    for options in [
        {"data": modified_data},
        {"seed": 1},
        {"test_size": 0.3},
        {"split": "time"},
        {"gain": "binary"},
        {"metrics": ["hit@3"]},
        {"model": "wsr:neighbours=9"},
        {"resume": False},
        {"model": pr.WSR()},
        {"model": pr.WSR()},  # an instance is not cached, even when it is repeated
    ]:
        assert count_cache_hits(**options) == 0, options

    for path in (get_cache_directory() / "results").iterdir():
        path.write_text("{")
    assert count_cache_hits() == 0
    assert count_cache_hits() == 1

    monkeypatch.setattr(result_cache, "compute_source_fingerprint", lambda: "other code")
    assert count_cache_hits() == 0


def test_killed_comparison_resumes_without_repeating_finished_jobs(prefs):
    args = ["compare", "sample", "-m", "wsr", "-m", "ease", "-m", "wrmf:epochs=100,l2=20"]
    results_directory = get_cache_directory() / "results"
    with prefs.spawn(*args) as process:
        while len(result_paths := list(results_directory.glob("[0-9a-f]*.json"))) < 2:
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    modification_times = [path.stat().st_mtime_ns for path in result_paths]
    with prefs.spawn(*args, "--json") as process:
        assert json.loads(process.communicate()[0])["reused"] == 2
    assert [path.stat().st_mtime_ns for path in result_paths] == modification_times


class SignedPopularity(pr.Recommender):
    """A model whose list-valued hyperparameters all format as the same SPEC."""

    def __init__(self, sign=(0,)):
        self.sign = sign

    def learn(self, data):
        pass

    def score(self, users):
        return np.tile(self.sign[0] * self.data.item_counts, (len(users), 1))

    def search_space(self):
        return {"sign": [(-1,), (1,), [-1], [1]]}


def test_different_hyperparameters_never_share_a_cache_key(sample, monkeypatch):
    monkeypatch.setattr(registry, "load_registered_class", lambda _: SignedPopularity)
    trials = pr.tune("signed", sample, trials=9).trials
    assert len({trial["metrics"]["ndcg@10"] for trial in trials}) == 3


def test_same_rows_as_sequences_and_as_table_do_not_share_a_result():
    sequences = np.random.default_rng(0).permuted(np.tile(np.arange(12), (20, 1)), axis=1)[:, :5]
    lines = [" ".join(map(str, [user, *items])) for user, items in enumerate(sequences)]
    Path("sequences.txt").write_text("\n".join(lines))
    data = pr.load("sequences.txt", format="sequences")
    table = data.to_frame().drop(columns="count")
    sources = (data, table, data, table)
    reused = [pr.compare(["popularity"], source, split="last").reused for source in sources]
    assert reused == [0, 0, 1, 1]


def test_cache_key_covers_item_table_and_weighting():
    ratings = make_two_cluster_ratings()
    items = pd.DataFrame({"item": range(40), "genre": "drama"})
    data = pr.load(ratings, items=items)
    variants = [
        data,
        pr.load(ratings, items=items.assign(genre="comedy")),
        replace(data, item_metadata=replace(data.item_metadata, is_complete=True)),
        replace(data, fixed_weighting=pr.load(ratings.assign(rating=100)).weighting),
        replace(data, split_method="random"),
        pr.load(ratings, items=items),
    ]
    assert [pr.compare(["popularity"], variant).reused for variant in variants] == [0] * 5 + [1]
