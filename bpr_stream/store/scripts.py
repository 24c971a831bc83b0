"""Runs Lua scripts, also on the managed services that restrict them, and finds out what a server allows."""

import itertools
import re
from collections.abc import Sequence
from typing import Any
from weakref import WeakSet

from redis import ResponseError

from bpr_stream.errors import ServerError
from bpr_stream.store.connection import Client, address, is_cluster, primaries_of

# It must come before a script's first write, and before it counts ARGV.
LUA_NOW = "local now = tonumber(redis.call('TIME')[1])\n"
_LUA_GIVEN_NOW = "local now = tonumber(table.remove(ARGV))\n"

# What servers say of a script that will never run as it is.
_FORBIDDEN_COMMAND = "not allowed from script"
_OTHER_KEYS = re.compile(r"undeclared key|same (hash )?slot|CROSSSLOT|'cmsgpack'", re.IGNORECASE)
_NO_SCRIPTS = re.compile(rf"{_FORBIDDEN_COMMAND}|unknown (redis )?command|nonexistent global", re.IGNORECASE)
ELSEWHERE = "non local key"  # which a cluster also says while a slot migrates

_PROBE = "for _, key in ipairs(cmsgpack.unpack(cmsgpack.pack(ARGV))) do redis.call('EXISTS', key) end"
_PROBED_KEYS = 16

_without_time: WeakSet[Client] = WeakSet()


class ScriptRefusedError(ServerError):
    """The server will never run this script, so waiting does not help."""

    def __init__(self, client: Client, cause: ResponseError) -> None:
        self.cause = str(cause).partition(", with args")[0].rstrip(". ")
        self.is_about_keys = bool(_OTHER_KEYS.search(self.cause) or ELSEWHERE in self.cause)
        super().__init__(
            f"Redis at {address(client)} answers, but refuses a script: {self.cause}. bpr-stream needs EVAL with "
            "keys that share a hash tag. Allow that, or use another service."
        )


def run_script(client: Client, script: str, keys: Sequence[str | bytes], *args: bytes | memoryview | str | int) -> Any:
    """Where scripts may not call TIME, as on ElastiCache Serverless, the server is asked for its time just before."""
    if client in _without_time and LUA_NOW in script:
        script = script.replace(LUA_NOW, _LUA_GIVEN_NOW)
        args = (*args, client.time()[0])
    try:
        return client.eval(script, len(keys), *keys, *args)
    except ResponseError as error:
        text = str(error)
        if _FORBIDDEN_COMMAND in text and LUA_NOW in script:
            _without_time.add(client)
            return run_script(client, script, keys, *args)
        if _OTHER_KEYS.search(text) or _NO_SCRIPTS.search(text) or (ELSEWHERE in text and not is_cluster(client)):
            raise ScriptRefusedError(client, error) from None
        raise


def try_script(client: Client, keys: Sequence[str]) -> None:
    """Raises ScriptRefusedError unless the server runs a script on these keys of one slot. It writes nothing."""
    run_script(client, LUA_NOW + "return redis.call('EXISTS', unpack(KEYS))", keys)


def refusal_of_other_keys(client: Client, key: str) -> str | None:
    """Why a script on `key` may not reach the other keys of its server, if it may not. It writes nothing.

    A proxy that looks like one server might run such a script on the wrong shard, so it is also given keys of two
    slots. A cluster raises an error with ELSEWHERE if a slot migrates, or if one address hides several shards.
    """
    home = primaries_of(client, [key])
    spare = (f"{key}:probe:{number}" for number in range(2**18))
    others = list(itertools.islice((each for each in spare if primaries_of(client, [each]) == home), _PROBED_KEYS))
    try:
        run_script(client, _PROBE, [key] if is_cluster(client) else [key, others[0]], *others)
    except ScriptRefusedError as refusal:
        if not refusal.is_about_keys:
            raise
        return refusal.cause
    return None
