"""Reading a checkpoint: Redis in, its manifest and its layers of named arrays out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from bpr_stream.errors import StoredModelError
from bpr_stream.persist.codec import unpack
from bpr_stream.persist.connection import Client, address
from bpr_stream.persist.keys import Keys
from bpr_stream.persist.manifest import Layer, Manifest, NewerFormatError
from bpr_stream.records import Arrays


class SupersededError(StoredModelError):
    """The checkpoint was replaced and deleted while it was being read. Read the new one."""


@dataclass(frozen=True, slots=True)
class Head:
    owner: str  # the token of the one trainer that may write; empty if there has been none
    sequence: int  # of the last entry in the feed
    position: int  # the sequence at which the checkpoint stands
    manifest: Manifest | None


class Checkpoints:
    def __init__(self, client: Client, keys: Keys) -> None:
        self.client, self.keys = client, keys

    def head(self) -> Head:
        pipeline = self.client.pipeline()
        pipeline.hmget(self.keys.head, "owner", "sequence", "position", "manifest")
        pipeline.exists(self.keys.head).exists(self.keys.pages)
        fields, has_head, has_pages = pipeline.execute(raise_on_error=False)
        if has_pages and not has_head:
            raise self._damaged(self.keys.head, "it is missing")
        try:
            owner, sequence, position, sealed = fields
            manifest = None if sealed is None else Manifest.decode(sealed)
            return Head((owner or b"").decode(), int(sequence or 0), int(position or 0), manifest)
        except NewerFormatError:
            raise
        except (StoredModelError, TypeError, ValueError) as error:
            cause = fields if isinstance(fields, Exception) else error
            raise self._damaged(self.keys.head, str(cause)) from None

    def manifest(self) -> Manifest:
        """The last checkpoint's manifest, for commands that need a model."""
        if manifest := self.head().manifest:
            return manifest
        raise StoredModelError(
            f"Redis at {address(self.client)} holds no model {self.keys.model!r} under the prefix "
            f"{self.keys.prefix!r}. Start `bpr-stream train`, or check --redis, --prefix and model.name."
        )

    def read(self, layers: Iterable[Layer], sections: Iterable[str]) -> Iterator[Arrays]:
        """The arrays of each of these sections, layer by layer, oldest first."""
        for layer in layers:
            for section in sections:
                keys = [self.keys.page(layer.name, section, number) for number in range(layer.pages[section])]
                sealed = b"".join(self._page(key, layer) for key in keys)
                try:
                    arrays = unpack(sealed)
                except StoredModelError as error:
                    raise self._damaged(f"{keys[0].removesuffix('0')}*", str(error)) from None
                yield arrays

    def _page(self, key: str, layer: Layer) -> bytes:
        page: bytes | None = self.client.mget(key)[0]  # unlike GET, it takes a key of another type for absent
        if page is not None:
            return page
        manifest = self.head().manifest
        if manifest and layer in manifest.layers:
            raise self._damaged(key, "it is missing")
        raise SupersededError("The checkpoint was replaced while it was being read. Try again.")

    def _damaged(self, key: str, cause: str) -> StoredModelError:
        return StoredModelError(
            f"The model in Redis is damaged at the key {key}: {cause}. An `allkeys-*` eviction policy does that; "
            f"use `noeviction`. Restore a backup of Redis or, to rebuild from Kafka, delete the keys "
            f"{self.keys.private}:* or choose another model.name."
        )
