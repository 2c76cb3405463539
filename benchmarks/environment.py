"""Describe the machine and the versions that a benchmark runs on."""

import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path

import psutil

import prefs_recs as pr
from benchmarks.measurement import CHECKOUT, THREAD_COUNT

LIBRARIES = ("numpy", "scipy", "pandas", "pyarrow", "duckdb", "gensim", "implicit", "uvicorn")
SOURCE_DIRECTORIES = ("prefs_recs", "nnmf")
CPU_INFO_PATH = Path("/proc/cpuinfo")


def get_versions(*distribution_names):
    """Return the version of each of these distributions that is installed."""
    return {
        name: distribution.version
        for name in distribution_names
        for distribution in metadata.distributions(name=name)
    }


def describe_environment():
    return {
        "cpu": _get_cpu_model(),
        "cores": THREAD_COUNT,
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "python": platform.python_version(),
        "prefs_recs": pr.__version__,
        "commit": _get_commit(),
        "libraries": get_versions(*LIBRARIES),
    }


def _get_cpu_model():
    """Return the CPU's name. A virtual machine reports only a brand, so add the model number."""
    text = CPU_INFO_PATH.read_text() if CPU_INFO_PATH.exists() else ""
    fields = dict(re.findall(r"^(cpu family|model|model name)\s*: (.*)", text, re.MULTILINE))
    if len(fields) < 3:
        return platform.processor() or platform.machine()
    return "{model name} (family {cpu family}, model {model})".format_map(fields)


def _get_commit():
    """Return the last commit that changed the library, so that committing results keeps it."""
    if not (CHECKOUT / ".git").exists():
        return "unknown"

    def run_git(*arguments):
        command = ["git", *arguments, "--", *SOURCE_DIRECTORIES]
        return subprocess.check_output(command, cwd=CHECKOUT, text=True).strip()

    commit = run_git("log", "-1", "--format=%h")
    return f"{commit}, modified" if run_git("status", "--porcelain") else commit
