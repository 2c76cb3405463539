"""The fast path for requests without filters, which ranks concurrent requests in one batch."""

import asyncio
from collections.abc import Sized
from typing import NamedTuple

from pydantic import ValidationError
from starlette.datastructures import QueryParams
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from prefs_recs.inference.query import Query
from prefs_recs.inference.recommend import generate_recommendations
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.server.model_reloader import ModelProvider
from prefs_recs.server.responses import convert_error_to_response, encode_response
from prefs_recs.server.schema import UserRequest

MAX_BATCH_SIZE = 32
# A request needs this many event loop iterations to get from its socket to the pending list.
ARRIVAL_ITERATIONS = 3


class _BatchKey(NamedTuple):
    """The Query fields that all requests of a batch share."""

    n: int
    include_seen: bool | None


class BatchingMiddleware:
    """ASGI middleware that answers `GET /recommend` for a user if it has no filter.

    FastAPI's routing and parameter parsing cost more than ranking one user of a batch. Every
    other request, including an invalid one, passes through to `app`.
    """

    def __init__(self, app: ASGIApp, provider: ModelProvider) -> None:
        self._app = app
        self._provider = provider
        # The users whose batch has not started, each with the future of its result.
        self._pending: dict[_BatchKey, list[tuple[str, asyncio.Future[Response]]]] = {}
        # The event loop keeps only weak references to its tasks.
        self._tasks: set[asyncio.Task[None]] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = _parse_batchable_request(scope)
        if request is None or request.user is None:
            return await self._app(scope, receive, send)
        key = _BatchKey(request.n, request.include_seen)
        try:
            response = await self._submit_request(key, request.user)
        except PrefsError as error:
            response = convert_error_to_response(error)
        await response(scope, receive, send)

    def _submit_request(self, key: _BatchKey, user: str) -> asyncio.Future[Response]:
        if key not in self._pending:
            self._pending[key] = []
            task = asyncio.create_task(self._process_pending(key))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        future = asyncio.get_running_loop().create_future()
        self._pending[key].append((user, future))
        return future

    async def _process_pending(self, key: _BatchKey) -> None:
        """Rank batches until no request is pending. Requests accumulate while a batch runs."""
        pending = self._pending[key]
        while pending:
            await _wait_for_arrivals(pending)
            users, futures = zip(*pending[:MAX_BATCH_SIZE], strict=True)
            del pending[:MAX_BATCH_SIZE]
            try:
                results = await asyncio.to_thread(self._rank_batch, key, list(users))
                for future, result in zip(futures, results, strict=True):
                    if not future.cancelled():
                        future.set_result(result)
            except Exception as error:
                for future in futures:
                    if not future.done():
                        future.set_exception(error)
        del self._pending[key]

    def _rank_batch(self, key: _BatchKey, users: list[str]) -> list[Response]:
        scorer = self._provider.current.model.create_scorer()
        (results,) = generate_recommendations(scorer, Query(users=users, **key._asdict()))
        records = results.to_records()
        return [encode_response({"items": records[rows]}) for rows in results.list_user_slices()]


async def _wait_for_arrivals(pending: Sized) -> None:
    """Yield to the event loop while requests keep arriving, because a batch has a fixed cost."""
    previous_count = 0
    while previous_count < len(pending) < MAX_BATCH_SIZE:
        previous_count = len(pending)
        for _ in range(ARRIVAL_ITERATIONS):
            await asyncio.sleep(0)


def _parse_batchable_request(scope: Scope) -> UserRequest | None:
    if scope.get("path") != "/recommend" or scope.get("method") != "GET":
        return None
    parameters = dict(QueryParams(scope["query_string"]))
    if not parameters.keys() <= {"user", *_BatchKey._fields}:
        return None
    try:
        return UserRequest.model_validate(parameters)
    except ValidationError:
        return None
