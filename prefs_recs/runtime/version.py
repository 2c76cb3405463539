"""The package version, and fingerprints that identify the installed code."""

import hashlib
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

VERSION = "0.3.0"


@cache
def compute_package_fingerprint(name: str) -> str:
    """Hash the code of a top-level package or module. Return "" if it is not installed."""
    spec = find_spec(name)
    if spec is None:
        return ""
    directories = spec.submodule_search_locations or ()
    paths = [path for directory in directories for path in sorted(Path(directory).rglob("*"))]
    digest = hashlib.sha256()
    for path in paths or [Path(spec.origin or "")]:
        if path.suffix == ".py":  # Git may check out the same source with either line ending.
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
        elif path.suffix in (".so", ".pyd"):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def compute_source_fingerprint() -> str:
    return compute_package_fingerprint("prefs_recs") + compute_package_fingerprint("nnmf")


@cache
def list_installed_versions() -> list[str]:
    """Return the Python version, then "name-version" for each installed distribution."""
    directories = [Path(entry) for entry in sys.path if entry]
    names = {path.stem for directory in directories for path in directory.glob("*.dist-info")}
    return [sys.version, *sorted(names)]
