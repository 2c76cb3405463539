"""A temporary PostgreSQL server on loopback, for the tests and the benchmarks."""

import os
import secrets
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import quote

ROLE = "shop"


class PostgresqlServer(NamedTuple):
    port: int
    password: str

    def get_url(self, database="postgres"):
        return (
            f"postgresql://{ROLE}:{quote(self.password, safe='')}@127.0.0.1:{self.port}/{database}"
        )


def find_server_directory():
    """Return the directory of `initdb` and `pg_ctl`, or None. Debian does not put it on PATH."""
    search_path = [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), *os.get_exec_path()]
    initdb = shutil.which("initdb", path=os.pathsep.join(search_path))
    return Path(initdb).resolve().parent if initdb else None


@contextmanager
def run_postgresql_server():
    """Yield a running server, whose random password has every delimiter of a URL."""
    password = "@/:?# &%".join(secrets.token_hex(6).join("xx") for _ in range(2))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    user = "nobody" if os.name == "posix" and os.geteuid() == 0 else None  # the server rejects root
    with TemporaryDirectory(prefix="prefs-postgresql-") as directory:

        def run_program(name, *arguments):
            command = [find_server_directory() / name, "-D", "data", *arguments]
            subprocess.run(command, cwd=directory, user=user, check=True, stdout=subprocess.DEVNULL)

        password_path = Path(directory, "password")
        password_path.write_text(password)
        if user:
            shutil.chown(directory, user)
            shutil.chown(password_path, user)
        run_program(
            "initdb",
            *("--username", ROLE, "--auth", "scram-sha-256", "--pwfile", password_path),
            *("--encoding", "UTF8", "--no-locale", "--no-sync"),
        )
        server_options = f"-h 127.0.0.1 -p {port} -k '' -c fsync=off"
        run_program("pg_ctl", "-l", "log", "-o", server_options, "start")
        try:
            yield PostgresqlServer(port, password)
        finally:
            run_program("pg_ctl", "-m", "immediate", "stop")
