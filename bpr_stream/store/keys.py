"""The name of every Redis key. Only those of lists are public."""

import zlib
from typing import NamedTuple
from urllib.parse import quote

from bpr_stream.config.rules import MAIN
from bpr_stream.settings import Settings
from bpr_stream.store.formats import newest_format


class ReaderPart(NamedTuple):
    """One of the readers that divide a shard's users. Part 0 also writes the lists that belong to no user."""

    number: int = 0
    of: int = 1

    def holds(self, user_id: str) -> bool:
        """By the hash's high bits, as a producer may have chosen the shard by its low ones."""
        return zlib.crc32(user_id.encode()) * self.of >> 32 == self.number


WHOLE = ReaderPart()


class Keys:
    """The keys of one shard of one model, and those that its prefix shares."""

    def __init__(self, settings: Settings, shard: int = 0, part: ReaderPart = WHOLE) -> None:
        self.prefix = settings.redis.prefix
        self.model = settings.model.name
        self.shard = shard
        self.part = part
        self.trending = self.trending_of(MAIN)
        self.reader = f"{self.prefix}:reader:{shard}"
        self.erased = f"{self.prefix}:erased"
        self.erased_log = f"{self.erased}:log"  # the latest additions, for those who follow them
        self.arrivals = f"{self.erased}:arrivals"  # which records came before each erasure
        self.readers = f"{self.prefix}:readers"  # the key of each record under which a reader has written lists
        self.settings = f"{self.prefix}:settings"  # a hash, with each model's stored settings under its name
        self.model_index = f"{self.prefix}:models"
        self.list_names = f"{self.prefix}:lists:names"  # every named list that a reader has written
        self.slices = f"{self.prefix}:lists:slices"  # the keys of the trending lists for a market or a value

        # One hash tag for all of a shard's keys, so that a script may touch them together on a cluster.
        self.models = f"{self.prefix}:model:"
        self.private = f"{self.models}{{{self.model}:{shard}}}"
        self.head = f"{self.private}:head"
        self.feed = f"{self.private}:feed"
        self.pages = f"{self.private}:pages"
        self.dead_letters = f"{self.private}:dead-letters"

        self._shared = f"{self.models}{{{self.model}:0}}"  # by all shards
        self.trend_news = f"{self._shared}:trends:news"
        self.experiment = f"{self._shared}:experiment"  # each shard's sums, for the metrics

    def reader_of(self, part: int) -> str:
        return f"{self.reader}:part:{part}" if part else self.reader

    def user(self, user_id: str, name: str = MAIN) -> str:
        return f"{self.prefix}:{_of_list(name)}user:{user_id}"

    def similar(self, item_id: str, name: str = MAIN) -> str:
        return f"{self.prefix}:{_of_list(name)}similar:{item_id}"

    def together(self, item_id: str, name: str = MAIN) -> str:
        return f"{self.prefix}:{_of_list(name)}together:{item_id}"

    def trending_of(self, name: str, market: str | None = None, value: str | None = None) -> str:
        of_market = "" if market is None else f"market:{quote(market, safe='')}:"
        return f"{self.prefix}:{of_market}{_of_list(name)}trending" + ("" if value is None else f":{value}")

    @property
    def list_starts(self) -> list[str]:
        """How the key of every list but the main trending one starts."""
        return [self.user(""), self.similar(""), self.together(""), f"{self.prefix}:list:", f"{self.prefix}:market:"]

    def trend_reports(self, survey: str) -> str:
        """A report holds the model's records as they are, so each format has keys of its own."""
        return f"{self._shared}:trends:{newest_format()}:{survey}"

    def person(self, user_id: str) -> str:
        return f"{self._shared}:person:{user_id}"

    def page(self, layer: str, section: str, number: int | str) -> str:
        return f"{self.private}:page:{layer}:{section}:{number}"


def _of_list(name: str) -> str:
    return "" if name == MAIN else f"list:{name}:"
