"""Takes hidden items out of the lists that cannot be ranked, as their rules do not suit the catalogue."""

import math
import re
from collections.abc import Set

import msgspec

from bpr_stream.config.rules import MAIN
from bpr_stream.services.reader.agenda import Priority, Task
from bpr_stream.services.reader.context import ListContext
from bpr_stream.store.key_scan import ScanPosition
from bpr_stream.store.lists import PublishedList

_LIST_KEY = re.compile(r"(?:market:[^:]*:)?(?:list:(?P<name>[^:]+):)?(?P<kind>user|similar|together|trending)(?::|\Z)")


class BlockedHides(Task):
    """Scans the keys after each hide, while some list is blocked. Such a list gets shorter, and is otherwise kept."""

    PRIORITY = Priority.REPAIRS

    def __init__(self, context: ListContext, published_ops: int) -> None:
        self._context = context
        self._names: Set[str] = set()
        self._position: ScanPosition | None = None
        self._scans_left = 0
        self._ops = published_ops
        self.published_ops = published_ops  # as of the reader's last mark

    @property
    def due_at(self) -> float:
        return 0.0 if self._scans_left else math.inf

    @property
    def ops(self) -> int | None:
        return self._ops if self._scans_left else None

    def follow(self, names: Set[str]) -> None:
        """The keys of these lists are blocked now. Earlier hides may not have reached those that have just joined."""
        has_new = not names <= self._names
        self._names = names
        if not names:
            self._scans_left = 0
            self._position = None
        elif has_new:
            self.note_hide(self.published_ops)

    def note_hide(self, ops_before: int) -> None:
        """One reader of each shard does it for all of that shard's keys."""
        if self._names and self._context.model.hidden and not self._context.keys.part.number:
            self._ops = min(self._ops, ops_before) if self._scans_left else ops_before
            self._scans_left = 2 if self._position else 1  # a scan that is under way has passed some keys

    def work(self) -> None:
        context = self._context
        prefix = f"{context.keys.prefix}:"
        position, found = context.store.scan(self._position, prefix)
        matches = {prefix + key: _LIST_KEY.match(key) for key in found}
        kinds = {
            key: match["kind"] for key, match in matches.items() if match and (match["name"] or MAIN) in self._names
        }
        changes = []
        for (key, kind), value in zip(kinds.items(), context.store.get_lists(list(kinds)), strict=True):
            shown = self._without_hidden(value) if value and context.is_ours(value) else None
            if shown:
                expires_at = None if kind == "trending" else int(shown.updated_at) + context.settings.lists.ttl_seconds
                changes.append((key, shown, expires_at))
        context.store.write(changes)
        context.metrics.repaired.inc(len(changes))
        self._position = position
        if not position:
            self._scans_left -= 1

    def _without_hidden(self, value: PublishedList) -> PublishedList | None:
        """None if the list holds no hidden item."""
        eligibility = self._context.lists.eligibility
        places = [place for place, item in enumerate(value.items) if not eligibility.is_hidden(item)]
        if len(places) == len(value.items):
            return None
        items = [value.items[place] for place in places]
        return msgspec.structs.replace(value, items=items, scores=[value.scores[place] for place in places])
