"""The public Python interface: the services' own learner and ranker, in the caller's process."""

import operator
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from bpr_stream.compiled.top import Top
from bpr_stream.errors import InputError
from bpr_stream.events.selection import Selection, compare_types
from bpr_stream.events.values import is_placeholder, to_id, to_type
from bpr_stream.kinds import kind_of
from bpr_stream.recommend.rank import lists_of_ids
from bpr_stream.records import NO_ROW, ControlOp, Events, RawEvents
from bpr_stream.settings import Settings
from bpr_stream.state.control import apply_ops
from bpr_stream.state.table import Part, Since, dump_parts, restore_parts

Id = str | int
Scored = list[tuple[str, float]]


class Recommender:
    """A model that learns from a stream. One thread at a time may use it.

    `settings` are nested as in the TOML file; the environment is not read.
    """

    def __init__(self, settings: Mapping[str, Any] | Settings | None = None) -> None:
        self.settings = settings if isinstance(settings, Settings) else Settings.parse(settings or {})
        kind = kind_of(self.settings)
        self._model = kind.new_model(self.settings)
        self._learner, self._ranker = kind.learner(self._model), kind.ranker(self._model)
        self._selection = Selection(self.settings)

    def learn(self, users: Iterable[Id], items: Iterable[Id], types: Iterable[str | None] | None = None) -> None:
        """Learn events, oldest first. `types` are what `events.weights` and `lists.repeats` refer to.

        If any id is bad, nothing is learned.
        """
        user_ids, item_ids = _ids(users, "user"), _ids(items, "item")
        names = [None] * len(user_ids) if types is None else [to_type(name) for name in types]
        if not len(user_ids) == len(item_ids) == len(names):
            counts = f"{len(user_ids)} users, {len(item_ids)} items" + (types is not None) * f", {len(names)} types"
            raise InputError(f"Each event needs one user and one item, but there are {counts}.")
        events, _ = self._selection.apply(RawEvents(user_ids, item_ids, names, np.zeros(len(names), np.int64)))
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

    def recommend(self, user: Id, n: int = 10) -> Scored:
        """The user's best `n` items with their scores; the trending ones if the user is unknown."""
        return self.recommend_many([user], n)[0]

    def recommend_many(self, users: Iterable[Id], n: int = 10) -> list[Scored]:
        rows, n = self._model.aliases.accounts(self._model.user_ids.find(_ids(users, "user"))), _count(n, "n")
        known = rows != NO_ROW
        known[known] = self._model.history.users.data["total"][rows[known]] > 0
        personal = self._scored(self._ranker.personal(rows[known], n)) if known.any() else iter(())
        trending = [] if known.all() else next(self._scored(self._ranker.trending(n)))
        return [next(personal) if is_known else list(trending) for is_known in known.tolist()]

    def similar(self, item: Id, n: int = 10) -> Scored:
        """The `n` items most like this one; none if it is unknown."""
        rows, n = self._model.item_ids.find([to_id(item, "item")]), _count(n, "n")
        return [] if rows[0] == NO_ROW else next(self._scored(self._ranker.similar(rows, n)))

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
        Recommender.__init__(self, state["attributes"]["settings"])
        vars(self).update(state["attributes"])
        restore_parts(self._parts(), state["arrays"])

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
