import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr


def make_skewed_log(seed, row_count=600):
    rng = np.random.default_rng(seed)
    upper_bounds = {"user": 60, "item": 25, "rating": 6, "time": 200}
    return pd.DataFrame(
        {
            column: (rng.random(row_count) ** 2 * upper_bound).astype(int)
            for column, upper_bound in upper_bounds.items()
        }
    )


def get_pairs(data):
    return set(data.to_frame()[["user", "item"]].itertuples(index=False))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("method", ["random", "time", "last", "kfold"])
def test_split_partitions_the_pairs(seed, method):
    data = pr.load(make_skewed_log(seed))
    test_size = 0.4 if method in ("random", "time") else None
    train, test = pr.split(data, test_size, split=method, seed=seed)
    assert not get_pairs(train) & get_pairs(test)
    assert get_pairs(train) | get_pairs(test) == get_pairs(data)
    assert method == "time" or train.n_users == data.n_users


def test_random_split_depends_on_seed_but_not_on_row_order(sample):
    _, test = pr.split(sample)
    shuffled = sample.to_frame().sample(frac=1, random_state=0)
    assert get_pairs(pr.split(shuffled)[1]) == get_pairs(test)
    assert get_pairs(pr.split(sample, seed=1)[1]) != get_pairs(test)
    assert len(test) / len(sample) == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_time_split_puts_all_training_events_before_test_events(seed):
    train, test = pr.split(make_skewed_log(seed), split="time")
    assert train.get_events().times.max() < test.get_events().times.min()


def test_time_split_training_set_is_independent_of_test_period_rows():
    log = make_skewed_log(0)
    train, test = pr.split(log, split="time")
    log.loc[log["time"] >= test.get_events().times.min(), ["item", "rating"]] = 0, 99
    assert pr.split(log, split="time")[0].compute_fingerprint() == train.compute_fingerprint()


def test_last_split_holds_out_latest_events_of_each_user(sample):
    train_times, test_times = (
        data.to_frame().groupby("user")["time"] for data in pr.split(sample, split="last", last=2)
    )
    event_counts = train_times.size() + test_times.size()
    assert (test_times.size() == np.minimum(2, event_counts - 1)).all()
    assert (train_times.max() <= test_times.min()).all()


def test_kfold_holds_out_each_pair_exactly_once(sample):
    test_pairs = [pair for _, test in pr.folds(sample, folds=3) for pair in get_pairs(test)]
    assert sorted(test_pairs) == sorted(get_pairs(sample))


def test_k_core_equals_iterated_filtering():
    expected = make_skewed_log(1).drop_duplicates(["user", "item"])
    for _ in range(30):
        for side in ("user", "item"):
            expected = expected[expected.groupby(side)[side].transform("size") >= 7]
    train, test = pr.split(make_skewed_log(1), core=7)
    assert get_pairs(train) | get_pairs(test) == get_pairs(pr.load(expected))


@pytest.mark.parametrize(
    ("transform", "options", "message"),
    [
        (lambda log: log.assign(time=0), {"split": "time"}, "same time in every row"),
        (lambda log: log.drop(columns="time"), {"split": "last"}, "no time column"),
        (lambda log: log.assign(item=1), {}, "test set is empty"),
        (lambda log: log, {"core": 500}, "500-core"),
    ],
)
def test_unsplittable_data_is_rejected(transform, options, message):
    with pytest.raises(pr.PrefsError, match=message):
        pr.split(transform(make_skewed_log(0)), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_size": 20}, "--test-size must be a fraction between 0 and 1, not 20"),
        ({"test_size": "20%"}, "test_size must be a number"),
        ({"split": "kfold", "folds": 1}, "--folds must be at least 2, not 1"),
        ({"split": "last", "last": 0}, "--last must be at least 1, not 0"),
        ({"seed": -1}, "--seed must be at least 0, not -1"),
        ({"split": "random", "last": 2}, "--last has no effect with --split random"),
    ],
)
def test_invalid_split_options_are_rejected(sample, options, message):
    with pytest.raises(pr.PrefsError, match=message):
        pr.split(sample, **options)


@pytest.mark.parametrize("seed", range(3))
def test_events_after_the_cut_do_not_change_the_k_core(seed):
    log = make_skewed_log(seed)
    train, _ = pr.split(log, cut=100, core=4)
    fewer_test_rows = log[(log["time"] < 100) | (log.index % 2 == 0)]
    assert get_pairs(pr.split(fewer_test_rows, cut=100, core=4)[0]) == get_pairs(train)
    assert min(np.diff(train.matrix.indptr).min(), np.bincount(train.matrix.indices).min()) >= 4


def test_return_after_the_cut_does_not_change_the_k_core():
    purchases = [(user, item, "2024-01-01", 1) for user in "ab" for item in "xy"]
    purchases += [(user, item, "2024-02-01", 1) for user in "ab" for item in "z"]
    columns = ["user", "item", "date", "quantity"]
    orders = pd.DataFrame([*purchases, ("a", "x", "2024-02-02", -1)], columns=columns)
    train, _ = pr.split(orders, cut="2024-01-15", core=2)
    assert len(train) == 4
