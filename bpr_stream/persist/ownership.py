"""One writer at a time: a hash holds the owner's random token, which every write checks, and a heartbeat.

A new process takes over at once, so nobody has to unlock anything. The one that it displaced stands by, and
takes over again only when the heartbeat stops. Safety rests on the token alone, never on the heartbeat.
"""

import secrets

from bpr_stream.persist.connection import Client

SILENCE_SECONDS = 10  # an owner that is quiet for this long is taken for dead

# Every script that writes starts with these. KEYS[1] is the hash, and ARGV[1] the caller's token.
LUA_NOW = "local now = tonumber(redis.call('TIME')[1])\n"
LUA_FENCE = """
local owner = redis.call('HGET', KEYS[1], 'owner')
if owner ~= ARGV[1] then return owner and 'displaced' or 'rewound' end
"""

_SILENT = LUA_NOW + "return now - tonumber(redis.call('HGET', KEYS[1], 'heartbeat') or 0)"
_RELEASE = LUA_FENCE + "redis.call('HDEL', KEYS[1], 'heartbeat') return 'ok'"


class DisplacedError(Exception):
    """Another process has taken over."""


class RewoundError(Exception):
    """Redis no longer holds what we wrote: it was flushed, or failed over to an older state."""


class Ownership:
    def __init__(self, client: Client, key: str) -> None:
        self._client, self._key = client, key
        self.token = secrets.token_hex(8)

    def run(self, script: str, keys: tuple[str, ...] = (), *args: bytes | memoryview | str | int) -> None:
        """Run a script that answers 'ok', 'displaced' or 'rewound'."""
        answer = self._client.eval(script, 1 + len(keys), self._key, *keys, self.token, *args)
        if answer == b"displaced":
            raise DisplacedError
        if answer == b"rewound":
            raise RewoundError

    def release(self) -> None:
        """Let a standby take over without waiting."""
        self.run(_RELEASE)


def is_vacant(client: Client, key: str) -> bool:
    return bool(client.eval(_SILENT, 1, key) >= SILENCE_SECONDS)
