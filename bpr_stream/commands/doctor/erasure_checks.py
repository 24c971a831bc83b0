"""Checks that no stored model waits in vain for an erasure."""

from collections.abc import Iterator
from contextlib import suppress

from bpr_stream.commands.doctor.findings import Finding
from bpr_stream.commands.purge import Purge
from bpr_stream.settings import Settings
from bpr_stream.store.connection import REDIS_ERRORS, Client
from bpr_stream.store.erased import count_erasures
from bpr_stream.store.keys import Keys


def check_erasures(client: Client, settings: Settings) -> Iterator[Finding]:
    """There is a finding only if something is wrong."""
    names = []
    with suppress(*REDIS_ERRORS):  # the check `redis` has reported it
        names = Purge(client, settings).idle_holders() if count_erasures(client, Keys(settings)) else []
    for name in names:
        yield Finding(
            "erasures",
            "warning",
            f"The model {name!r} has no trainer, and its pages may hold people who were erased since. Start its "
            "trainer, `drop` it, or run any `erase` with --wait.",
        )
