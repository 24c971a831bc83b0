"""Finds the running services that do not follow the stored settings."""

import time
from collections.abc import Iterator

from bpr_stream.store.config.model_settings import StoredSettings
from bpr_stream.store.config.records import Records
from bpr_stream.store.config.service_reports import Report, read_reports
from bpr_stream.store.connection import Client

_FOLLOWING_SECONDS = 5  # a service has this long to follow a change
_PAUSE_SECONDS = 0.2
_SERVICES = {"train": "trainer", "publish": "reader", "serve": "server"}


def differing_services(client: Client, model: StoredSettings, records: Records) -> Iterator[str]:
    """A sentence on each."""
    for report in _settled_reports(client, model, records):
        service = f"The {_SERVICES.get(report.role, report.role)} (`{report.role}` on {report.host}, pid {report.pid})"
        if report.version < records.version:
            versions = f"version {report.version} of the settings, but {records.version} is stored"
            yield f"{service} follows {versions}. See its log, or restart it."
        elif report.own_keys:
            keys = ", ".join(report.own_keys)
            yield f"{service} was given other values than the stored settings for {keys}. Start it without them."


def _settled_reports(client: Client, model: StoredSettings, records: Records) -> list[Report]:
    """Those of this model's services, once they have had the time to follow the latest change."""
    seconds_left = records.history[-1].time + _FOLLOWING_SECONDS - time.time()
    deadline = time.monotonic() + min(seconds_left, _FOLLOWING_SECONDS)
    while True:
        reports = [each for each in read_reports(client, model.checkpoints.keys.prefix) if each.model == model.name]
        if all(each.version >= records.version for each in reports) or time.monotonic() > deadline:
            return reports
        time.sleep(_PAUSE_SECONDS)
