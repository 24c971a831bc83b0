"""The reader's fenced writes of lists on a three-primary cluster, beside the same on one Redis."""

from functools import partial

from benchmarks.common import Comparison, cpu_seconds, medians, print_comparisons
from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.settings import Settings
from bpr_stream.store.connection import connect
from bpr_stream.store.keys import Keys
from bpr_stream.store.lists import ListStore, PublishedList
from tests.support.cluster import Cluster

BATCHES, BATCH_LISTS, SIZE = 100, 256, 20


def compare() -> list[Comparison]:
    keys = Keys(Settings())
    value = PublishedList([f"sku-{number}" for number in range(SIZE)], [2.3125] * SIZE, "personal", "default", 0.0)
    batches = [[(keys.user(f"u{b}-{n}"), value, 2**32) for n in range(BATCH_LISTS)] for b in range(BATCHES)]

    def rate(url: str) -> float:
        with connect(Settings().replace({"redis.url": url})) as client:
            store = ListStore(client, keys)
            store.ownership.claim()
            return BATCHES * BATCH_LISTS / sum(cpu_seconds(partial(store.write, batch)) for batch in batches)

    with Cluster() as cluster, EmbeddedRedis() as server:
        rates = medians(partial(rate, cluster.url), partial(rate, server.url))
    return [Comparison("Lists written per CPU second of the reader, on a cluster", "One Redis", *rates, None)]


if __name__ == "__main__":
    print_comparisons(compare())
