"""Deletes the lists that nothing maintains, which a hide would otherwise never reach.

They are those of a named list or a target that has left the settings, and those of users and items that only an earlier
model had.
"""

import hashlib
import math
from collections.abc import Sequence

from bpr_stream.services.reader.agenda import Priority, Task
from bpr_stream.services.reader.arm_lists import ArmLists
from bpr_stream.services.reader.context import ListContext
from bpr_stream.services.reader.list_set import ListSet
from bpr_stream.services.reader.sliced_lists import delete_slices
from bpr_stream.store.key_scan import ScanPosition


class Leftovers(Task):
    """Scans the prefix's keys once, unless a reader with the same model and kinds of list was the last to do so."""

    PRIORITY = Priority.REPAIRS

    def __init__(self, context: ListContext, model_id: str, sets: Sequence[ListSet], published_ops: int) -> None:
        self._context = context
        keys = context.keys
        self._is_first = not (keys.shard or keys.part.number)  # this reader writes the lists that belong to no user
        self._sets = {lists.key(""): lists for lists in sets if not isinstance(lists, ArmLists)}  # by a key's start
        self._user_starts = [keys.user("", name) for name in context.list_names]
        self._item_starts = [key("", name) for key in (keys.together, keys.similar) for name in context.list_names]
        trending = [name for name, rules in context.settings.lists.rules.items() if "trending" in rules.targets]
        self._gone_names = [name for name in context.list_names if name not in trending and not keys.part.number]
        self._position: ScanPosition | None = None

        described = repr((model_id, keys.part, sorted(self._sets), sorted(trending)))
        self._digest = hashlib.blake2b(described.encode(), digest_size=8).hexdigest()
        self._ops: int | None = None  # while there may be leftovers: how many control messages the lists reflect
        ownership = context.store.ownership
        if not ownership.has_removed_leftovers(self._digest):
            ownership.mark_leftovers_removed("")
            self._ops = published_ops

    @property
    def due_at(self) -> float:
        return math.inf if self._ops is None else 0.0

    @property
    def ops(self) -> int | None:
        return self._ops

    def work(self) -> None:
        context = self._context
        while self._gone_names:
            name = self._gone_names[-1]
            context.store.delete([context.keys.trending_of(name)])  # which every shard writes
            if self._is_first:
                delete_slices(context, name, context.store.slices(name))
            self._gone_names.pop()
        prefix = f"{context.keys.prefix}:"
        position, found = context.store.scan(self._position, prefix)
        context.store.delete_unless_replaced(self._unmaintained([prefix + each for each in found]), context.is_ours)
        if not position:
            context.store.ownership.mark_leftovers_removed(self._digest)
            self._ops = None
        self._position = position

    def _unmaintained(self, keys: Sequence[str]) -> list[str]:
        unmaintained = []
        for start in self._user_starts + (self._item_starts if self._is_first else []):
            owner_ids = [key[len(start) :] for key in keys if key.startswith(start)]
            if start in self._user_starts:
                owner_ids = list(filter(self._context.keys.part.holds, owner_ids))
            if owner_ids and start in self._sets:
                are_kept = self._sets[start].maintains(owner_ids)
                owner_ids = [each for each, is_kept in zip(owner_ids, are_kept, strict=True) if not is_kept]
            unmaintained += [start + each for each in owner_ids]
        return unmaintained
