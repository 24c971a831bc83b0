"""Readable events in, the events to learn out: the settings weigh them and leave some out, wherever they came from."""

from itertools import compress, repeat

import numpy as np

from bpr_stream.records import Events, Flags, RawEvents
from bpr_stream.settings import Settings

# Weights saturate at these sizes, so that none overflows float32 in a kernel or vanishes in it.
_SMALLEST_WEIGHT, _LARGEST_WEIGHT = 1e-30, 1e6


class Selection:
    def __init__(self, settings: Settings) -> None:
        self._weights: dict[str | None, float] = {
            name: np.sign(weight) * np.clip(abs(weight), _SMALLEST_WEIGHT, _LARGEST_WEIGHT)
            for name, weight in settings.events.weights.items()
        }
        self._ignored_users = frozenset(settings.events.ignore_users)
        self._ignored_items = frozenset(settings.events.ignore_items)
        repeats = settings.lists.repeats
        self._repeatable = frozenset(() if isinstance(repeats, bool) else repeats)

    def apply(self, raw: RawEvents, wanted: Flags | None = None) -> tuple[Events, Flags]:
        """The events to learn, and which of `raw` they are. Events outside `wanted` are left out too."""
        count = len(raw)
        if self._weights:
            weights = np.fromiter(map(self._weights.get, raw.types, repeat(0.0)), np.float32, count)
        else:
            weights = np.ones(count, np.float32)
        kept = weights != 0 if wanted is None else (weights != 0) & wanted
        for ignored, ids in (self._ignored_users, raw.users), (self._ignored_items, raw.items):
            if ignored:
                kept &= ~np.fromiter(map(ignored.__contains__, ids), bool, count)
        repeatable = np.zeros(count, bool)
        if self._repeatable:
            repeatable = np.fromiter(map(self._repeatable.__contains__, raw.types), bool, count)
        if kept.all():
            return Events(raw.users, raw.items, weights, repeatable, raw.times_us), kept
        users, items = (list(compress(ids, kept.tolist())) for ids in (raw.users, raw.items))
        return Events(users, items, weights[kept], repeatable[kept], raw.times_us[kept]), kept
