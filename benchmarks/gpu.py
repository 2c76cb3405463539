"""`device="cuda"` compared with all CPU cores of the same machine."""

from functools import partial

import numpy as np

import prefs_recs as pr
from benchmarks.datasets import SPLIT_SEEDS, load_dataset, load_published_split, split_sequences
from benchmarks.environment import get_versions
from benchmarks.measurement import measure_interleaved
from benchmarks.report import SkipBenchmarkError
from benchmarks.trials import EXACT_PRIN, run_trial
from prefs_recs.runtime.device import Device

METRICS = {"Recall@20": "recall@20", "nDCG@100": "ndcg@100"}
TARGET_CASE = ("Gowalla", EXACT_PRIN)  # the only case with three seeds
MAX_FIT_SECONDS = 5
MIN_ACCURACY_RATIO = 0.99


def _measure_model(spec, device, seed, train, test):
    """Return the metrics, the fit time and the ranking time."""
    trial = run_trial(spec, train, test, list(METRICS.values()), device=device, seed=seed)
    (ranking,) = measure_interleaved(partial(trial.model.recommend, n=100), repeats=3)
    return *trial.values, trial.fit_seconds, ranking.seconds


def _get_gpu_name():
    try:
        device = Device.from_name("cuda")
    except pr.PrefsError as error:
        print(error)
        raise SkipBenchmarkError("the machine has no CUDA GPU with CuPy") from error
    return device.xp.cuda.runtime.getDeviceProperties(0)["name"].decode()


def benchmark_gpu_against_cpu(report):
    gpu_name = _get_gpu_name()
    report.peer_versions = get_versions("cupy-cuda12x", "cupy-cuda13x")
    gowalla = load_published_split("Gowalla")
    cases = [
        ("MovieLens 1M", EXACT_PRIN, pr.split(load_dataset("MovieLens 1M"), seed=SPLIT_SEEDS[0])),
        ("Gowalla", EXACT_PRIN, gowalla),
        ("Gowalla", f"{EXACT_PRIN},negatives=1024", gowalla),
        ("Gowalla", "prefs2vec:engine=exact", gowalla),
        ("Beauty", "nextitem", split_sequences("beauty")),
    ]
    for _, spec, (train, _) in cases:  # warm-up: CuPy compiles each kernel on first use
        pr.make_model(spec, device="cuda", epochs=1).fit(train)
    columns = dict.fromkeys(["Data", "Model", "Device"], "text") | dict.fromkeys(METRICS, "metric")
    columns |= {"Fit time": "seconds", "Top 100 for all users": "seconds"}
    table = report.add_table("devices", columns)
    for name, spec, split in cases:
        is_target_case = (name, spec) == TARGET_CASE
        seeds = SPLIT_SEEDS if is_target_case else SPLIT_SEEDS[:1]
        for device, device_name in (("cpu", "CPU"), ("cuda", gpu_name)):
            runs = [_measure_model(spec, device, seed, *split) for seed in seeds]
            table.add_row(name, f"`{spec}`", device_name, *np.mean(runs, axis=0))
        for title in METRICS:
            table.check(title, at_least=MIN_ACCURACY_RATIO * table.rows[-2][title])
        if is_target_case:
            table.check("Fit time", at_most=MAX_FIT_SECONDS)
