"""What a quiet site costs Redis, and how much recall its few refreshed lists keep.

Commands are counted by Redis itself, so those inside scripts count too. For recall, the real reader is stepped until it
is idle after each event. It is compared with lists that are ranked afresh, as a full sweep would leave them.
"""

import json
import sys
import time

import numpy as np
from prometheus_client import CollectorRegistry

from benchmarks.common import print_table, real_log
from benchmarks.stack import deployed, real_broker
from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.lists.query import Query
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader
from tests.faults.simulation.parts import Client, Clock
from tests.support.stored import CONSUMED_AT, Stored

USERS, GAP_SECONDS, PACED_EVENTS, IDLE_SECONDS = 5700, 3, 20, 15
SCORED_EVENTS = 2500


def split(name: str) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """A log's events until it has USERS users, and the others."""
    log, seen = real_log(name, 200_000), set()
    pairs = list(zip(log.users, log.items, strict=True))
    start = next(k for k, user in enumerate(log.users) if seen.add(user) or len(seen) == USERS)
    return pairs[:start], pairs[start:]


def commands_per_second(broker) -> list[float]:
    past, later = ([{"user": user, "item": item} for user, item in each] for each in split("movietweetings"))
    with deployed(broker) as (deployment, _):

        def rate(events: list[dict], seconds: float) -> float:
            before, start = deployment.redis.info("stats")["total_commands_processed"], time.monotonic()
            for event in events:
                deployment.produce([event])
                time.sleep(GAP_SECONDS)
            time.sleep(seconds)
            return (deployment.redis.info("stats")["total_commands_processed"] - before) / (time.monotonic() - start)

        deployment.produce(past)
        service = deployment.start("run", settings={"checkpoint.interval_seconds": 10})
        service.wait_for(lambda: service.metric("bpr_reader_events") == len(past))
        rate(later[:6], 0)
        quiet = rate(later[6 : 6 + PACED_EVENTS], 0)
        rate([], 15)  # for the last checkpoint and sweep
        return [quiet, rate([], IDLE_SECONDS)]


def recall(name: str) -> list[str]:
    past, later = split(name)
    with EmbeddedRedis() as server:
        stored, clock, metrics = Stored(server.url), Clock(), ReaderMetrics(CollectorRegistry())
        clock.now, hits = CONSUMED_AT, []
        stored.learn(*map(list, zip(*past, strict=True)))
        stored.commit()
        reader = Reader(stored.settings, Client(stored.client, clock, lambda send: send()), metrics, clock)
        for user, item in later[:SCORED_EVENTS]:
            reader.step()
            while reader._loop._scheduler.idle_seconds() < GAP_SECONDS:
                clock.now += 0.001
                reader.step()
            if served := stored.client.get(stored.keys.user(user)):
                fresh = reader._loop._scheduler._context.lists.answer(Query([user], n=10))[0].items
                hits.append((item in json.loads(served)["items"][:10], item in fresh))
            stored.feed([user], [item])
            clock.now += GAP_SECONDS
    served, fresh = np.mean(hits, axis=0)
    error = 1.96 * np.subtract(*np.array(hits, float).T).std() / len(hits) ** 0.5 / fresh
    return [name, f"{len(hits):,}", f"{fresh:.1%}", f"{served:.1%}", f"{served / fresh:.1%} ± {error:.1%}"]


def main() -> None:
    parts = sys.argv[1:] or ["commands", "recall"]
    if "commands" in parts:
        with real_broker() as broker:
            rates = commands_per_second(broker)
        rows = [[name, f"{rate:,.1f}"] for name, rate in zip(("Quiet", "Idle"), rates, strict=True)]
        print_table(["Site", "Redis commands a second"], rows)
    if "recall" in parts:
        print_table(
            ["Log", "Known users' events", "Fresh", "Served", "Kept"], [*map(recall, ("movietweetings", "globo"))]
        )


if __name__ == "__main__":
    main()
