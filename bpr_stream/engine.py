"""The services' own learner and ranker in one object that takes and gives ids. It knows no clock."""

import operator
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

import numpy as np

from bpr_stream.compiled.top import Top
from bpr_stream.errors import InputError, RejectedError
from bpr_stream.events.fields import ItemChecker, to_seconds
from bpr_stream.events.items import ItemExtractor
from bpr_stream.events.selection import Selection, compare_types
from bpr_stream.events.values import is_placeholder, to_id, to_type
from bpr_stream.kinds import kind_of
from bpr_stream.recommend.rank import Request, lists_of_ids
from bpr_stream.records import NO_ROW, ControlOp, Events, ItemUpdate, RawEvents
from bpr_stream.rules import MAIN, parse_where
from bpr_stream.settings import Settings
from bpr_stream.state.control import apply_ops, update_items
from bpr_stream.state.table import Part, Since, dump_parts, restore_parts

Id = str | int
Scored = list[tuple[str, float]]
Where = Mapping[str, Any]
Time = datetime | float | str


class Engine:
    def __init__(self, settings: Mapping[str, Any] | Settings | None = None) -> None:
        self.settings = settings if isinstance(settings, Settings) else Settings.parse(settings or {})
        kind = kind_of(self.settings)
        self._model = kind.new_model(self.settings)
        self._learner, self._ranker = kind.learner(self._model), kind.ranker(self._model)
        self._selection, self._items = Selection(self.settings), ItemExtractor(self.settings)

    def learn(
        self,
        users: Iterable[Id],
        items: Iterable[Id],
        types: Iterable[str | None] | None = None,
        *,
        markets: Iterable[Id | None] | None = None,
    ) -> None:
        """Learn events, oldest first. `types` are what `events.weights` and `lists.repeats` refer to.

        `markets` are the users' values for `lists.match`; None leaves one as it was.
        If any id is bad, nothing is learned.
        """
        user_ids, item_ids = _ids(users, "user"), _ids(items, "item")
        names = [None] * len(user_ids) if types is None else [to_type(name) for name in types]
        if not len(user_ids) == len(item_ids) == len(names):
            counts = f"{len(user_ids)} users, {len(item_ids)} items" + (types is not None) * f", {len(names)} types"
            raise InputError(f"Each event needs one user and one item, but there are {counts}.")
        values = [] if markets is None else [None if each in (None, "") else to_id(each, "market") for each in markets]
        if markets is not None and len(values) != len(names):
            raise InputError(
                f"There are {len(names)} events, but {len(values)} markets. Give None where one is unknown."
            )
        events, _ = self._selection.apply(RawEvents(user_ids, item_ids, names, np.zeros(len(names), np.int64), values))
        if names and not len(events):
            self._warn_of_unlisted(Counter(names))
        self.learn_events(events)

    def _warn_of_unlisted(self, seen: Counter[str | None]) -> None:
        """Once the model has learned, a batch of unlisted types is taken to be left out on purpose."""
        weights = self.settings.events.weights
        if weights and seen.keys().isdisjoint(weights) and (set(seen) == {None} or not self._model.clock):
            warnings.warn(
                f"None of these events is learned. {compare_types(seen, self.settings)} "
                "Pass `types` that it lists, or leave events.weights unset.",
                stacklevel=3,
            )

    def learn_events(self, events: Events) -> None:
        """As `learn`, for events that are already checked and weighed."""
        for batch in self._model.admit(events, consumed_at=0):
            self._learner.learn(batch)

    def replay(self, steps: int) -> None:
        """Take that many more bootstrap steps, with no new events."""
        self._learner.replay(_count(steps, "steps"))

    def update_items(self, items: Iterable[Mapping[str, Any]]) -> None:
        """Put these items into the catalogue, in place of the fields that they had. If any is bad, nothing changes."""
        if isinstance(items, Mapping | str):
            raise InputError("Expected a list of items, each a dict such as {'item': 'sku-9', 'price': 8.5}.")
        checker, updates = ItemChecker(self.settings, self._model.catalogue), []
        for number, item in enumerate(items):
            if not isinstance(item, Mapping):
                raise InputError(f"Row {number} is {item!r:.60}, not a dict of an item's id and fields.")
            try:
                item = item if type(item) is dict else dict(item)
                updates.append(checker.check(self._items.id(item), self._items.fields(item)))
            except RejectedError as error:
                raise InputError(f"Row {number}: {error}") from None
        for batch in update_items(self._model, updates, checker.types):
            self._learner.learn(batch)

    def remove_items(self, *items: Id) -> None:
        """Take these items out of the catalogue. What was learned of them stays."""
        types = {name: field.type for name, field in self._model.catalogue.fields.items()}
        for batch in update_items(self._model, [ItemUpdate(item, None) for item in _ids(items, "item")], types):
            self._learner.learn(batch)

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
        rows = self._model.aliases.accounts(self._model.user_ids.find(_ids(users, "user")))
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

    def hide(self, *items: Id) -> None:
        """Keep these items out of every list, also if they are not yet known. Their events are still learned."""
        self._apply_ops([ControlOp("hide", item) for item in _ids(items, "item")])

    def show(self, *items: Id) -> None:
        """Undo `hide`."""
        self._apply_ops([ControlOp("show", item) for item in _ids(items, "item")])

    def erase(self, user: Id) -> None:
        """Forget the user, with every id that was merged with theirs. A later event starts a new history."""
        self._apply_ops([ControlOp("erase", to_id(user, "user"))])

    def merge(self, user: Id, from_id: Id) -> None:
        """Give the history of `from_id` to the user, for whom that id stands from now on.

        A placeholder such as "undefined" is refused, as many people share it.
        """
        ids = to_id(user, "user"), to_id(from_id, "user")
        if placeholder := next(filter(is_placeholder, ids), None):
            raise InputError(f"{placeholder!r} stands for no id, so merging it would join strangers. Pass real ids.")
        self._apply_ops([ControlOp("merge", *ids)])

    def __getstate__(self) -> dict[str, Any]:
        """A pickle or a copy holds what a checkpoint would.

        Copying the arrays themselves would part the views that share memory, and lose their alignment. A dump
        clears only the marks of changed rows, which nothing here reads.
        """
        others = {name: value for name, value in vars(self).items() if name not in ("_model", "_learner", "_ranker")}
        return {"attributes": others, "arrays": dump_parts(self._parts(), Since.START)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Engine.__init__(self, state["attributes"]["settings"])
        vars(self).update(state["attributes"])
        restore_parts(self._parts(), state["arrays"])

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
        return Request(_count(n, "n"), rules.of_target(target), seconds)

    def _parts(self) -> dict[str, Part]:
        return {**self._model.fact_parts, **self._model.factor_parts, **self._learner.parts}

    def _apply_ops(self, ops: list[ControlOp]) -> None:
        for batch in apply_ops(self._model, ops):
            self._learner.learn(batch)

    def _scored(self, top: Top) -> Iterator[Scored]:
        return (list(zip(*pair, strict=True)) for pair in lists_of_ids(top, self._model.item_ids.texts))


def _ids(values: Iterable[Id], role: str) -> list[str]:
    if isinstance(values, str | bytes):
        raise InputError(f"Expected a list of {role} ids, not the single text {values!r:.60}.")
    return [to_id(value, role) for value in values]


def _count(value: int, name: str) -> int:
    if operator.index(value) < 0:
        raise InputError(f"{name} is {value}; it must be 0 or more.")
    return operator.index(value)
