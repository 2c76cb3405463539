"""Tests of tools/gensim. pip runs offline, on stub distributions in a temporary directory."""

import hashlib
import importlib.util
import os
import shlex
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path
from types import ModuleType

import pytest

BACKEND_PATH = Path(__file__).parents[2] / "tools" / "gensim" / "gensim_backend.py"

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("pip"), reason="requires pip")


@pytest.fixture
def backend() -> ModuleType:
    spec = importlib.util.spec_from_file_location("gensim_backend", BACKEND_PATH)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(autouse=True)
def index_directory(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """An empty directory, configured as pip's only package source."""
    directory = tmp_path / "index"
    directory.mkdir()
    for variable in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", directory.as_uri())
    return directory


def write_wheel(directory: Path, version: str, tag: str) -> Path:
    wheel_path = directory / f"gensim-{version}-{tag}.whl"
    with zipfile.ZipFile(wheel_path, "w") as archive:
        prefix = f"gensim-{version}.dist-info"
        archive.writestr(f"{prefix}/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
        archive.writestr(
            f"{prefix}/METADATA", f"Metadata-Version: 2.1\nName: gensim\nVersion: {version}\n"
        )
    return wheel_path


def write_sdist(directory: Path, version: str, marker_path: Path) -> Path:
    """Write an sdist whose build backend creates `marker_path` when it is imported."""
    source_directory = marker_path.parent / f"gensim-{version}"
    source_directory.mkdir()
    (source_directory / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "stub"\nbackend-path = ["."]\n'
        f'[project]\nname = "gensim"\nversion = "{version}"\n'
        "[tool.hatch.build]\ninclude = ['stub.py']\n"
    )
    (source_directory / "stub.py").write_text(
        f"open({str(marker_path)!r}, 'w').close()\nfrom hatchling.build import *\n"
    )
    archive_stem = str(directory / source_directory.name)
    return Path(shutil.make_archive(archive_stem, "gztar", marker_path.parent, f"gensim-{version}"))


def test_official_wheel_is_preferred_and_needs_no_compiler(
    backend: ModuleType, index_directory: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    official_wheel = write_wheel(index_directory, backend.GENSIM_VERSION, "py3-none-any")
    write_sdist(index_directory, backend.GENSIM_VERSION, tmp_path / "executed")
    monkeypatch.setenv("CC", "absent-cc")

    assert backend.get_requires_for_build_wheel() == []
    wheel_name = backend.build_wheel(str(tmp_path))

    assert (tmp_path / wheel_name).read_bytes() == official_wheel.read_bytes()
    assert not (tmp_path / "executed").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="MSVC is not selected by CC and CXX")
def test_missing_compiler_is_named_when_no_wheel_matches(
    backend: ModuleType, index_directory: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    write_wheel(index_directory, backend.GENSIM_VERSION, "cp39-cp39-win32")
    monkeypatch.setenv("CC", shlex.quote(sys.executable))  # Any program that accepts --version.
    monkeypatch.setenv("CXX", "absent-cxx")

    with pytest.raises(backend.BuildError) as error:
        backend.get_requires_for_build_wheel()

    assert "requires the C++ compiler 'absent-cxx'," in str(error.value)
    assert "apt install build-essential" in str(error.value)


def test_hash_mismatch_is_rejected_before_execution_and_leaves_no_files(
    backend: ModuleType, index_directory: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    write_sdist(index_directory, backend.GENSIM_VERSION, tmp_path / "executed")
    temporary_root = tmp_path / "temporary"
    temporary_root.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_root))
    monkeypatch.setattr(backend, "check_toolchain", lambda: None)
    working_directory = Path.cwd()

    with pytest.raises(backend.BuildError, match=f"Expected sha256 {backend.SDIST_SHA256}"):
        backend.build_wheel(str(tmp_path))

    assert not (tmp_path / "executed").exists()
    assert not any(temporary_root.iterdir())
    assert Path.cwd() == working_directory


def test_sdist_with_expected_hash_is_accepted(
    backend: ModuleType, index_directory: Path, tmp_path: Path
) -> None:
    sdist = write_sdist(index_directory, backend.GENSIM_VERSION, tmp_path / "executed")
    backend.SDIST_SHA256 = hashlib.sha256(sdist.read_bytes()).hexdigest()

    assert backend.download_sdist(tmp_path).read_bytes() == sdist.read_bytes()


def test_failed_build_step_reports_its_output(backend: ModuleType) -> None:
    with pytest.raises(backend.BuildError) as error:
        backend.run_build_step("Compiling", ["-c", "raise SystemExit('a.c:1: syntax error')"])

    assert "a.c:1: syntax error" in str(error.value)
    assert "Compiling failed with exit status 1" in str(error.value)
