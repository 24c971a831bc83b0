"""Reads a request's body within its limits, and times requests. The server and the console share both."""

import asyncio
import time
from collections.abc import Awaitable, Collection

from fastapi import HTTPException, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bpr_stream.services.metrics import RequestMetrics
from bpr_stream.services.server.bodies import BODY_SECONDS, MAX_BODY_BYTES


async def body_of(request: Request) -> bytearray:
    """A chunked body states no length, so it is counted as it comes."""
    body = bytearray()
    deadline = asyncio.get_running_loop().time() + BODY_SECONDS
    while True:
        try:
            async with asyncio.timeout_at(deadline):
                message = await request.receive()  # if the client has gone, what it sent fails to decode
        except TimeoutError:
            detail = f"The body was not whole after {BODY_SECONDS} seconds. Check its Content-Length."
            raise HTTPException(408, detail, {"Connection": "close"}) from None
        body += message.get("body", b"")
        if not message.get("more_body") and len(body) <= MAX_BODY_BYTES:
            return body
        if max(len(body), int(request.headers.get("content-length", 0))) > MAX_BODY_BYTES:
            raise HTTPException(413, f"The body is over {MAX_BODY_BYTES:,} bytes, which is the limit. Send less.")


def measured(app: ASGIApp, paths: Collection[str], metrics: RequestMetrics) -> ASGIApp:
    """Only these paths become labels."""
    for path in paths:
        for status in 200, 500, 503:  # a series that appears at 1 has no rate
            metrics.seconds(path, status)

    async def timed(scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        def send_and_note(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                metrics.seconds(scope["path"], message["status"]).observe(time.perf_counter() - start)
            return send(message)

        await app(scope, receive, send_and_note if scope["path"] in paths else send)

    return timed
