"""Where some orders end in the control topic in; what they are still waiting for out."""

from collections.abc import Mapping

from bpr_stream.persist.checkpoint import Checkpoints
from bpr_stream.persist.connection import Client
from bpr_stream.persist.keys import Keys
from bpr_stream.persist.manifest import Manifest
from bpr_stream.persist.shards import shard_count
from bpr_stream.settings import Settings


class OrderProgress:
    def __init__(self, client: Client, settings: Settings, ends: Mapping[int, int]) -> None:
        self._client, self._settings, self._ends = client, settings, ends
        self._counts: dict[str, int] = {}  # by a shard's model id: its orders once it had obeyed ours

    def obstacle(self) -> str | None:
        """None once they are in every shard's checkpoint and lists, and what they erased is gone."""
        count = shard_count(self._client, self._settings)
        for number in range(count):
            if obstacle := self._obstacle(Checkpoints(self._client, Keys(self._settings, number))):
                return f"for shard {number}, " * (count > 1) + obstacle
        return None

    def _obstacle(self, checkpoints: Checkpoints) -> str | None:
        manifest, keys = checkpoints.head().manifest, checkpoints.keys
        if not manifest or not self._has_read(manifest):
            return f"no trainer of the model {keys.model!r} has saved it"
        count = self._counts.setdefault(manifest.model_id, manifest.counts.orders)
        if manifest.settled_orders < count:
            return "the trainer has not yet replaced the checkpoint that holds an erased id"
        owner, model_id, published = self._client.hmget(keys.reader, "owner", "model_id", "orders")
        if owner and (model_id != manifest.model_id.encode() or int(published) < count):
            return f"no reader of the model {keys.model!r} has brought it to the lists"
        return None

    def _has_read(self, manifest: Manifest) -> bool:
        place = manifest.topics.get(self._settings.kafka.control_topic)
        return bool(place and all(place.offsets.get(partition, 0) >= end for partition, end in self._ends.items()))
