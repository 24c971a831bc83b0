"""Runs the real services on embedded servers, with a producer that keeps pace with them."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Event

import msgspec
import numpy as np

from bpr_stream.demo.embedded import EmbeddedKafka, EmbeddedRedis
from bpr_stream.demo.shop import shop_traffic
from bpr_stream.demo.visits import PERSONAL_ROW, dated, past_week, visit
from bpr_stream.errors import ServerError
from bpr_stream.kafka.catalogue_topic import CatalogueTopic, Message
from bpr_stream.kafka.producer import EventProducer
from bpr_stream.records import RawEvents
from bpr_stream.services.process import Running, start
from bpr_stream.settings import Settings
from bpr_stream.store.config.given import Given
from bpr_stream.store.connection import connect
from bpr_stream.store.keys import Keys
from bpr_stream.store.lists import ListStore, PublishedList

# The embedded broker drops all but the last 5 MiB of a partition, read or not. Two batches stay below that.
BATCH_EVENTS = 2500
_BATCH_ITEM_BYTES = 2**21
_PARTITIONS = 4
_PAGE_SECONDS = 0.5  # from a shopper's click until they look at their list
_TIMEOUT_SECONDS = 300
_TRENDING_SECONDS = 5
_CLICK_SECONDS = 1


class StoppedError(Exception):
    """A signal came, or a service failed, while we were waiting."""


class Sandbox:
    """Sends the demo's events to its running services, and waits for their lists."""

    def __init__(self, settings: Settings, running: Running, stop: Event) -> None:
        self.settings = settings
        self.metrics_url = running.metrics_url
        self._running = running
        self._stop = stop
        self._client = connect(settings)
        self._keys = Keys(settings)
        self._producer = EventProducer(settings)
        self._catalogue = CatalogueTopic(settings, settings.catalogue_topics[0])
        self._sent = 0
        self._sent_items = 0

    def wait_until_ready(self, running: Running | None = None) -> None:
        """By default, for the trainer and the reader."""
        self._wait(lambda: not any(service.problem for service in (running or self._running).services))

    def wait_for_stop(self) -> None:
        self._running.wait()

    @contextmanager
    def serving(self) -> Iterator[str | None]:
        """Run `serve` too, on a free port of loopback and with no token. Yields its address once it has the model."""
        local = {"serve.host": "127.0.0.1", "serve.port": 0, "serve.token": "", "metrics.port": None}
        given = Given(self.settings.replace(local), {})  # so that it follows any change to the stored settings
        with start(given, self._stop, train=False, publish=False, serve=True) as running:
            self.wait_until_ready(running)
            yield running.query_url

    def play(self, events: RawEvents, with_times: bool = True) -> None:
        """Send up to BATCH_EVENTS, once the trainer has nearly caught up."""
        self._wait(lambda: self._consumed() >= self._sent - BATCH_EVENTS)
        self._send(events, with_times)

    def play_past_week(self) -> None:
        messages = past_week(time.time())
        self._producer.send_messages(messages)  # about a megabyte, which the broker keeps
        self._producer.flush()
        self._sent += len(messages)
        self.wait_until_published()

    def keep_shopping(self, events_per_second: float) -> None:
        """Play the shop until the stop. Its shoppers also click on their lists, so an experiment has a result."""
        random = np.random.default_rng()
        browsing = deque[tuple[float, RawEvents]]()
        for events in shop_traffic(events_per_second, self._stop):
            self._producer.send(events, with_times=False)  # waiting for each to be confirmed would slow the shop
            browsing.append((time.monotonic() + _PAGE_SECONDS, events))
            while browsing and browsing[0][0] <= time.monotonic():
                _, seen = browsing.popleft()
                for user, viewed in zip(seen.users, seen.items, strict=True):
                    value = self.read_list(user)
                    acts = visit(user, viewed, PERSONAL_ROW, value.items if value else (), random)
                    self._producer.send_messages(dated(acts, time.time()))

    def click(self, event: RawEvents) -> PublishedList | None:
        """Send one event, and return its user's list as soon as Redis has the result."""
        (user,) = event.users
        sent_at = time.time()
        before = self.read_list(user)
        self._send(event, with_times=True)

        def is_listed() -> bool:
            value = self.read_list(user)
            return bool(value and not (before and value.items == before.items))

        # Only the metrics tell of an event that changes no list, but reading them slows the services down.
        self._wait(lambda: is_listed() or time.time() > sent_at + _CLICK_SECONDS)
        if not is_listed():
            self.wait_until_published()
        return self.read_list(user)

    def add_items(self, messages: Iterable[Message]) -> None:
        """Return once the trainer has them all."""
        batch = list[Message]()
        size_bytes = 0
        for message in messages:
            batch.append(message)
            size_bytes += len(msgspec.json.encode(message))
            if size_bytes > _BATCH_ITEM_BYTES:
                self._send_items(batch)
                self._wait(self._has_all_items)
                batch = []
                size_bytes = 0
        self._send_items(batch)
        self._wait(self._has_all_items)

    def wait_for_first_lists(self) -> None:
        """The reader writes none until a first catalogue has stopped arriving, and then the rules may leave none."""
        self._wait(lambda: not self._metric("bpr_lists_blocked", list=""))
        deadline = time.monotonic() + _TRENDING_SECONDS
        self._wait(lambda: self.read_list(None) is not None or time.monotonic() > deadline)

    def take_out_of_list(self, user: str, message: Message) -> None:
        """Send a change that bars an item, and return once it has left this user's list."""
        self._send_items([message])
        self._wait(lambda: not ((value := self.read_list(user)) and message["item"] in value.items))

    def wait_until_published(self) -> None:
        def is_done() -> bool:
            followed = self._metric("bpr_reader_events") >= self._metric("bpr_events_total", outcome="learned")
            return followed and not self._metric("bpr_publish_queue_users")

        self._wait(lambda: self._consumed() >= self._sent)
        self._wait(is_done)

    def read_list(self, user: str | None) -> PublishedList | None:
        """A user's own list, or with None the trending one."""
        key = self._keys.trending if user is None else self._keys.user(user)
        return ListStore(self._client, self._keys).get([key])[0]

    def _send(self, events: RawEvents, with_times: bool) -> None:
        self._producer.send(events, with_times)
        self._producer.flush()
        self._sent += len(events)

    def _send_items(self, messages: list[Message]) -> None:
        self._catalogue.send((message["item"], message) for message in messages)
        self._sent_items += len(messages)

    def _has_all_items(self) -> bool:
        outcomes = "applied", "removed", "ignored", "rejected"
        return sum(self._metric("bpr_catalogue_updates_total", outcome=each) for each in outcomes) >= self._sent_items

    def _consumed(self) -> float:
        outcomes = "learned", "shown", "ignored", "rejected"
        return sum(self._metric("bpr_events_total", outcome=each) for each in outcomes)

    def _metric(self, name: str, **labels: str) -> float:
        return self._running.registry.get_sample_value(name, labels) or 0.0

    def _wait(self, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not self._stop.is_set():
            if is_done():
                return
            if time.monotonic() > deadline:
                raise ServerError(f"The services made no progress for {_TIMEOUT_SECONDS} seconds.")
            self._stop.wait(0.005)
        raise StoppedError


@contextmanager
def open_sandbox(settings: Settings, stop: Event, announce: Callable[[str], None]) -> Iterator[Sandbox]:
    """Start everything with the user's settings, except for the servers' addresses and the message format."""
    with ExitStack() as stack:
        redis = stack.enter_context(EmbeddedRedis(announce=announce))
        kafka = stack.enter_context(EmbeddedKafka())
        kafka.create_topic(settings.kafka.topic, _PARTITIONS)
        paths = {
            key: Settings().value(key) for key in ("events.user", "events.item", "events.type", "events.timestamp")
        }
        # The embedded broker holds an empty fetch for the whole wait, where a real one answers when a record arrives.
        options = {"fetch.wait.max.ms": 10}
        servers: dict[str, object] = {"redis.url": redis.url, "kafka.brokers": kafka.brokers, "kafka.options": options}
        servers["kafka.topic"] = settings.kafka.topic
        servers |= {"catalogue.topic": (), "catalogue.preset": None}
        settings = _with_plain_markets(settings).replace(paths | servers | {"metrics.port": settings.metrics.port or 0})
        for topic in settings.catalogue_topics[0], settings.kafka.control_topic:
            kafka.create_topic(topic, 1)
        yield Sandbox(settings, stack.enter_context(start(settings, stop, train=True, publish=True)), stop)


def _with_plain_markets(settings: Settings) -> Settings:
    """The user's own path may lead through an array or a name that the plain format lacks or needs."""
    lists = settings.lists.model_dump(exclude_unset=True)
    for rules in lists, *lists.get("named", {}).values():
        if rules.get("match"):
            rules["match"] = dict.fromkeys(rules["match"], "market")
    return settings.replace({f"lists.{key}": value for key, value in lists.items()})
