"""From a CSV file to metrics, compared with RecTools and LensKit. Each run is a new process."""

import json
import sys
from functools import partial
from pathlib import Path

from benchmarks.datasets import get_cache_path, load_dataset
from benchmarks.measurement import CHECKOUT, THREAD_COUNT, measure_command, run_interleaved
from benchmarks.peer_environments import ensure_environment

SPECS = {"popularity": "popularity", "wrmf": "wrmf:dim=64,alpha=4,l2=60", "ease": "ease:l2=1000"}
PEERS = ("RecTools", "LensKit")
MAX_EASE_ITEMS = 15_000
MAX_TIME_RATIO = 0.5
IMPORTS_SCRIPT = Path(__file__).with_name("imports_job.py")
COLUMNS = dict.fromkeys(["Data", "Model", "Library"], "text") | {
    "Time": "seconds",
    "Ratio": "ratio",
    "Without imports": "seconds",
    "Ratio without imports": "ratio",
    "Peak memory": "gigabytes",
    "nDCG@100": "metric",
}


def _build_commands(path, model_name, peer_interpreters):
    """Return the interpreter, the script and the arguments of each library's job."""
    script = CHECKOUT / "prefs_recs" / "__main__.py"
    options = ["-m", SPECS[model_name], "--metric", "ndcg@100,recall@100", "--json", "--quiet"]
    commands = {"prefs-recs": [sys.executable, script, "evaluate", path, *options]}
    for peer, interpreter in peer_interpreters.items():
        script = Path(__file__).with_name(f"{peer.lower()}_job.py")
        commands[peer] = [interpreter, script, path, model_name, THREAD_COUNT]
    return commands


def _measure_jobs(commands):
    """Return each library's measurement of its job, and of a process with only the job's imports.

    Both include the start and the exit of the interpreter.
    """
    functions = []
    for library, (interpreter, *job) in commands.items():
        prefix = [interpreter, IMPORTS_SCRIPT, get_cache_path(f"{library}-modules.txt")]
        functions += [partial(measure_command, *prefix, *job), partial(measure_command, *prefix)]
    runs = run_interleaved(*functions)
    return dict(zip(commands, zip(runs[::2], runs[1::2], strict=True), strict=True))


def _parse_ndcg(library, output):
    if library in PEERS:
        return float(output.split()[-1])  # LensKit also logs to stdout
    return json.loads(output)["metrics"]["ndcg@100"]


def _add_case(table, data_name, model_name, measurements):
    our_job, our_imports = measurements["prefs-recs"]
    for library, (job, imports) in measurements.items():
        net_seconds = job.seconds - imports.seconds
        is_peer = library in PEERS
        table.add_row(
            *(data_name, f"`{model_name}`", library),
            job.seconds,
            our_job.seconds / job.seconds if is_peer else None,
            net_seconds,
            (our_job.seconds - our_imports.seconds) / net_seconds if is_peer else None,
            job.peak_gb,
            _parse_ndcg(library, job.result),
        )
        if is_peer:
            table.check("Ratio without imports", at_most=MAX_TIME_RATIO)


def benchmark_end_to_end(report):
    peer_interpreters = {peer: ensure_environment(peer.lower(), report) for peer in PEERS}
    path, table = get_cache_path("pairs.csv"), report.add_table("jobs", COLUMNS)
    for name in ("MovieLens 1M", "Gowalla"):
        data = load_dataset(name)
        data.to_frame()[["user", "item"]].to_csv(path, index=False)
        for model_name in SPECS:
            if model_name != "ease" or data.n_items <= MAX_EASE_ITEMS:
                commands = _build_commands(path, model_name, peer_interpreters)
                _add_case(table, name, model_name, _measure_jobs(commands))
