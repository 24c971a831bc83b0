"""Holds the server's copy of every shard. A copy stays until another takes its place, whatever happens to Redis."""

from threading import Lock

from bpr_stream.lists.all_shards import AllShards
from bpr_stream.lists.make import Lists
from bpr_stream.records import Shard


class Copies:
    """The lists of each shard that is loaded."""

    def __init__(self) -> None:
        self.lock = Lock()  # held by a query, and by each change to a copy, so that no query sees half of one
        self.shards: AllShards | None = None  # None until every shard that Redis has is loaded
        self._lists: dict[Shard, Lists | None] = {}

    def put(self, shard: Shard, lists: Lists | None) -> None:
        """None says that Redis lacks the shard. A model with another number of shards takes over once it is whole."""
        with self.lock:
            self._lists[shard] = lists or self._lists.get(shard)
            own = {each: found for each, found in self._lists.items() if each.of == shard.of}
            if len(own) == shard.of and own[Shard(0, shard.of)]:
                self.shards = AllShards({each.number: found for each, found in own.items() if found})
                self._lists = own
