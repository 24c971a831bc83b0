"""Routes the console's requests to its screens, behind the guard."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.resources import files

from fastapi import HTTPException, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse
from prometheus_client import CollectorRegistry
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from bpr_stream.commands.console import guard
from bpr_stream.commands.console.pages import NOTICES, Fields, Page, Redirect, link, message, render
from bpr_stream.commands.console.screens import campaign_editor, campaigns, overview, products, results, shoppers
from bpr_stream.commands.console.shop import Shop, StartingError
from bpr_stream.commands.console.upkeep import Preparing, Sampling
from bpr_stream.errors import BprError, ServerError, StoredModelError
from bpr_stream.services.listening import open_port
from bpr_stream.services.metrics import ConsoleMetrics
from bpr_stream.services.server.copies import Copies, NoModelError
from bpr_stream.services.server.http import HttpWorker
from bpr_stream.services.server.requests import body_of, measured
from bpr_stream.services.service import Worker
from bpr_stream.store.config.given import Given
from bpr_stream.store.connection import REDIS_ERRORS, Client
from bpr_stream.text.pages import stylesheet

log = logging.getLogger(__name__)

Handler = Callable[[Shop, Fields], Page | Redirect]

# No GET changes anything.
ROUTES: dict[str, dict[str, Handler]] = {
    "GET": {
        "/": overview.show,
        "/products": products.search,
        "/products/hidden": products.hidden,
        "/products/one": products.show,
        "/shoppers": shoppers.find,
        "/shoppers/random": shoppers.pick,
        "/shoppers/one": shoppers.show,
        "/shoppers/test": shoppers.test,
        "/campaigns": campaigns.show,
        "/campaigns/edit": campaign_editor.edit,
        "/campaigns/preview": campaign_editor.preview,
        "/results": results.rows,
        "/results/experiments": results.experiments,
        "/results/experiment": results.experiment,
    },
    "POST": {
        "/products/hide": products.hide,
        "/products/show": products.unhide,
        "/shoppers/erase": shoppers.erase,
        "/campaigns/apply": campaign_editor.apply,
        "/campaigns/end": campaigns.end,
        "/campaigns/delete": campaigns.delete,
        "/campaigns/undo": campaigns.undo,
        "/results/start": results.start,
        "/results/stop": results.stop,
    },
}

_STATIC_TYPES = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
_OWN_ADDRESS = re.compile(r"/(?![/\\])[!-~]*")


class Console:
    """The console as an ASGI application. A handler runs in a thread, as it may wait for Redis or Kafka."""

    def __init__(self, shop: Shop) -> None:
        self._shop = shop
        self._settings = shop.given.settings.console
        self._logins = guard.Logins(self._settings.token.get_secret_value())
        folder = files(__package__).joinpath("static")
        self._static = {
            f"/static/{name}": (folder.joinpath(name).read_text("utf-8"), kind) for name, kind in _STATIC_TYPES.items()
        }
        self._static["/static/base.css"] = stylesheet(), "text/css"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._answer(Request(scope, receive))
        except HTTPException as error:  # the body has passed a limit
            response = PlainTextResponse(error.detail, error.status_code, error.headers)
        response.headers.update(guard.HEADERS)
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        path = request.scope["path"]
        refusal = guard.refusal(request, self._settings)
        if refusal:
            return PlainTextResponse(f"{refusal}\n", 403)
        if path in self._static:
            return Response(self._static[path][0], media_type=self._static[path][1])
        if path == "/healthz":
            return PlainTextResponse("ok\n")
        query = request.scope["query_string"]
        is_post = request.method == "POST"
        fields = Fields(query + b"&" + await body_of(request) if is_post else query)
        if path == "/login" and self._logins.is_needed:
            return self._log_in(request, fields)
        if not self._logins.admits(request):
            return RedirectResponse(link("/login", next=None if is_post else f"{path}?{Fields(query)}"), 303)
        if path == "/logout" and is_post:
            response = RedirectResponse("/", 303)
            self._logins.end(response)
            return response
        return await run_in_threadpool(lambda: self._response(self._handle(request.method, path, fields), path, fields))

    def _log_in(self, request: Request, fields: Fields) -> Response:
        following = fields.get("next", "")
        following = following.removesuffix("?") if _OWN_ADDRESS.fullmatch(following) else "/"
        if request.method != "POST":
            status, error = 200, None
        elif self._logins.is_paused:
            status, error = 429, "There were too many wrong tokens. Wait ten seconds, and try again."
        elif not self._logins.is_right(fields.get("token", "")):
            status, error = 401, "That is not the token. Ask whoever runs the console for the value of console.token."
        else:
            response = RedirectResponse(following, 303)
            self._logins.begin(request, response)
            return response
        return HTMLResponse(render(Page("login", {"error": error, "following": following})), status)

    def _handle(self, method: str, path: str, fields: Fields) -> Page | Redirect:
        handler = ROUTES.get(method, {}).get(path)
        if not handler:
            return message("There is no such page", "Choose a screen from the menu.", 404)
        if method == "POST" and self._settings.read_only:
            return message("Nothing was changed", "This console only shows, as console.read_only is set.", 403)
        try:
            return handler(self._shop, fields)
        except NoModelError:
            text = "The console waits for a model, or is loading it. If no trainer runs yet, start `bpr-stream run`."
            return message("There is no model yet", text, 503, is_waiting=method == "GET")
        except StartingError as error:
            return message("The console is getting ready", str(error), 503, is_waiting=method == "GET")
        except BprError as error:
            return message("That did not work", str(error), 503 if _is_outage(error) else 422)
        except REDIS_ERRORS as error:
            text = f"Redis failed: {error} Check that it runs. This page tries again by itself."
            return message("Redis does not answer", text, 503, is_waiting=method == "GET")
        except Exception:
            log.exception("The console failed at %s.", path)
            return message("The console has failed", "This is a fault in bpr-stream. The console's log has it.", 500)

    def _response(self, result: Page | Redirect, path: str, fields: Fields) -> Response:
        if isinstance(result, Redirect):
            return RedirectResponse(result.to, 303)
        text = render(
            result,
            section="/" + path.removeprefix("/").partition("/")[0],
            notice=NOTICES.get(fields.get("done", "")),
            may_change=not self._settings.read_only,
            has_login=self._logins.is_needed,
        )
        return HTMLResponse(text, result.status)


def _is_outage(error: BprError) -> bool:
    return isinstance(error, ServerError | StoredModelError)


@contextmanager
def open_console(
    given: Given, client: Client, copies: Copies, registry: CollectorRegistry
) -> Iterator[tuple[str, list[Worker]]]:
    settings = given.settings.console
    shop = Shop(given, client, copies)
    app = measured(Console(shop), {*ROUTES["GET"], *ROUTES["POST"]}, ConsoleMetrics(registry))
    with open_port(settings.host, settings.port, "listen", "--port and console.host") as listener:
        http = HttpWorker(app, listener)
        yield http.url, [Sampling(shop), Preparing(shop), http]
