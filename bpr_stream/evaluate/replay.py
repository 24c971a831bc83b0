"""Replays a log through the production model, making each trial's list before its event is learned."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from bpr_stream.config.rules import MAIN, Campaign
from bpr_stream.engine import Engine
from bpr_stream.evaluate.campaign_lists import CampaignLists, CampaignReplay
from bpr_stream.evaluate.list_rules import has_rules, own_rules
from bpr_stream.evaluate.log import Log
from bpr_stream.evaluate.served import NO_KEY, ReaderSimulation, Writes
from bpr_stream.evaluate.trials import LIST_ITEMS, Trials
from bpr_stream.lists.make import Lists
from bpr_stream.lists.own_items import TypeRule
from bpr_stream.lists.query import Query, rows_with_history
from bpr_stream.model.batch import Batch
from bpr_stream.model.control import update_items
from bpr_stream.model.history import FLAG_BITS
from bpr_stream.records import NO_ROW, Events, FieldType, Flags, Floats, ItemUpdate, Rows
from bpr_stream.settings import Settings

_CHUNK_EVENTS = 50_000


class Items(Protocol):
    """A checked catalogue, which holds for the whole replay."""

    types: dict[str, FieldType]

    def batches(self) -> Iterator[list[ItemUpdate]]: ...


class Served(NamedTuple):
    """What an application would have read at each moment: the user's key as last written, or the trending list."""

    lists: Rows  # with no rule but `had`
    had_items: int  # how many of all their items the user had had, as the trending list is not filtered
    writes_per_event: float


class Replayed(NamedTuple):
    """One list of the log's item rows for each moment. An item that the log lacks keeps its place as NO_ROW."""

    plain: Rows  # with no rule but `had`
    under_rules: Rows | None  # None if the list has no other rule; with no campaign
    is_excluded: Flags  # for each trial: whether `where`, `match`, `had` or `catalogue.complete` bars its item
    served: Served | None
    campaigns: dict[str, CampaignLists]  # by name


