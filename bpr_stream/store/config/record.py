"""Defines a model's stored settings with their history, and every way in which they change. Nothing here does I/O."""

import json
import secrets
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from bpr_stream.store.config.given import Given
from bpr_stream.store.config.values import TOPIC, Values, combined, is_under, without

KEPT_CHANGES = 50
_TICK_SECONDS = 0.001


class Change(msgspec.Struct, frozen=True):
    """One step in a record's history. It has only the keys that changed, and a key is absent at its default."""

    version: int
    time: float
    source: str
    before: Values
    after: Values
    undoes: int | None = None  # the version of the change that it took back

    def lines(self, width: int | None = None) -> Iterator[str]:
        """Each key with its old and new value, which are cut to `width` characters."""
        for key in sorted(self.before | self.after):
            yield f"{key}: {_shown(self.before, key, width)} -> {_shown(self.after, key, width)}"


class Record(msgspec.Struct, frozen=True):
    """The settings of one model, or the campaigns of all. `version` counts their changes, from 1."""

    id: str  # random: tells it from the record of a dropped model that had the same name
    created_at: float
    saved_at: float  # it grows with each write, so the later of two copies can be told
    version: int = 0
    values: Values = {}
    starts: dict[str, Values] = {}  # by role: what its services were last given
    history: list[Change] = []
    joined_ids: list[str] = []  # of the records that it has taken in, which a drop ends too

    @staticmethod
    def new(now: float) -> "Record":
        return Record(secrets.token_hex(8), created_at=now, saved_at=now)

    def changed(self, values: Values, source: str, now: float, undoes: int | None = None) -> "Record":
        """The next version, or this one if it has these values already."""
        change = Change(self.version + 1, now, source, *difference(self.values, values), undoes)
        if self.version and not (change.before or change.after or undoes):
            return self
        history = [*self.history, change][-KEPT_CHANGES:]
        return replace(self, version=change.version, values=values, history=history, saved_at=self._after(now))

    def values_after_start(self, role: str, given: Given) -> Values:
        """Take only what differs from the role's last start, so that a restart does not undo a later change."""
        last = self.starts.get(role, {})
        fresh = {key: value for key, value in given.values.items() if key not in last or last[key] != value}
        return combined(without(self.values, _gone(last, given)), fresh)

    def with_start(self, role: str, given: Given, now: float) -> "Record":
        """Remember what the role was given. What it was given earlier and has inherited now stays remembered."""
        last = self.starts.get(role, {})
        replaced = [*_gone(last, given), *given.values]
        start = {key: value for key, value in last.items() if not is_under(key, replaced)} | given.values
        if start == self.starts.get(role):
            return self
        return replace(self, starts=self.starts | {role: start}, saved_at=self._after(now))

    def joined(self, other: "Record", now: float) -> "Record":
        """Of two records of one model, which Redis has held at different times, the one that should count.

        After Redis was emptied, a new process may start a record before an old one has written its own back. The old
        record then gains the new one's values, so that nothing falls back to a default.
        """
        if other.id == self.id:
            return max(other, self, key=lambda each: each.saved_at)
        older, newer = sorted((self, other), key=lambda each: (each.created_at, each.id))
        if older is other and other.saved_at > self.saved_at:  # another process has joined them already
            return other
        joined = older.changed(combined(older.values, newer.values), "the return of lost settings", now)
        return replace(
            joined,
            starts=older.starts | newer.starts,
            joined_ids=sorted({*older.joined_ids, *newer.joined_ids, newer.id}),
            saved_at=newer._after(joined.saved_at),
        )

    def _after(self, now: float) -> float:
        """Machines' clocks differ, and a later write must still have a later time."""
        return max(now, self.saved_at + _TICK_SECONDS)


def difference(old: Values, new: Values) -> tuple[Values, Values]:
    """The values that differ, before and after. They are compared as JSON, since Python takes true and 1 for equal."""
    keys = [key for key in old | new if _shown(old, key) != _shown(new, key)]
    return {key: old[key] for key in keys if key in old}, {key: new[key] for key in keys if key in new}


def _gone(last: Values, given: Given) -> list[str]:
    """The keys that a role's last start had in a section of this file, and that are no longer given."""
    missing = [key for key in last if key != TOPIC and not is_under(key, given.values)]
    return [key for key in missing if is_under(key, given.file_sections)]


def _shown(values: Values, key: str, width: int | None = None) -> str:
    text = json.dumps(values[key], ensure_ascii=False) if key in values else "(default)"
    return text if width is None or len(text) <= width else f"{text[:width]}..."
