"""Runs one schedule of faults from a seed, and returns what Redis holds once the services have recovered."""

import json
import logging
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import redis
from prometheus_client import CollectorRegistry

from bpr_stream.metrics import ReaderMetrics, TrainerMetrics
from bpr_stream.persist.checkpoint import Checkpoints
from bpr_stream.persist.keys import Keys
from bpr_stream.services.reader.service import Reader
from bpr_stream.services.trainer.inputs import Topics
from bpr_stream.services.trainer.service import Trainer
from bpr_stream.services.trainer.state import TrainerState
from tests.faults.simulation.parts import ITEMS, Client, Clock, NoControlMessages, Source, make_records
from tests.support.stored import stored_bytes

log = logging.getLogger(__name__)

RECORDS = make_records()
_STEP_SECONDS = 0.1
_ARRIVALS = 12  # records in each round
_STORMY_ROUNDS = 16  # more than the records need, so that some faults meet an idle topic
_CALM_ROUNDS = 12  # time for a standby to take over, learn the whole log and tidy up
_CALM_SECONDS = 7  # less than the silence after which a standby takes over


class Crash(BaseException):
    """Ends a service where it stands, like SIGKILL."""


@dataclass
class Outcome:
    model: dict
    counts: object
    dead_letters: list
    lists: dict  # each user's items, as a set
    has_trending: bool
    stray_pages: set


class World:
    """`faults` maps the number of a Redis call to a function of (world, role, send), which stands in for the call."""

    def __init__(self, server, settings, seed, faults):
        self.server, self.settings, self.faults = server, settings, dict(faults)
        self.chance, self.clock, self.keys = random.Random(seed), Clock(), Keys(settings)
        self.checkpoints = Checkpoints(server, self.keys)
        self.calls = self.stormy_calls = self._published = 0
        self.injected = Counter()
        self.later = []  # what to do at the end of the round
        self.services = {}  # each with its role
        self._busy = set()

    def run(self):
        self.server.config_set("maxmemory", 0)
        self.server.flushall()
        self.server.script_flush()
        self.start("trainer"), self.start("reader")
        for _ in range(_STORMY_ROUNDS):
            self._published += _ARRIVALS
            self.round()
            self._check_counts()
        self.faults, self.stormy_calls = {}, self.calls
        for _ in range(_CALM_ROUNDS):
            self.round()
            self.clock.now += _CALM_SECONDS
        return self._outcome()

    def start(self, role):
        client = Client(self.server, self.clock, lambda send: self._call(role, send))
        if role == "trainer":
            source = Source(lambda: RECORDS[: self._published], self._batch_size)
            service = Trainer(
                self.settings,
                client,
                Topics(source, NoControlMessages()),
                TrainerMetrics(CollectorRegistry()),
                self.clock,
            )
        else:
            service = Reader(self.settings, client, ReaderMetrics(CollectorRegistry()), self.clock)
        self.services[service] = role

    def round(self):
        """Step each service, but for those that are paused in the middle of a call."""
        for service in self.chance.sample(list(self.services), len(self.services)):
            if service in self.services and service not in self._busy:
                self._busy.add(service)
                try:
                    service.step()
                except Crash:
                    self.start(self.services.pop(service))
                self._busy.remove(service)
                self.clock.now += _STEP_SECONDS
        due, self.later = self.later, []
        for action in due:
            with suppress(redis.OutOfMemoryError):
                action()

    def _batch_size(self):
        return len(RECORDS) if self.stormy_calls else self.chance.randint(4, 30)

    def _call(self, role, send):
        self.calls += 1
        if fault := self.faults.pop(self.calls, None):
            log.info("Call %d, by a %s: %s", self.calls, role, fault.__name__)
            self.injected[fault.__name__] += 1
            return fault(self, role, send)
        return send()

    def _check_counts(self):
        """At every moment, the checkpoint is whole and has counted exactly the records before its offset."""
        if manifest := self.checkpoints.whole_head().manifest:
            counts = manifest.counts
            assert counts.events + counts.ignored + counts.rejected == manifest.topics["events"].offsets[0]

    def _outcome(self):
        assert [service.problem for service in self.services] == [None] * len(self.services)
        assert sorted(role for service, role in self.services.items() if service.is_active) == ["reader", "trainer"]
        manifest, start = self.checkpoints.manifest(), self.keys.user("")
        names = [key.decode() for key in self.server.keys(start + "*")]
        lists = zip(names, self.server.mget(names), strict=True)
        if self.settings.limits.max_items < len(ITEMS):
            # The catalogue changes, so a list depends on when it was made. Only who has one can be compared.
            lists = [(name, '{"items": []}') for name in names]
        pages = {key.decode() for key in self.server.keys("*:page:*")}
        return Outcome(
            model=stored_bytes(TrainerState(self.settings, self.checkpoints, manifest)),
            counts=manifest.counts,
            dead_letters=self.server.lrange(self.keys.dead_letters, 0, -1),
            lists={name.removeprefix(start): set(json.loads(value)["items"]) for name, value in lists},
            has_trending=bool(self.server.exists(self.keys.trending)),
            stray_pages=pages - set(self.checkpoints.page_keys(manifest.layers)),
        )
