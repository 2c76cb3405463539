"""Prometheus metrics. No label has a value that a client can choose."""

import os
import time
from collections.abc import Iterable
from http import HTTPMethod, HTTPStatus

from fastapi import Response
from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
)
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# If this variable is set when prometheus_client is imported, it stores values in that directory.
METRICS_DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
OTHER_LABEL = "other"
WARM_UP_SCOPE_KEY = "prefs.is_warm_up"  # marks an in-process request, which is not counted

_registry = CollectorRegistry()
REQUESTS = Counter(
    "prefs_http_requests_total",
    "HTTP responses.",
    ["method", "route", "status"],
    registry=_registry,
)
REQUEST_DURATION = Histogram(
    "prefs_http_request_duration_seconds",
    "The time from the request's headers to the end of its response.",
    ["route"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
    registry=_registry,
)
MODEL_RELOADS = Counter(
    "prefs_model_reloads_total",
    "Reloads of the model file. Each worker counts its own reload.",
    ["result"],
    registry=_registry,
)
MODEL_LOAD_TIME = Gauge(
    "prefs_model_loaded_timestamp_seconds",
    "The Unix time at which any worker last loaded the model.",
    multiprocess_mode="livemostrecent",
    registry=_registry,
)


def create_metrics_response() -> Response:
    """Return the totals of all workers in the Prometheus text format."""
    registry = _registry
    if METRICS_DIRECTORY_VARIABLE in os.environ:
        registry = CollectorRegistry()
        MultiProcessCollector(registry)
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class MetricsMiddleware:
    """ASGI middleware that counts and times requests. A path outside `routes` is "other"."""

    def __init__(self, app: ASGIApp, routes: Iterable[object]) -> None:
        self._app = app
        self._paths = {route.path for route in routes if isinstance(route, Route)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or WARM_UP_SCOPE_KEY in scope:
            return await self._app(scope, receive, send)
        start_time = time.perf_counter()
        status = HTTPStatus.INTERNAL_SERVER_ERROR.value  # unless a response starts

        async def record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, record_status)
        finally:
            route = scope["path"] if scope["path"] in self._paths else OTHER_LABEL
            method = scope["method"] if scope["method"] in HTTPMethod.__members__ else OTHER_LABEL
            REQUESTS.labels(method, route, int(status)).inc()
            REQUEST_DURATION.labels(route).observe(time.perf_counter() - start_time)
