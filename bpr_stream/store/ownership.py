"""One writer at a time: a hash holds the owner's random token, which every write checks, and a heartbeat.

A new process takes over at once, so nobody has to unlock anything. The one that it displaced stands by, and
takes over again only when the heartbeat stops. Safety rests on the token alone, never on the heartbeat.
"""

import secrets

from bpr_stream.store.connection import Client
from bpr_stream.store.scripts import LUA_NOW, run_script

SILENCE_SECONDS = 10  # an owner that is quiet for this long is taken for dead
NOBODY = "nobody"  # the owner once `promote` has taken a reader's place away

# Every script that writes starts with this. KEYS[1] is the hash, and ARGV[1] the caller's token.
LUA_FENCE = """
local owner, sequence = unpack(redis.call('HMGET', KEYS[1], 'owner', 'sequence'))
if owner ~= ARGV[1] then return owner and 'displaced' or 'rewound' end
sequence = tonumber(sequence or 0)
"""

# For `run_in_order`: ARGV[2] numbers the last confirmed write, and ARGV[3] this one. The script must store ARGV[3]
# as 'sequence'. A write that timed out, and arrives after a later one, is dropped.
LUA_IN_ORDER = f"""{LUA_FENCE}
if sequence < tonumber(ARGV[2]) then return 'rewound' end
if sequence > tonumber(ARGV[3]) then return 'ok' end
"""

_SILENT = f"""{LUA_NOW}
local held = redis.call('HMGET', KEYS[1], 'owner', 'heartbeat')
return now - tonumber(held[1] ~= '{NOBODY}' and held[2] or 0)
"""
_RELEASE = LUA_FENCE + "redis.call('HDEL', KEYS[1], 'heartbeat') return 'ok'"


class DisplacedError(Exception):
    """Another process has taken over."""


class NotPromotedError(Exception):
    """Another model is the promoted one."""


class RewoundError(Exception):
    """Redis no longer holds what we wrote: it was flushed, or failed over to an older state."""


class AlertedError(Exception):
    """Someone was erased since the reader last looked, so its write was refused."""


class Ownership:
    """One writer's token for one hash, and the order of its writes."""

    def __init__(self, client: Client, key: str) -> None:
        self._client = client
        self._key = key
        self.token = secrets.token_hex(8)
        self._sent = 0
        self._confirmed = 0

    def run(self, script: str, keys: tuple[str, ...] = (), *args: bytes | memoryview | str | int) -> None:
        """Run a script that answers 'ok', 'displaced', 'rewound' or 'alerted'."""
        answer = run_script(self._client, script, (self._key, *keys), self.token, *args)
        if answer == b"displaced":
            raise DisplacedError
        if answer == b"rewound":
            raise RewoundError
        if answer == b"alerted":
            raise AlertedError

    def claim(self, script: str, *args: str) -> None:
        """Run a script that stores our token and sets 'sequence' to 0."""
        self._confirmed = 0
        self.run(script, (), *args)

    def run_in_order(self, script: str, keys: tuple[str, ...] = (), *args: bytes | str | int) -> None:
        """Run a script that starts with LUA_IN_ORDER, and so notices if Redis has lost an earlier one."""
        self._sent += 1
        self.run(script, keys, self._confirmed, self._sent, *args)
        self._confirmed = self._sent

    def release(self) -> None:
        """Let a standby take over without waiting."""
        self.run(_RELEASE)


def is_vacant(client: Client, key: str, silence_seconds: int = SILENCE_SECONDS) -> bool:
    return bool(run_script(client, _SILENT, [key]) >= silence_seconds)
