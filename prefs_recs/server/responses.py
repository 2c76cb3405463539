"""The JSON responses for results and for errors."""

from http import HTTPStatus
from typing import Any

from fastapi import Response
from pydantic_core import to_json

from prefs_recs.inference.explanations import aggregate_neighbour_terms
from prefs_recs.inference.result_batch import ResultBatch
from prefs_recs.inference.similarity import UnknownIdError
from prefs_recs.runtime.errors import PrefsError, escape_control_characters

MAX_ERROR_MESSAGE_LENGTH = 2000


def create_response(results: ResultBatch, **extra_fields: Any) -> Response:
    records = results.to_records()
    if "because" in results.columns:
        for record in records:  # An explanation must not reveal other users.
            record["because"] = aggregate_neighbour_terms(record["because"])
    body = {"items": records, **extra_fields}
    if results.unknown_items is not None:
        body["unknown_items"] = [escape_control_characters(item) for item in results.unknown_items]
    return encode_response(body)


def create_error_response(status: HTTPStatus, message: str) -> Response:
    detail = escape_control_characters(message[:MAX_ERROR_MESSAGE_LENGTH])
    return encode_response({"detail": detail}, status)


def convert_error_to_response(error: PrefsError) -> Response:
    status = HTTPStatus.NOT_FOUND if isinstance(error, UnknownIdError) else HTTPStatus.BAD_REQUEST
    return create_error_response(status, str(error))


def encode_response(body: dict[str, Any], status: HTTPStatus = HTTPStatus.OK) -> Response:
    # Pydantic's encoder is several times faster than `json.dumps`.
    return Response(to_json(body, inf_nan_mode="null"), status.value, media_type="application/json")
