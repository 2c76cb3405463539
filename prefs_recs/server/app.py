"""The FastAPI application: routes, error responses and request body limits."""

import asyncio
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Request, Response, Security
from fastapi import Query as QueryString
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi.security import HTTPBearer

from prefs_recs.inference.item_lists import find_popular
from prefs_recs.inference.predictions import score_pairs
from prefs_recs.inference.recommend import generate_recommendations
from prefs_recs.inference.similarity import find_similar
from prefs_recs.inference.together import find_together
from prefs_recs.models.base import Recommender
from prefs_recs.runtime.arrays import make_slices
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.version import VERSION
from prefs_recs.server import schema
from prefs_recs.server.authentication import ApiKeyMiddleware, is_authenticated
from prefs_recs.server.batching import BatchingMiddleware
from prefs_recs.server.metrics import MetricsMiddleware, create_metrics_response
from prefs_recs.server.model_reloader import ModelProvider
from prefs_recs.server.queries import build_query, split_item_ids
from prefs_recs.server.responses import (
    convert_error_to_response,
    create_error_response,
    create_response,
)

MAX_BODY_BYTES = 1_000_000
BODY_READ_TIMEOUT_SECONDS = 30
MAX_REPORTED_ERRORS = 5

# Declaring this parameter makes a route reject every query parameter.
EmptyQueryString = Annotated[schema.StrictRequest, QueryString()]


def create_app(source: Recommender | ModelProvider, api_key: str | None = None) -> FastAPI:
    """Create the application for a fitted model, or for a provider whose model can change.

    The middleware applies `api_key`, the metrics and the body limits to every route.
    """
    provider = source if isinstance(source, ModelProvider) else ModelProvider(source)
    # This dependency only declares the key in the OpenAPI schema.
    dependencies = [Security(HTTPBearer(auto_error=False))] if api_key else []
    app = FastAPI(title="prefs", version=VERSION, dependencies=dependencies)
    # A request passes through the middleware in reverse order.
    app.add_middleware(_BodyLimitMiddleware)
    app.add_middleware(BatchingMiddleware, provider)
    if api_key:
        app.add_middleware(ApiKeyMiddleware, api_key)
    app.add_middleware(MetricsMiddleware, app.routes)
    responses: dict[int | str, dict[str, Any]] = {200: {"model": schema.RankedItemsResponse}}

    def compute_recommendations(request: schema.RecommendRequest) -> Response:
        scorer = provider.current.model.create_scorer()
        query = build_query(request, scorer.data)
        if query.users is None and query.profile is None:
            return create_response(find_popular(scorer, query))
        return create_response(next(generate_recommendations(scorer, query)))

    # A route's `name` determines its OpenAPI operationId, which generated clients depend on.
    @app.get("/health", name="health")
    async def get_health(request: Request, _: EmptyQueryString) -> dict[str, Any]:
        """Describe the loaded model, and report the error if the latest reload failed.

        Without the server's API key, the response has only `status`.
        """
        if not is_authenticated(request.scope):
            return {"status": "ok"}
        model, file_metadata = provider.current
        health = {
            "status": "ok",
            "model": model.spec,
            "users": model.data.n_users,
            "items": model.data.n_items,
            **file_metadata,
        }
        if reload_error := provider.reload_error:
            health["reload_error"] = reload_error
        return health

    @app.get("/metrics", name="metrics", response_class=PlainTextResponse)
    def get_metrics() -> Response:
        """Return the totals of all workers, for Prometheus."""
        return create_metrics_response()

    @app.get("/recommend", name="recommend", responses=responses)
    def recommend_for_user(
        request: Annotated[schema.UserRequest, QueryString()],
    ) -> Response:
        """Recommend items for a user. An unknown user gets popular items, with `fallback` set.

        With neither `user` nor `liked`, return the popular items for an anonymous visitor.
        """
        return compute_recommendations(request)

    @app.post("/recommend", name="recommend_for", responses=responses)
    def recommend_for_profile(request: schema.ProfileRequest, _: EmptyQueryString) -> Response:
        """Recommend items for a new user's profile, or for a known user's current basket.

        If neither the user nor any item of the profile is known, the response has popular items.
        """
        return compute_recommendations(request)

    @app.post("/score", name="score_pairs", responses={200: {"model": schema.ScoredPairsResponse}})
    def compute_pair_scores(request: schema.ScoreRequest, _: EmptyQueryString) -> Response:
        """Return the score that /recommend gives each pair, in the order of `pairs`."""
        return create_response(score_pairs(provider.current.model.create_scorer(), request.pairs))

    @app.get("/similar", name="similar_items", responses=responses)
    def get_similar_items(
        request: Annotated[schema.SimilarItemsRequest, QueryString()],
    ) -> Response:
        """Return the nearest neighbours of one item, or of all items, by cosine similarity."""
        scorer = provider.current.model.create_scorer()
        query = build_query(request, scorer.data)
        if request.item is not None:
            return create_response(next(find_similar(scorer, "item", request.item, query)))
        pages = make_slices(len(scorer.items), schema.MAX_ROWS_PER_PAGE // request.n)
        if request.page > len(pages):
            raise HTTPException(HTTPStatus.NOT_FOUND, f"The last page is {len(pages)}.")
        page_items = scorer.items[pages[request.page - 1]]
        results = next(find_similar(scorer, "item", page_items, query))
        return create_response(results, pages=len(pages))

    @app.get("/together", name="recommend_together", responses=responses)
    def get_together(request: Annotated[schema.TogetherRequest, QueryString()]) -> Response:
        """Return the items that are most likely to be in the same order as an item or a basket."""
        scorer = provider.current.model.create_scorer()
        items = split_item_ids(request.item, scorer.data)
        return create_response(find_together(scorer, items, build_query(request, scorer.data)))

    @app.exception_handler(PrefsError)
    async def handle_prefs_error(_: Request, error: PrefsError) -> Response:
        return convert_error_to_response(error)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(_: Request, error: RequestValidationError) -> Response:
        # FastAPI's default handler echoes the input, and so fails to serialize a NaN.
        messages = [
            f"{'.'.join(map(str, details['loc']))}: {details['msg']}"
            for details in error.errors()[:MAX_REPORTED_ERRORS]
        ]
        return create_error_response(HTTPStatus.UNPROCESSABLE_ENTITY, "; ".join(messages))

    return app


class _BodyLimitMiddleware:
    """ASGI middleware that rejects a request body that is too large or that stalls.

    It counts the bytes as they arrive, so the limit also applies without a Content-Length header.
    """

    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":  # The lifespan scope waits in `receive` until shutdown.
            return await self._app(scope, receive, send)
        received_bytes = 0

        async def receive_within_limits() -> Any:
            nonlocal received_bytes
            try:
                async with asyncio.timeout(BODY_READ_TIMEOUT_SECONDS):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(
                    HTTPStatus.REQUEST_TIMEOUT,
                    f"The body stalled for {BODY_READ_TIMEOUT_SECONDS} seconds.",
                ) from None
            received_bytes += len(message.get("body", b""))
            if received_bytes > MAX_BODY_BYTES:
                raise HTTPException(
                    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                    f"The body is larger than {MAX_BODY_BYTES:,} bytes.",
                )
            return message

        await self._app(scope, receive_within_limits, send)
