import os
import threading

import pandas as pd
import pyarrow as pa
import pytest

import prefs_recs as pr
from prefs_recs.runtime import resources
from prefs_recs.runtime.threads import BoundedThreadPool, prefetch_items, run_concurrently

NESTED_CGROUP_V2_FILES = {
    "process_cgroup": "0::/a/b",
    "a/b/cpu.max": "max 100000",
    "a/cpu.max": "150000 100000",
    "a/b/memory.max": "max",
    "a/memory.max": "3000000000",
}
CGROUP_V1_FILES = {
    "process_cgroup": "4:cpu,cpuacct:/docker/x\n3:memory:/docker/x",
    "cpu/cpu.cfs_quota_us": "200000",
    "cpu/cpu.cfs_period_us": "100000",
    "memory/memory.limit_in_bytes": "3000000000",
}


def install_cgroup_files(files, root, monkeypatch):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content + "\n")
    monkeypatch.setattr(resources, "CGROUP_ROOT", root)
    monkeypatch.setattr(resources, "PROCESS_CGROUP_FILE", root / "process_cgroup")


@pytest.mark.parametrize(
    "files", [NESTED_CGROUP_V2_FILES, CGROUP_V1_FILES], ids=["nested v2", "v1"]
)
def test_core_count_and_available_memory_respect_cgroup_limits(files, tmp_path, monkeypatch):
    install_cgroup_files(files, tmp_path, monkeypatch)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert resources._count_usable_cores.__wrapped__() == 2
    assert resources.get_available_memory() < 3e9


@pytest.mark.parametrize(
    "files",
    [
        NESTED_CGROUP_V2_FILES
        | {
            "a/memory.current": "2990000000",
            "a/memory.stat": "anon 2900000000\nactive_file 20000000\ninactive_file 70000000",
        },
        CGROUP_V1_FILES
        | {
            "memory/memory.usage_in_bytes": "2990000000",
            "memory/memory.stat": "inactive_file 0\ntotal_inactive_file 90000000",
        },
    ],
    ids=["nested v2", "v1"],
)
def test_cgroup_usage_counts_other_processes_but_not_the_page_cache(files, tmp_path, monkeypatch):
    install_cgroup_files(files, tmp_path, monkeypatch)
    assert resources.get_available_memory() == 100_000_000


def test_ease_above_lapack_size_limit_fails_without_aborting_comparison(monkeypatch):
    monkeypatch.setattr(resources, "get_available_memory", lambda: 1e12)
    rows = pd.RangeIndex(100_000)
    events = pd.DataFrame({"user": rows % 9, "item": rows % 70_000})
    table = pr.compare(["ease", "popularity"], events).table
    assert "at most 46,340 items" in table["error"][0]
    assert table["ndcg@10"].notna().tolist() == [False, True]


def get_thread_counts():
    return resources.resolve_thread_count(None), pa.cpu_count()


def test_thread_limit_applies_in_pools_and_to_arrow_until_the_block_ends(monkeypatch):
    monkeypatch.setattr(resources, "_count_usable_cores", lambda: 8)
    original_counts = get_thread_counts()
    with resources.limit_threads(1), resources.limit_threads(None), resources.limit_threads(4):
        with BoundedThreadPool(2) as pool:
            assert pool.submit(get_thread_counts).result() == (1, 1)
        thread_ids = run_concurrently(threading.get_ident, threading.get_ident)
        thread_ids += prefetch_items(threading.get_ident() for _ in range(2))
        assert thread_ids == [threading.get_ident()] * 4
    assert get_thread_counts() == original_counts


def test_threads_option_applies_while_loading(prefs, monkeypatch):
    load, thread_counts = pr.load, []

    def record_and_load(*args, **kwargs):
        thread_counts.append(get_thread_counts())
        return load(*args, **kwargs)

    monkeypatch.setattr(pr, "load", record_and_load)
    prefs("train", "sample", "-m", "popularity", "--threads", 1)
    assert thread_counts == [(1, 1)]
    assert "threads must be at least 1" in prefs.error("train", "--threads", 0)
