"""Defines the server's routes."""

import hmac
import time
from collections.abc import Awaitable, Callable

import msgspec
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from bpr_stream.errors import BprError
from bpr_stream.services.metrics import RequestMetrics
from bpr_stream.services.server.answering import Answering
from bpr_stream.services.server.bodies import ROUTES, Body
from bpr_stream.services.server.copies import Copies, NoModelError
from bpr_stream.services.server.openapi import describe
from bpr_stream.services.server.requests import body_of, measured
from bpr_stream.settings import Settings

_OPEN_ROUTES = frozenset({"/healthz", "/readyz"})  # probes carry no token
_encode = msgspec.json.Encoder().encode


def make_app(settings: Settings, copies: Copies, registry: CollectorRegistry) -> ASGIApp:
    # The pages that show OpenAPI in a browser are left out, as they load scripts from another site.
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    token = settings.serve.token.get_secret_value()
    answering = Answering(copies)
    for path, body in ROUTES.items():  # as plain routes, since they use none of FastAPI's costly injection of arguments
        app.add_route(path, _query_route(body, answering), ["POST"])

    @app.get("/healthz", response_class=PlainTextResponse, operation_id="healthz", summary="The process answers.")
    async def healthz() -> str:
        return "ok\n"

    @app.get("/readyz", response_class=PlainTextResponse, operation_id="readyz", summary="200 with a model, else 503.")
    async def readyz() -> Response:
        return PlainTextResponse("ok\n") if copies.shards else PlainTextResponse(f"{NoModelError()}\n", 503)

    @app.get("/metrics", response_class=PlainTextResponse, operation_id="metrics", summary="For Prometheus.")
    async def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/openapi.json", include_in_schema=False)
    async def openapi() -> Response:
        return JSONResponse(document)

    @app.exception_handler(404)
    @app.exception_handler(405)
    async def name_the_routes(_: Request, error: HTTPException) -> Response:
        routes = f"POST {', '.join(ROUTES)}, and GET /openapi.json, /metrics, /healthz and /readyz"
        return JSONResponse({"detail": f"The routes are {routes}."}, error.status_code, error.headers)

    document = describe(app, _OPEN_ROUTES if token else None)
    return measured(_behind_token(app, token) if token else app, ROUTES, RequestMetrics(registry))


def _query_route(body: type[Body], answering: Answering) -> Callable[[Request], Awaitable[Response]]:
    decode = msgspec.json.Decoder(body).decode

    async def route(request: Request) -> Response:
        """Whatever its Content-Type, the body is read as JSON."""
        try:
            asked = decode(await body_of(request))
            answer = await answering.answer(asked, time.time())
        except NoModelError as error:
            raise HTTPException(503, str(error), {"Retry-After": "1"}) from None
        except (msgspec.ValidationError, BprError) as error:
            raise HTTPException(422, f"{error!s:.1000}") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise HTTPException(400, f"The body must be a JSON object in UTF-8, such as {{}}: {error}") from None
        except RecursionError:
            raise HTTPException(422, "The body is nested too deeply.") from None
        return Response(_encode(answer), media_type="application/json")

    return route


def _behind_token(app: ASGIApp, token: str) -> ASGIApp:
    expected = token.encode()
    detail = "Send the header `Authorization: Bearer TOKEN`, with the value of serve.token."

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode(), expected) and scheme.lower() == "bearer"
        if is_right or scope["path"] in _OPEN_ROUTES:
            await app(scope, receive, send)
        else:
            await JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    return guarded
