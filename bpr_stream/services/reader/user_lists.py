"""Writes `bpr:user:<id>` and its named lists. An account's latest aliases get the same list under their own ids."""

from collections.abc import Sequence

import numpy as np

from bpr_stream.compiled.top import Top
from bpr_stream.config.rules import Rules
from bpr_stream.lists.refresh_policy import RefreshPolicy
from bpr_stream.lists.shards import history_part
from bpr_stream.records import NO_ROW, Flags, Rows, distinct_rows
from bpr_stream.services.reader.context import ListContext
from bpr_stream.services.reader.list_set import ListSet, Select

LISTED_ALIASES = 8  # a shared account may have thousands, and each would cost a write at every click
_JOINING_TRIES = 3


class UserLists(ListSet):
    """One list's keys for users."""

    BATCH = 256
    KIND = "user"

    def __init__(self, context: ListContext, policy: RefreshPolicy, rules: Rules) -> None:
        super().__init__(context, rules.of_target("user"), context.model.user_ids)
        self._policy = policy
        self._ttl_seconds = context.settings.lists.ttl_seconds
        self._placeholders = context.settings.events.placeholders  # an earlier version gave them histories
        metrics = context.metrics
        self._ranked = metrics.ranked.labels(rules.name)
        self._short = metrics.short.labels(rules.name)

    def key(self, owner_id: str) -> str:
        return self._context.keys.user(owner_id, self.name)

    def publish(self, owners: Rows, *, select: Select | None = None, session: float = 1.0) -> int:
        """An alias stands for its account."""
        if self.watch.problem or not self._model.aliases:
            return super().publish(owners, select=select, session=session)
        users = distinct_rows(self._model.aliases.accounts(owners))
        self.forget(np.setdiff1d(owners, users))
        is_joined = self._is_joined(users) & self._is_alive(users)
        self._publish_joined(users[is_joined], session)
        return int(is_joined.sum()) + super().publish(users[~is_joined], select=select, session=session)

    def delete(self, user_ids: Sequence[str]) -> None:
        """Delete these users' lists of every name, unless they have come back. A shard deletes only those it wrote."""
        user_ids = [*filter(self._context.keys.part.holds, user_ids)]
        rows = self.ids.find(user_ids).tolist()
        context = self._context
        gone = [user_id for user_id, row in zip(user_ids, rows, strict=True) if not self._is_listed(row)]
        keys = [context.keys.user(user_id, name) for user_id in gone for name in context.list_names]
        if context.exchange:
            # Also of one who has come back: while it lagged, this reader may have shared their erased history.
            unshared = [user_id for user_id, row in zip(user_ids, rows, strict=True) if not self._is_shared(row)]
            context.exchange.drop_parts(unshared)
            context.store.delete_unless_replaced(keys, context.is_ours)
        else:
            context.store.delete(keys)

    def withdraw(self, users: Rows) -> None:
        """Delete these accounts' keys of this list, and their aliases', so that they fall back to the trending one."""
        keys, _ = self._keys_of(users)
        self._context.store.delete(keys)
        self.forget(users)

    def has_keys(self, users: Rows) -> Flags:
        """Which of these accounts get lists from this reader, in whichever arm."""
        return self._is_active(users) & self._context.in_part(users)

    def maintains(self, owner_ids: Sequence[str]) -> list[bool]:
        """Arms divide the users of the main key among them, which makes no difference here."""
        rows = self.ids.find(owner_ids)
        is_kept = np.array([self._is_listed(row) for row in rows.tolist()], np.bool_)
        is_kept[is_kept] = self._is_active(self._model.aliases.accounts(rows[is_kept]))
        return list(is_kept.tolist())

    def unlisted_aliases(self, account: int) -> list[str]:
        return [self.ids.texts[row] for row in self._aliases(account)[:-LISTED_ALIASES]]

    def _aliases(self, account: int) -> list[int]:
        """In the order of their merges."""
        rows = np.array(self._model.aliases.of(account), np.int32)
        return list(rows[np.argsort(self._model.history.users.data["last_seen"][rows], kind="stable")].tolist())

    def _is_listed(self, row: int) -> bool:
        if row == NO_ROW or self.ids.texts[row] in self._placeholders:
            return False
        (account,) = self._model.aliases.accounts(np.array([row], np.int32)).tolist()
        return bool(row == account or row in self._aliases(account)[-LISTED_ALIASES:])

    def _is_shared(self, row: int) -> bool:
        """Whether publishing this user replaces their part."""
        return bool(self._model.aliases.of(row) and self._model.has_past(np.array([row], np.int32))[0])

    def _has_past(self, users: Rows) -> Flags:
        """An event that is only recorded gives its user no list but those that go by types."""
        if self.rules.had_types:
            return self._model.has_past(users)
        has_history: Flags = self._model.history.users.data["total"][users] > 0
        return has_history

    def _is_active(self, users: Rows) -> Flags:
        is_recent = self._model.consumed_at.data[users] > self._context.clock.time() - self._ttl_seconds
        is_active: Flags = is_recent & self._has_past(users)
        is_active &= ~self._placeholders.flags(self.ids.at(users.tolist()))
        return is_active

    def _is_alive(self, users: Rows) -> Flags:
        is_alive = self.has_keys(users)
        return is_alive & self._is_ours(users) if self._context.served_arms[self.name] else is_alive

    def _is_ours(self, users: Rows) -> Flags:
        """The key of a user in an experiment is left to their arm, if it makes this list."""
        return ~np.isin(self._context.lists.arms.positions(users), [*self._context.served_arms[self.name]])

    def _is_joined(self, users: Rows) -> Flags:
        """Which may have history on other shards too."""
        if not (self._context.exchange and self._model.aliases):
            return np.zeros(len(users), np.bool_)
        return np.array([bool(self._model.aliases.of(user)) for user in users.tolist()], np.bool_)

    def _has_plain_list(self, owners: Rows) -> Flags:
        return self._is_alive(owners) & ~self._is_joined(owners)

    def _read(self, owners: Rows) -> None:
        """Each key is read by one set alone, however many arms there are."""
        is_ours = self._is_ours(owners)
        self.forget(owners[~is_ours])
        if is_ours.any():
            super()._read(owners[is_ours])

    def _record(self, owners: Rows, ranked: Top) -> None:
        super()._record(owners, ranked)
        if ranked.items.size and self.key("") == self._context.keys.user(""):
            self._policy.note_items(owners, ranked.items[:, : self.rules.size])

    def _values(self, top: Top) -> list[str]:
        return self._context.encode(top, "personal")

    def _publish_joined(self, users: Rows, session: float) -> None:
        """A merged user may have history on any shard. If another's part changes meanwhile, our list is outdated."""
        model = self._model
        context = self._context
        exchange = self._context.exchange
        if not exchange or not len(users):
            return
        row_of = {self.ids.texts[user]: user for user in users.tolist()}  # an erasure may take an id away meanwhile
        own = {user_id: history_part(model, user) for user_id, user in row_of.items()}
        exchange.put_parts({each: own[each] for each in filter(context.keys.part.holds, own)})
        waiting = list(own)
        for _ in range(_JOINING_TRIES):
            rows = np.array([row_of[user_id] for user_id in waiting], np.int32)
            ranked = context.lists.make(self._query(rows, session))
            used = [ranked.others_parts.get(place, []) for place in range(len(waiting))]
            parts = ([*others, own[user_id]] for user_id, others in zip(waiting, used, strict=True))
            self._write(rows, ranked.top, [max(part.consumed_at for part in each) for each in parts])
            self._record(rows, ranked.top)
            again = zip(waiting, used, exchange.others_parts(waiting), strict=True)
            waiting = [user_id for user_id, before, now in again if before != now]
            if not waiting:
                break

    def _write(self, owners: Rows, top: Top, consumed_at: list[int] | None = None) -> None:
        context = self._context
        keys, places = self._keys_of(owners)
        values = self._values(top)
        expiries = [at + self._ttl_seconds for at in consumed_at or self._model.consumed_at.data[owners].tolist()]
        if self._model.aliases:
            values = [values[place] for place in places]
            expiries = [expiries[place] for place in places]
        context.store.write_encoded(zip(keys, values, expiries, strict=True))
        context.gauges.note_listed(top.items)
        context.metrics.published.inc(len(owners))
        self._note_lengths(top)

    def _note_lengths(self, top: Top) -> None:
        self._ranked.inc(len(top.items))
        self._short.inc(int(np.count_nonzero((top.items != NO_ROW).sum(axis=1) < self.rules.size)))

    def _keys_of(self, accounts: Rows) -> tuple[list[str], Sequence[int]]:
        """Every key to which this reader gives one of these accounts' lists, and that account's position."""
        rows = accounts.tolist()
        places: Sequence[int] = range(len(rows))
        if self._model.aliases:
            rows, places = self._with_aliases(rows)
        start = self.key("")
        texts = self.ids.texts
        return [start + texts[row] for row in rows], places

    def _with_aliases(self, accounts: list[int]) -> tuple[list[int], list[int]]:
        found = list(enumerate(accounts))
        merged = [(place, account) for place, account in found if self._model.aliases.of(account)]
        found += [(place, row) for place, account in merged for row in self._aliases(account)[-LISTED_ALIASES:]]
        part = self._context.keys.part
        if part.of > 1:  # each key has one writer, whatever is merged
            found = [(place, row) for place, row in found if part.holds(self.ids.texts[row])]
        return [row for _, row in found], [place for place, _ in found]
