"""Runs one schedule of faults from a seed, and returns what Redis holds once the services have recovered."""

import json
import logging
import random
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple
from unittest import mock

import redis
from prometheus_client import CollectorRegistry

from bpr_stream.explain.history import history_of
from bpr_stream.records import Shard
from bpr_stream.services.metrics import ReaderMetrics, TrainerMetrics
from bpr_stream.services.reader.service import Reader
from bpr_stream.services.trainer.inputs import Topics
from bpr_stream.services.trainer.service import Trainer
from bpr_stream.services.trainer.state import TrainerState
from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.model_settings import StoredSettings
from bpr_stream.store.config.settings_store import SettingsStore
from bpr_stream.store.config.values import stored_values
from bpr_stream.store.keys import WHOLE, Keys, ReaderPart
from bpr_stream.store.model_index import private_keys
from bpr_stream.store.models import drop_shard
from bpr_stream.store.ownership import SILENCE_SECONDS
from bpr_stream.store.promotion import promoted_name
from bpr_stream.store.shards import summed_counts
from tests.faults.simulation.parts import Client, Clock, Operator, Source
from tests.faults.simulation.scenarios import ERASED, EVENTS, EVENTS_PER_ROUND, ITEMS, LIST_SIZE, of_shard
from tests.support.search import keys_holding
from tests.support.stored import stored_bytes

log = logging.getLogger(__name__)

_STEP_SECONDS = 0.1
_STORMY_ROUNDS = 16  # more than the records need, so that some faults meet an idle topic
_CALM_ROUNDS = 15  # time for a standby to take over, learn the whole log and tidy up
_SMALL_TURNS = {  # a snapshot then takes several turns and passes
    "bpr_stream.store.cutting.PAGE_BYTES": 8000,
    "bpr_stream.store.model_writer._DELETED_PAGES": 8,
    "bpr_stream.services.trainer.service._TURN_BYTES": 20_000,
    "bpr_stream.services.trainer.service._TURN_BYTES_PER_RECORD": 0,
}
_CALM_SECONDS = 7  # less than the silence after which a standby takes over
_ODD_SETTINGS = {"lists.size": 3, "checkpoint.interval_seconds": 0.2}
_DROPPED = "old"
_DROP_ROUND = 6
# With one of these, the process that held the model or knew of a drop may be gone or away when Redis is emptied. A
# trainer also lets go of its copy for a moment when it loads it under other settings.
_LOSING_COPIES = ("crash", "rival", "pause", "reconfigure")


class Crash(BaseException):
    """Ends a service where it stands, like SIGKILL."""


class Role(NamedTuple):
    job: str
    model: str
    part: ReaderPart = WHOLE
    shard: int = 0


@dataclass
class Outcome:
    model: list  # each shard's bytes
    histories: dict
    catalogue: list
    participations: list
    counts: object
    dead_letters: list
    lists: dict  # each user's items, as a set
    arms: dict  # that each user's list names
    makers: set  # the models that the lists name
    has_trending: bool
    stray_pages: set
    traces: set  # the keys that hold an id of ERASED


