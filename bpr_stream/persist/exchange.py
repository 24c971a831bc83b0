"""What the readers of a model's shards tell each other through Redis. Rows differ between shards, so it is by id."""

from collections.abc import Mapping, Sequence

import msgspec

from bpr_stream.persist.connection import Client
from bpr_stream.persist.keys import Keys
from bpr_stream.records import HistoryPart, TrendReport

_decode_report = msgspec.msgpack.Decoder(TrendReport).decode
_decode_part = msgspec.msgpack.Decoder(HistoryPart).decode


class Exchange:
    def __init__(self, client: Client, keys: Keys) -> None:
        self._client, self._keys, self._field = client, keys, str(keys.shard)

    def trends(self) -> dict[int, TrendReport]:
        return {int(shard): _decode_report(value) for shard, value in self._client.hgetall(self._keys.trends).items()}

    def others_trends(self) -> list[TrendReport]:
        return [report for shard, report in self.trends().items() if shard != self._keys.shard]

    def put_trends(self, report: TrendReport) -> None:
        self._client.hset(self._keys.trends, self._field, msgspec.msgpack.encode(report))

    def put_parts(self, parts: Mapping[str, HistoryPart], ttl_seconds: int) -> None:
        pipeline = self._client.pipeline(transaction=False)
        for user_id, part in parts.items():
            pipeline.hset(self._keys.person(user_id), self._field, msgspec.msgpack.encode(part))
            pipeline.expire(self._keys.person(user_id), ttl_seconds)
        pipeline.execute()

    def others_parts(self, user_ids: Sequence[str]) -> list[list[HistoryPart]]:
        pipeline = self._client.pipeline(transaction=False)
        for user_id in user_ids:
            pipeline.hgetall(self._keys.person(user_id))
        return [
            [_decode_part(value) for shard, value in sorted(stored.items()) if int(shard) != self._keys.shard]
            for stored in pipeline.execute()
        ]

    def drop_parts(self, user_ids: Sequence[str]) -> None:
        pipeline = self._client.pipeline(transaction=False)
        for user_id in user_ids:
            pipeline.hdel(self._keys.person(user_id), self._field)
        pipeline.execute()
