"""Parsing of requests, and error responses: JSON with the cause under `detail`."""

import json
from functools import cache
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException

from tastemap.errors import TastemapError
from tastemap.serving.access import BODY_TOO_LARGE, create_error_response
from tastemap.warehouse.events.database import StoreError


def parse_query[Query: BaseModel](schema: type[Query], request: Request) -> Query:
    """Validate the query string. FastAPI's own parser takes twice as long as a stored list."""
    values: dict[str, Any] = {}
    for name, value in request.query_params.multi_items():
        if name in _get_list_fields(schema):
            values.setdefault(name, []).append(value)
        else:
            _set_once(values, name, value)
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        errors = [detail | {"loc": ("query", *detail["loc"])} for detail in error.errors()]
        raise RequestValidationError(errors) from None


def describe_query(schema: type[BaseModel]) -> dict[str, Any]:
    """Return the OpenAPI parameters of a route that calls `parse_query`."""
    json_schema = schema.model_json_schema()
    return {
        "parameters": [
            {
                "name": name,
                "in": "query",
                "required": name in json_schema.get("required", ()),
                "description": field["description"],
                "schema": field,
            }
            for name, field in json_schema["properties"].items()
        ]
    }


def reject_repeated_keys(body: bytes) -> None:
    """Raise if a JSON object gives one key two values, of which a parser would keep the last."""

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, value in pairs:
            _set_once(values, name, value)
        return values

    json.loads(body, object_pairs_hook=build_object)


def _set_once(values: dict[str, Any], name: str, value: Any) -> None:
    if name in values and values[name] != value:
        raise TastemapError(f"{name[:99]!r} takes one value, but was given more than once.")
    values[name] = value


@cache
def _get_list_fields(schema: type[BaseModel]) -> set[str]:
    return {
        name
        for name, field in schema.model_json_schema()["properties"].items()
        if any(variant["type"] == "array" for variant in field.get("anyOf", [field]))
    }


async def _handle_http_error(request: Request, error: HTTPException) -> JSONResponse:
    detail = BODY_TOO_LARGE if error.status_code == 413 else error.detail
    return create_error_response(error.status_code, detail, error.headers)


async def _handle_validation_error(request: Request, error: RequestValidationError) -> JSONResponse:
    # A union reports one error for each member. The deepest belongs to the intended member.
    cause = max(
        error.errors(), key=lambda detail: (len(detail["loc"]), "_type" not in detail["type"])
    )
    if cause["type"] == "json_invalid":
        return create_error_response(400, f"The body is not JSON: {cause['ctx']['error']}.")
    if len(cause["loc"]) == 1:
        detail = "Send a JSON object, with the header `Content-Type: application/json`."
        return create_error_response(415 if isinstance(error.body, bytes) else 422, detail)
    name = str(cause["loc"][1])[:99]
    match cause["loc"][2:]:
        case (int(index), *fields):
            name = ".".join([f"{name}[{index}]", *(str(field)[:99] for field in fields[:1])])
    message = "there is no such argument" if cause["type"] == "extra_forbidden" else cause["msg"]
    return create_error_response(422, f"{name!r}: {message.removeprefix('Value error, ')}.")


async def _handle_input_error(request: Request, error: TastemapError) -> JSONResponse:
    return create_error_response(503 if isinstance(error, StoreError) else 422, str(error))


async def _handle_server_error(request: Request, error: Exception) -> JSONResponse:
    return create_error_response(500, "The server failed. Its log has the cause.")


EXCEPTION_HANDLERS: dict[Any, Any] = {
    HTTPException: _handle_http_error,
    RequestValidationError: _handle_validation_error,
    TastemapError: _handle_input_error,
    Exception: _handle_server_error,
}