class World:
    """`faults` maps the number of a Redis call to a function of (world, role, send), which stands in for the call."""

    def __init__(self, server, settings, scenario, seed, faults):
        self.server, self.settings, self.scenario, self.faults = server, settings, scenario, dict(faults)
        self.chance, self.clock, self.keys = random.Random(seed), Clock(), Keys(settings)
        self.shards = [Checkpoints(server, Keys(settings, shard)) for shard in range(scenario.shards)]
        self.calls = self.stormy_calls = self._rounds = 0
        self.injected = Counter()
        self.later = []  # what to do at the end of the round
        self.services = {}  # each with its role
        self.promoted = None  # by a command that has ended, with no failover since
        self._busy = set()
        self._groups = defaultdict(list)  # the notes in Kafka, by model and shard
        self._most_read = {}  # the furthest offset of any checkpoint, by its model's id
        self._is_dropped = False
        self._models = sorted({settings.model.name, *(name for _, name in scenario.promotions)})

    def run(self):
        with ExitStack() as stack:
            for name, value in _SMALL_TURNS.items() if self.scenario.saves_in_turns else ():
                stack.enter_context(mock.patch(name, value))
            return self._run()

    def _run(self):
        self.server.config_set("maxmemory", 0)
        self.server.flushall()
        self.server.script_flush()
        for model in self._models:
            for role in (*self._trainers_of(model), *self._readers_of(model)) * (1 + self.scenario.has_standbys):
                self.start(role)
        for role in self._trainers_of(_DROPPED) * 2 if self.scenario.drops else ():
            self.start(role)
        if self.scenario.promotions:
            self.start(Role("operator", self.settings.model.name))
        for _ in range(_STORMY_ROUNDS):
            self._rounds += 1
            if self.scenario.drops and self._rounds == _DROP_ROUND:
                self._drop()
            self.round()
        self.faults, self.stormy_calls = {}, self.calls
        for _ in range(_CALM_ROUNDS * (1 + self.scenario.saves_in_turns)):
            for model in self._models if self.injected["reconfigure"] else ():
                self.configure(model, is_odd=False)
            next_round_at = self.clock.now + _CALM_SECONDS  # however many rivals have started
            self.round()
            self.clock.now = max(self.clock.now, next_round_at)
        return self._outcome()

    def start(self, role):
        """Only trainers are given the shop's settings."""
        client = Client(self.server, self.clock, lambda send: self._call(role, send))
        settings = self.settings.replace({"model.name": role.model})
        if role.job == "operator":
            service = Operator(settings, client, self)
        elif role.job == "trainer":
            shard = Shard(role.shard, self.scenario.shards)
            events = Source(
                "events",
                lambda: of_shard(EVENTS[: self._rounds * EVENTS_PER_ROUND], *shard),
                self._batch_size,
                self._groups[role.model, role.shard],
            )
            control = self._source("events.control", self.scenario.control)
            topics = Topics(events, control, catalogue=self._source("events.catalogue", self.scenario.catalogue))
            metrics = TrainerMetrics(CollectorRegistry())
            service = Trainer(settings, client, lambda _: topics, metrics, self.clock, shard)
        else:
            settings = Settings().replace({"model.name": role.model})
            service = Reader(settings, client, ReaderMetrics(CollectorRegistry()), self.clock, role.shard, role.part)
        if not (role.model == _DROPPED and self._is_dropped):  # a new trainer would rightly begin a new model
            self.services[service] = role

    def configure(self, name, is_odd):
        """Apply the scenario's settings, or others that the trainer and the reader both have to follow."""
        settings = self.settings.replace({"model.name": name} | (_ODD_SETTINGS if is_odd else {}))
        model = StoredSettings(self.server, Given.of(settings))
        if model.store.read():
            model.store.update(lambda record: model.changed(record, stored_values(settings), "fault", self.clock.now))

    def _drop(self):
        """The model's trainers sleep meanwhile, and for long enough that the other services hear of the drop."""
        frozen = {service for service, role in self.services.items() if role.model == _DROPPED}
        for service in frozen:
            if not service._follower.is_started:  # it would start after the drop, and rightly begin a new model
                del self.services[service]
        faults, self.faults = self.faults, {}
        self._busy |= frozen
        self.server.config_set("maxmemory", 0)
        for _ in range(SILENCE_SECONDS // 2 + 1):
            self.clock.now += 2
            self.round()
        settings = self.settings.replace({"model.name": _DROPPED})
        keys = private_keys(self.server, settings).get(_DROPPED, {}).get(0, [])
        assert drop_shard(Client(self.server, self.clock, lambda send: send()), Keys(settings), keys)
        store = SettingsStore(self.server, settings)
        self._is_dropped = bool(keys or store.read())  # after a flush there may be nothing to drop
        store.drop()
        self.clock.now += 2
        self.round()
        self._busy -= frozen
        self.faults = faults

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
                self._check_laws()
        due, self.later = self.later, []
        for action in due:
            with suppress(redis.OutOfMemoryError):
                action()

    def _readers_of(self, model):
        count = self.scenario.parts if model == self._models[-1] else 1
        parts = [ReaderPart(number, count) for number in range(count)]
        return [Role("reader", model, part, shard) for part in parts for shard in range(self.scenario.shards)]

    def _trainers_of(self, model):
        return [Role("trainer", model, shard=shard) for shard in range(self.scenario.shards)]

    def wanted_model(self):
        return next((name for due, name in reversed(self.scenario.promotions) if due <= self._rounds), None)

    def _source(self, topic, arrivals):
        return Source(topic, lambda: [record for due, record in arrivals if due <= self._rounds], self._batch_size)

    def _batch_size(self):
        return len(EVENTS) if self.stormy_calls else self.chance.randint(4, 30)

    def _call(self, role, send):
        self.calls += 1
        if role.job == "reader" and self.scenario.promotions:
            send = partial(self._send_watched, role.model, send)
        if fault := self.faults.pop(self.calls, None):
            log.info("Call %d, by a %s of %s: %s", self.calls, *role[:2], fault.__name__)
            self.injected[fault.__name__] += 1
            return fault(self, role, send)
        return send()

    def _send_watched(self, model, send):
        """However late a call arrives, it changes no list once another model has been promoted."""
        if self.promoted in (None, model) or promoted_name(self.server, self.keys) != self.promoted:
            return send()
        before, answer = self._lists(), send()
        assert self._lists() == before
        return answer

    def _lists(self):
        keys = [self.keys.trending.encode(), *self.server.keys(self.keys.user("*"))]
        return {
            key.decode(): json.loads(value) for key, value in zip(keys, self.server.mget(keys), strict=True) if value
        }

    def _check_laws(self):
        """What holds at every moment."""
        trending = self.server.get(self.keys.trending)
        assert not trending or len(json.loads(trending)["items"]) <= LIST_SIZE, "A reader went by the defaults"
        for checkpoints in self.shards:
            if manifest := checkpoints.whole_head().manifest:
                counts, offset = manifest.counts, manifest.topics["events"].offsets[0]
                assert counts.events + counts.ignored + counts.rejected == offset
                is_older = offset < self._most_read.get(manifest.model_id, 0)
                assert self.injected["rewind"] or not is_older, "An older model came back"
                self._most_read[manifest.model_id] = offset
        if not self.injected["rewind"] and not (self.injected["flush"] and any(map(self.injected.get, _LOSING_COPIES))):
            learned = [offset for offset in self._most_read.values() if offset]
            assert len(learned) <= len(self.shards), "A model was lost, although its trainer held it"
            assert not (self._is_dropped and _DROPPED in private_keys(self.server, self.settings))

    def _outcome(self):
        services = {service: role for service, role in self.services.items() if role.model != _DROPPED}
        assert [service.problem for service in services] == [None] * len(services)
        active = sorted(role for service, role in services.items() if service.is_active)
        published = self.wanted_model() or self.settings.model.name
        trainers = [role for model in self._models for role in self._trainers_of(model)]
        assert active == [*self._readers_of(published), *trainers]
        start, found = self.keys.user(""), self._lists()
        lists = {key.removeprefix(start): value for key, value in found.items() if key.startswith(start)}
        # Where items are evicted, a list depends on when it was made. Only who has one can be compared.
        are_comparable = self.settings.limits.max_items >= len(ITEMS)
        states = [TrainerState(self.settings, each, each.manifest()) for each in self.shards]
        users = [(user_id, state, row) for state in states for row, user_id in enumerate(state.model.user_ids.texts)]
        users = sorted((each for each in users if each[0]), key=lambda each: each[0])
        pages = {key.decode() for each in self.shards for key in self.server.keys(each.keys.page("*", "*", "*"))}
        return Outcome(
            model=list(map(stored_bytes, states)),
            histories={user_id: history_of(state.model, row) for user_id, state, row in users},
            catalogue=[states[0].model.catalogue.item(item) for item in ITEMS],
            participations=[
                each.participation(user_id) for user_id, state, _ in users for each in state.ledgers.by_name.values()
            ],
            counts=summed_counts(state.manifest for state in states),
            dead_letters=self.server.lrange(self.keys.dead_letters, 0, -1),
            lists={user_id: set(value["items"] * are_comparable) for user_id, value in lists.items()},
            arms={user_id: value["arm"] for user_id, value in lists.items() if "arm" in value},
            makers={value["model"] for value in found.values()},
            has_trending=self.keys.trending in found,
            stray_pages=pages - {key for each in states for key in each.checkpoints.page_keys(each.manifest.layers)},
            traces=keys_holding(self.server, *ERASED) if self.scenario.erases else set(),
        )
