"""Compares the recall of the lists in Redis, from real `train` and `publish` processes, with that of fresh lists.

A log is learned up to some point at full speed, and then played at a steady rate. Lists are read only in the last
two thirds of that, when the reader's policy has settled.
"""

import argparse
import json
import time
from contextlib import ExitStack

import numpy as np

from benchmarks.common import print_table, real_log
from benchmarks.recall import DEFAULTS, as_log, baseline_hits, model_hits, percent, trials_of
from benchmarks.stack import real_broker
from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.evaluate.log import Log
from bpr_stream.kafka.producer import EventProducer
from bpr_stream.records import RawEvents
from tests.support.processes import Deployment

STARTS = {"movietweetings": 60_000, "globo": 1_500_000}
WARM_UP_BATCH_EVENTS = 20_000
STEP_EVENTS = 20
SCORED_SHARE = 0.05
IDLE_EVENTS = 200


class Site(ExitStack):
    """Both services with default settings. One partition keeps the log's order."""

    def __init__(self, log: Log) -> None:
        super().__init__()
        self.log = log
        self.sent = 0
        self._sent_at = np.zeros(len(log.user_ids))  # each user's last event

    def start(self) -> None:
        redis = self.enter_context(EmbeddedRedis())
        kafka = self.enter_context(real_broker())
        kafka.create_topic(DEFAULTS.kafka.topic, 1)
        self._deployment = self.enter_context(Deployment(kafka.brokers, DEFAULTS.kafka.topic, redis.url))
        checkpoints = {"checkpoint.interval_seconds": DEFAULTS.checkpoint.interval_seconds}
        trainer = self._deployment.start("train", settings=checkpoints)
        trainer.wait_for(trainer.is_ready)
        self.reader = self._deployment.start("publish")
        self.reader.metric("bpr_reader_events")  # waits until it is there
        self._producer = EventProducer(DEFAULTS.replace({"kafka.brokers": kafka.brokers}))

    def send_until(self, stop: int) -> None:
        events = self.log.events(self.sent, stop)
        self._sent_at[self.log.users[self.sent : stop]] = time.time()
        self._producer.send(RawEvents(events.users, events.items, [None] * len(events), events.times_us), False)
        self.sent = stop

    def wait_until_published(self) -> None:
        def is_done() -> bool:
            metrics = self.reader.metrics()
            return metrics["bpr_reader_events"] >= self.sent and not metrics["bpr_publish_queue_users"]

        self._producer.flush()
        self.reader.wait_for(is_done)

    def top_ten(self, user: int) -> list[str]:
        """The log is played far faster than it happened, so a user waits until their last event is in their key."""
        sent_at = self._sent_at[user]
        while True:
            own, trending = self._deployment.redis.mget(f"bpr:user:{self.log.user_ids[user]}", "bpr:trending")
            if time.time() > sent_at + 1 or (own and json.loads(own)["updated_at"] > sent_at):
                return json.loads(own or trending)["items"][:10]
            time.sleep(0.002)


def play(site: Site, start: int, rate: float, moments: set[int]) -> tuple[dict[int, list[str]], float, float]:
    """Returns the list that was read before each of these events, the rate, and the sweep's writes for each event."""
    log = site.log
    while site.sent < start:
        site.send_until(min(start, site.sent + WARM_UP_BATCH_EVENTS))
        site.wait_until_published()
    lists = {}
    swept = site.reader.metric("bpr_lists_swept_total")
    began = time.monotonic()
    for stop in sorted({*moments, *range(start + STEP_EVENTS, len(log), STEP_EVENTS)}):
        time.sleep(max(0.0, began + (stop - start) / rate - time.monotonic()))
        site.send_until(stop)
        if stop in moments:
            lists[stop] = site.top_ten(log.users[stop])
    events = len(log) - start
    return lists, events / (time.monotonic() - began), (site.reader.metric("bpr_lists_swept_total") - swept) / events


def share(hits: np.ndarray, reference: np.ndarray) -> str:
    """With a 95% interval, which takes the events as independent."""
    ratio = hits.sum() / reference.sum()
    error = 1.96 * np.std(hits - ratio * reference) * len(hits) ** 0.5 / reference.sum()
    return f"{ratio:.1%} ± {100 * error:.1f}"


def measure(name: str, rate: float, events: int) -> list[str]:
    start = STARTS[name]
    log = as_log(real_log(name, start + events))
    scored_from = start + (len(log) - start) // 3
    trials = trials_of(log, int(SCORED_SHARE * (len(log) - scored_from)), scored_from)
    moments = trials.moments[trials.moment_of].tolist()
    with Site(log) as site:
        site.start()
        lists, events_per_second, writes = play(site, start, rate, set(moments))
    targets = [log.item_ids[item] for item in log.items[trials.events]]
    hits = np.array([target in lists[moment] for target, moment in zip(targets, moments, strict=True)])
    is_new = trials.known == 0
    is_active = np.array([log.users[k] in log.users[k - IDLE_EVENTS : k] for k in moments]) & ~is_new
    fresh = model_hits(log, trials)
    trending = max(each.mean() for each in baseline_hits(log, trials, 1)["trending"].values())
    kept = (share(hits[group], fresh[group]) for group in (slice(None), is_new, is_active, ~is_new & ~is_active))
    return [name, f"{events_per_second:.0f}", f"{writes:.1f}", percent(hits.mean()), percent(trending), *kept]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", choices=STARTS, action="append", help="by default, all")
    parser.add_argument("--rate", type=float, default=2000, help="events a second")
    parser.add_argument("--events", type=int, default=180_000, help="the most to play at that rate")
    options = parser.parse_args()
    found = [measure(name, options.rate, options.events) for name in options.log or STARTS]
    kept = ["Of fresh", "New users", "Active users", "Idle users"]
    print_table(["Log", "Events/s", "Swept for each", "Recall@10", "Tuned trending", *kept], found)


if __name__ == "__main__":
    main()
