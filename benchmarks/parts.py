"""Lists a second from one reader, from two processes with `--part`, and from two such readers as threads.

Each writes every user's list of a stored model of Globo. Redis shares the cores.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack
from threading import Event, Thread

from prometheus_client import CollectorRegistry

from benchmarks.common import Comparison, medians, print_comparisons, real_log
from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader
from bpr_stream.store.keys import ReaderPart
from tests.support.processes import Process, wait_for
from tests.support.stored import Stored

EVENTS, RUNS = 1_500_000, 3


def lists_per_second(stored: Stored, start: Callable[[ExitStack], None]) -> float:
    """From three tenths of the users to nine, so that every reader has loaded and none has finished."""
    client, users = stored.client, stored.state.model.user_count
    for key in client.scan_iter("bpr:reader:*", 10**5):
        client.delete(key)
    client.config_resetstat()

    def written() -> int:
        return client.info("commandstats").get("cmdstat_set", {}).get("calls", 0)

    def passing(share: float) -> tuple[int, float]:
        return wait_for(lambda: (count := written()) > share * users and count), time.monotonic()

    with ExitStack() as stack:
        start(stack)
        marks = [passing(share) for share in (0.3, 0.9)]
    (first, began), (last, ended) = marks
    return (last - first) / (ended - began)


def main() -> None:
    log = real_log("globo", EVENTS)
    with EmbeddedRedis() as server:
        stored = Stored(server.url)
        stored.learn(log.users, log.items)
        stored.commit()

        def processes(stack: ExitStack, count: int) -> None:
            for number in range(count):
                stack.enter_context(Process("publish", "--redis", server.url, "--part", f"{number}/{count}"))

        def threads(stack: ExitStack) -> None:
            stop = Event()
            for number in range(2):
                metrics = ReaderMetrics(CollectorRegistry())
                reader = Reader(stored.settings, stored.client, metrics, part=ReaderPart(number, 2))
                (thread := Thread(target=reader.run, args=[stop])).start()
                stack.callback(thread.join)
            stack.callback(stop.set)

        starts = lambda stack: processes(stack, 1), lambda stack: processes(stack, 2), threads
        one, two, threaded = medians(*(lambda each=each: lists_per_second(stored, each) for each in starts), runs=RUNS)
    print_comparisons(
        [
            Comparison("Lists a second from two readers", "One reader", two, one, 1.7),
            Comparison("The same as two threads", "One reader", threaded, one, None),
        ]
    )


if __name__ == "__main__":
    main()
