"""Runs every group of calls on each shop, and prints one table for each group."""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.calls import commands, in_python, over_http
from benchmarks.calls.shop import Shop, Timings
from benchmarks.common import print_table
from benchmarks.stack import deployed, real_broker

SIZES = (1000, 1_000_000)
SECONDS = "Command, in seconds"


def groups(shop: Shop, broker) -> Iterator[tuple[str, Timings]]:
    with deployed(broker) as (deployment, redis_url):
        for topic in "control", "catalogue":
            broker.create_topic(f"{deployment.topic}.{topic}", 1, {"cleanup.policy": "compact"})
        yield SECONDS, commands.before_services(shop, deployment)
        yield "Python, in ms", in_python.timings(shop, shop.folder / "backup.bpr", redis_url)
        yield SECONDS, commands.start_services(deployment)
        yield SECONDS, commands.beside_services(shop, deployment)
        yield "`serve`, in ms", over_http.of_serve(shop, deployment)
        yield "The console, in ms", over_http.of_console(shop, deployment)
        yield SECONDS, commands.changes(shop, deployment)


def two_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:#.2g}"


def main(sizes) -> None:
    tables = defaultdict(lambda: defaultdict(list))
    with real_broker() as broker:
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                for group, timings in groups(Shop(size, Path(folder)), broker):
                    for name, seconds in timings:
                        print(f"{size:,}: {name} {seconds:.5f} s", file=sys.stderr)
                        tables[group][name].append(two_digits(seconds if group == SECONDS else 1000 * seconds))
    for group, rows in tables.items():
        print_table([group, *(f"{size:,}" for size in sizes)], [[name, *cells] for name, cells in rows.items()])


if __name__ == "__main__":
    main([*map(int, sys.argv[1:])] or SIZES)
