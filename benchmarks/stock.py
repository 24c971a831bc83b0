"""How soon a sold-out item leaves 200,000 users' lists while stock changes all the time, and what that costs a click.

Redis's append-only file records every write, and is read afterwards, so watching costs the run almost nothing.
"""

import json
import threading
import time
from collections import Counter, deque
from pathlib import Path

import hiredis
import msgspec
import numpy as np
from confluent_kafka import Producer

from benchmarks.common import Comparison, print_comparisons, print_table, real_log
from benchmarks.stack import deployed, real_broker, started
from benchmarks.traffic import PARTITIONS, Traffic, clicks, first_events
from bpr_stream.store.lists import PublishedList
from tests.support.processes import Deployment

USERS, RATE, CHANGES_PER_SECOND, TOP_SHARE = 200_000, 500, 20, 0.2
CALM_SECONDS, BUSY_SECONDS, SOLD_OUT_SECONDS = 15, 35, 15
RULES = {"lists.where.in_stock": True}


def events_until(users: int) -> int:
    seen = set()
    return next(count for count, user in enumerate(real_log("globo").users, 1) if seen.add(user) or len(seen) == users)


def user_lists(deployment: Deployment) -> dict[bytes, list[str]]:
    keys, lists = deployment.redis.keys("bpr:user:*"), {}
    for start in range(0, len(keys), 5000):
        some = keys[start : start + 5000]
        lists |= {key: json.loads(value)["items"] for key, value in zip(some, deployment.redis.mget(some), strict=True)}
    return lists


class Warehouse:
    """Sells items out and, a while later, restocks them. `sold_out` has each item with the time that it went."""

    def __init__(self, deployment: Deployment) -> None:
        self._producer, self._topic = (
            Producer({"bootstrap.servers": deployment.brokers}),
            f"{deployment.topic}.catalogue",
        )
        self.sold_out: list[tuple[str, float]] = []

    def send(self, items: list[str], in_stock: bool) -> None:
        for item in items:
            self._producer.produce(self._topic, json.dumps({"item": item, "in_stock": in_stock}), item)
        self._producer.flush()

    def run(self, top: list[str], others: list[str], stop: threading.Event) -> None:
        random, waiting, start = np.random.default_rng(0), deque(), time.time()
        for turn in range(10**9):
            if stop.wait(max(0, start + turn / CHANGES_PER_SECOND - time.time())):
                return
            if turn % 2 and waiting and waiting[0][1] < time.time() - SOLD_OUT_SECONDS:
                self.send([waiting.popleft()[0]], True)
            elif turn % 2 == 0:
                out = {item for item, _ in waiting}
                item = random.choice(
                    [each for each in (top if random.random() < TOP_SHARE else others) if each not in out]
                )
                waiting.append((str(item), time.time()))
                self.sold_out.append(waiting[-1])
                self.send([str(item)], False)


def writes(folder: Path):
    """Each write of a user's list: its key, its items and its time. A deletion has no items, and the last time."""
    parser, decode = hiredis.Reader(), msgspec.json.Decoder(PublishedList).decode
    now = 0.0
    for path in sorted(folder.glob("**/*.incr.aof")):
        with path.open("rb") as file:
            while block := file.read(2**20):
                parser.feed(block)
                while command := parser.gets():
                    if command[0].upper() == b"SET" and command[1].startswith(b"bpr:user:"):
                        value = decode(command[2])
                        now = value.updated_at
                        yield command[1], value.items, now
                    elif command[0].upper() in (b"DEL", b"UNLINK"):
                        yield from ((key, [], now) for key in command[1:] if key.startswith(b"bpr:user:"))


