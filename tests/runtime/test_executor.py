"""Distributed execution, with a real Dask scheduler and worker processes on loopback."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import prefs_recs as pr
from prefs_recs.inference import recommend
from prefs_recs.runtime import executor

LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
STARTUP_TIMEOUT_SECONDS = 60


def wait_for_scheduler_address(scheduler_file):
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while not (scheduler_file.exists() and scheduler_file.read_text().endswith("}")):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return json.loads(scheduler_file.read_text())["address"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The scheduler address and a client of a cluster with two workers."""
    directory = tmp_path_factory.mktemp("cluster")
    processes = []

    def start_dask(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK_OPTIONS]
        processes.append(subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL))

    try:
        start_dask("scheduler", "--port", "0", "--scheduler-file", "address.json")
        address = wait_for_scheduler_address(directory / "address.json")
        for _ in range(2):
            start_dask("worker", address, "--nthreads", "1", "--no-nanny")
        from distributed import Client

        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=STARTUP_TIMEOUT_SECONDS)
            yield address, client
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_distributed_recommendations_equal_local_recommendations(cluster, prefs, monkeypatch):
    address, _ = cluster
    monkeypatch.setattr(recommend, "MAX_BATCH_USERS", 70)
    prefs("train", "sample", "-m", "wsr")
    prefs("recommend", "--all", "-o", "local.csv")
    prefs("recommend", "--all", "-o", "remote.csv", "--scheduler", address)
    assert Path("remote.csv").read_text() == Path("local.csv").read_text()


def test_distributed_tuning_equals_local_tuning(cluster, sample):
    address, _ = cluster
    local = pr.tune("ease", sample, trials=10, resume=False)
    remote = pr.tune("ease", sample, trials=10, scheduler=address, resume=False)
    assert [trial["model"] for trial in remote.trials] == [trial["model"] for trial in local.trials]
    assert remote.metrics == local.metrics


def test_comparison_recovers_from_a_killed_worker(cluster, sample, tmp_path):
    address, client = cluster

    class WorkerKillingEASE(pr.EASE):
        """Kills the first worker that fits it."""

        def learn(self, data):
            import os
            import signal

            if not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            super().learn(data)

    models = ["wsr", "popularity", WorkerKillingEASE(), "prin:engine=exact,epochs=3", "nnmf:dim=4"]
    remote = pr.compare(models, sample, split="kfold", folds=3, scheduler=address, resume=False)
    assert len(client.nthreads()) == 1
    local = pr.compare(models, sample, split="kfold", folds=3, resume=False)
    for remote_result, local_result in zip(remote.results, local.results, strict=True):
        pd.testing.assert_frame_equal(remote_result.per_user, local_result.per_user)
    plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert not [name for names in plugins.values() for name in names if name.startswith("prefs")]


@pytest.mark.parametrize(
    ("nanny", "task_threads", "expected"), [("address", 1, 2), ("address", 4, 1), (None, 1, 1)]
)
def test_single_task_worker_overrides_the_blas_limit_of_its_nanny(
    nanny, task_threads, expected, monkeypatch
):
    import scipy.linalg  # noqa: F401 (loads the second BLAS library)

    def get_thread_counts():
        counts = {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}
        return counts | {int(os.environ["OPENBLAS_NUM_THREADS"])}

    for name in executor._BLAS_THREAD_VARIABLES:
        monkeypatch.setenv(name, "1")
    monkeypatch.setattr(executor, "resolve_thread_count", lambda _: 2)
    worker = SimpleNamespace(nanny=nanny, state=SimpleNamespace(nthreads=task_threads))
    with threadpool_limits(1, "blas"):
        with executor._override_nanny_blas_limit(worker):
            assert get_thread_counts() == {expected}
        assert get_thread_counts() == {1}
