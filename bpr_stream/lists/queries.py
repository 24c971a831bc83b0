"""Asks a model for lists, by ids. It changes nothing, so a replica can answer as the learning model does."""

from collections.abc import Iterable
from datetime import datetime

from bpr_stream.events.fields import to_seconds
from bpr_stream.lists.make import Lists
from bpr_stream.lists.query import Query
from bpr_stream.lists.query_fields import Id, Where, to_ids, to_query
from bpr_stream.model.model import Model

Scored = list[tuple[str, float]]
Time = datetime | float | str

DEFAULT_COUNT = 10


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
        keep_order: float | None = None,
    ) -> Scored:
        """The user's best `n` items with their scores; the trending ones if the user is unknown or None.

        `n` is 10 by default, and with `among` it is all of those. The items obey the rules of `[lists]` or of the named
        `list`, and the conditions in `where`. `within_days` counts back from `now`. In a running experiment, a user's
        main list is that of their arm.

        `items` is a visit that the model has not learned, oldest first. It counts after the user's history, and its
        unknown ids are passed over.

        `among` sorts exactly these items, each once, whatever the user has had. Those that they dislike, or have not
        had where the list has `had = "only"`, come after the others. Unknown ids come last, in their given order.
        Hides and all other rules apply, and an empty `among` gives an empty list. `keep_order` goes from 0, the
        model's order, to 1, the given order.

        `exclude` leaves these items out, and others take their places. Each of the three takes up to 10,000 ids.

        >>> [item for item, score in model.recommend("bob")]
        ['tea', 'pot']
        >>> [item for item, score in model.recommend("bob", where={"price": {"min": 10}})]
        ['pot']
        >>> [item for item, score in model.recommend(None, items=["tea"], among=["new", "mug"])]
        ['mug', 'new']
        """
        count = DEFAULT_COUNT if n is None and among is None else n
        query = to_query(
            "user",
            self._time(now),
            user=user,
            n=count,
            list=list,
            where=where,
            items=items,
            among=among,
            exclude=exclude,
            keep_order=keep_order,
        )
        return self._scored(query)[0]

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
        query = to_query("user", self._time(now), n=n, list=list, where=where)
        return self._scored(query._replace(owners=to_ids(users, "user")))

    def similar(
        self,
        item: Id,
        n: int = 10,
        *,
        list: str | None = None,
        where: Where | None = None,
        now: Time | None = None,
        exclude: Iterable[Id] | None = None,
        user: Id | None = None,
    ) -> Scored:
        """The `n` items most like this one, under the same rules as for `recommend`; none if it is unknown.

        With a `user`, it leaves out what their own list would: what they have had, and what their market lacks.

        >>> [item for item, score in model.similar("mug", n=1)]
        ['tea']
        >>> [item for item, score in model.similar("mug", user="ann")]
        ['pot']
        """
        query = to_query("similar", self._time(now), item=item, n=n, list=list, where=where, exclude=exclude, user=user)
        return self._scored(query)[0]

    def together(
        self,
        items: Iterable[Id],
        n: int = 10,
        *,
        list: str | None = None,
        where: Where | None = None,
        now: Time | None = None,
        exclude: Iterable[Id] | None = None,
        user: Id | None = None,
    ) -> Scored:
        """The `n` items that best complete this cart, under the list's `where` and `max_per`, and these conditions.

        Unknown ids are passed over, and an empty cart gets none. It needs `lists.together`, or learned `baskets`.
        `exclude` and `user` are as for `similar`.

        >>> model.learn(["cat", "cat"], ["tea", "pot"], baskets=["order-1", "order-1"])
        >>> [item for item, score in model.together(["tea"], n=1)]
        ['pot']
        """
        query = to_query(
            "together", self._time(now), items=items, n=n, list=list, where=where, exclude=exclude, user=user
        )
        return self._scored(query)[0]

    def _now(self) -> float:
        """The time for a call that gives none."""
        return 0.0

    def _time(self, now: Time | None) -> float:
        return self._now() if now is None else to_seconds(now)

    def _scored(self, query: Query) -> list[Scored]:
        lists = self._lists.with_ids(query, self._lists.make(query))
        return [list(zip(items, scores, strict=True)) for items, scores in lists]
