"""The services' own learner and ranker in one object that takes and gives ids. It knows no clock."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np

from bpr_stream.errors import InputError, RejectedError
from bpr_stream.events.fields import to_seconds
from bpr_stream.events.item_checker import ItemChecker
from bpr_stream.events.items import ItemExtractor
from bpr_stream.events.mistyped import MistypedWeights
from bpr_stream.events.selection import Selection, compare_types
from bpr_stream.events.values import to_id, to_type
from bpr_stream.learn.kinds import learner_of
from bpr_stream.learn.learner import Learner
from bpr_stream.lists.make import Lists
from bpr_stream.lists.queries import Queries, Time
from bpr_stream.lists.query_fields import Id, to_count, to_ids
from bpr_stream.model.control import apply_ops, update_items
from bpr_stream.model.markets import hashes_of
from bpr_stream.model.model import Model
from bpr_stream.model.table import Part, Since, dump_parts, restore_parts
from bpr_stream.records import (
    NO_IMPRESSIONS,
    NO_TYPED_EVENTS,
    ControlOp,
    Events,
    Impressions,
    ItemUpdate,
    Longs,
    RawEvents,
    TypedEvents,
)
from bpr_stream.settings import Settings
from bpr_stream.text.counts import counted

_NO_EVENTS = Events((), (), np.empty(0, np.float32), np.empty(0, np.bool_), np.empty(0, np.int64))
_PENDING_EVENTS = 1024

Value = TypeVar("Value")


class _UpToDate(Generic[Value]):
    """An attribute of an engine that can be read only after its pending events have been learned."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, engine: "Engine", value: Value) -> None:
        vars(engine)[self._name] = value

    def __get__(self, engine: "Engine", owner: type) -> Value:
        if engine._pending:
            engine._learn_pending()
        value: Value = vars(engine)[self._name]
        return value


