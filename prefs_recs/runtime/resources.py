"""The CPU cores and memory available to this process, including container limits."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.validation import validate_positive_int

CGROUP_ROOT = Path("/sys/fs/cgroup")
PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
# The entries of memory.stat that the kernel frees before it kills a process.
_RECLAIMABLE_V1_COUNTERS = ("total_active_file", "total_inactive_file")
_RECLAIMABLE_V2_COUNTERS = ("active_file", "inactive_file", "slab_reclaimable")

_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)
_arrow_lock = threading.Lock()
_arrow_thread_counts: list[int] = []  # The original size of the pool, then each active limit.


def resolve_thread_count(threads: int | None) -> int:
    """Return `threads`, or if it is None, the number of usable cores within `limit_threads`."""
    return (_thread_limit.get() or _count_usable_cores()) if threads is None else threads


@contextmanager
def limit_threads(count: int | None) -> Iterator[None]:
    """Use at most `count` threads wherever no thread count is passed. None adds no limit.

    The limit applies to this thread and to the pools in `runtime.threads` that it starts.
    Arrow's CPU pool is process-wide, so there the lowest limit of all threads applies.
    """
    if count is None:
        yield
        return
    import pyarrow as pa

    validate_positive_int("threads", count)
    with _arrow_lock:
        _arrow_thread_counts.extend([count] if _arrow_thread_counts else [pa.cpu_count(), count])
        pa.set_cpu_count(min(_arrow_thread_counts))
    token = _thread_limit.set(min(count, resolve_thread_count(None)))
    try:
        yield
    finally:
        _thread_limit.reset(token)
        with _arrow_lock:
            del _arrow_thread_counts[_arrow_thread_counts.index(count, 1)]
            pa.set_cpu_count(min(_arrow_thread_counts))
            if len(_arrow_thread_counts) == 1:
                _arrow_thread_counts.clear()


def get_available_memory() -> int:
    """Return the bytes that this process can still allocate."""
    import psutil

    available_bytes: int = psutil.virtual_memory().available
    if psutil.LINUX:
        process = psutil.Process()
        usage = process.memory_info()
        address_space_limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_space_limit != psutil.RLIM_INFINITY:
            available_bytes = min(available_bytes, address_space_limit - usage.vms)
        for cgroup, is_v2 in _list_cgroups("memory"):
            limit_file_name = "memory.max" if is_v2 else "memory.limit_in_bytes"
            for limit_bytes in _read_positive_integers(cgroup, limit_file_name):
                used_bytes = max(_read_cgroup_usage(cgroup, is_v2), usage.rss)
                available_bytes = min(available_bytes, limit_bytes - used_bytes)
    return max(available_bytes, 0)


def require_memory(required_bytes: float, operation: str, remedy: str) -> None:
    """Raise if less than `required_bytes` is available.

    Args:
        required_bytes: The estimated peak allocation.
        operation: The subject of the error message, such as "Loading model.prefs".
        remedy: The last sentence of the error message.
    """
    available_bytes = get_available_memory()
    if required_bytes > available_bytes:
        raise PrefsError(
            f"{operation} needs about {required_bytes / 1e9:,.1f} GB of memory, but only "
            f"{available_bytes / 1e9:,.1f} GB is available. {remedy}"
        )


def release_free_memory() -> None:
    """Return freed memory to the OS. glibc retains it, so a server would grow with each reload."""
    import ctypes
    import platform

    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@cache
def _count_usable_cores() -> int:
    core_limits = [os.process_cpu_count() or 1]
    for cgroup, is_v2 in _list_cgroups("cpu"):
        names = ["cpu.max"] if is_v2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        if values := _read_positive_integers(cgroup, *names):
            core_limits.append(math.ceil(values[0] / values[1]))
    return min(core_limits)


def _read_cgroup_usage(cgroup: Path, is_v2: bool) -> int:
    """Return the bytes that all processes in `cgroup` use, except for reclaimable caches."""
    usage_file_name = "memory.current" if is_v2 else "memory.usage_in_bytes"
    usage_bytes = sum(_read_positive_integers(cgroup, usage_file_name))
    with suppress(OSError):
        counters = dict(map(str.split, (cgroup / "memory.stat").read_text().splitlines()))
        names = _RECLAIMABLE_V2_COUNTERS if is_v2 else _RECLAIMABLE_V1_COUNTERS
        usage_bytes -= sum(int(counters.get(name, 0)) for name in names)
    return usage_bytes


def _list_cgroups(controller: str) -> Iterator[tuple[Path, bool]]:
    """Yield the directory of this process's cgroup and of each ancestor, and whether it is v2."""
    if not PROCESS_CGROUP_FILE.exists():
        return
    for line in PROCESS_CGROUP_FILE.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        is_v2 = not controllers
        if is_v2 or controller in controllers.split(","):
            root = CGROUP_ROOT if is_v2 else CGROUP_ROOT / controller
            process_cgroup = Path(path.lstrip("/"))
            for cgroup in (process_cgroup, *process_cgroup.parents):
                yield root / cgroup, is_v2


def _read_positive_integers(cgroup: Path, *file_names: str) -> list[int]:
    """Return the integers in the files, or [] if one is missing or has "max" or -1 (no limit)."""
    with suppress(OSError, ValueError):
        text = " ".join((cgroup / name).read_text() for name in file_names)
        values = [int(token) for token in text.split()]
        if min(values) > 0:
            return values
    return []
