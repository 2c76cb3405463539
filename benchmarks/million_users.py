"""The CLI with the default model, on a synthetic log of a million users."""

from functools import partial

import numpy as np
import pandas as pd

import prefs_recs as pr
from benchmarks.datasets import ensure_cached_file, get_cache_path
from benchmarks.measurement import measure_call, measure_cli, run_in_subprocess

USER_COUNTS = (100_000, 1_000_000)
N_ITEMS, N_CLUSTERS, EVENTS_PER_USER = 50_000, 200, 10
SECONDS_PER_YEAR = 365 * 86_400
COLUMNS = {
    "Users": "count",
    "`train` time": "seconds",
    "`train` peak memory": "gigabytes",
    "`recommend --all` time": "seconds",
    "Time for one user": "seconds",
}
UPPER_BOUNDS = dict(zip(list(COLUMNS)[1:], (240, 4, 1200, 0.05), strict=True))  # for the last log
MAX_TIME_RATIO = 15  # between the two logs


def _write_synthetic_log(n_users, path):
    """Write a Parquet log in which each user buys from two item clusters.

    User activity and item popularity are log-normal.
    """
    rng, n_events = np.random.default_rng(0), EVENTS_PER_USER * n_users
    activity = rng.lognormal(0, 1, n_users)
    event_counts = 1 + rng.multinomial(n_events - n_users, activity / activity.sum())
    users = np.repeat(np.arange(n_users), event_counts)
    user_clusters = rng.integers(N_CLUSTERS, size=(n_users, 2))
    clusters = user_clusters[users, rng.integers(2, size=n_events)]
    popularity = rng.lognormal(0, 1.5, (N_CLUSTERS, N_ITEMS // N_CLUSTERS))
    # Inverse transform sampling for all clusters at once: cluster c covers the range [c, c + 1).
    cumulative = np.cumsum(popularity / popularity.sum(axis=1, keepdims=True))
    items = np.searchsorted(cumulative, clusters + rng.random(n_events)).clip(max=N_ITEMS - 1)
    timestamps = 1_700_000_000 + rng.integers(SECONDS_PER_YEAR, size=n_events)
    events = pd.DataFrame({"user": users, "item": items, "time": timestamps})
    events.sort_values("time").to_parquet(path)


def _measure_max_latency(model_path):
    model = pr.load_model(model_path)
    return max(measure_call(partial(model.recommend, user)).seconds for user in range(50))


def benchmark_default_model(report):
    table = report.add_table("commands", COLUMNS)
    model_path, output_path = get_cache_path("million.prefs"), get_cache_path("million.parquet")
    for n_users in USER_COUNTS:
        path = ensure_cached_file(f"log-{n_users}.parquet", partial(_write_synthetic_log, n_users))
        training = measure_cli("train", path, "-o", model_path)
        ranking = measure_cli("recommend", model_path, "--all", "-o", output_path)
        latency = run_in_subprocess(_measure_max_latency, model_path)
        table.add_row(n_users, training.seconds, training.peak_gb, ranking.seconds, latency)
    for title, bound in UPPER_BOUNDS.items():
        table.check(title, at_most=bound)
    small, large = table.rows
    for title in ("`train` time", "`recommend --all` time"):
        report.check(f"{title}, ratio", large[title] / small[title], at_most=MAX_TIME_RATIO)