def seconds_to_leave(lists: dict, written, sold_out: list[tuple[str, float]]) -> list[tuple[float, float]]:
    """For each sold-out item that was in a list: its share of the lists, and how long it stayed in any."""
    watched, coming, staying, results = {item for item, _ in sold_out}, deque(sold_out), {}, []
    lists = {key: watched.intersection(items) for key, items in lists.items()}
    holders = Counter(item for items in lists.values() for item in items)
    for key, items, now in written:
        while coming and coming[0][1] <= now:
            item, since = coming.popleft()
            if item in staying:
                results.append((staying.pop(item)[0], np.inf))
            if holders[item]:
                staying[item] = holders[item] / len(lists), since
        before, lists[key] = lists.get(key, set()), watched.intersection(items)
        for item in before ^ lists[key]:
            holders[item] += -1 if item in before else 1
            if not holders[item] and item in staying:
                share, since = staying.pop(item)
                results.append((share, now - since))
    return results + [(share, np.inf) for share, _ in staying.values()]


def main() -> None:
    count = events_until(USERS)
    with real_broker() as broker, deployed(broker, PARTITIONS) as (deployment, _):
        with first_events(count) as path:
            deployment.run("backfill", path)
        broker.create_topic(f"{deployment.topic}.catalogue", 1, {"cleanup.policy": "compact"})
        (warehouse := Warehouse(deployment)).send(sorted(set(real_log("globo").items)), True)
        started(deployment, "train", RULES)
        reader, _ = started(deployment, "publish", RULES)
        reader.wait_for(lambda: reader.metric("bpr_lists_published_total") > USERS, pause=1)
        wait_until_calm(reader)
        print("Every list is written.", time.strftime("%X"), flush=True)
        traffic = Traffic(deployment, clicks(count))
        traffic.play(RATE, 5)
        calm = traffic.play(RATE, CALM_SECONDS)

        deployment.redis.config_set("appendfsync", "no", "auto-aof-rewrite-percentage", 0, "appendonly", "yes")
        reader.wait_for(lambda: not deployment.redis.info("persistence")["aof_rewrite_in_progress"])
        lists = user_lists(deployment)
        listed = [item for item, _ in Counter(item for each in lists.values() for item in each).most_common()]
        changing = threading.Thread(target=warehouse.run, args=(listed[:100], listed[100:], stop := threading.Event()))
        print("Stock starts to change.", time.strftime("%X"), flush=True)
        changing.start()
        busy = traffic.play(RATE, BUSY_SECONDS)
        stop.set(), changing.join()
        traffic.play(RATE, SOLD_OUT_SECONDS)
        print(
            "Lists repaired:",
            reader.metric("bpr_lists_repaired_total"),
            "of",
            reader.metric("bpr_lists_published_total"),
        )
        print("Reading what was written.", time.strftime("%X"), flush=True)
        found = seconds_to_leave(lists, writes(Path(deployment.redis.config_get("dir")["dir"])), warehouse.sold_out)

    shares, seconds = np.array(found).T
    groups = {"In under 1% of lists": shares < 0.01, "In more": shares >= 0.01}
    rows = [
        [
            name,
            f"{group.sum():,}",
            f"{shares[group].max():.1%}",
            *(f"{x:.2f}" for x in np.quantile(seconds[group], [0.5, 0.99, 1], method="higher")),
        ]
        for name, group in groups.items()
    ]
    print_table(["Seconds until a sold-out item is in no list", "Items", "Most lists", "p50", "p99", "Longest"], rows)
    p99 = [1000 * float(np.quantile(delays, 0.99)) for delays in (busy, calm)]
    print_comparisons([Comparison("p99 from click to list while stock changes, in ms", "The calm run", *p99, 2, True)])


def wait_until_calm(reader) -> None:
    """A new reader writes every list anew."""
    for _ in range(60):
        before = reader.metric("bpr_lists_published_total") - reader.metric("bpr_lists_swept_total")
        time.sleep(2)
        if reader.metric("bpr_lists_published_total") - reader.metric("bpr_lists_swept_total") < before + 100:
            return
    raise TimeoutError(reader.metrics())


if __name__ == "__main__":
    main()
