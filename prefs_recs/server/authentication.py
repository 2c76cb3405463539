"""The API key: reading it from the environment, and checking it on each request."""

import hashlib
import hmac
import os
import re
from http import HTTPStatus

from starlette.types import ASGIApp, Receive, Scope, Send

from prefs_recs.runtime.errors import PrefsError
from prefs_recs.server.responses import create_error_response

API_KEY_VARIABLE = "PREFS_API_KEY"
# Health probes and browsers send no key. These responses then have nothing about the model.
PUBLIC_PATHS = frozenset({"/health", "/docs", "/redoc", "/openapi.json"})


def read_api_key() -> str | None:
    """Return the key from the environment, or None if the variable is unset or blank."""
    api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
    if not re.fullmatch(r"[ -~]*", api_key):
        raise PrefsError(
            f"{API_KEY_VARIABLE} is sent in an HTTP header, so it must be printable ASCII. "
            "Generate a key with: openssl rand -hex 32"
        )
    return api_key or None


def is_authenticated(scope: Scope) -> bool:
    """Return whether the request has the API key, or the server requires none."""
    return scope.get("prefs.is_authenticated", True)


class ApiKeyMiddleware:
    """ASGI middleware that rejects a request without `api_key`, except for `PUBLIC_PATHS`."""

    def __init__(self, app: ASGIApp, api_key: str) -> None:
        self._app = app
        self._key_digest = hashlib.sha256(api_key.encode()).digest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            scope["prefs.is_authenticated"] = self._has_valid_key(dict(scope["headers"]))
            if not is_authenticated(scope) and scope["path"] not in PUBLIC_PATHS:
                response = create_error_response(
                    HTTPStatus.UNAUTHORIZED,
                    "The API key is missing or invalid. "
                    "Send the header 'Authorization: Bearer KEY' or 'X-API-Key: KEY'.",
                )
                response.headers["WWW-Authenticate"] = "Bearer"
                return await response(scope, receive, send)
        await self._app(scope, receive, send)

    def _has_valid_key(self, headers: dict[bytes, bytes]) -> bool:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        key = headers.get(b"x-api-key", token.strip() if scheme.lower() == b"bearer" else b"")
        # Digests have equal lengths, so the time does not reveal the length of the key either.
        return hmac.compare_digest(hashlib.sha256(key).digest(), self._key_digest)