class Engine(Queries):
    """The methods of `Recommender` that teach the model. `evaluate` replays a log through it.

    A batch costs as much as dozens of events. So the events of small calls wait until something reads the model,
    which gives the same model, as learning does not depend on the batches.
    """

    _model = _UpToDate[Model]()
    _lists = _UpToDate[Lists]()
    _learner = _UpToDate[Learner]()

    def __init__(self, settings: Mapping[str, Any] | Settings | None = None) -> None:
        settings = settings if isinstance(settings, Settings) else Settings.parse(settings or {})
        self._pending: list[tuple[str, str, str | None]] = []  # each event's user, item and type
        super().__init__(Model(settings))
        self._learner = learner_of(self._model)
        self._selection = Selection(self.settings)
        self._items = ItemExtractor(self.settings)
        self._weights = MistypedWeights(self.settings)

    def learn(
        self,
        users: Iterable[Id],
        items: Iterable[Id],
        types: Iterable[str | None] | None = None,
        *,
        markets: Iterable[Id | None] | None = None,
        baskets: Iterable[Id | None] | None = None,
    ) -> None:
        """Learn events, oldest first. `types` are what `events.weights`, `lists.repeats` and `had` refer to.

        `markets` are the users' values for `lists.match`; None leaves one as it was. `baskets` are order ids, or
        None for an event of no order; where `lists.together` is set, only its types count.
        If any id is bad, nothing is learned. An event with a placeholder, such as "undefined", is ignored.
        """
        self._learn(users, items, types, markets, baskets)

    def shown(self, user: Id, items: Iterable[Id], *, now: Time | None = None) -> None:
        """Note that the user was shown these items, for `lists.fatigue` and `lists.explore`. Nothing is learned.

        A user or an item that the model does not know is passed over.

        >>> model = Recommender({"lists": {"fatigue": {"after": 1}}})
        >>> model.learn(["ann", "ann", "bob"], ["mug", "tea", "mug"])
        >>> model.shown("bob", ["tea"])
        >>> model.recommend("bob")
        []
        """
        user_id = to_id(user, "user")
        item_ids = to_ids(items, "item")
        times_us = self._times_us(len(item_ids), now)
        positions = np.zeros(len(item_ids), np.int64)
        for _ in self._model.admit(
            _NO_EVENTS, 0, Impressions([user_id] * len(item_ids), item_ids, times_us, positions)
        ):
            pass

    def _times_us(self, count: int, now: Time | None = None) -> Longs:
        seconds = self._now() if now is None else to_seconds(now)
        return np.full(count, int(min(max(seconds, 0), 2**32) * 10**6), np.int64)

    def _learn(
        self,
        users: Iterable[Id],
        items: Iterable[Id],
        types: Iterable[str | None] | None,
        markets: Iterable[Id | None] | None,
        baskets: Iterable[Id | None] | None,
        shown_at_us: Longs | None = None,
    ) -> None:
        """Rows of an impression's type were shown at `shown_at_us`, or else now."""
        user_ids = to_ids(users, "user")
        item_ids = to_ids(items, "item")
        names = [None] * len(user_ids) if types is None else [to_type(name) for name in types]
        if not len(user_ids) == len(item_ids) == len(names):
            counts = f"{len(user_ids)} users, {len(item_ids)} items" + (types is not None) * f", {len(names)} types"
            raise InputError(f"Each event needs one user and one item, but there are {counts}.")
        is_few = len(self._pending) + len(names) < _PENDING_EVENTS
        if is_few and markets is None and baskets is None and self._selection.all_have_weights(names):
            self._pending += zip(user_ids, item_ids, names, strict=True)
            return
        self._learn_pending()
        times_us = np.zeros(len(names), np.int64)
        raw = RawEvents(user_ids, item_ids, names, times_us, _optional_ids(markets, "market", len(names)))
        numbers = None if baskets is None else hashes_of(_optional_ids(baskets, "basket", len(names))).view(np.int64)
        events, kept = self._selection.apply(raw, baskets=numbers)
        if numbers is not None and (types is None or not self.settings.lists.together):
            events = replace(events, baskets=numbers[kept] * (events.weights > 0))
        shown = NO_IMPRESSIONS
        if self._selection.shown_types:
            shown_at_us = self._times_us(len(raw)) if shown_at_us is None else shown_at_us
            shown, _ = self._selection.impressions(raw, kept, shown_at_us)
        typed, _ = self._selection.typed(raw, kept, times_us)
        mistakes = self._weights.note(names)
        if names and not (events or shown or typed):
            mistakes = self._unlisted_warnings(Counter(names)) or mistakes
        for mistake in mistakes:
            warnings.warn(mistake, stacklevel=3)  # past Recommender.learn
        self.learn_events(events, shown, typed)

    def _learn_pending(self) -> None:
        """Their types all have weights, so none is an impression, and none gives a warning."""
        if not self._pending:
            return
        users, items, names = zip(*self._pending, strict=True)
        self._pending = []
        raw = RawEvents(users, items, names, np.zeros(len(names), np.int64))
        events, kept = self._selection.apply(raw)
        self._weights.note(names)
        self.learn_events(events, typed=self._selection.typed(raw, kept, raw.times_us)[0])

    def _unlisted_warnings(self, seen: Counter[str | None]) -> list[str]:
        """Once the model has learned, a batch of unlisted types is taken to be left out on purpose."""
        weights = self.settings.events.weights
        if weights and seen.keys().isdisjoint(weights) and (set(seen) == {None} or not self._model.clock):
            return [
                f"None of these events is learned. {compare_types(seen, self.settings)} "
                "Pass `types` that it lists, or leave events.weights unset."
            ]
        return []

    def learn_events(
        self, events: Events, shown: Impressions = NO_IMPRESSIONS, typed: TypedEvents = NO_TYPED_EVENTS
    ) -> None:
        """As `learn`, for events that are already checked and weighed."""
        for batch in self._model.admit(events, 0, shown, typed):
            self._learner.learn(batch)

    def replay(self, steps: int) -> None:
        """Take that many more steps on past events, with no new ones.

        >>> model.replay(1000)
        """
        self._learner.replay(to_count(steps, "steps"))

    def update_items(self, items: Iterable[Mapping[str, Any]]) -> None:
        """Put these items into the catalogue, in place of the fields that they had. If any id is bad, nothing changes.

        An item gets no value for a bad field, and keeps its others. A warning names the field before anything changes.
        """
        if isinstance(items, Mapping | str):
            raise InputError("Expected a list of items, each a dict such as {'item': 'sku-9', 'price': 8.5}.")
        updates = []
        for number, item in enumerate(items):
            if not isinstance(item, Mapping):
                raise InputError(f"Row {number} is {item!r:.60}, not a dict of an item's id and fields.")
            try:
                item = item if type(item) is dict else dict(item)
                updates.append(ItemUpdate(self._items.id(item), self._items.fields(item)))
            except RejectedError as error:
                raise InputError(f"Row {number}: {error}") from None
        checker = ItemChecker(self.settings, self._model.catalogue)
        checked = checker.check_all(updates)
        for number, failure in checked.rejected.items():
            raise InputError(f"Row {number}: {failure}")
        if checked.bad_fields:
            number, failure = next(iter(checked.bad_fields.items()))
            others = len(checked.bad_fields) - 1
            more = f" Bad fields were also left out of {counted(others, 'other item')}." if others else ""
            warnings.warn(f"Row {number}: {failure}{more}", stacklevel=3)  # past Recommender.update_items
        for batch in update_items(self._model, checked.updates, checker.types):
            self._learner.learn(batch)

    def remove_items(self, *items: Id) -> None:
        """Take these items out of the catalogue. What was learned of them stays.

        >>> model.remove_items("tea")
        >>> [item for item, score in model.recommend("bob", where={"price": {"max": 50}})]
        ['pot']
        """
        types = {name: field.type for name, field in self._model.catalogue.fields.items()}
        for batch in update_items(self._model, [ItemUpdate(item, None) for item in to_ids(items, "item")], types):
            self._learner.learn(batch)

    def hide(self, *items: Id) -> None:
        """Keep these items out of every list, also if they are not yet known. Their events are still learned.

        >>> model.hide("tea")
        >>> [item for item, score in model.recommend("bob")]
        ['pot']
        """
        self._apply_ops([ControlOp("hide", item) for item in to_ids(items, "item")])

    def show(self, *items: Id) -> None:
        """Undo `hide`.

        >>> model.hide("tea", "pot")
        >>> model.show("tea")
        >>> [item for item, score in model.recommend("bob")]
        ['tea']
        """
        self._apply_ops([ControlOp("show", item) for item in to_ids(items, "item")])

    def erase(self, user: Id) -> None:
        """Forget the user, with every id that was merged with theirs. A later event starts a new history.

        >>> model.erase("bob")
        >>> model.recommend("bob") == model.recommend(None)
        True
        """
        self._apply_ops([ControlOp("erase", to_id(user, "user"))])

    def merge(self, user: Id, from_id: Id) -> None:
        """Give the history of `from_id` to the user, for whom that id stands from now on.

        A placeholder such as "undefined" is refused, as many people share it.

        >>> model.learn(["cookie-7"], ["pot"])
        >>> model.merge("bob", "cookie-7")
        >>> [item for item, score in model.recommend("cookie-7")]
        ['tea']
        """
        ids = to_id(user, "user"), to_id(from_id, "user")
        placeholder = min(self.settings.events.placeholders.among(ids), default=None)
        if placeholder:
            raise InputError(f"{placeholder!r} stands for no id, so merging it would join strangers. Pass real ids.")
        self._apply_ops([ControlOp("merge", *ids)])

    def __getstate__(self) -> dict[str, Any]:
        """A pickle or a copy holds what a checkpoint would.

        Copying the arrays themselves would part the views that share memory, and lose their alignment. A dump
        clears only the marks of changed rows, which nothing here reads.
        """
        arrays = dump_parts(self._parts(), Since.START)
        made_anew = ("_model", "_learner", "_lists", "_pending")
        others = {name: value for name, value in vars(self).items() if name not in made_anew}
        return {"attributes": others, "arrays": arrays}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Engine.__init__(self, state["attributes"]["settings"])
        vars(self).update(state["attributes"])
        restore_parts(self._parts(), state["arrays"])

    def _parts(self) -> dict[str, Part]:
        return {**self._model.fact_parts, **self._model.factor_parts, **self._learner.parts}

    def _apply_ops(self, ops: list[ControlOp]) -> None:
        for batch in apply_ops(self._model, ops):
            self._learner.learn(batch)


def _optional_ids(values: Iterable[Id | None] | None, role: str, events: int) -> list[str | None]:
    if values is None:
        return []
    ids = [None if each in (None, "") else to_id(each, role) for each in values]
    if len(ids) != events:
        raise InputError(f"There are {events} events, but {len(ids)} {role}s. Give None where one is unknown.")
    return ids
