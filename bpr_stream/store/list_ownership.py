"""The reader's hold on the lists: one record on each primary that stores any, so just one on a plain Redis.

A record names the owner, numbers its writes and says how far it has published. It is checked in the script that
writes the keys beside it, and a failover takes it back in time with them. The first record also lists the others.

Whoever records an erasure marks every record as *alerted*, and only then deletes the person's lists. A record that is
alerted takes no write until its reader has read the new erasures.

Some services let a script touch only the keys that it declares, all in one slot. There the record is checked before
and after a pipeline of plain writes. A reader that was replaced in between makes its successor write every list anew.
The first pipeline only replaces keys, so a late one brings back none that an erasure has deleted. Keys that turn out to
be absent are written by a second one, after another check.
"""

import itertools
import logging
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

import msgspec
from redis.exceptions import ClusterError, ResponseError

from bpr_stream.store.connection import Client, primaries_of, recover
from bpr_stream.store.keys import Keys
from bpr_stream.store.ownership import LUA_IN_ORDER, AlertedError, DisplacedError, Ownership
from bpr_stream.store.reader_parts import LUA_ENTER, Layout, displace_others, layout_of
from bpr_stream.store.scripts import ELSEWHERE, LUA_NOW, ScriptRefusedError, refusal_of_other_keys
from bpr_stream.store.vitals import VITALS

log = logging.getLogger(__name__)

# A key, its value, and its expiry in Unix time or "". With "" as the value, the key is deleted. The third field is then
# the value that it must still have, or "" for any.
Change = tuple[str, str, str]
FieldChange = tuple[str, str, bytes, int]  # a hash; its field; the value, or b"" to delete it; seconds to live, or 0
_Change = TypeVar("_Change", Change, FieldChange)

# A script that begins by deleting runs even on a full Redis, where the reader must get as far as deleting lists.
_BEAT = LUA_NOW + "redis.call('HDEL', KEYS[1], 'heartbeat') redis.call('HSET', KEYS[1], 'heartbeat', now)\n"
_CLAIM = f"{LUA_ENTER}{_BEAT}redis.call('HSET', KEYS[1], 'owner', ARGV[1], 'sequence', 0) return 'ok'"
_UNLESS_ALERTED = f"{LUA_IN_ORDER}if redis.call('HEXISTS', KEYS[1], 'alerted') == 1 then return 'alerted' end\n"
_SET_FIELDS = f"""{_BEAT}
for k = 4, #ARGV, 2 do redis.call('HSET', KEYS[1], ARGV[k], ARGV[k + 1]) end
redis.call('HSET', KEYS[1], 'sequence', ARGV[3])
return 'ok'
"""
_NOTE = LUA_IN_ORDER + _SET_FIELDS
_NOTE_UNLESS_ALERTED = _UNLESS_ALERTED + _SET_FIELDS
_END_ALERT = f"{LUA_IN_ORDER}redis.call('HDEL', KEYS[1], 'alerted') {_SET_FIELDS}"
_ALERT = """
if redis.call('EXISTS', KEYS[1]) == 0 then return end
redis.call('HDEL', KEYS[1], 'alerted')
redis.call('HSET', KEYS[1], 'alerted', 1)
"""
_REGISTER = "redis.call('SREM', KEYS[1], ARGV[1]) redis.call('SADD', KEYS[1], ARGV[1])"

