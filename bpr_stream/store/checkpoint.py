"""Reads a checkpoint from Redis: its head, its manifest, and its layers of named arrays."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from bpr_stream.errors import StoredModelError
from bpr_stream.model.table import Part
from bpr_stream.records import Arrays
from bpr_stream.store.codec import unpack
from bpr_stream.store.connection import Client, address
from bpr_stream.store.keys import Keys
from bpr_stream.store.layers import LayerStore
from bpr_stream.store.manifest import Layer, Manifest, NewerFormatError
from bpr_stream.store.scripts import run_script

_Part = TypeVar("_Part", bound=Part)
_Key = TypeVar("_Key", str, bytes)
_Result = TypeVar("_Result")
_TRIES = 5
_MOST_KEYS = 1000  # in one command: ElastiCache Serverless takes at most 3,999 arguments

# A script, as a full Redis refuses MULTI even where it only reads.
_HEAD = """
local fields = redis.pcall('HMGET', KEYS[1], 'owner', 'sequence', 'position', 'manifest', 'purging')
return {fields, redis.call('EXISTS', KEYS[1]), redis.call('EXISTS', KEYS[2])}
"""
_FIRST_MISSING = "for _, key in ipairs(KEYS) do if redis.call('TYPE', key).ok ~= 'string' then return key end end"


def batches_of(keys: Sequence[_Key]) -> list[Sequence[_Key]]:
    return [keys[start : start + _MOST_KEYS] for start in range(0, len(keys), _MOST_KEYS)]


class SupersededError(StoredModelError):
    """The checkpoint was replaced and deleted while it was being read. Read the new one."""


@dataclass(frozen=True, slots=True)
class Head:
    """The key that names a shard's current checkpoint, and its owner."""

    owner: str  # the token of the one trainer that may write; empty if there has been none
    sequence: int  # of the last entry in the feed
    position: int  # the sequence at which the checkpoint stands
    manifest: Manifest | None
    is_purging: bool = False  # whether pages that hold an erased id still wait to be deleted


class Checkpoints(LayerStore):
    """Reads one shard's checkpoints from Redis."""

    def __init__(self, client: Client, keys: Keys) -> None:
        self.client = client
        self.keys = keys

    def head(self) -> Head:
        fields, has_head, has_pages = run_script(self.client, _HEAD, [self.keys.head, self.keys.pages])
        if has_pages and not has_head:
            raise self._damaged(self.keys.head, "it is missing")
        try:
            owner, sequence, position, sealed, purging = fields
            manifest = None if sealed is None else Manifest.decode(sealed)
            return Head((owner or b"").decode(), int(sequence or 0), int(position or 0), manifest, bool(purging))
        except NewerFormatError:
            raise
        except (StoredModelError, TypeError, ValueError) as error:
            cause = fields if isinstance(fields, Exception) else error
            raise self._damaged(self.keys.head, str(cause)) from None

    def whole_head(self) -> Head:
        """The head, provided that every page of its checkpoint is there."""
        head = self.head()
        while head.manifest and (key := self.missing_page(head.manifest.layers)):
            before = head
            head = self.head()
            if head.manifest == before.manifest:
                raise self._damaged(key, "it is missing")
        return head

    def manifest(self) -> Manifest:
        """The last checkpoint's manifest, for commands that need a model."""
        manifest = self.whole_head().manifest
        if manifest:
            return manifest
        raise StoredModelError(
            f"Redis at {address(self.client)} holds no model {self.keys.model!r} under the prefix "
            f"{self.keys.prefix!r}. Start `bpr-stream train`, or check --redis, --prefix and model.name."
        )

    def sealed_manifest(self) -> bytes | None:
        """The manifest as it is stored, without a check of the rest."""
        sealed: bytes | None = self.client.hget(self.keys.head, "manifest")
        return sealed

    def remains(self) -> tuple[str, bool]:
        """The owner, and whether there is a manifest. Unlike `head`, it accepts what a flush has left."""
        owner, sealed = self.client.hmget(self.keys.head, "owner", "manifest")
        return (owner or b"").decode(), bool(sealed)

    def has_pages(self) -> bool:
        return bool(self.client.exists(self.keys.pages))

    def retrying(self, read: Callable[[bool], _Result]) -> _Result:
        """Calls `read` again if a trainer replaces the checkpoint under it. It is told whether a try is left."""
        for _ in range(_TRIES - 1):
            with suppress(SupersededError):
                return read(True)
        return read(False)

    def read_latest(self, read: Callable[[Manifest], _Result]) -> _Result:
        """What `read` makes of the last checkpoint. Raises StoredModelError if there is none."""
        return self.retrying(lambda _: read(self.manifest()))

    def load_part(self, section: str, name: str, new_part: Callable[[], _Part]) -> _Part:
        """One part of the last checkpoint."""

        def load(manifest: Manifest) -> _Part:
            part = new_part()
            self.load(manifest, {section: {name: part}})
            return part

        return self.read_latest(load)

    def page_keys(self, layers: Iterable[Layer]) -> list[str]:
        return [
            self.keys.page(layer.name, section, number)
            for layer in layers
            for section, count in layer.pages.items()
            for number in range(count)
        ]

    def missing_page(self, layers: Iterable[Layer]) -> str | None:
        for keys in batches_of(self.page_keys(layers)):
            key = self.client.eval(_FIRST_MISSING, len(keys), *keys)
            if key:
                return str(key.decode())
        return None

    def pages(self, layer: Layer, section: str) -> Iterator[bytes]:
        for number in range(layer.pages[section]):
            yield self._page(self.keys.page(layer.name, section, number), layer)

    def announced_page(self, key: str) -> Arrays:
        """One that the feed names. It may belong to a checkpoint that is still on its way."""
        page = self.client.mget(key)[0]
        if page is None:
            raise SupersededError("The checkpoint was replaced while it was being read. Try again.")
        try:
            return unpack(page)
        except StoredModelError as error:
            raise self._damaged(key, str(error)) from None

    def _page(self, key: str, layer: Layer) -> bytes:
        page: bytes | None = self.client.mget(key)[0]  # unlike GET, it takes a key of another type for absent
        if page is not None:
            return page
        manifest = self.head().manifest
        if manifest and layer in manifest.layers and self.missing_page([layer]):  # a failover may bring it back
            raise self._damaged(key, "it is missing")
        raise SupersededError("The checkpoint was replaced while it was being read. Try again.")

    def _damaged_section(self, layer: Layer, section: str, cause: str) -> StoredModelError:
        return self._damaged(self.keys.page(layer.name, section, "*"), cause)

    def _damaged(self, key: str, cause: str) -> StoredModelError:
        return StoredModelError(
            f"The model in Redis is damaged at the key {key}: {cause}. An `allkeys-*` eviction policy does that; "
            f"use `noeviction`. `drop` the model and `restore` a backup or, to rebuild from Kafka, delete the keys "
            f"{self.keys.private}:* or choose another model.name."
        )
