"""Start-up of the Uvicorn server, in this process or in several workers."""

import asyncio
import logging
import signal
import socket
from dataclasses import dataclass, field, replace
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import uvicorn

from prefs_recs.models.base import Recommender
from prefs_recs.runtime.errors import PrefsError, logger
from prefs_recs.runtime.resources import limit_threads, resolve_thread_count
from prefs_recs.runtime.threads import limit_blas_threads
from prefs_recs.server.app import create_app
from prefs_recs.server.metrics import WARM_UP_SCOPE_KEY
from prefs_recs.server.model_reloader import ModelReloader
from prefs_recs.server.supervisor import ReadyCallback, run_workers

# Shutdown waits this long for requests that are running or only partly received.
SHUTDOWN_TIMEOUT_SECONDS = 3


@dataclass(frozen=True)
class ServerConfig:
    """The settings of a server.

    Attributes:
        address: A socket address from `resolve_address`. Port 0 selects a free port.
        runtime_options: The `threads` and `device` arguments of `restore_model`.
    """

    model_path: Path
    address: tuple[Any, ...]
    worker_count: int
    runtime_options: dict[str, Any]
    api_key: str | None = field(repr=False)

    @property
    def is_loopback(self) -> bool:
        return ip_address(self.address[0]).is_loopback


def resolve_address(host: str, port: int) -> tuple[Any, ...]:
    """Return the numeric socket address to bind. An empty `host` means all interfaces."""
    try:
        addresses = socket.getaddrinfo(
            host or None, port, _get_address_family(host), flags=socket.AI_PASSIVE
        )
    except (OSError, UnicodeError) as error:
        raise PrefsError(f"Cannot listen on {host}:{port}: {error}. Change --host.") from error
    return addresses[0][-1]


def run_server(config: ServerConfig) -> None:
    """Serve requests until the process is interrupted."""
    with _create_listener(config.address) as listener:
        log_start = partial(_log_start, config, listener)
        if config.worker_count == 1:
            return _serve_requests(config, listener, log_start)
        total_threads = resolve_thread_count(config.runtime_options.get("threads"))
        threads = max(1, total_threads // config.worker_count)
        config = replace(config, runtime_options=config.runtime_options | {"threads": threads})
        run_workers(partial(_serve_requests, config, listener), config.worker_count, log_start)


def _serve_requests(
    config: ServerConfig,
    listener: socket.socket,
    report_ready: ReadyCallback,
    shared_directory: Path | None = None,
) -> None:
    """Load the model, call `report_ready` with its SPEC, and serve until a signal arrives."""
    reloader = ModelReloader(config.model_path, shared_directory, **config.runtime_options)
    app = create_app(reloader, config.api_key)
    uvicorn_config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    uvicorn_config.load()
    if hasattr(signal, "SIGHUP") and callable(signal.getsignal(signal.SIGHUP)):
        # The CLI's handler would raise inside the event loop. Uvicorn handles SIGTERM gracefully.
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))

    async def run_uvicorn() -> None:
        await _warm_up_routes(app, reloader.current.model, config.api_key)
        report_ready(reloader.current.model.spec)
        logger.setLevel(logging.ERROR)  # Responses already report fallbacks and unknown ids.
        await uvicorn.Server(uvicorn_config).serve([listener])

    threads = config.runtime_options.get("threads")
    # Requests run concurrently, so additional BLAS threads would only compete for the cores.
    with limit_threads(threads), limit_blas_threads(1), reloader.watch_file():
        asyncio.run(run_uvicorn(), loop_factory=uvicorn_config.get_loop_factory())


def _log_start(config: ServerConfig, listener: socket.socket, spec: str) -> None:
    host, port, *_ = listener.getsockname()
    logger.info(
        "Serving %s on http://%s:%s (OpenAPI at /docs) with %s and %s API key.",
        spec,
        f"[{host}]" if ":" in host else host,
        port,
        "1 worker" if config.worker_count == 1 else f"{config.worker_count} workers",
        "an" if config.api_key else "no",
    )


def _get_address_family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def _create_listener(address: tuple[Any, ...]) -> socket.socket:
    host, port, *_ = address
    try:
        listener = socket.create_server(address, family=_get_address_family(host))
    except OSError as error:
        raise PrefsError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Change --host or --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _warm_up_routes(app: Any, model: Recommender, api_key: str | None) -> None:
    """Call each route in-process, because FastAPI builds its parsers and threads on first use."""

    async def receive_body() -> dict[str, Any]:
        return {"type": "http.request", "body": b'{"profile": []}'}

    async def discard_response(_message: Any) -> None:
        pass

    headers = [(b"content-type", b"application/json"), (b"x-api-key", (api_key or "").encode())]
    for method, path, query_params in (
        ("GET", "/recommend", {"user": model.data.users[0]}),
        ("GET", "/recommend", {"user": model.data.users[0], "explain": False}),
        ("POST", "/recommend", {}),
        ("GET", "/similar", {"item": model.data.items[0]}),
    ):
        scope = {
            "type": "http",
            "method": method,
            "path": path,
            "headers": headers,
            "query_string": urlencode(query_params).encode(),
            WARM_UP_SCOPE_KEY: True,
        }
        await app(scope, receive_body, discard_response)
