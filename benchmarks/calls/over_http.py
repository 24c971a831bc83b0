"""Times each route of `serve` and each page of the console, as one client waits for them."""

import http.client
import itertools
import json
from contextlib import closing
from functools import partial
from urllib.parse import urlencode

from benchmarks.calls.in_python import ROWS
from benchmarks.calls.shop import Shop, Timings, median_seconds, seconds_of
from tests.support.processes import Deployment

_LOADING_SECONDS = 600


def address_of(process, pattern: str) -> str:
    process.wait_for(process.is_ready, _LOADING_SECONDS)
    return process.wait_for_log(rf"{pattern} http://(\S+)\.")[1]


def ask(connection: http.client.HTTPConnection, method: str, path: str, body: str | None = None) -> None:
    connection.request(method, path, body, {"Origin": f"http://{connection.host}:{connection.port}"})
    answer = connection.getresponse()
    text = answer.read()
    assert answer.status in (200, 303), (path, answer.status, text[:5000])


def of_serve(shop: Shop, deployment: Deployment) -> Timings:
    thousand = [f"i{i}" for i in range(0, shop.size, shop.size // 1000)]
    bodies = {
        ("recommend", ""): lambda: {"user": shop.user()},
        ("recommend", ", `among` 1,000"): lambda: {"user": shop.user(), "among": thousand},
        ("similar", ""): lambda: {"item": shop.item()},
        ("together", ""): lambda: {"items": shop.items(3)},
        ("page", " of three rows"): lambda: {"user": shop.user(), "item": shop.item(), "rows": ROWS},
    }
    server = deployment.start("serve", "--port", 0)
    with closing(http.client.HTTPConnection(address_of(server, "queries at"))) as connection:

        def post(route, body) -> None:
            ask(connection, "POST", f"/v1/{route}", json.dumps(body()))

        for (route, variant), body in bodies.items():
            yield f"`/v1/{route}`{variant}", median_seconds(partial(post, route, body))
    server.stop()


def of_console(shop: Shop, deployment: Deployment) -> Timings:
    """A page's time is its slowest of five, the first included, as a merchandiser may open it only once."""
    brands = (f"b{number}" for number in itertools.count())

    def campaign() -> dict:
        where = {"where_field": "brand", "where_test": "any", "where_value": next(brands)}
        return {"name": "week", "boost": 3, "seen": "", "for": ["user", "trending", "similar"], **where}

    pages = {
        "Overview": ("/", dict),
        "Products": ("/products", dict),
        "Search, two words": ("/products", lambda: {"q": "steel mug"}),
        "Search, an id": ("/products", lambda: {"q": shop.item()}),
        "A product": ("/products/one", lambda: {"id": shop.item()}),
        "Hidden products": ("/products/hidden", dict),
        "Shoppers": ("/shoppers", dict),
        "A random shopper": ("/shoppers/random", dict),
        "A shopper": ("/shoppers/one", lambda: {"id": shop.user()}),
        "The test shopper": ("/shoppers/test", lambda: {"click": shop.items(3), "q": "lamp"}),
        "Campaigns": ("/campaigns", dict),
        "A campaign's form": ("/campaigns/edit", campaign),
        "A campaign's preview": ("/campaigns/preview", campaign),
        "Results": ("/results", dict),
        "Experiments": ("/results/experiments", dict),
    }
    console = deployment.start("console", "--port", 0)
    with closing(http.client.HTTPConnection(address_of(console, "console is at"))) as connection:
        for name, (path, fields) in pages.items():
            addresses = (f"{path}?{urlencode(fields(), doseq=True)}" for _ in range(5))
            yield name, max(seconds_of(partial(ask, connection, "GET", each)) for each in addresses)
        item = {"id": shop.item()}
        forms = {
            "Hide a product": ("/products/hide", item),
            "Show it again": ("/products/show", item),
            "Apply a campaign": ("/campaigns/apply", campaign()),
        }
        for name, (path, fields) in forms.items():
            yield name, seconds_of(partial(ask, connection, "POST", path, urlencode(fields, doseq=True)))
    console.stop()
