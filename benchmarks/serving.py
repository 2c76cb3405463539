"""The HTTP server's throughput, and its responses while the model file is replaced."""

import json
import time
from contextlib import ExitStack

import numpy as np

import prefs_recs as pr
from benchmarks.datasets import get_cache_path, get_dataset_path, load_dataset
from benchmarks.load_testing import (
    get_memory_gb,
    run_load_test,
    run_load_test_with_replacements,
    sample_users,
    send_requests,
    start_server,
)
from benchmarks.measurement import CHECKOUT, measure_cli
from benchmarks.release import RELEASE_VERSION, export_release

REPEATS = 5
MIN_THROUGHPUT = 800
COLUMNS = {
    "Requests per second": "count",
    "Median latency": "seconds",
    "99th percentile": "seconds",
    "CPU time per request": "seconds",
    "Errors": "count",
}


def benchmark_server(report):
    _compare_servers(report)
    _check_replacements(report)


def _add_load_test(table, load_test, labels, extra_values=()):
    latencies, statuses, _ = zip(*load_test.responses, strict=True)
    values = [load_test.throughput, *np.quantile(latencies, [0.5, 0.99])]
    values += [load_test.cpu_seconds_per_request, sum(status != 200 for status in statuses)]
    table.add_row(*labels, *values, *extra_values)
    table.check("Errors", at_most=0)


def _compare_servers(report):
    """Send the same random users to this checkout's server and to the release's, alternately."""
    data, release = load_dataset("Gowalla"), export_release()
    # The release cannot read the current file format, so each version trains its own model.
    paths = {CHECKOUT: get_cache_path("served.prefs"), release: get_cache_path("released.prefs")}
    for checkout, path in paths.items():
        measure_cli("train", get_dataset_path("Gowalla"), "-o", path, checkout=checkout)
    cases = {f"Release {RELEASE_VERSION}": (release, [])}
    cases |= {f"`--workers {count}`": (CHECKOUT, ["--workers", count]) for count in "12"}
    table = report.add_table("servers", {"Server": "text", "Model file": "text"} | COLUMNS)
    with ExitStack() as stack:
        servers = {
            name: stack.enter_context(start_server(paths[checkout], *options, checkout=checkout))
            for name, (checkout, options) in cases.items()
        }
        runs = {name: [] for name in servers}
        for seed in range(REPEATS):
            for name, server in servers.items():
                runs[name].append(run_load_test(server, sample_users(data, seed)))
        for name, load_tests in runs.items():
            median_run = sorted(load_tests, key=lambda run: run.throughput)[REPEATS // 2]
            _add_load_test(table, median_run, [name, "unchanged"])
        for name, server in servers.items():
            run = run_load_test_with_replacements(server, sample_users(data), paths[cases[name][0]])
            _add_load_test(table, run, [name, "replaced"])


def _count_matching_models(responses, expected_scores):
    """Count the responses that match each model's scores. The last count is for no match."""
    counts = [0] * (len(expected_scores) + 1)
    for response in responses:
        if response.status != 200:
            continue
        entries = json.loads(response.body)["items"]
        scores, user = [entry["score"] for entry in entries], entries[0]["user"]
        matches = [np.allclose(scores, expected[user], atol=1e-4) for expected in expected_scores]
        counts[matches.index(True) if any(matches) else -1] += 1
    return counts


def _check_replacements(report):
    """Check that each response comes entirely from one of two models that replace each other."""
    data = load_dataset("Gowalla")
    users = sample_users(data)
    paths, expected_scores = [get_cache_path(f"served-{seed}.prefs") for seed in (0, 1)], []
    for seed, path in enumerate(paths):
        model = pr.PRIN(engine="exact", epochs=2, seed=seed).fit(data)
        model.save(path)
        expected_scores.append(model.recommend().groupby("user")["score"].agg(list))
    columns = dict.fromkeys(["From model 1", "From model 2", "From neither"], "count")
    columns = {"Model file": "text"} | COLUMNS | columns | {"Memory afterwards": "gigabytes"}
    table = report.add_table("replacements", columns)
    with start_server(paths[0]) as server:

        def add_run(name, run):
            counts = _count_matching_models(run.responses, expected_scores)
            _add_load_test(table, run, [name], [*counts, get_memory_gb(server)])
            table.check("From neither", at_most=0)

        time.sleep(1)
        idle_latencies = [send_requests(server.port, [user])[0].latency for user in users[:20]]
        add_run("unchanged", run_load_test(server, users))
        table.check("Requests per second", at_least=MIN_THROUGHPUT)
        add_run("replaced", run_load_test_with_replacements(server, users, paths[1]))
    columns = {"First request": "seconds", "Median of 20 requests": "seconds"}
    report.add_table("idle", columns).add_row(idle_latencies[0], np.median(idle_latencies))