# ARGV[4] is MessagePack of the changes. A cluster lets a script reach every slot of its own node, provided that the
# keys are not in KEYS and the script has no "#!" line.
_WRITE = f"""{_UNLESS_ALERTED}
for _, change in ipairs(cmsgpack.unpack(ARGV[4])) do
    if change[2] == '' then
        if change[3] == '' or redis.call('GET', change[1]) == change[3] then redis.call('DEL', change[1]) end
    elseif change[3] == '' then redis.call('SET', change[1], change[2])
    else redis.call('SET', change[1], change[2], 'EXAT', change[3]) end
end
redis.call('HSET', KEYS[1], 'sequence', ARGV[3])
return 'ok'
"""
# The changes follow one another from ARGV[4] on, as Redis's MessagePack has no type for bytes.
_WRITE_FIELDS = f"""{_UNLESS_ALERTED}
for k = 4, #ARGV, 4 do
    if ARGV[k + 2] == '' then redis.call('HDEL', ARGV[k], ARGV[k + 1])
    else redis.call('HSET', ARGV[k], ARGV[k + 1], ARGV[k + 2]) end
    if ARGV[k + 3] ~= '0' then redis.call('EXPIRE', ARGV[k], ARGV[k + 3]) end
end
redis.call('HSET', KEYS[1], 'sequence', ARGV[3])
return 'ok'
"""

# During a pipeline, 'writing' holds the writer's token, and a successor waits for it to go. If the successor has given
# up waiting, the pipeline may have overwritten its lists. So its record is set back, as a failover would do.
_END_PIPELINE = f"""
local held = redis.call('HMGET', KEYS[1], 'owner', 'writing')
if held[2] == ARGV[1] then redis.call('HDEL', KEYS[1], 'writing')
elseif held[1] and held[1] ~= ARGV[1] then
    redis.call('HDEL', KEYS[1], 'sequence', 'leftovers')
    redis.call('HSET', KEYS[1], 'sequence', -1, 'clock', 0, 'orders', 0)
end
{_NOTE}"""
_SET_FIELD = "redis.call('HSET', KEYS[1], ARGV[1], ARGV[2]) return redis.call('EXPIRE', KEYS[1], ARGV[3])"
_REPLACE_FIELD = f"if redis.call('EXISTS', KEYS[1]) == 0 then return end {_SET_FIELD}"
DELETE_IF_SAME = "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('UNLINK', KEYS[1]) or 0"
_PIPELINE_SECONDS = 1.0
_POLL_SECONDS = 0.01


class Guard(Protocol):
    """Knows whose keys must not be written."""

    def refresh(self) -> None:
        """Read the erasures that Redis has recorded since the last call."""

    @property
    def bars_any(self) -> bool: ...

    def bars(self, key: str) -> bool: ...


def alert_readers(client: Client, keys: Keys) -> None:
    """Call it after recording an erasure. A reader that registers later reads the erasures before it writes."""
    for record in sorted(client.smembers(keys.readers)):
        client.eval(_ALERT, 1, record)


