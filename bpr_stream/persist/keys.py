"""The name of every Redis key. Only `user`, `trending` and `similar` are public."""

from bpr_stream.settings import Settings


class Keys:
    def __init__(self, settings: Settings, shard: int = 0) -> None:
        self.prefix, self.model, self.shard = settings.redis.prefix, settings.model.name, shard
        self.trending = f"{self.prefix}:trending"
        self.reader = f"{self.prefix}:reader:{shard}"
        self.erased = f"{self.prefix}:erased"

        # One hash tag for all of a shard's keys, so that a script may touch them together on a cluster.
        self.models = f"{self.prefix}:model:"
        self.private = f"{self.models}{{{self.model}:{shard}}}"
        self.head = f"{self.private}:head"
        self.feed = f"{self.private}:feed"
        self.pages = f"{self.private}:pages"
        self.dead_letters = f"{self.private}:dead-letters"

        self._shared = f"{self.models}{{{self.model}:0}}"  # by all shards
        self.reports = f"{self._shared}:trends:reports"
        self.trends = f"{self._shared}:trends"  # where readers of the first release report; they take no other shape

    def user(self, user_id: str) -> str:
        return f"{self.prefix}:user:{user_id}"

    def similar(self, item_id: str) -> str:
        return f"{self.prefix}:similar:{item_id}"

    def person(self, user_id: str) -> str:
        return f"{self._shared}:person:{user_id}"

    def page(self, layer: str, section: str, number: int | str) -> str:
        return f"{self.private}:page:{layer}:{section}:{number}"
