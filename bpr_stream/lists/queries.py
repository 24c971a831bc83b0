"""Asks a model for lists, by ids. It changes nothing, so a replica can answer as the learning model does."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

import numpy as np

from bpr_stream.config.rules import MAIN, parse_where
from bpr_stream.errors import InputError
from bpr_stream.events.fields import to_seconds
from bpr_stream.events.values import to_id
from bpr_stream.lists.make import Lists
from bpr_stream.lists.query import Kind, Query
from bpr_stream.model.model import Model

Id = str | int
Scored = list[tuple[str, float]]
Where = Mapping[str, Any]
Time = datetime | float | str

MAX_QUERY_IDS = 10_000  # in each of `items`, `among` and `exclude`
_DEFAULT_COUNT = 10


class Queries:
    """The methods of `Recommender` that ask for lists."""

    def __init__(self, model: Model) -> None:
        self.settings = model.settings
        self._model = model
        self._lists = Lists(model)

    def recommend(
        self,
        user: Id | None,
        n: int | None = None,
        *,
        list: str | None = None,
        where: Where | None = None,
        now: Time | None = None,
        items: Iterable[Id] | None = None,
        among: Iterable[Id] | None = None,
        exclude: Iterable[Id] | None = None,
    ) -> Scored:
        """The user's best `n` items with their scores; the trending ones if the user is unknown or None.

        `n` is 10 by default, and with `among` it is all of those. The items obey the rules of `[lists]` or of the named
        `list`, and the conditions in `where`. `within_days` counts back from `now`. In a running experiment, a user's
        main list is that of their arm.

        `items` is a visit that the model has not learned, oldest first. It counts after the user's history, and its
        unknown ids are passed over.

        `among` sorts exactly these items, each once, whatever the user has had. Those that they dislike, or have not
        had where the list has `had = "only"`, come after the others. Unknown ids come last, in their given order.
        Hides and all other rules apply, and an empty `among` gives an empty list.

        `exclude` leaves these items out, and others take their places. Each of the three takes up to 10,000 ids.

        >>> [item for item, score in model.recommend("bob")]
        ['tea', 'pot']
        >>> [item for item, score in model.recommend("bob", where={"price": {"min": 10}})]
        ['pot']
        >>> [item for item, score in model.recommend(None, items=["tea"], among=["new", "mug"])]
        ['mug', 'new']
        """
        count = _DEFAULT_COUNT if n is None and among is None else n
        owners = [None if user is None else to_id(user, "user")]
        return self._scored(to_query(owners, "user", list, self._time(now), count, where, items, among, exclude))[0]

    def recommend_many(
        self,
        users: Iterable[Id],
        n: int = 10,
        *,
        list: str | None = None,
        where: Where | None = None,
        now: Time | None = None,
    ) -> list[Scored]:
        """One list for each of these users, as `recommend` gives it. It is faster than asking for each.

        >>> [[item for item, score in found] for found in model.recommend_many(["ann", "bob"], n=1)]
        [['pot'], ['tea']]
        """
        return self._scored(to_query(to_ids(users, "user"), "user", list, self._time(now), n, where))

    def similar(
        self, item: Id, n: int = 10, *, list: str | None = None, where: Where | None = None, now: Time | None = None
    ) -> Scored:
        """The `n` items most like this one, under the same rules as for `recommend`; none if it is unknown.

        >>> [item for item, score in model.similar("mug", n=1)]
        ['tea']
        """
        return self._scored(to_query([to_id(item, "item")], "similar", list, self._time(now), n, where))[0]

    def together(
        self,
        items: Iterable[Id],
        n: int = 10,
        *,
        list: str | None = None,
        where: Where | None = None,
        now: Time | None = None,
    ) -> Scored:
        """The `n` items that best complete this cart, under the list's `where` and `max_per`, and these conditions.

        Unknown ids are passed over, and an empty cart gets none. It needs `lists.together`, or learned `baskets`.

        >>> model.learn(["cat", "cat"], ["tea", "pot"], baskets=["order-1", "order-1"])
        >>> [item for item, score in model.together(["tea"], n=1)]
        ['pot']
        """
        return self._scored(to_query([None], "together", list, self._time(now), n, where, items))[0]

    def _now(self) -> float:
        """The time for a call that gives none."""
        return 0.0

    def _time(self, now: Time | None) -> float:
        return self._now() if now is None else to_seconds(now)

    def _scored(self, query: Query) -> list[Scored]:
        lists = self._lists.with_ids(query, self._lists.make(query))
        return [list(zip(items, scores, strict=True)) for items, scores in lists]


def to_query(
    owners: Sequence[str | None],
    kind: Kind,
    name: str | None,
    now: float,
    n: int | None = None,
    where: Where | None = None,
    items: Iterable[Id] | None = None,
    among: Iterable[Id] | None = None,
    exclude: Iterable[Id] | None = None,
) -> Query:
    """Check the fields that a list's Python call, HTTP route and command share."""
    try:
        conditions = () if where is None else parse_where(where)
    except ValueError as error:
        raise InputError(f"Bad value for where: {error}.") from None
    return Query(
        owners,
        kind,
        MAIN if name is None else name,
        None if n is None else to_count(n, "n"),
        conditions,
        now,
        () if items is None else _to_query_ids(items, "items"),
        None if among is None else _to_query_ids(among, "among"),
        () if exclude is None else _to_query_ids(exclude, "exclude"),
    )


def _to_query_ids(values: Iterable[Id], name: str) -> list[str]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"Expected a list of item ids for {name}, not the single value {values!r:.60}.")
    try:
        ids = to_ids(islice(values, MAX_QUERY_IDS + 1), "item")
    except InputError as error:
        raise InputError(f"Bad value in {name}: {error}") from None
    if len(ids) > MAX_QUERY_IDS:
        raise InputError(f"{name} has over {MAX_QUERY_IDS:,} ids, which is the limit. Send fewer.")
    return ids


def to_ids(values: Iterable[Id], role: str) -> list[str]:
    if isinstance(values, str | bytes):
        raise InputError(f"Expected a list of {role} ids, not the single text {values!r:.60}.")
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "iu":  # all are good ids
        return list(map(str, values.tolist()))
    return [to_id(value, role) for value in values]


def to_count(value: int, name: str) -> int:
    if operator.index(value) < 0:
        raise InputError(f"{name} is {value}; it must be 0 or more.")
    return operator.index(value)
