"""Keeps each model's record of settings in one Redis hash, with the campaigns and the ids of dropped records."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from bpr_stream.errors import StoredModelError
from bpr_stream.settings import Settings
from bpr_stream.store.config.record import Record
from bpr_stream.store.config.records import Records
from bpr_stream.store.connection import Client
from bpr_stream.store.keys import Keys
from bpr_stream.store.scripts import run_script

# A model's name has no space, so these fields cannot be one.
_DROPPED = "dropped records"
_CAMPAIGNS = "all campaigns"
KEPT_DROPS = 100

# ARGV, for each record: its field, its digest's field, the digest that was read, the new digest, and the new record.
# A write that timed out may have landed. Deleting first lets it run on a full Redis.
_REPLACE = """
for k = 0, #ARGV - 1, 5 do
  local digest = redis.call('HGET', KEYS[1], ARGV[k + 2]) or ''
  if digest ~= ARGV[k + 3] and digest ~= ARGV[k + 4] then return 0 end
end
for k = 0, #ARGV - 1, 5 do
  if ARGV[k + 3] ~= ARGV[k + 4] then
    redis.call('HDEL', KEYS[1], ARGV[k + 2])
    redis.call('HSET', KEYS[1], ARGV[k + 1], ARGV[k + 5], ARGV[k + 2], ARGV[k + 4])
  end
end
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

    digests: tuple[str, ...]  # of the model's record and of the campaigns'; empty for one that does not exist
    dropped_ids: set[str]


def digest_of(record: Record | None) -> str:
    return hashlib.sha256(msgspec.json.encode(record)).hexdigest()[:16] if record else ""


class SettingsStore:
    """The stored settings of the model that `settings` name, with the campaigns of its prefix."""

    def __init__(self, client: Client, settings: Settings) -> None:
        self._client = client
        self._key = Keys(settings).settings
        self._name = settings.model.name
        self._fields = self._name, _CAMPAIGNS
        self._digest_fields = [f"digest of {field}" for field in self._fields]

    def digests(self) -> Digests:
        model, campaigns, dropped = map(_text, self._client.hmget(self._key, *self._digest_fields, _DROPPED))
        return Digests((model, campaigns), set(dropped.split()))

    def read(self) -> Records:
        return self._read()[0]

    def update(self, edit: Callable[[Records], Records]) -> Records:
        """Store what `edit` makes of the records, and return it. If another write comes between, `edit` runs again."""
        while True:
            old, old_digests = self._read()
            new = edit(old)
            if new == old:
                return new
            arguments: list[str | bytes] = []
            for k, (before, after) in enumerate(zip(old, new, strict=True)):
                digest = old_digests[k] if after == before else digest_of(after)
                arguments += self._fields[k], self._digest_fields[k], old_digests[k], digest, msgspec.json.encode(after)
            if run_script(self._client, _REPLACE, [self._key], *arguments):
                return new

    def drop(self) -> None:
        """Delete the model's record, and leave its id, so that no service takes it for lost and writes it back."""
        try:
            record = self.read().model
        except StoredModelError:
            self._client.hdel(self._key, self._name, self._digest_fields[0])
            return
        if record:
            for record_id in record.joined_ids:
                self.note_dropped(record_id)
            run_script(self._client, _DROP, [self._key], _DROPPED, record.id, self._name, self._digest_fields[0])

    def note_dropped(self, record_id: str) -> None:
        run_script(self._client, _DROP, [self._key], _DROPPED, record_id)

    def _read(self) -> tuple[Records, list[str]]:
        """A process that missed a drop may have written the record back, so the dropped ids are read too."""
        own, shared, *digests, dropped = self._client.hmget(self._key, *self._fields, *self._digest_fields, _DROPPED)
        try:
            model, campaigns = (each and msgspec.json.decode(each, type=Record) for each in (own, shared))
        except msgspec.DecodeError as error:
            raise StoredModelError(
                f"The stored settings of the model {self._name!r} are damaged: {error}. Delete the key {self._key}. "
                "Running services write their settings back; with none running, `config apply` your file."
            ) from None
        if model and model.id in _text(dropped):
            model = None
        return Records(model or None, campaigns or None), [*map(_text, digests)]


def _text(value: bytes | None) -> str:
    return (value or b"").decode()
