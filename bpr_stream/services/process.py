"""Settings in, running services out: each in its own thread, behind one metrics port."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from threading import Event, get_ident

from numba.core.event import Listener, install_listener
from prometheus_client import CollectorRegistry

from bpr_stream.errors import UnreachableError
from bpr_stream.metrics import ReaderMetrics, TrainerMetrics, new_registry
from bpr_stream.persist.checkpoint import Checkpoints
from bpr_stream.persist.connection import Client, connect, eviction_warning
from bpr_stream.persist.keys import Keys
from bpr_stream.persist.ownership import is_vacant
from bpr_stream.services.monitoring import monitor
from bpr_stream.services.reader import Reader
from bpr_stream.services.service import Service
from bpr_stream.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Running:
    services: list[Service]
    registry: CollectorRegistry
    metrics_url: str | None


@contextmanager
def start(
    settings: Settings, stop: Event, *, train: bool, publish: bool, accept_gap: bool = False
) -> Iterator[Running]:
    """Run until the block ends. A service that fails sets `stop`, and its error is raised from the block."""
    registry, services = new_registry(), list[Service]()
    with ExitStack() as stack:
        client = stack.enter_context(connect(settings, patient=False))
        if warning := eviction_warning(client):
            log.warning("%s", warning)
        if train:
            # Imported here, so that a process that only publishes loads neither Kafka nor the learners.
            from bpr_stream.ingest.consumer import TopicReader
            from bpr_stream.services.trainer import Trainer

            source = stack.enter_context(closing(TopicReader(settings, accept_gap)))
            if source.outage and not _may_wait_for_kafka(settings, client):
                raise UnreachableError(source.outage)
            services.append(Trainer(settings, client, source, TrainerMetrics(registry)))
        if publish:
            services.append(Reader(settings, client, ReaderMetrics(registry)))
        url = None
        if settings.metrics.port is not None:
            url = stack.enter_context(monitor(settings.metrics.host, settings.metrics.port, registry, services))
            log.info("Metrics are at %s/metrics.", url)

        threads = stack.enter_context(ThreadPoolExecutor(len(services)))
        runs = [threads.submit(_run, service, stop) for service in services]
        for run in runs:
            run.add_done_callback(lambda _: stop.set())
        try:
            yield Running(services, registry, url)
        finally:
            stop.set()
            for run in runs:
                run.result()


def _may_wait_for_kafka(settings: Settings, client: Client) -> bool:
    """Only for a model that has read these topics, and never in the place of a trainer that is at work."""
    keys = Keys(settings)
    manifest = Checkpoints(client, keys).head().manifest
    read = {topic for topic, place in manifest.topics.items() if place.topic_id} if manifest else set()
    return not read.isdisjoint(settings.kafka.topics) and is_vacant(client, keys.head)


def _run(service: Service, stop: Event) -> None:
    with install_listener("numba:run_pass", _CompileWatch(service, stop)), suppress(_CompileCancelled):
        service.run(stop)


class _CompileCancelled(BaseException):
    """Not an Exception, which the compiler would take for a failure of its own."""


class _CompileWatch(Listener):  # type: ignore[misc]
    """Says why a first start is slow, and lets a stop end it between two of the compiler's passes."""

    def __init__(self, service: Service, stop: Event) -> None:
        self._service, self._stop, self._thread = service, stop, get_ident()
        self._announced = False

    def on_start(self, event: object) -> None:
        if get_ident() != self._thread:
            return
        # A trainer that has started may hold events, and has to reach its checkpoint.
        if self._stop.is_set() and (isinstance(self._service, Reader) or self._service.problem == "starting"):
            raise _CompileCancelled
        if not self._announced:
            log.info("The %s is compiling its kernels. Later starts find them in the cache.", self._service.NAME)
            self._announced = True

    def on_end(self, event: object) -> None:
        pass
