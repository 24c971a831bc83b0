"""What counting for `report` costs a message in `train`: the same backlog, with and without `events.list`.

python -m benchmarks.rows

One shop sends no list id. In the other, every click names a row. In both, one message in 25 is an order.
"""

import zlib
from functools import partial

import numpy as np

from benchmarks.common import Comparison, print_comparisons
from benchmarks.duplicates import fill, microseconds, segment
from benchmarks.ingest import PARTITIONS
from benchmarks.stack import real_broker
from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.settings import Settings

EVENTS = 300_000
SHOPS = {"with no list id": (False, 1.1), "where every click names a row": (True, 2.5)}


def message_of(has_rows: bool, user: str, item: str, message_id: str) -> dict:
    message = segment(user, item, message_id)
    draw = zlib.crc32(message_id.encode())
    if draw % 25 == 0:
        properties = {"order_id": message_id, "total": 20, "products": [{"product_id": item, "price": 20}]}
        return message | {"event": "Order Completed", "properties": properties}
    if has_rows:
        message["properties"]["list_id"] = f"row-{draw % 8}"
    return message


def compare(count: int = EVENTS, runs: int = 3) -> list[Comparison]:
    comparisons = []
    with real_broker() as broker, EmbeddedRedis() as redis:
        for name, (has_rows, target) in SHOPS.items():
            topic = f"rows-{has_rows}"
            servers = {"kafka.brokers": broker.brokers, "kafka.topic": topic, "redis.url": redis.url}
            settings = Settings().replace(servers | {"events.preset": "segment"})
            broker.create_topic(topic, PARTITIONS)
            fill(settings, count, partial(message_of, has_rows))
            both = settings, settings.replace({"events.list": []})
            ours, theirs = np.median([microseconds(both, count) for _ in range(runs)], axis=0).tolist()
            what = f"CPU microseconds for a message in `train`, {name}"
            comparisons.append(Comparison(what, "The same with no `events.list`", ours, theirs, target, True))
    return comparisons


if __name__ == "__main__":
    print_comparisons(compare())
