"""Replays a log through the production model, making each trial's list before its event is learned."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from bpr_stream.config.rules import MAIN
from bpr_stream.engine import Engine
from bpr_stream.evaluate.list_rules import has_rules
from bpr_stream.evaluate.log import Log
from bpr_stream.evaluate.trials import LIST_ITEMS, Trials
from bpr_stream.lists.make import Lists
from bpr_stream.lists.query import Query, rules_of
from bpr_stream.model.control import update_items
from bpr_stream.records import NO_ROW, FieldType, Flags, ItemUpdate, Rows
from bpr_stream.settings import Settings

_CHUNK_EVENTS = 50_000


class Items(Protocol):
    """A checked catalogue, which holds for the whole replay."""

    types: dict[str, FieldType]

    def batches(self) -> Iterator[list[ItemUpdate]]: ...


class Replayed(NamedTuple):
    """One list of the log's item rows for each moment. An item that the log lacks keeps its place as NO_ROW."""

    plain: Rows  # with no rule but `had`
    under_rules: Rows | None  # None if the list has no other rule
    is_excluded: Flags  # for each trial: whether `where`, `match` or `catalogue.complete` bars its item


class _Replay(Engine):
    """The production model, with the whole catalogue from the start."""

    def __init__(self, settings: Settings, items: Items | None) -> None:
        super().__init__(settings)
        for updates in items.batches() if items else ():
            for batch in update_items(self._model, updates, items.types if items else {}):
                self._learner.learn(batch)

    def run(self, log: Log, trials: Trials, list_name: str, advance: Callable[[int], None]) -> Replayed:
        rules = rules_of(self.settings.lists, list_name, "user")
        plain_rules = rules.plain()
        plain_lists = self._lists.without_hides()
        item_rows = {item: row for row, item in enumerate(log.item_ids)}
        plain = np.full((len(trials.moments), LIST_ITEMS), NO_ROW, np.int32)
        under_rules = plain.copy() if has_rules(self.settings, list_name) else None
        is_excluded = np.zeros(len(trials.events), bool)
        order = np.argsort(trials.moment_of)
        baskets = np.split(order, np.flatnonzero(np.diff(trials.moment_of[order])) + 1)

        def record(out: Rows, lists: Lists, query: Query) -> None:
            ((items, _),) = lists.with_ids(query, lists.make(query))
            out[: len(items)] = [item_rows.get(item, NO_ROW) for item in items]

        learned = 0
        for number, moment in enumerate(trials.moments.tolist()):
            for start in range(learned, moment, _CHUNK_EVENTS):
                self.learn_events(log.events(start, min(start + _CHUNK_EVENTS, moment)))
                advance(start)
            learned = moment
            user = log.user_ids[log.users[moment]]
            query = Query([user], "user", list_name, LIST_ITEMS, now=int(log.times_us[moment]) / 1e6)
            record(plain[number], plain_lists, query._replace(rules=plain_rules))
            if under_rules is not None:
                record(under_rules[number], self._lists, query)
                filters = self._lists.filters(query.request(rules, self._model), self._model.user_ids.row(user))
                for trial in baskets[number].tolist():
                    item = log.item_ids[log.items[trials.events[trial]]]
                    is_excluded[trial] = bool(self._lists.eligibility.failed_tests(item, filters, query.now))
        advance(len(log))
        return Replayed(plain, under_rules, is_excluded)


def replay(
    log: Log,
    trials: Trials,
    settings: Settings,
    advance: Callable[[int], None],
    list_name: str = MAIN,
    items: Items | None = None,
) -> Replayed:
    """`advance` is told how many events have been learned."""
    return _Replay(settings, items).run(log, trials, list_name, advance)