class ListOwnership:
    """One reader's records, through which all its writes go."""

    def __init__(self, client: Client, keys: Keys, declares_keys: bool = False) -> None:
        """Without `declares_keys`, it uses pipelines only once the server has refused the script."""
        self._declares_keys = declares_keys
        self._guard: Callable[[], Guard | None] = lambda: None
        self._must_refresh = False  # whether the guard may lack an erasure that no record is alerted to
        self._unended: Ownership | None = None  # the record of a pipeline that may have been sent
        self._client = client
        self._keys = keys
        self._key = keys.reader_of(keys.part.number)
        self._first = Ownership(client, self._key)
        self._held = {self._key: self._first}

    def claim(self) -> None:
        self._probe()
        keys = self._keys
        if keys.part.number:
            Ownership(self._client, keys.reader).run(LUA_ENTER, (), keys.model, keys.part.of)
        self._claim(self._key, self._first)
        self._held = {self._key: self._first}
        most_parts = self._own_layout().most_parts
        if most_parts > 1:
            displace_others(self._client, keys, most_parts, keys.part.of)
        others = self._client.hget(self._key, "others")
        if others:
            self._hold(others.decode().split())

    def use_guard(self, guard: Guard | None) -> None:
        """It is held weakly, so that a replica's memory is free before the next one is loaded."""
        self._guard = weakref.ref(guard) if guard else lambda: None

    def release(self) -> None:
        self._end_pipeline()
        self._first.release()

    def write(self, changes: Sequence[Change]) -> None:
        """All or nothing on each primary, unless a slot moves meanwhile or keys are declared. Safe to repeat."""

        def send(record: Ownership, group: list[Change]) -> None:
            record.run_in_order(_WRITE, (), msgspec.msgpack.encode(group))

        self._write(changes, send, _list_command)

    def write_fields(self, changes: Sequence[FieldChange]) -> None:
        """As `write`, for fields of hashes."""

        def send(record: Ownership, group: list[FieldChange]) -> None:
            arguments: list[bytes | str | int] = []
            for change in group:
                arguments += change
            record.run_in_order(_WRITE_FIELDS, (), *arguments)

        self._write(changes, send, _field_command)

    def published(self, model_id: str) -> tuple[int, int]:
        """The lists reflect this model's events up to this clock, and this many of its control messages."""
        marks = [self._client.hmget(key, "model_id", "clock", "orders") for key in self._held]
        if any(stored_id != model_id.encode() for stored_id, _, _ in marks):
            return 0, 0
        return min(int(clock) for _, clock, _ in marks), min(int(ops) for _, _, ops in marks)

    def mark_rules(self, digest: str) -> None:
        """Record which rules the lists follow from now on. If they followed others, none counts as published."""
        for key, record in self._held.items():
            if self._client.hget(key, "rules") != digest.encode():
                self._end_pipeline()
                record.run_in_order(_NOTE, (), "clock", 0, "orders", 0, "rules", digest)

    def mark_published(self, model_id: str, clock: int, ops: int, vitals: bytes = b"") -> None:
        self._end_pipeline()
        if self._keys.part.number:  # a reader of another layout may have died before it reached this record
            self._own_layout()
        for record in self._held.values():
            fields = "model_id", model_id, "clock", clock, "orders", ops, VITALS, vitals
            self._heeding_alerts(record, partial(record.run_in_order, _NOTE_UNLESS_ALERTED, (), *fields))

    def has_removed_leftovers(self, digest: str) -> bool:
        """Whether the keys that a reader with this digest does not maintain were deleted, with no other since."""
        return all(self._client.hget(key, "leftovers") == digest.encode() for key in self._held)

    def mark_leftovers_removed(self, digest: str) -> None:
        self._end_pipeline()
        for record in self._held.values():
            record.run_in_order(_NOTE, (), "leftovers", digest)

    def _own_layout(self) -> Layout:
        layout = layout_of(self._client, self._keys)
        if not layout.is_that_of(self._keys):
            raise DisplacedError
        return layout

    def _write(
        self,
        changes: Sequence[_Change],
        send: Callable[[Ownership, list[_Change]], None],
        as_command: Callable[[_Change, bool], tuple[Any, ...]],
    ) -> None:
        def send_allowed(record: Ownership, group: list[_Change]) -> None:
            group = self._allowed(group)
            if not self._declares_keys:
                send(record, group)
                return
            replies = self._send_pipeline(record, [as_command(change, True) for change in group])
            absent = [change for change, reply in zip(group, replies, strict=True) if reply is None]
            if absent:
                self._send_pipeline(record, [as_command(change, False) for change in absent])

        self._end_pipeline()
        for _ in range(2):
            by_primary = self._by_primary(changes)
            try:
                for primary, group in by_primary.items():
                    record = self._record_on(primary)
                    self._heeding_alerts(record, partial(send_allowed, record, group))
                return
            except ScriptRefusedError as refusal:  # a service may be sharded while the reader runs
                if self._declares_keys or not refusal.is_about_keys:
                    raise
                self._declare_keys(refusal.cause)
            except ResponseError as error:
                if ELSEWHERE not in str(error):
                    raise
                recover(self._client, error)
        raise ClusterError("a slot that the reader writes to is being migrated. If none is, set redis.declared_keys.")

    def _by_primary(self, changes: Sequence[_Change]) -> dict[str, list[_Change]]:
        primaries = primaries_of(self._client, [change[0] for change in changes])
        if len(set(primaries)) == 1:
            return {primaries[0]: list(changes)}
        groups = defaultdict(list)
        for change, primary in zip(changes, primaries, strict=True):
            groups[primary].append(change)
        return groups

    def _allowed(self, changes: list[_Change]) -> list[_Change]:
        guard = self._guard()
        if not (guard and guard.bars_any):
            return changes
        return [change for change in changes if _is_deletion(change) or not guard.bars(change[0])]

    def _heeding_alerts(self, record: Ownership, write: Callable[[], None]) -> None:
        """The alert ends before the erasures are read, so that any later one raises it again."""
        while True:
            guard = self._guard()
            if self._must_refresh and guard:
                guard.refresh()
                self._must_refresh = False
            try:
                write()
                return
            except AlertedError:
                self._must_refresh = True
                record.run_in_order(_END_ALERT)

    def _send_pipeline(self, record: Ownership, commands: Iterable[tuple[Any, ...]]) -> list[Any]:
        pipeline = self._client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        record.run_in_order(_NOTE_UNLESS_ALERTED, (), "writing", record.token)
        self._unended = record
        replies = pipeline.execute(raise_on_error=False)  # redis-py's own error would quote a user's id and list
        self._end_pipeline()
        error = next((reply for reply in replies if isinstance(reply, Exception)), None)
        if error:
            raise error
        return list(replies)

    def _end_pipeline(self) -> None:
        if self._unended:
            self._unended.run_in_order(_END_PIPELINE)
            self._unended = None

    def _probe(self) -> None:
        try:
            if not self._declares_keys and (cause := refusal_of_other_keys(self._client, self._key)):
                self._declare_keys(cause)
        except ResponseError as error:
            if ELSEWHERE not in str(error):
                raise

    def _declare_keys(self, cause: str) -> None:
        log.info("Redis wants a script's keys declared and in one slot, so lists go in pipelines. It said: %s.", cause)
        self._declares_keys = True

    def _claim(self, key: str, record: Ownership) -> None:
        """Waits for the last owner's pipeline, so that an ordinary takeover needs no repair."""
        record.claim(_CLAIM, self._keys.model, str(self._keys.part.of))
        self._client.eval(_REGISTER, 1, self._keys.readers, key)
        self._must_refresh = True
        deadline = time.monotonic() + _PIPELINE_SECONDS
        while self._client.hget(key, "writing"):
            if time.monotonic() >= deadline:
                record.run_in_order(_NOTE, (), "writing", "")
                return
            time.sleep(_POLL_SECONDS)

    def _record_on(self, primary: str) -> Ownership:
        spare = (f"{self._key}:{number}" for number in range(2**18))  # enough to fall into every slot
        for key in itertools.chain(self._held, spare):
            if primaries_of(self._client, [key]) == [primary]:
                if key not in self._held:
                    self._hold([key])
                return self._held[key]
        raise ClusterError(f"{primary} no longer has a slot.")

    def _hold(self, keys: list[str]) -> None:
        """List the records first, so that a successor claims them too; and again after, to notice such a successor."""
        records = {key: Ownership(self._client, key) for key in keys}
        others = " ".join(key for key in self._held | records if key != self._key)
        self._first.run_in_order(_NOTE, (), "others", others)
        for key, record in records.items():
            self._claim(key, record)
        self._first.run_in_order(_NOTE, (), "others", others)
        self._held |= records


def _is_deletion(change: Change | FieldChange) -> bool:
    return not change[-2]


def _list_command(change: Change, only_replaces: bool) -> tuple[Any, ...]:
    key, value, expires_at = change
    if not value:
        return ("EVAL", DELETE_IF_SAME, 1, key, change[2]) if change[2] else ("DEL", key)
    command = ("SET", key, value, "EXAT", expires_at) if expires_at else ("SET", key, value)
    return (*command, "XX") if only_replaces else command


def _field_command(change: FieldChange, only_replaces: bool) -> tuple[Any, ...]:
    key, field, value, ttl_seconds = change
    if not value:
        return "HDEL", key, field
    script = _REPLACE_FIELD if only_replaces else _SET_FIELD
    return ("EVAL", script, 1, key, field, value, ttl_seconds) if ttl_seconds else ("HSET", key, field, value)
