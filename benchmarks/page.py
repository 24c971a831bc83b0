"""A page of three rows over HTTP, beside the same three rows as queries of their own.

python -m benchmarks.page [ITEMS] [PAGES]

It measures the CPU time of the server, and the wait of a client that asks one thing at a time. The three
queries are the plain ones, which may repeat items. The server runs in this process, on a real Redis.
"""

import http.client
import json
import statistics
import sys
import time
from contextlib import closing

import numpy as np

from benchmarks.common import Comparison, print_comparisons, print_table
from benchmarks.synthetic import taste_shop
from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.records import Events
from tests.support.server import serving
from tests.support.stored import Stored

ITEMS = 20_000
PAGES = 500
EVENTS_PER_ITEM = 10
RUNS = 5
N = 6


def learn(stored: Stored, items: int) -> list[tuple[str, str]]:
    """Returns the user and the item of each event. A user's events in a run of 1,000 are a basket."""
    log = taste_shop(items, EVENTS_PER_ITEM * items)
    pairs = [(log.user_ids[u], log.item_ids[i]) for u, i in zip(log.users.tolist(), log.items.tolist(), strict=True)]
    ones = np.ones(len(pairs), np.int64)
    baskets = 1 + np.arange(len(pairs)) // 1000
    events = Events(*zip(*pairs, strict=True), ones.astype(np.float32), ones == 0, 0 * ones, baskets=baskets)
    for batch in stored.state.model.admit(events, int(time.time())):
        stored.state.learn(batch)
    stored.commit()
    return pairs


def as_page(user: str, item: str) -> list[tuple[str, dict]]:
    rows = [{"kind": kind, "n": N} for kind in ("together", "similar", "user")]
    return [("/v1/page", {"user": user, "item": item, "rows": rows})]


def as_queries(user: str, item: str) -> list[tuple[str, dict]]:
    return [
        ("/v1/together", {"items": [item], "n": N}),
        ("/v1/similar", {"item": item, "n": N}),
        ("/v1/recommend", {"user": user, "n": N}),
    ]


def others_cpu_seconds() -> float:
    """The client is this thread, and the server has the others."""
    return time.process_time() - time.thread_time()


def measure(address: str, requests: list[tuple[str, dict]]) -> tuple[float, float]:
    """The server's CPU seconds, and the client's wait."""
    encoded = [(route, json.dumps(body).encode()) for route, body in requests]
    with closing(http.client.HTTPConnection(address)) as connection:
        spent = others_cpu_seconds()
        start = time.perf_counter()
        for route, body in encoded:
            connection.request("POST", route, body)
            answer = connection.getresponse()
            text = answer.read()
            assert answer.status == 200, text
        return others_cpu_seconds() - spent, time.perf_counter() - start


def main(items: int = ITEMS, pages: int = PAGES) -> None:
    with EmbeddedRedis() as redis:
        stored = Stored(redis.url, {"lists": {"together": True}})
        visits = learn(stored, items)[-pages:]
        ways = [[request for visit in visits for request in way(*visit)] for way in (as_page, as_queries)]
        with serving(stored.settings, redis.url) as server:
            runs = [[measure(server.address, requests) for requests in ways] for _ in range(1 + RUNS)][1:]
    page, queries = ([statistics.median(run[way][k] for run in runs) / pages for k in range(2)] for way in range(2))
    rows = [
        [name, *(f"{1e6 * each:,.0f}" for each in own)] for name, own in (("A page", page), ("Three queries", queries))
    ]
    print_table(["", "The server's CPU, µs", "The client's wait, µs"], rows)
    print_comparisons([Comparison("Pages per CPU second", "Their three queries", 1 / page[0], 1 / queries[0], 1)])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
