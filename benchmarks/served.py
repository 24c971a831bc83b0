"""Compares the recall of the lists in Redis, from real `train` and `publish` processes, with an in-process model's."""

import argparse
import json
import time
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from benchmarks.common import print_table, real_log
from benchmarks.recall import DEFAULTS, as_log, model_hits, only, percent, trials_of
from bpr_stream.demo.embedded import EmbeddedKafka, EmbeddedRedis
from bpr_stream.evaluate.log import Log
from bpr_stream.kafka.producer import EventProducer
from bpr_stream.records import RawEvents
from tests.support.processes import Deployment

STARTS = {"ml-100k": 50_000, "movietweetings": 100_000, "globo": 1_500_000}
MOST_PACED_EVENTS, WARM_UP_BATCH_EVENTS, MOST_UNPUBLISHED_USERS = 200_000, 20_000, 20
IDLE_EVENTS = 1000


class Site(ExitStack):
    """Both services with default settings, on throw-away servers. One partition keeps the log's order."""

    def __init__(self, log: Log, sweep_cpu_share: float) -> None:
        super().__init__()
        self.log, self.sent, self._sweep = log, 0, {"lists.sweep_cpu_share": sweep_cpu_share}

    def start(self) -> None:
        redis, kafka = self.enter_context(EmbeddedRedis()), self.enter_context(EmbeddedKafka())
        kafka.create_topic(DEFAULTS.kafka.topic, 1)
        self._deployment = self.enter_context(Deployment(kafka.brokers, DEFAULTS.kafka.topic, redis.url))
        checkpoints = {"checkpoint.interval_seconds": DEFAULTS.checkpoint.interval_seconds}
        trainer = self._deployment.start("train", settings=checkpoints)
        trainer.wait_for(trainer.is_ready)
        self._reader = self._deployment.start("publish", settings=self._sweep)
        self._reader.metric("bpr_reader_events")  # waits until it is there
        self._producer = EventProducer(DEFAULTS.replace({"kafka.brokers": kafka.brokers}))

    def send_until(self, stop: int) -> None:
        events, self.sent = self.log.events(self.sent, stop), stop
        self._producer.send(RawEvents(events.users, events.items, [None] * len(events), events.times_us), False)

    def wait_until_published(self) -> float:
        """Returns how many idle users' lists have been refreshed so far."""

        def published() -> dict[str, float] | None:
            metrics = self._reader.metrics()
            is_done = metrics["bpr_reader_events"] >= self.sent and not metrics["bpr_publish_queue_users"]
            return metrics if is_done else None

        self._producer.flush()
        return self._reader.wait_for(published, pause=0.003)["bpr_lists_swept_total"]

    def top_ten(self, user: int) -> list[str]:
        own, trending = self._deployment.redis.mget(f"bpr:user:{self.log.user_ids[user]}", "bpr:trending")
        return json.loads(own or trending)["items"][:10]


class Replay(NamedTuple):
    lists: dict[int, list[str]]  # by the event before which it was read
    events_per_second: float
    sweep_seconds: float


def replay(site: Site, start: int, rate: float, events: int) -> Replay:
    """Learn up to `start` at full speed. Go on at the pace, and read lists once the sweep has been round everyone.

    A user does not act again until their last event is published, which takes a live site some milliseconds. So a
    busy machine slows the replay rather than spoil the lists.
    """
    while site.sent < start:
        site.send_until(min(start, site.sent + WARM_UP_BATCH_EVENTS))
        swept = swept_before = site.wait_until_published()
    log, users = site.log, site.log.users[:start].max() + 1
    moments = set(trials_of(log, len(log), start).moments.tolist())
    lists, unpublished, began = {}, set(), time.monotonic()
    due = began
    for event in range(start, len(log)):
        if (event in moments and log.users[event] in unpublished) or len(unpublished) >= MOST_UNPUBLISHED_USERS:
            swept = site.wait_until_published()
            unpublished.clear()
        due = max(due + 1 / rate, time.monotonic() - MOST_UNPUBLISHED_USERS / rate)
        time.sleep(max(0.0, due - time.monotonic()))
        if event in moments and swept - swept_before >= users:
            lists[event] = site.top_ten(log.users[event])
        site.send_until(event + 1)
        unpublished.add(log.users[event])
        if lists and event >= next(iter(lists)) + events:
            seconds = time.monotonic() - began
            return Replay(lists, (event - start) / seconds, seconds * users / (swept - swept_before))
    raise SystemExit("The log ran out before the measurement ended. Lower --rate or --events.")


def share(hits: np.ndarray, reference: np.ndarray) -> str:
    """With a 95% interval, which takes the events as independent."""
    ratio = hits.sum() / reference.sum()
    error = 1.96 * np.std(hits - ratio * reference) * len(hits) ** 0.5 / reference.sum()
    return f"{ratio:.1%} ± {100 * error:.1f}"


def measure(name: str, rate: float, events: int, sweep_cpu_share: float) -> list[str]:
    start = STARTS[name]
    log = as_log(real_log(name, start + MOST_PACED_EVENTS))
    with Site(log, sweep_cpu_share) as site:
        site.start()
        run = replay(site, start, rate, events)
    trials = trials_of(log, len(log), start)
    trials = only(trials, np.isin(trials.moments[trials.moment_of], list(run.lists)))
    moments, targets = trials.moments[trials.moment_of].tolist(), [log.item_ids[i] for i in log.items[trials.events]]
    is_new = trials.known == 0
    is_active = np.array([log.users[k] in log.users[k - IDLE_EVENTS : k] for k in moments]) & ~is_new
    fresh = model_hits(log, trials)
    hits = np.array([*map(list.__contains__, map(run.lists.get, moments), targets)])
    kept = (share(hits[group], fresh[group]) for group in (slice(None), is_new, is_active, ~is_new & ~is_active))
    return [name, f"{run.events_per_second:.0f}", f"{run.sweep_seconds:.1f}", percent(hits.mean()), *kept]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", choices=STARTS, action="append", help="by default, all")
    parser.add_argument("--rate", type=float, default=100, help="the most events a second")
    parser.add_argument("--events", type=int, default=6000, help="how many to score")
    parser.add_argument("--sweep-cpu-share", type=float, default=DEFAULTS.lists.sweep_cpu_share)
    options = parser.parse_args()
    kept = ["Of that in process", "New users", "Active users", "Idle users"]
    found = [measure(name, options.rate, options.events, options.sweep_cpu_share) for name in options.log or STARTS]
    print_table(["Log", "Events/s", "A sweep, s", "Recall@10", *kept], found)


if __name__ == "__main__":
    main()
