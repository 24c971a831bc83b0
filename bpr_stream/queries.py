"""Asks a model for lists, by ids. It changes nothing, so a replica can answer as the learning model does."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

from bpr_stream.compiled.top import Top
from bpr_stream.errors import InputError
from bpr_stream.events.fields import to_seconds
from bpr_stream.events.values import to_id
from bpr_stream.kinds import kind_of
from bpr_stream.recommend.rank import Request, lists_of_ids
from bpr_stream.records import NO_ROW
from bpr_stream.rules import MAIN, parse_where
from bpr_stream.state.model import Model

Id = str | int
Scored = list[tuple[str, float]]
Where = Mapping[str, Any]
Time = datetime | float | str


class Queries:
    def __init__(self, model: Model) -> None:
        self.settings, self._model = model.settings, model
        self._ranker = kind_of(self.settings).ranker(model)

    def recommend(
        self, user: Id, n: int = 10, *, list: str | None = None, where: Where | None = None, now: Time | None = None
    ) -> Scored:
        """The user's best `n` items with their scores; the trending ones if the user is unknown.

        They obey the rules of `[lists]` or of the named `list`, and the conditions in `where`. `within_days` counts
        back from `now`.
        """
        return self.recommend_many([user], n, list=list, where=where, now=now)[0]

    def recommend_many(
        self,
        users: Iterable[Id],
        n: int = 10,
        *,
        list: str | None = None,
        where: Where | None = None,
        now: Time | None = None,
    ) -> list[Scored]:
        rows = self._model.aliases.accounts(self._model.user_ids.find(to_ids(users, "user")))
        request, known = self._request("user", n, list, where, now), rows != NO_ROW
        known[known] = self._model.history.users.data["total"][rows[known]] > 0
        personal = self._scored(self._ranker.personal(rows[known], request)) if known.any() else iter(())
        trending = [] if known.all() else next(self._scored(self._ranker.trending(request)))
        return [next(personal) if is_known else trending.copy() for is_known in known.tolist()]

    def similar(
        self, item: Id, n: int = 10, *, list: str | None = None, where: Where | None = None, now: Time | None = None
    ) -> Scored:
        """The `n` items most like this one, under the same rules as for `recommend`; none if it is unknown."""
        rows, request = self._model.item_ids.find([to_id(item, "item")]), self._request("similar", n, list, where, now)
        found = self._ranker.similar(rows[rows != NO_ROW], request)
        return next(self._scored(found), [])

    def _now(self) -> float:
        """The time for a call that gives none."""
        return 0.0

    def _request(self, target: str, n: int, name: str | None, where: Where | None, now: Time | None) -> Request:
        lists = self.settings.lists
        if (rules := lists.rules.get(MAIN if name is None else name)) is None:
            known = f"The settings have {', '.join(lists.named)}." if lists.named else "The settings have none."
            raise InputError(f"There is no list {name!r:.120} under lists.named. {known}")
        try:
            rules = rules if where is None else rules.narrowed(parse_where(where))
        except ValueError as error:
            raise InputError(f"Bad value for where: {error}.") from None
        seconds = self._now() if now is None else to_seconds(now)
        return Request(to_count(n, "n"), rules.of_target(target), seconds)

    def _scored(self, top: Top) -> Iterator[Scored]:
        return (list(zip(*pair, strict=True)) for pair in lists_of_ids(top, self._model.item_ids.texts))


def to_ids(values: Iterable[Id], role: str) -> list[str]:
    if isinstance(values, str | bytes):
        raise InputError(f"Expected a list of {role} ids, not the single text {values!r:.60}.")
    return [to_id(value, role) for value in values]


def to_count(value: int, name: str) -> int:
    if operator.index(value) < 0:
        raise InputError(f"{name} is {value}; it must be 0 or more.")
    return operator.index(value)
