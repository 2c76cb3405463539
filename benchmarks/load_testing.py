"""Start `prefs serve` on loopback, and send it requests."""

import os
import re
import selectors
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.measurement import CHECKOUT, CLI_COMMAND, make_checkout_environment

REQUEST_COUNT, CONNECTION_COUNT = 10_000, 16
REPLACEMENT_INTERVAL_SECONDS = 3


class Response(NamedTuple):
    latency: float  # seconds
    status: int
    body: bytearray


class Server(NamedTuple):
    process: psutil.Process
    port: int
    model_path: Path

    def list_processes(self):
        return [self.process, *self.process.children(recursive=True)]


class LoadTest(NamedTuple):
    responses: list[Response]
    throughput: float  # requests per second
    cpu_seconds_per_request: float


def send_requests(port, users):
    """Request recommendations for `users`, with one request in flight per connection.

    The client uses raw sockets, so that it takes little CPU time from the server.
    """
    pending_users, responses, selector = iter(users), [], selectors.DefaultSelector()

    def send_next_request(connection):
        user = next(pending_users, None)
        if user is None:
            selector.unregister(connection)
            connection.close()
            return
        connection.sendall(f"GET /recommend?user={user} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        selector.modify(connection, selectors.EVENT_READ, (time.perf_counter(), bytearray()))

    for _ in range(CONNECTION_COUNT):
        connection = socket.create_connection(("127.0.0.1", port))
        selector.register(connection, selectors.EVENT_READ)
        send_next_request(connection)
    while selector.get_map():
        for key, _ in selector.select():
            start_time, buffer = key.data
            chunk = key.fileobj.recv(65536)
            if not chunk:
                sys.exit("The server closed a connection before it sent a complete response.")
            buffer += chunk
            headers, _, body = buffer.partition(b"\r\n\r\n")
            if body and len(body) == int(re.search(rb"content-length: (\d+)", headers)[1]):
                status = int(headers[9:12])  # after "HTTP/1.1 "
                responses.append(Response(time.perf_counter() - start_time, status, body))
                send_next_request(key.fileobj)
    return responses


@contextmanager
def start_server(model_path, *options, checkout=CHECKOUT):
    """Serve a private copy of `model_path` with the code in `checkout`."""
    environment = make_checkout_environment(checkout)
    environment.pop("PREFS_API_KEY", None)
    with TemporaryDirectory() as directory:
        served_path = Path(shutil.copy(model_path, directory))
        command = [*CLI_COMMAND, "serve", served_path, "--port", "0", *options]
        with psutil.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
            try:
                first_line = process.stderr.readline()
                if not (match := re.search(r"127\.0\.0\.1:(\d+)", first_line)):
                    sys.exit(f"The server did not start: {first_line}")
                yield Server(process, int(match[1]), served_path)
            finally:
                process.terminate()


def _get_cpu_seconds(server):
    return sum(sum(process.cpu_times()[:2]) for process in server.list_processes())


def get_memory_gb(server):
    """Return the proportional set size of all processes, in which a shared page counts once."""
    return sum(process.memory_full_info().pss for process in server.list_processes()) / 1e9


def run_load_test(server, users):
    start_cpu_seconds, start_time = _get_cpu_seconds(server), time.perf_counter()
    responses = send_requests(server.port, users)
    seconds = time.perf_counter() - start_time
    cpu_seconds = _get_cpu_seconds(server) - start_cpu_seconds
    return LoadTest(responses, len(responses) / seconds, cpu_seconds / len(responses))


def run_load_test_with_replacements(server, users, other_model_path):
    """Send requests while the file becomes another model, a truncated file, and the original."""
    sources = [other_model_path, other_model_path, server.model_path]
    paths = [server.model_path.with_name(f"replacement-{index}") for index in range(len(sources))]
    for source, path in zip(sources, paths, strict=True):
        shutil.copy(source, path)
    os.truncate(paths[1], paths[1].stat().st_size // 2)

    def replace_model_file():
        for path in paths:
            path.replace(server.model_path)
            time.sleep(REPLACEMENT_INTERVAL_SECONDS)

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(replace_model_file)
        load_test = run_load_test(server, takewhile(lambda _: not future.done(), cycle(users)))
        future.result()
    return load_test


def sample_users(data, seed=0):
    return np.random.default_rng(seed).choice(data.users.ids, REQUEST_COUNT).tolist()
