"""Structural checks beyond the import-linter contracts in pyproject.toml."""

import ast
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def iter_imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield str(node.module).split(".")[0]


def test_every_package_has_a_docstring_and_an_architecture_entry():
    init_files = list((ROOT / "prefs_recs").glob("*/__init__.py"))
    assert all(ast.get_docstring(ast.parse(path.read_text())) for path in init_files)
    architecture_page = (ROOT / "docs" / "architecture.md").read_text()
    assert all(f"`{path.parent.name}`" in architecture_page for path in init_files)


def test_nnmf_depends_only_on_numpy_and_scipy():
    paths = (ROOT / "nnmf").glob("*.py")
    packages = {package for path in paths for package in iter_imported_packages(path)}
    assert packages - sys.stdlib_module_names == {"nnmf", "numpy", "scipy"}


@pytest.fixture
def wheel_paths(tmp_path):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as archive:
        return set(archive.namelist())


def test_wheel_contains_both_typed_packages_and_their_data_files(wheel_paths):
    packages = {path.split("/")[0] for path in wheel_paths if ".dist-info" not in path}
    assert packages == {"prefs_recs", "nnmf"}
    assert wheel_paths >= {
        "nnmf/py.typed",
        "prefs_recs/py.typed",
        "prefs_recs/io/sample/sample_ratings.csv",
        "prefs_recs/experiments/preview.html",
        "prefs_recs/experiments/report.html",
    }
