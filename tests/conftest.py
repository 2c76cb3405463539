import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import prefs_recs as pr
from prefs_recs.cli import app
from tests.postgresql_server import find_server_directory, run_postgresql_server

pytest.register_assert_rewrite("prefs_recs.testing")


@pytest.fixture(scope="session")
def real_data():
    """The directory of the public datasets. The test is skipped if it is not configured."""
    if not os.environ.get("PREFS_DATA_DIR"):
        pytest.skip("PREFS_DATA_DIR is not set")
    return Path(os.environ["PREFS_DATA_DIR"])


@pytest.fixture(scope="session")
def postgresql_server():
    """A temporary server on loopback. The test is skipped if PostgreSQL is not installed."""
    if find_server_directory() is None:
        pytest.skip("PostgreSQL is not installed")
    with run_postgresql_server() as server:
        yield server


@pytest.fixture(autouse=True)
def isolate_directories(tmp_path, tmp_path_factory, monkeypatch):
    """Give each test an empty working directory and an empty cache directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PREFS_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def sample():
    return pr.load("sample")


class PrefsRunner:
    """A test client for the `prefs` CLI."""

    def __call__(self, *arguments, status=0):
        """Run the command in this process, and assert that its exit code is `status`."""
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, *arguments, status=0):
        """Run the command with --json, and return the parsed output."""
        return json.loads(self(*arguments, "--json", status=status).stdout)

    def error(self, *arguments):
        """Assert that the command fails with exit code 2 and no stdout, and return its stderr."""
        result = self(*arguments, status=2)
        assert result.stdout == ""
        return result.stderr

    def spawn(self, *arguments, **popen_options):
        """Start the command in a subprocess."""
        defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, "-m", "prefs_recs", *map(str, arguments)]
        return subprocess.Popen(command, **defaults | popen_options)


@pytest.fixture
def prefs():
    return PrefsRunner()
