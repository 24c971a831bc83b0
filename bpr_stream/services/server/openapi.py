"""Describes the routes in OpenAPI, from the types that decode their bodies and encode their answers."""

from importlib.metadata import version
from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from bpr_stream.services.server.bodies import BODY_SECONDS, MAX_BODY_BYTES, ROUTES, Refusal

_REFUSALS = {
    400: "The body is not JSON.",
    401: "serve.token is set, and the bearer token is absent or wrong.",
    408: f"The body took over {BODY_SECONDS} seconds to arrive.",
    413: f"The body is over {MAX_BODY_BYTES:,} bytes.",
    422: "A field is unknown, or has a bad value.",
    503: "No model is loaded yet.",
}


def describe(app: FastAPI, open_routes: frozenset[str] | None) -> dict[str, Any]:
    """`open_routes` are those that need no token, or None if none does."""
    document = get_openapi(title="bpr-stream", version=version("bpr-stream"), routes=app.routes)
    types = [Refusal, *ROUTES.values(), *(kind.ANSWER for kind in ROUTES.values())]
    references, schemas = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    contents = {kind: _json(reference) for kind, reference in zip(types, references, strict=True)}
    document["components"] = {"schemas": schemas}
    refusals = {str(status): {"description": text} | contents[Refusal] for status, text in _REFUSALS.items()}
    for path, kind in ROUTES.items():
        responses = {"200": {"description": kind.ANSWER.__doc__} | contents[kind.ANSWER]} | refusals
        names = {"operationId": kind.__name__.lower(), "summary": kind.__doc__}
        operation = names | {"requestBody": {"required": True} | contents[kind], "responses": responses}
        document["paths"][path] = {"post": operation}
    if open_routes is not None:
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        for path in document["paths"].keys() - open_routes:
            for operation in document["paths"][path].values():
                operation["security"] = [{"token": []}]
    return document


def _json(schema: object) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}