class _Replay(Engine):
    """The production model, with the whole catalogue from the start."""

    def __init__(self, log: Log, settings: Settings, list_name: str, items: Items | None) -> None:
        super().__init__(settings)
        for updates in items.batches() if items else ():
            for batch in update_items(self._model, updates, items.types if items else {}):
                self._learner.learn(batch)
        self._log = log
        self._rules = own_rules(settings, list_name)
        self._plain_lists = self._lists.without_hides()
        self._item_rows = {item: row for row, item in enumerate(log.item_ids)}

    def find_writes(self, trials: Trials, allowance: Floats, advance: Callable[[int], None]) -> Writes:
        """Whether a key may give way depends on the list's rules, although its items are scored without them."""
        reader = ReaderSimulation(self._log, self._plain_lists, self._rules, self._learn_batches, allowance)
        return reader.run(trials.moments, advance)

    def run(
        self, trials: Trials, writes: Writes | None, campaigns: Sequence[Campaign], advance: Callable[[int], None]
    ) -> Replayed:
        log = self._log
        plain = np.full((len(trials.moments), LIST_ITEMS), NO_ROW, np.int32)
        under_rules = plain.copy() if has_rules(self.settings, self._rules.name) else None
        served = plain.copy()
        had_items = 0
        is_excluded = np.zeros(len(trials.events), bool)
        order = np.argsort(trials.moment_of)
        baskets = np.split(order, np.flatnonzero(np.diff(trials.moment_of[order])) + 1)
        plain_rules = self._rules.plain()
        plain_lists = self._plain_lists
        with_campaigns = CampaignReplay(self._model, self._rules, campaigns, len(trials.moments))

        for number, is_write in self._stops(trials, writes, advance):
            moment = trials.moments[number]
            user = log.user_ids[log.users[moment]]
            now = int(log.times_us[moment]) / 1e6
            account = rows_with_history(self._model, [user])
            query = Query(account, "user", self._rules.name, LIST_ITEMS, now=now, rules=self._rules)
            plain_query = query._replace(rules=plain_rules)
            if writes and is_write:
                self._record(served[number], plain_lists, plain_query._replace(session=float(writes.sessions[number])))
                continue
            self._record(plain[number], plain_lists, plain_query)
            if writes and writes.moments[number] == NO_KEY and not trials.known[baskets[number][0]]:
                served[number] = plain[number]
            elif writes and writes.moments[number] == NO_KEY and self._has_fallback:
                trending = self._record(served[number], plain_lists, plain_query._replace(owners=(None,)))
                had_items += self._count_had(user, trending)
            for maker, rules, out in with_campaigns.due(number):
                self._record(out, maker, query._replace(rules=rules))
            if under_rules is not None:
                self._record(under_rules[number], self._lists, query)
                filters = self._lists.filters(query.request(self._rules, self._model), self._model.user_ids.row(user))
                for trial in baskets[number].tolist():
                    item = log.item_ids[log.items[trials.events[trial]]]
                    failed = self._lists.eligibility.failed_tests(item, filters, query.now)
                    is_excluded[trial] = bool(failed) or self._is_barred_by_types(user, item)
        advance(len(log))
        as_served = writes and Served(served, had_items, writes.per_event)
        return Replayed(plain, under_rules, is_excluded, as_served, with_campaigns.by_name)

    @property
    def _has_fallback(self) -> bool:
        return "trending" in self._rules.targets

    def _is_barred_by_types(self, user: str, item: str) -> bool:
        if not self._rules.had_types:
            return False
        model = self._model
        rule = TypeRule(self._rules, self.settings.events.weights)
        return model.item_ids.row(item) not in rule.items_of(model.typed.of(model.user_ids.row(user)))

    def _stops(
        self, trials: Trials, writes: Writes | None, advance: Callable[[int], None]
    ) -> Iterator[tuple[int, bool]]:
        """Learns up to each list in turn. Gives the number of the moment that it is for, and whether it is a key's."""
        stops = [(moment, number, False) for number, moment in enumerate(trials.moments.tolist())]
        if writes:
            stops += [(at, number, True) for number, at in enumerate(writes.moments.tolist()) if at != NO_KEY]
        learned = 0
        for stop, number, is_write in sorted(stops):
            for start in range(learned, stop, _CHUNK_EVENTS):
                end = min(start + _CHUNK_EVENTS, stop)
                self.learn_events(self._log.events(start, end), typed=self._log.typed_events(start, end))
                advance(start)
            learned = stop
            yield number, is_write

    def _learn_batches(self, events: Events) -> Iterator[Batch]:
        for batch in self._model.admit(events, 0):
            self._learner.learn(batch)
            yield batch

    def _record(self, out: Rows, lists: Lists, query: Query) -> list[str]:
        rows = lists.make(query).top.items[0].tolist()
        items = self._model.item_ids.at([row for row in rows if row != NO_ROW])
        out[: len(items)] = [self._item_rows.get(item, NO_ROW) for item in items]
        return items

    def _count_had(self, user: str, items: list[str]) -> int:
        users = self._model.user_ids.find([user])
        _, entries = self._model.history.read(users[users != NO_ROW])
        return len(set(self._model.item_ids.find(items).tolist()).intersection((entries >> FLAG_BITS).tolist()))


def replay(
    log: Log,
    trials: Trials,
    settings: Settings,
    advance: Callable[[int], None],
    list_name: str = MAIN,
    items: Items | None = None,
    allowance: Floats | None = None,
    campaigns: Sequence[Campaign] = (),
) -> Replayed:
    """`advance` is told how far the work is, in events of the log.

    Given the sweep's `allowance` after each event, it also gives the lists as served. That takes a first pass, with a
    model of its own.
    """
    if allowance is None:
        return _Replay(log, settings, list_name, items).run(trials, None, campaigns, advance)
    writes = _Replay(log, settings, list_name, items).find_writes(trials, allowance, lambda done: advance(done // 3))
    return _Replay(log, settings, list_name, items).run(
        trials, writes, campaigns, lambda done: advance((len(log) + 2 * done) // 3)
    )
