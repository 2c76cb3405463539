import re
import signal
import time
from unittest.mock import Mock

import httpx2
import psutil

import prefs_recs as pr
from prefs_recs.runtime import resources
from prefs_recs.server import runner
from tests.server.test_metrics import read_samples

TIMEOUT_SECONDS = 60
REQUEST_COUNT = 20


def wait_until(predicate):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def list_workers(process):
    children = psutil.Process(process.pid).children()
    return [child for child in children if "--multiprocessing-fork" in child.cmdline()]


def test_workers_reload_share_metrics_are_replaced_and_stop(prefs, model, sample, monkeypatch):
    model.save("model.prefs")
    monkeypatch.setenv("PREFS_API_KEY", "test-key")
    with prefs.spawn("serve", "--port", 0, "--workers", 2) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
            # Each request has its own connection, which any worker may accept.
            headers = {"X-API-Key": "test-key", "Connection": "close"}
            client = httpx2.Client(
                base_url=url, headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False
            )
            assert client.get("/recommend", headers={"X-API-Key": "x"}).status_code == 401
            for user in range(REQUEST_COUNT):
                client.get(f"/recommend?user={user}").raise_for_status()

            pr.Popularity().fit(sample).save("model.prefs")
            wait_until(lambda: read_samples(client, "prefs_model_reloads_total")["success",] == 2)

            initial_workers = list_workers(process)
            assert len(initial_workers) == 2
            first_paths, second_paths = (
                {entry.path for entry in worker.memory_maps() if entry.path.endswith(".prefs")}
                for worker in initial_workers
            )
            assert len(first_paths & second_paths) == 1
            for worker in initial_workers:
                worker.kill()
            assert "Replacing" in process.stderr.readline()
            wait_until(lambda: not any(worker.is_running() for worker in initial_workers))
            assert client.get("/health").json()["model"] == "popularity"
            request_counts = read_samples(client, "prefs_http_requests_total")
            assert request_counts["GET", "/recommend", "200"] == REQUEST_COUNT

            wait_until(lambda: len(list_workers(process)) == 2)
            workers = list_workers(process)
            process.terminate()
            assert process.wait(TIMEOUT_SECONDS) == 128 + signal.SIGTERM
            assert not any(worker.is_running() for worker in workers)
            log = process.stderr.read()
            assert "Traceback" not in log and "test-key" not in log
        finally:
            process.kill()


def test_threads_are_divided_among_workers(prefs, monkeypatch):
    monkeypatch.setattr(resources, "_count_usable_cores", lambda: 8)
    monkeypatch.setattr(runner, "run_workers", Mock())
    for options in (["--workers", 2], ["--workers", 2, "--threads", 5], ["--workers", 9]):
        prefs("serve", "--port", 0, *options)
    configs = [call.args[0].args[0] for call in runner.run_workers.call_args_list]
    assert [config.runtime_options["threads"] for config in configs] == [4, 2, 1]
