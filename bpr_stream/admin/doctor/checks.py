"""Runs every check, in the order that they are shown. A failure skips only the checks that depend on it."""

from collections.abc import Iterator

from bpr_stream.admin.doctor.findings import Finding, skipped
from bpr_stream.admin.doctor.kafka_checks import check_source
from bpr_stream.admin.doctor.model_checks import StoredChecks
from bpr_stream.admin.doctor.redis_checks import JUDGES, check_servers
from bpr_stream.errors import BprError
from bpr_stream.events.filters import Erasures, Overlap
from bpr_stream.persist.connection import connect
from bpr_stream.settings import Settings


def examine(settings: Settings) -> Iterator[Finding]:
    try:
        client = connect(settings, patient=False)
    except BprError as error:
        yield Finding("redis", "failed", str(error))
        yield from skipped([*JUDGES, *StoredChecks.NAMES], "Redis")
        positions, filters = [], (Overlap(), Erasures())
    else:
        yield from check_servers(client)
        stored = StoredChecks(client, settings)
        yield from stored.run()
        positions, filters = stored.places, stored.filters
    yield from check_source(settings, positions or [{}] * settings.scale.shards, filters)
