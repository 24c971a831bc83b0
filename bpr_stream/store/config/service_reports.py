"""Lets each service tell `doctor` which settings it follows, in the name of its connection to Redis.

A name needs no right to write, and it disappears with its process.
"""

import os
import socket
import time
from contextlib import suppress
from threading import RLock
from urllib.parse import quote, unquote
from weakref import WeakKeyDictionary

import msgspec
from redis import ResponseError

from bpr_stream.store.connection import Client, primaries

_START = "bpr-stream:"

# The roles of `run` share their connections, so each name carries the reports of all of them.
_sent = WeakKeyDictionary[Client, dict[str, "Report"]]()
_sending = RLock()


class Report(msgspec.Struct, frozen=True, array_like=True):
    """What one service follows."""

    prefix: str
    model: str
    role: str
    version: int  # 0 if it goes by its own settings alone
    own_keys: list[str]  # those for which it has other values than the stored ones
    host: str = msgspec.field(default_factory=socket.gethostname)
    pid: int = msgspec.field(default_factory=os.getpid)
    time: float = msgspec.field(default_factory=time.time)


def send_report(client: Client, report: Report) -> None:
    with _sending, suppress(ResponseError):  # a server may forbid names
        by_role = _sent.setdefault(client, {})
        by_role[report.role] = report
        client.client_setname(_START + quote(msgspec.json.encode([*by_role.values()]), safe='[]",'))


def read_reports(client: Client, prefix: str) -> list[Report]:
    """Each service's latest report. There are none if this user may not list the connections."""
    try:
        names = [each.get("name", "") for server in primaries(client).values() for each in server.client_list()]
    except ResponseError:
        return []
    reports = []
    for name in names:
        if name.startswith(_START):
            with suppress(msgspec.DecodeError):
                reports += msgspec.json.decode(unquote(name.removeprefix(_START)), type=list[Report])
    reports.sort(key=lambda report: report.time)  # a process has several connections, and some have an old name
    latest = {(each.host, each.pid, each.role): each for each in reports if each.prefix == prefix}
    return list(latest.values())
