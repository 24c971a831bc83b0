"""Holds what a model's shards tell each other through Redis. Rows differ between shards, so items go by id."""

import secrets
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import msgspec

from bpr_stream.records import HistoryPart, TrendReport
from bpr_stream.store.connection import Client
from bpr_stream.store.keys import Keys
from bpr_stream.store.list_ownership import ListOwnership

if TYPE_CHECKING:
    from bpr_stream.lists.shards import TrendSurvey

_REPORT_TTL_SECONDS = 30 * 24 * 3600  # so that the reports of a market or a list that has gone do not stay for ever
_encode = msgspec.msgpack.encode
_decode_report = msgspec.msgpack.Decoder(TrendReport).decode
_decode_part = msgspec.msgpack.Decoder(HistoryPart).decode


class ShardExchange:
    """One shard's view of what the shards' readers have stored. It writes nothing."""

    def __init__(self, client: Client, keys: Keys) -> None:
        self._client = client
        self._keys = keys

    def trend_reports(self, survey: "TrendSurvey") -> list[TrendReport]:
        stored = self._client.hgetall(self._keys.trend_reports(survey.name))
        reports = {int(shard): _decode_report(value) for shard, value in stored.items()}
        earlier = reports.pop(self._keys.shard, None)
        reports[self._keys.shard] = survey.own_report(reports.values())
        if reports[self._keys.shard] != earlier:
            self._put_report(survey.name, reports[self._keys.shard])
        return [report for _, report in sorted(reports.items())]

    def others_news(self) -> dict[int, bytes]:
        """A value for each other shard, which changes whenever one of its reports does."""
        news = {int(shard): value for shard, value in self._client.hgetall(self._keys.trend_news).items()}
        news.pop(self._keys.shard, None)
        return news

    def others_parts(self, user_ids: Sequence[str]) -> list[list[HistoryPart]]:
        return [[part for shard, part in parts.items() if shard != self._keys.shard] for parts in self.parts(user_ids)]

    def parts(self, user_ids: Sequence[str]) -> list[dict[int, HistoryPart]]:
        """For each account, every stored part of its history, in the order of the shards."""
        pipeline = self._client.pipeline(transaction=False)
        for user_id in user_ids:
            pipeline.hgetall(self._keys.person(user_id))
        return [
            dict(sorted((int(shard), _decode_part(value)) for shard, value in stored.items()))
            for stored in pipeline.execute()
        ]

    def _put_report(self, name: str, report: TrendReport) -> None:
        """Only a reader stores its reports."""


class FencedShardExchange(ShardExchange):
    """The view of a shard's reader, which also writes. Redis refuses that once the reader has been displaced."""

    def __init__(self, client: Client, keys: Keys, ownership: ListOwnership, ttl_seconds: int) -> None:
        super().__init__(client, keys)
        self._write = ownership.write_fields
        self._field = str(keys.shard)
        self._ttl_seconds = ttl_seconds

    def put_parts(self, parts: Mapping[str, HistoryPart]) -> None:
        self._write(
            [(self._keys.person(each), self._field, _encode(part), self._ttl_seconds) for each, part in parts.items()]
        )

    def drop_parts(self, user_ids: Sequence[str]) -> None:
        self._write([(self._keys.person(user_id), self._field, b"", 0) for user_id in user_ids])

    def _put_report(self, name: str, report: TrendReport) -> None:
        self._write(
            [
                (self._keys.trend_reports(name), self._field, _encode(report), _REPORT_TTL_SECONDS),
                (self._keys.trend_news, self._field, secrets.token_bytes(8), 0),
            ]
        )


def share_experiment_totals(client: Client, keys: Keys, own: bytes) -> list[bytes]:
    """Stores one trainer's sums of the running experiment, and returns those of every shard."""
    client.hset(keys.experiment, str(keys.shard), own)
    return list(client.hvals(keys.experiment))


def drop_experiment_totals(client: Client, keys: Keys) -> None:
    client.hdel(keys.experiment, str(keys.shard))
