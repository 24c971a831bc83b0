"""The public Python interface: the engine, with the wall clock, DataFrames, files and Redis."""

import os
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
import narwhals

from bpr_stream.engine import Engine
from bpr_stream.errors import InputError, ServerError
from bpr_stream.learn.learner import Learner
from bpr_stream.lists.item_fields import ItemFields
from bpr_stream.lists.page import answer_page
from bpr_stream.lists.queries import DEFAULT_COUNT, Time
from bpr_stream.lists.query_fields import Id, to_field_names, to_page
from bpr_stream.lists.vectors import IdsAndVectors, item_vectors, user_vectors
from bpr_stream.settings import Settings
from bpr_stream.store.layers import sections_of
from bpr_stream.store.manifest import Manifest
from bpr_stream.store.model_file import FileShard, read_model_file
from bpr_stream.store.saved_model import save_model, settings_for, settings_in

GivenSettings = Mapping[str, Any] | Settings | None


class Recommender(Engine):
    """A model that learns from a stream. One thread at a time may use it.

    `settings` are nested as in the TOML file; the environment is not read. The examples of the
    methods each begin with this `model`:

    >>> model = Recommender()
    >>> model.update_items([{"item": "mug", "price": 8}, {"item": "tea", "price": 4}, {"item": "pot", "price": 30}])
    >>> model.learn(["ann", "ann", "bob"], ["mug", "tea", "mug"])
    >>> [item for item, score in model.recommend("bob", n=1)]
    ['tea']
    """

    _shard = 0  # the one that it was loaded from

    def learn(
        self,
        users: Iterable[Id] | Any,
        items: Iterable[Id] | None = None,
        types: Iterable[str | None] | None = None,
        *,
        markets: Iterable[Id | None] | None = None,
        baskets: Iterable[Id | None] | None = None,
    ) -> None:
        """Learn events, oldest first; or the rows of one pandas, Polars or Arrow table. If any is bad, none is learned.

        `types` are what `events.weights` and `lists.repeats` refer to. `markets` are the users' values for
        `lists.match`; None leaves one as it was. `baskets` are order ids.

        A table is read as a file is: its columns are found by their names, and its rows are sorted by time. A basket
        is the rows of one user and time, unless `baskets` names a column or has a value for each row.

        >>> model.learn(["cat", "cat"], ["tea", "pot"], baskets=["order-1", "order-1"])
        >>> [item for item, score in model.recommend("cat")]
        ['mug']
        """
        times_us = None
        if items is None:
            from bpr_stream.files.frame_events import read_frame  # here, as it brings DuckDB

            table = read_frame(users, self.settings, baskets)
            if types is not None or markets is not None:
                raise InputError("A table's types and markets are among its columns. Add them there.")
            _warn(table.warnings)
            users = table.users
            items = table.items
            types = table.types
            markets = table.markets
            baskets = table.baskets
            times_us = table.times_us if table.times_us.any() else None
        self._learn(users, items, types, markets, baskets, times_us)

    def update_items(self, items: Iterable[Mapping[str, Any]] | Any) -> None:
        """Put these items into the catalogue, in place of the fields that they had. If any id is bad, nothing changes.

        They are dicts, or the rows of a pandas, Polars or Arrow table, which is read as a file is. A bad value gives a
        warning, and its item keeps its other fields.

        >>> model.update_items([{"item": "pot", "price": 3}])
        >>> [item for item, score in model.recommend("bob", where={"price": {"max": 3}})]
        ['pot']
        """
        if isinstance(narwhals.from_native(items, pass_through=True), narwhals.DataFrame | narwhals.LazyFrame):
            from bpr_stream.files.frame_items import read_frame_items  # here, as it brings DuckDB

            known = {name: field.type for name, field in self._model.catalogue.fields.items()}
            items, notes = read_frame_items(items, self.settings, known)
            _warn(notes)
        super().update_items(items)

    def page(
        self,
        user: Id | None = None,
        *,
        rows: Sequence[Mapping[str, Any]],
        item: Id | None = None,
        items: Iterable[Id] | None = None,
        exclude: Iterable[Id] | None = None,
        fields: Iterable[str] | None = None,
        now: Time | None = None,
    ) -> dict[str, Any]:
        """Up to 20 rows with no item twice, as `POST /v1/page` gives them. An earlier row has the first choice.

        A row has a `kind`, which is `user`, `trending`, `similar` or `together`, and may have `list`, `n` and `where`.
        `item` is the viewed item. `items` is the cart of a `together` row, in place of `item`, and the visit of a
        `user` row. No row lists those, or `exclude`. `fields` adds these fields of the catalogue, by item.

        >>> page = model.page("bob", item="mug", rows=[{"kind": "similar", "n": 1}, {"kind": "user"}], fields=["price"])
        >>> [row["items"] for row in page["rows"]], page["fields"]["pot"]
        ([['tea'], ['pot']], {'price': 30})
        """
        from bpr_stream.store.lists import published  # here, as it brings the Redis client

        time_now = self._time(now)
        queries = to_page(rows, time_now, user=user, item=item, items=items, exclude=exclude, default_n=DEFAULT_COUNT)
        answers = answer_page(queries, self._lists)
        page = {"rows": msgspec.to_builtins([published(answer, time_now) for answer in answers])}
        if fields is not None:
            listed = [each for answer in answers for each in answer.items]
            page["fields"] = ItemFields(self._model, to_field_names(fields)).of(listed)
        return page

    def item_vectors(self) -> IdsAndVectors:
        """Every item's id, and a copy of their vectors, one a row.

        >>> ids, vectors = model.item_vectors()
        >>> ids, vectors.shape
        (['mug', 'tea', 'pot'], (3, 64))
        """
        return item_vectors(self._model)

    def user_vectors(self) -> IdsAndVectors:
        """The id of every user who has a history, and a copy of the vectors that their lists use, one a row.

        >>> model.user_vectors().ids
        ['ann', 'bob']
        """
        return user_vectors(self._model)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its settings, except addresses and secrets. The file appears whole or not at all.

        >>> model.save("shop.bpr")
        """
        save_model(Path(path), self._model, self._learner.parts, self._shard)

    @classmethod
    def load(cls, path: str | os.PathLike[str], shard: int | None = None, *, settings: GivenSettings = None) -> Self:
        """A saved model, which goes on exactly as the original. `settings` replace saved ones, key by key.

        >>> model.save("shop.bpr")
        >>> Recommender.load("shop.bpr").recommend("bob") == model.recommend("bob")
        True
        """
        with read_model_file(Path(path)) as file:
            number = _chosen_shard(shard, file.shards, str(path))
            stored = FileShard(file, number)
            manifest = stored.manifest
            loaded = cls(settings_for(manifest, settings_in(file), _parsed(settings)))
            stored.load(manifest, sections_of(loaded._model, loaded._learner.parts))
        loaded._shard = number
        return loaded

    @classmethod
    def from_redis(
        cls, url: str, name: str | None = None, shard: int | None = None, *, settings: GivenSettings = None
    ) -> Self:
        """A copy of a trainer's model as it stands now. Nothing is written to Redis, then or later.

        `name` is by default `model.name`, or else the promoted model. The copy has the model's stored settings, and
        `settings` replace them key by key. Give `redis.prefix` there too.

        >>> live = Recommender.from_redis(redis_url)  # such as "redis://localhost:6379"
        >>> len(live.recommend("u1", n=5))
        5
        """
        # Here, so that a model in a notebook does not wait for the Redis client.
        from bpr_stream.store.connection import REDIS_ERRORS, connect
        from bpr_stream.store.stored_model import StoredModel

        given = _parsed(settings).replace({} if name is None else {"model.name": name})
        notes = list[str]()
        loaded: Self

        def start(manifest: Manifest) -> Learner:
            nonlocal loaded
            loaded = cls(settings_for(manifest, stored.settings))
            return loaded._learner

        try:
            with connect(given.replace({"redis.url": url})) as client:
                stored = StoredModel.open(given, client)
                number = _chosen_shard(shard, range(len(stored.shards())), f"The model {stored.name!r}")
                stored.load(number, notes, start)
        except REDIS_ERRORS as error:
            raise ServerError(f"Redis failed: {error}") from None
        _warn(notes)
        loaded._shard = number
        return loaded

    def _now(self) -> float:
        return time.time()


def _parsed(settings: GivenSettings) -> Settings:
    return settings if isinstance(settings, Settings) else Settings.parse(settings or {})


def _chosen_shard(shard: int | None, numbers: Sequence[int], holder: str) -> int:
    if shard is None and len(numbers) == 1:
        return numbers[0]
    if shard is not None and shard in numbers:
        return numbers[numbers.index(shard)]
    if len(numbers) == 1:
        raise InputError(f"{holder} has only shard {numbers[0]}, not {shard!r:.60}. Leave shard= out.")
    raise InputError(
        f"{holder} has {len(numbers)} shards, each with its own users. Choose one, from shard={min(numbers)} to "
        f"shard={max(numbers)}."
    )


def _warn(notes: Iterable[str]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=3)
