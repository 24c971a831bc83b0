"""The server's own stack, FastAPI on uvicorn, answering a constant without reading the request's body.

It does so on a usual route, and on a plain one, which skips FastAPI's injection of arguments as the server's do.
"""

from threading import Event

import msgspec
from fastapi import FastAPI, Request, Response

from bpr_stream.services.server.http import HttpWorker, listen
from bpr_stream.store.lists import PublishedList

ANSWER = msgspec.json.encode(PublishedList(["12345"] * 20, [1.2345] * 20, "personal", "default", 1_800_000_000.123))
ROUTES = {"A constant": "/usual", "A constant, on a plain route": "/plain"}


async def constant(request: Request) -> Response:
    return Response(ANSWER, media_type="application/json")


if __name__ == "__main__":
    app = FastAPI(openapi_url=None)
    app.add_route("/plain", constant, ["POST"])
    app.post("/usual")(constant)
    worker = HttpWorker(app, listen("127.0.0.1", 0))
    print(worker.url, flush=True)
    worker.run(Event())
