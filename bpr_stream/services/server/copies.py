"""Holds the server's copy of every shard. A copy stays until another takes its place, whatever happens to Redis."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

from bpr_stream.errors import BprError
from bpr_stream.lists.all_shards import AllShards
from bpr_stream.lists.make import Lists
from bpr_stream.records import Shard


class NoModelError(BprError):
    """A query has come before the server has loaded a model."""

    def __init__(self) -> None:
        super().__init__("No model is loaded yet. The server's log says why.")


class Copies:
    """The lists of each shard that is loaded."""

    def __init__(self) -> None:
        self.lock = Lock()  # held by a query, and by each change to a copy, so that no query sees half of one
        self.shards: AllShards | None = None  # None until every shard that Redis has is loaded
        self._lists: dict[Shard, Lists | None] = {}

    def of(self, shard: Shard) -> Lists | None:
        return self._lists.get(shard)

    @contextmanager
    def held(self) -> Iterator[AllShards]:
        """No copy changes within it."""
        with self.lock:
            if not self.shards:
                raise NoModelError
            yield self.shards

    def put(self, shard: Shard, lists: Lists | None) -> None:
        """None says that Redis lacks the shard. A model with another number of shards takes over once it is whole."""
        with self.lock:
            self._lists[shard] = lists or self._lists.get(shard)
            own = {each: found for each, found in self._lists.items() if each.of == shard.of}
            if len(own) == shard.of and own[Shard(0, shard.of)]:
                self.shards = AllShards({each.number: found for each, found in own.items() if found})
                self._lists = own
