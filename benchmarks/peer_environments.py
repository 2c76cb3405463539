"""Virtual environments for the peers whose requirements conflict with ours and each other's."""

import subprocess
import sys

from benchmarks.datasets import get_cache_path

INTERPRETERS = {"rectools": "python3.13", "lenskit": sys.executable}  # RecTools needs below 3.14


def ensure_environment(package, report):
    """Return the interpreter of an environment with `package`, and add its version to `report`."""
    directory = get_cache_path(f"{package}-environment")
    marker_path = directory / "installed"
    if not marker_path.exists():
        interpreter = INTERPRETERS[package]
        try:
            subprocess.run([interpreter, "-m", "venv", "--clear", directory], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(f"The environment of {package} needs a working {interpreter} on PATH: {error}")
        subprocess.run([directory / "bin" / "pip", "install", "--quiet", package], check=True)
        marker_path.touch()
    python = directory / "bin" / "python"
    code = f"from importlib.metadata import version; print(version({package!r}))"
    report.peer_versions[package] = subprocess.check_output([python, "-c", code], text=True).strip()
    return python
