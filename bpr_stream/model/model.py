"""The state that lists are made from: ids, facts and factors. It changes one batch at a time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bpr_stream.model.admission import first_positions, had_rows, interleaved, with_events, with_typed
from bpr_stream.model.aliases import Aliases
from bpr_stream.model.attributes import Attributes
from bpr_stream.model.baskets import Baskets
from bpr_stream.model.batch import Batch, CatalogueEffects, Change, ControlEffects, Join, no_rows
from bpr_stream.model.blend_schema import BlendTables, BlendWeights
from bpr_stream.model.catalogue import Catalogue, CatalogueChange
from bpr_stream.model.change_log import ChangeLog
from bpr_stream.model.enrolment import Enrolment
from bpr_stream.model.eviction import choose, flags_of, forget_items, forget_users
from bpr_stream.model.exposure import Exposure, Shown
from bpr_stream.model.facts import TOTALS, Facts, observe_all
from bpr_stream.model.feed_entry import FeedEntry
from bpr_stream.model.hidden import HiddenItems
from bpr_stream.model.history import History, HistoryView
from bpr_stream.model.ids import Ids
from bpr_stream.model.late_variants import move_counts, move_histories
from bpr_stream.model.leaders import LEADERS
from bpr_stream.model.markets import Markets
from bpr_stream.model.neighbours import NEIGHBOURS
from bpr_stream.model.table import Part, SmallTable, SparseTable, Table
from bpr_stream.model.tally import IMPRESSION
from bpr_stream.model.trend import ITEM
from bpr_stream.model.typed_history import TypedHistory
from bpr_stream.records import (
    HAD_RULES,
    LINE_VALUES,
    NO_IMPRESSIONS,
    NO_ROW,
    NO_TYPED_EVENTS,
    Arrays,
    Events,
    Flags,
    Impressions,
    Longs,
    Records,
    Rows,
    TypedEvents,
    row_type,
)

if TYPE_CHECKING:  # so that a new setting does not make every kernel compile again
    from bpr_stream.settings import Settings

_BATCH_EVENTS = 8192
_UNCATALOGUED_PART = 16  # of `limits.max_items`, which is always there for the items that the catalogue lacks


class OptionalTables(NamedTuple):
    """The tables that only some kinds of model fill. The others leave them empty."""

    user_factors: bool = False
    blend: bool = False  # the leader boards and the neighbours, which give the blend its candidates


_TABLES = {"context": OptionalTables(blend=True), "mf": OptionalTables(user_factors=True)}  # by `model.kind`


class Model:
    """One shard's ids, facts and factors. The trainer teaches it, and each replica holds a copy."""

    def __init__(self, settings: "Settings") -> None:
        tables = _TABLES[settings.model.kind]
        self.tables = tables
        self.dimensions = settings.model.factors
        self.settings = settings
        self._limits = settings.limits
        width = -(-self.dimensions // LINE_VALUES) * LINE_VALUES
        self.user_ids = Ids()
        self.item_ids = Ids()
        self.item_events = ChangeLog()  # the item of each event
        self.item_changes = ChangeLog()  # the items that may have become listable, or ceased to be
        self.placeholders = settings.events.placeholders
        self.aliases = Aliases()
        self.hidden = HiddenItems(self.item_ids, self.item_changes, self.placeholders)
        self.catalogue = Catalogue(self.item_ids)
        self.markets = Markets()
        self.enrolment = Enrolment()
        self.exposure = Exposure(settings.lists.explores)
        self._ops = SmallTable(np.int64, 1)
        self.history = History(settings.history.capacity)
        self.typed = TypedHistory(self.catalogue.variants)
        self.items = SparseTable(ITEM)
        self.streaks = Table(np.uint8)
        self.totals = SmallTable(TOTALS, 1)
        self.leaders = SmallTable(LEADERS, int(tables.blend))
        self.neighbours = SparseTable(NEIGHBOURS)
        self.consumed_at = Table(np.uint32)  # by user, in Unix seconds; only a list's expiry depends on it
        self.item_factors = SparseTable(row_type(width))
        self.user_factors = Table(row_type(width))
        self.network = Table(row_type(width))  # see `user_vector`
        self.attributes = Attributes()
        self.baskets = Baskets()
        self.blend = BlendTables()
        self.blend.start()
        self.had_blends = {had: BlendTables() for had in HAD_RULES}  # each is empty until a trainer learns it

        self.fact_parts: dict[str, Part] = {
            "user_ids": self.user_ids,
            "item_ids": self.item_ids,
            "history": self.history,
            "items": self.items,
            "streaks": self.streaks,
            "totals": self.totals,
            "leaders": self.leaders,
            "neighbours": self.neighbours,
            "consumed_at": self.consumed_at,
            "aliases": self.aliases,
            "hidden": self.hidden,
            "orders": self._ops,
            "catalogue": self.catalogue,
            "markets": self.markets,
            "attributes": self.attributes,
            "baskets": self.baskets,
            "enrolment": self.enrolment,
            "exposure": self.exposure,
            "typed": self.typed,
        }
        self.factor_parts = {
            "item_factors": self.item_factors,
            "user_factors": self.user_factors,
            "network": self.network,
            **self.blend.parts,
        }
        for had, blend in self.had_blends.items():
            self.factor_parts |= {f"{had}.{name}": table for name, table in blend.parts.items()}

    @property
    def facts(self) -> Facts:
        return self.facts_with(self.history.view, self.leaders.data)

    def facts_with(self, history: HistoryView, leaders: Records) -> Facts:
        """The facts, with the histories of guests or the leader boards of a scope in place of the model's own."""
        return Facts(
            history,
            self.items.view,
            self.totals.view.data,
            leaders,
            self.neighbours.view,
            self.attributes.view,
            self.streaks.view,
        )

    @property
    def clock(self) -> int:
        return int(self.totals.view.data["clock"][0])

    @property
    def guests_seen_at(self) -> int:
        """The clock at which a history from elsewhere counts as having ended: a user's median wait ago.

        Where users seldom act twice in a row, the blend has learned little of the moment just after an event.
        """
        return self.clock - int(self.totals.view.data["median_wait"][0])

    @property
    def ops(self) -> int:
        """How many control messages have been applied."""
        return int(self._ops.data[0])

    @property
    def user_count(self) -> int:
        """The users who have a history, which leaves out aliases."""
        return int(np.count_nonzero(self.history.users.data["total"]))

    @property
    def is_full(self) -> bool:
        return len(self.user_ids) >= self._limits.max_users

    @property
    def item_limit(self) -> int:
        """The catalogue's items are never evicted, so it may push the limit up."""
        most = self._limits.max_items
        return max(most, self.catalogue.row_count + max(1, most // _UNCATALOGUED_PART))

    def has_past(self, users: Rows) -> Flags:
        """Which of these accounts have had an event that was learned, or one that was recorded for `had`."""
        found: Flags = (users != NO_ROW) & (self.history.users.view.data["total"][users] > 0)
        return found | self.typed.has_entries(users) if self.typed.names else found

    def product_of(self, item_id: str) -> str:
        """The id that lists have for this item: a variant's product, or else its own."""
        product = self.catalogue.variants.link_of(self.item_ids.row(item_id))
        return item_id if product == NO_ROW else self.item_ids.texts[product]

    def has_attributes(self, items: Rows) -> Flags:
        """Which of these items can have similar items with no event of their own."""
        first = self.attributes.of_items.data["hashes"][:, 0]
        found = np.zeros(len(items), np.bool_)
        if self.tables.blend:  # the other kind has attributes only to explore by
            found[items < len(first)] = first[items[items < len(first)]] != 0
        return found

    def weights_for(self, repeats: int) -> BlendWeights:
        """The blend that was learned for lists with this rule on repeats; failing that, the main list's."""
        for had, blend in self.had_blends.items():
            if blend.linear.size and HAD_RULES[had] == repeats and had in self.settings.lists.had_modes:
                return blend.weights
        return self.blend.weights

    def admit(
        self,
        events: Events,
        consumed_at: int,
        shown: Impressions = NO_IMPRESSIONS,
        typed: TypedEvents = NO_TYPED_EVENTS,
    ) -> Iterator[Batch]:
        """Give ids their rows. The caller must observe each batch before it takes the next.

        A batch ends before an event for which there is no room, so who is evicted never depends on batch sizes.
        Impressions make no rows: those of a user or an item that has none at that moment are left out.
        """
        shown = shown if self.settings.lists.fatigues else NO_IMPRESSIONS
        taken = int(shown.positions.searchsorted(0, "right")) if shown else 0
        if taken:  # before anyone is evicted
            batch = self._with_shown(Batch(), shown.part(0, taken, 0))
            if batch.shown and len(batch.shown.impressions):
                self.note_shown(batch)
                yield batch
        start = 0
        typed_start = 0
        user_ids, item_ids, is_typed = interleaved(events, typed)
        for batch, users, items in self._admit_ids(user_ids, item_ids):
            if typed:
                is_own = is_typed[start + typed_start :][: len(users)]
                typed_stop = typed_start + int(np.count_nonzero(is_own))
                batch = with_events(batch, events, start, users[~is_own], items[~is_own])
                batch = with_typed(batch, typed.part(typed_start, typed_stop, start), users[is_own], items[is_own])
                typed_start = typed_stop
            else:
                batch = with_events(batch, events, start, users, items)
            stop = start + len(batch.events)
            if self.nothing_shown():
                first = taken
                taken = int(shown.positions.searchsorted(stop, "right"))
                batch = self._with_shown(batch, shown.part(first, taken, start))
            self._prepare(batch, consumed_at)
            yield batch
            start = stop

    def _admit_ids(self, user_ids: Sequence[str], item_ids: Sequence[str]) -> Iterator[tuple[Batch, Rows, Rows]]:
        """Takes as many pairs at a time as fit. Gives the rows made and freed, and the pairs' accounts and products."""
        start = 0
        gone = (no_rows(), no_rows())
        limits = self._limits
        size = min(_BATCH_EVENTS, 64 + min(limits.max_users, limits.max_items))  # spares lookups that are cut off
        while start < len(user_ids):
            some_users = user_ids[start : start + size]
            some_items = item_ids[start : start + size]
            users = self.user_ids.find(some_users)
            items = self.item_ids.find(some_items)
            fitting_users = self.user_ids.fitting(some_users, users, limits.max_users)
            fitting_items = self.item_ids.fitting(some_items, items, self.item_limit)
            count = min(fitting_users, fitting_items)
            if not count:
                gone = self.make_room(not fitting_users, not fitting_items)
                continue
            new_users = self.user_ids.admit(some_users, users[:count])
            new_items = self.item_ids.admit(some_items, items[:count])
            batch = Batch(new_users=new_users, new_items=new_items, gone_users=gone[0], gone_items=gone[1])
            yield batch, self.aliases.accounts(users[:count]), self.catalogue.variants.products(items[:count])
            start += count
            gone = (no_rows(), no_rows())

    def nothing_shown(self) -> Shown | None:
        """For a batch with no impressions. Its events may still end rests, and its items be new."""
        rules = self.settings.lists.fatigues
        return Shown(rules) if rules or self.exposure.rules else None

    def note_shown(self, batch: Batch) -> None:
        """Call it before the batch's events are observed."""
        if batch.shown:
            self.exposure.add(batch.shown, batch.events, self.items.data)
            if batch.new_items:
                firsts = 0 if batch.catalogue else first_positions(batch, "item", batch.new_items)
                self.exposure.note_arrivals(batch.new_items, self.clock + firsts)

    def describe(
        self, batch: Batch, consumed_at: int, record_times_ms: Longs, factors: Mapping[str, Arrays]
    ) -> FeedEntry:
        """The entry by which a replica can `follow` the batch that this model has just taken."""
        user_ids = self.user_ids.at(batch.new_users)
        item_ids = self.item_ids.at(batch.new_items)
        return FeedEntry(batch, user_ids, item_ids, consumed_at, record_times_ms, factors)

    def follow(self, entry: FeedEntry) -> Change:
        """Make the change that the trainer's model has made."""
        batch = entry.batch
        gone_items = self.item_ids.at(batch.gone_items.tolist())
        gone_users = self.evict(batch.gone_users, batch.gone_items)
        self.user_ids.put(batch.new_users, entry.new_user_ids)
        self.item_ids.put(batch.new_items, entry.new_item_ids)
        self._prepare(batch, entry.consumed_at)
        observe_all(self.facts, batch.events)
        joins = []
        if batch.effects:
            joins = self.apply_effects(batch.effects)
            gone_users += batch.effects.strangers
        if batch.joined:
            self.enrolment.join(batch.joined)
        of_catalogue = self.change_catalogue(batch.catalogue, batch.new_items) if batch.catalogue else None
        if batch.attributes:
            self.attributes.put(*batch.attributes, self.items.data, self.clock)
        for name, arrays in entry.factors.items():
            self.factor_parts[name].restore(arrays)
        return Change(batch, gone_users, gone_items, of_catalogue, joins)

    def change_catalogue(self, change: CatalogueChange, new_items: Sequence[int] = ()) -> CatalogueEffects:
        """`new_items` are the rows that were made for this change, and so have had no event."""
        catalogue = self.catalogue
        earlier = catalogue.entries(change.rows)
        rows = np.array(change.rows, np.int32)
        was_item = catalogue.variants.links(rows) == NO_ROW
        self.item_changes.add(catalogue.apply(change))
        products = catalogue.variants.links(rows)
        is_late = was_item & (products != NO_ROW)
        is_late[is_late] = ~np.isin(rows[is_late], new_items)
        if not is_late.any():
            return CatalogueEffects(earlier, no_rows())
        move_counts(self.items, self.item_factors, rows[is_late], products[is_late], self.clock)
        self.item_events.add(products[is_late])
        return CatalogueEffects(
            earlier, move_histories(self.history, rows[is_late], products[is_late], self.items.size)
        )

    def apply_effects(self, effects: ControlEffects) -> list[Join]:
        self.grow()
        self._ops.data[0] += effects.ops
        if effects.hidden:
            self.hidden.hide(effects.hidden)
        if effects.shown:
            self.hidden.show(effects.shown)
        if effects.plans is not None:
            self.enrolment.set_plans(effects.plans)
        if effects.strangers:
            self._note_user_left()
        return [join for account, alias in effects.merged if (join := self._merge(account, alias))]

    def make_room(self, for_user: bool, for_item: bool) -> tuple[Rows, Rows]:
        """Evict, and return the rows that were freed. An alias stays for as long as its account."""
        users = self.history.users.data
        items = self.items.data
        limits = self._limits
        gone_users = no_rows()
        gone_items = gone_users
        if for_user:
            accounts = self.aliases.accounts(np.arange(len(users), dtype=np.int32))
            activity = users["last_seen"][accounts], users["total"][accounts]
            gone_users = self.aliases.with_aliases(choose(self.user_ids.used_rows(), *activity, limits.max_users))
        if for_item:
            rows = self.item_ids.used_rows()
            room = self.item_limit - self.catalogue.row_count
            gone_items = choose(rows[~self.catalogue.flags[rows]], items["last_seen"], items["count"], room)
        self.evict(gone_users, gone_items)
        return gone_users, gone_items

    def evict(self, users: Rows, items: Rows) -> list[str]:
        """Free these rows, and return the users' ids."""
        if len(items):
            is_gone = flags_of(items, self.items.size)
            forget_items(self.facts, self.history.users.size, is_gone)
            self.exposure.forget_items(is_gone)
            self.typed.forget_items(is_gone)
            self.catalogue.forget_links(is_gone)
            self.item_ids.release(items)
            self.items.clear(items)
            self.streaks.grow(self.items.size)  # an earlier format stored none
            self.streaks.clear(items)
            self.item_factors.clear(items)
            self.baskets.forget_items(items)
            self.item_changes.reset()
            self.totals.data["item_left_at"] = self.clock
        if not len(users):
            return []
        self._clear_users(users)
        self.aliases.clear(users)
        self._note_user_left()
        return self.user_ids.release(users)

    def grow(self) -> None:
        """Give every id its row in each table."""
        users = len(self.user_ids.texts)
        items = len(self.item_ids.texts)
        self.history.users.grow(users)
        self.consumed_at.grow(users)
        self.user_factors.grow(users if self.tables.user_factors else 0)
        self.items.grow(items)
        self.streaks.grow(items)
        self.neighbours.grow(items if self.tables.blend else 0)
        self.item_factors.grow(items)
        if self.baskets.clock:
            self.baskets.grow(users, items)

    def _merge(self, account: int, alias: int) -> Join | None:
        """Events have no times here, so the history of whichever id was active last goes after the other."""
        users = self.history.users.data
        pair = np.array([account, alias], np.int32)
        self.aliases.join(account, alias)
        self.exposure.join(account, alias)
        self.typed.join(account, alias)
        self.typed.forget_users(pair[1:])
        self.consumed_at.put(account, self.consumed_at.data[pair].max())
        join = None
        if users["total"][alias]:
            if self.tables.user_factors:
                mean = np.average(self.user_factors.data["values"][pair], 0, users["total"][pair])
                self.user_factors.put(account, (mean,))
            in_order = pair[np.argsort(users["last_seen"][pair], kind="stable")]
            self.markets.note(np.full(2, account, np.int32), self.markets.of(in_order))
            shifts = dict(zip(in_order.tolist(), self.history.join(account, in_order), strict=True))
            join = Join(account, alias, shifts[account], shifts[alias])
            self._clear_users(pair[1:])
        users["last_seen"][pair] = self.clock  # so that a reader which starts now publishes their list
        self.history.users.put(pair, users[pair])
        return join

    def _note_user_left(self) -> None:
        self.totals.data["user_left_at"] = max(1, self.clock)  # 0 says that nobody has ever left

    def _clear_users(self, users: Rows) -> None:
        forget_users(self.facts, users)
        self.consumed_at.clear(users)
        self.markets.clear(users)
        self.enrolment.clear(users)
        self.exposure.forget_users(users)
        self.typed.forget_users(users)
        self.baskets.forget_users(users)
        self.user_factors.clear(users if self.tables.user_factors else no_rows())

    def _with_shown(self, batch: Batch, shown: Impressions) -> Batch:
        users = self.user_ids.find(shown.users)
        items = self.item_ids.find(shown.items)
        is_known = had_rows(batch, "item", items, shown.positions)
        is_known &= had_rows(batch, "user", users, shown.positions)
        kept = np.empty(np.count_nonzero(is_known), IMPRESSION)
        kept["user"] = self.aliases.accounts(users[is_known])
        kept["item"] = self.catalogue.variants.products(items[is_known])
        kept["time"] = (shown.times_us[is_known] // 10**6).clip(0, 2**32 - 1)
        kept["position"] = shown.positions[is_known]
        return batch._replace(shown=Shown(self.settings.lists.fatigues, kept))

    def _prepare(self, batch: Batch, consumed_at: int) -> None:
        self.grow()
        self.hidden.note_new(batch.new_items)
        users = batch.events["user"]
        items = batch.events["item"]
        self.history.reserve(users)
        self.consumed_at.put(users, consumed_at)
        if len(batch.markets):
            self.markets.note(users, batch.markets)
        if len(batch.baskets):
            self.baskets.grow(self.history.users.size, self.items.size)
            self.baskets.add(batch.events, batch.baskets)
        if batch.typed:
            self.typed.add(batch.typed, self.clock)
            self.consumed_at.put(batch.typed.events["user"], consumed_at)
        self.item_events.add(items)
        self.item_changes.add(items[self.items.data["count"][items] == 0])
        self.note_shown(batch)
