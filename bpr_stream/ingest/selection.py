"""Readable events in, the events to learn out: the settings weigh them and leave some out, wherever they came from."""

from collections.abc import Sequence
from itertools import compress, repeat

import numpy as np

from bpr_stream.presets import PRESETS
from bpr_stream.records import Events, Flags, Floats, RawEvents
from bpr_stream.settings import Settings

# Weights saturate at these sizes, so that none overflows float32 in a kernel or vanishes in it.
_SMALLEST_WEIGHT, _LARGEST_WEIGHT = 1e-30, 1e6


class Selection:
    def __init__(self, settings: Settings) -> None:
        self._weights: dict[str | None, float] = {
            name: np.sign(weight) * np.clip(abs(weight), _SMALLEST_WEIGHT, _LARGEST_WEIGHT)
            for name, weight in settings.events.weights.items()
        }
        placeholders = PRESETS[settings.events.preset].placeholders
        self.ignored_users = frozenset(settings.events.ignore_users + placeholders)
        self._ignored_items = frozenset(settings.events.ignore_items + placeholders)
        repeats = settings.lists.repeats
        self._repeatable = frozenset(() if isinstance(repeats, bool) else repeats)

    def weigh(self, types: Sequence[str | None]) -> Floats:
        if not self._weights:
            return np.ones(len(types), np.float32)
        return np.fromiter(map(self._weights.get, types, repeat(0.0)), np.float32, len(types))

    def apply(self, raw: RawEvents, wanted: Flags | None = None) -> tuple[Events, Flags]:
        """The events to learn, and which of `raw` they are. Events outside `wanted` are left out too."""
        count, weights = len(raw), self.weigh(raw.types)
        kept = weights != 0 if wanted is None else (weights != 0) & wanted
        for ignored, ids in (self.ignored_users, raw.users), (self._ignored_items, raw.items):
            if ignored:
                kept &= ~np.fromiter(map(ignored.__contains__, ids), bool, count)
        repeatable = np.zeros(count, bool)
        if self._repeatable:
            repeatable = np.fromiter(map(self._repeatable.__contains__, raw.types), bool, count)
        if kept.all():
            return Events(raw.users, raw.items, weights, repeatable, raw.times_us), kept
        users, items = (list(compress(ids, kept.tolist())) for ids in (raw.users, raw.items))
        return Events(users, items, weights[kept], repeatable[kept], raw.times_us[kept]), kept
