"""Keeps each model's record of settings in one Redis hash, with the ids of the records that were dropped."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from bpr_stream.errors import StoredModelError
from bpr_stream.settings import Settings
from bpr_stream.store.config.record import Record
from bpr_stream.store.connection import Client
from bpr_stream.store.keys import Keys
from bpr_stream.store.scripts import run_script

_DROPPED = "dropped records"  # a model's name has no space, so this cannot be one
KEPT_DROPS = 100

# ARGV: the name, its digest's field, the digest that was read, the new digest, and the new record.
# A write that timed out may have landed. Deleting first lets it run on a full Redis.
_REPLACE = """
local digest = redis.call('HGET', KEYS[1], ARGV[2]) or ''
if digest == ARGV[4] then return 1 end
if digest ~= ARGV[3] then return 0 end
redis.call('HDEL', KEYS[1], ARGV[2])
redis.call('HSET', KEYS[1], ARGV[1], ARGV[5], ARGV[2], ARGV[4])
return 1
"""

# ARGV: the field of dropped ids, an id to add, and any fields to delete.
_DROP = f"""
local ids = redis.call('HGET', KEYS[1], ARGV[1]) or ''
if not string.find(ids, ARGV[2], 1, true) then ids = ids .. ' ' .. ARGV[2] end
redis.call('HDEL', KEYS[1], ARGV[1], unpack(ARGV, 3))
redis.call('HSET', KEYS[1], ARGV[1], string.sub(ids, -{KEPT_DROPS} * (#ARGV[2] + 1)))
"""


class Digests(NamedTuple):
    """The little that a service keeps reading, to learn whether anything has changed."""

    digest: str  # of the record; empty if there is none
    dropped_ids: set[str]


def digest_of(record: Record | None) -> str:
    return hashlib.sha256(msgspec.json.encode(record)).hexdigest()[:16] if record else ""


class SettingsStore:
    """The stored settings of the model that `settings` name."""

    def __init__(self, client: Client, settings: Settings) -> None:
        self._client = client
        self._key = Keys(settings).settings
        self._name = settings.model.name
        self._digest_field = f"digest of {self._name}"

    def digests(self) -> Digests:
        digest, dropped = self._client.hmget(self._key, self._digest_field, _DROPPED)
        return Digests((digest or b"").decode(), set((dropped or b"").decode().split()))

    def read(self) -> Record | None:
        return self._read()[0]

    def update(self, edit: Callable[[Record | None], Record | None]) -> Record | None:
        """Store what `edit` makes of the record, and return it. If another write comes between, `edit` runs again."""
        while True:
            old, old_digest = self._read()
            new = edit(old)
            if new is None or new == old:
                return new
            arguments = self._name, self._digest_field, old_digest, digest_of(new), msgspec.json.encode(new)
            if run_script(self._client, _REPLACE, [self._key], *arguments):
                return new

    def drop(self) -> None:
        """Delete the record, and leave its id, so that no service takes it for lost and writes it back."""
        try:
            record = self.read()
        except StoredModelError:
            self._client.hdel(self._key, self._name, self._digest_field)
            return
        if record:
            for record_id in record.joined_ids:
                self.note_dropped(record_id)
            run_script(self._client, _DROP, [self._key], _DROPPED, record.id, self._name, self._digest_field)

    def note_dropped(self, record_id: str) -> None:
        run_script(self._client, _DROP, [self._key], _DROPPED, record_id)

    def _read(self) -> tuple[Record | None, str]:
        """A process that missed a drop may have written the record back, so the dropped ids are read too."""
        encoded, digest, dropped = self._client.hmget(self._key, self._name, self._digest_field, _DROPPED)
        try:
            record = None if encoded is None else msgspec.json.decode(encoded, type=Record)
        except msgspec.DecodeError as error:
            raise StoredModelError(
                f"The stored settings of the model {self._name!r} are damaged: {error}. Delete the key {self._key}. "
                "Running services write their settings back; with none running, `config apply` your file."
            ) from None
        if record and record.id.encode() in (dropped or b""):
            record = None
        return record, (digest or b"").decode()
