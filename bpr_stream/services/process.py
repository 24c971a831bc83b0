"""Starts the services of one process, each in its own thread, behind one metrics port."""

import logging
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from threading import Event

from prometheus_client import CollectorRegistry

from bpr_stream.services.compiling import run_watched
from bpr_stream.services.metrics import new_registry
from bpr_stream.services.monitoring import monitor
from bpr_stream.services.reader.service import readers
from bpr_stream.services.second_compiler import fill_readers_cache
from bpr_stream.services.server.copies import Copies
from bpr_stream.services.server.follower import ShardServers
from bpr_stream.services.service import Worker
from bpr_stream.settings import Settings
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.model_settings import CONSOLE, SERVE
from bpr_stream.store.connection import Client, connect, eviction_warning
from bpr_stream.store.keys import WHOLE, ReaderPart

log = logging.getLogger(__name__)

_SIGNAL_SECONDS = 0.5

# Opens the console's port. It gives the address, and the workers that serve it.
OpenConsole = Callable[[Given, Client, Copies, CollectorRegistry], AbstractContextManager[tuple[str, list[Worker]]]]


@dataclass(frozen=True, slots=True)
class Running:
    """The services of a process, while they run."""

    services: list[Worker]
    registry: CollectorRegistry
    metrics_url: str | None
    query_url: str | None
    console_url: str | None
    stop: Event

    def wait(self) -> None:
        """Python handles a signal only when the main thread runs, and the system may have woken another with it."""
        while not self.stop.wait(_SIGNAL_SECONDS):
            pass


@contextmanager
def start(
    own_settings: Given | Settings,
    stop: Event,
    *,
    train: bool,
    publish: bool,
    serve: bool = False,
    console: OpenConsole | None = None,
    accept_gap: bool = False,
    shards: Collection[int] = (),
    part: tuple[int, int] = WHOLE,
) -> Iterator[Running]:
    """Run until the block ends. A service that fails sets `stop`, and its error is raised from the block."""
    given = Given.of(own_settings)
    settings = given.settings
    registry = new_registry()
    services = list[Worker]()
    with ExitStack() as stack:
        client = stack.enter_context(connect(settings, patient=False))
        warning = eviction_warning(client)
        if warning:
            log.warning("%s", warning)
        if train:
            # Imported here, so that a process that only publishes loads neither Kafka nor the learners.
            from bpr_stream.services.trainer.startup import trainers

            services.append(stack.enter_context(trainers(given, client, registry, accept_gap)))
        if publish:
            prepare = partial(fill_readers_cache, settings, stop) if train else lambda: None
            services.append(readers(given, client, registry, shards, ReaderPart(*part), prepare))
        url = None
        query_url = None
        if serve:
            from bpr_stream.services.server.http import open_server  # it needs an extra

            shard_servers = ShardServers(given, client, registry, SERVE)
            http = stack.enter_context(open_server(settings, shard_servers.copies, registry))
            services += [shard_servers, http]
            query_url = http.url
            log.info("Listening for queries at %s.", query_url)
        console_url = None
        if console:
            shard_servers = ShardServers(given, client, registry, CONSOLE)
            console_url, workers = stack.enter_context(console(given, client, shard_servers.copies, registry))
            services += [shard_servers, *workers]
            log.info("The console is at %s.", console_url)
        if settings.metrics.port is not None:
            url = stack.enter_context(monitor(settings.metrics.host, settings.metrics.port, registry, services))
            log.info("Metrics are at %s/metrics.", url)

        threads = stack.enter_context(ThreadPoolExecutor(len(services)))
        runs = [threads.submit(run_watched, service, stop) for service in services]
        for run in runs:
            run.add_done_callback(lambda _: stop.set())
        try:
            yield Running(services, registry, url, query_url, console_url, stop)
        finally:
            stop.set()
            for run in runs:
                run.result()
