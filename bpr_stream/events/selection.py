"""Weighs events by their type and leaves out those that the settings ignore, for Kafka and files alike."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress, repeat

import numpy as np

from bpr_stream.config.presets import PRESETS
from bpr_stream.errors import InputError
from bpr_stream.records import (
    NO_BASKET,
    NO_IMPRESSIONS,
    NO_TYPED_EVENTS,
    Events,
    Flags,
    Floats,
    Impressions,
    Longs,
    RawEvents,
    TypedEvents,
)
from bpr_stream.settings import Settings

# Weights saturate at these sizes, so that none overflows float32 in a kernel or vanishes in it.
_SMALLEST_WEIGHT = 1e-30
_LARGEST_WEIGHT = 1e6
_SHOWN_TYPES = 12

NO_ITEM = ""  # of a refund, or a sale with no weight, that names none


class Selection:
    """What the settings make of each event: one to learn, an impression, a sale or a refund, or nothing."""

    def __init__(self, settings: Settings) -> None:
        self._weights: dict[str | None, float] = {
            name: np.sign(weight) * np.clip(abs(weight), _SMALLEST_WEIGHT, _LARGEST_WEIGHT)
            for name, weight in settings.events.weights.items()
        }
        self._unlisted_weight = 0.0 if self._weights else 1.0
        self.shown_types = frozenset(settings.events.impressions)
        self._weights |= dict.fromkeys(self.shown_types, 0.0)
        self._placeholders = settings.events.placeholders
        self._ignored_users = frozenset(settings.events.ignore_users)
        self.ignored_items = frozenset(settings.events.ignore_items)
        self._formats_own = frozenset(self._placeholders.among(PRESETS[settings.events.preset].placeholders))
        self._sales = frozenset(settings.events.sales)
        self._refunds = frozenset(settings.events.refunds)
        repeats = settings.lists.repeats
        self._repeatable = frozenset(() if isinstance(repeats, bool) else repeats)
        self.recorded_types = settings.lists.recorded_types(settings.events.weights)
        self._bought = settings.lists.together

    def weigh(self, types: Sequence[str | None]) -> Floats:
        if not self._weights:
            return np.ones(len(types), np.float32)
        return np.fromiter(map(self._weights.get, types, repeat(self._unlisted_weight)), np.float32, len(types))

    def all_have_weights(self, types: Iterable[str | None]) -> bool:
        return all(map(self._weights.get, types, repeat(self._unlisted_weight)))

    def is_shown(self, types: Sequence[str | None]) -> Flags:
        """Which of these types are those of impressions."""
        return _is_in(types, self.shown_types)

    def is_recorded(self, types: Sequence[str | None]) -> Flags:
        """Which of these types the model keeps for the lists' `had`, with a weight or with none."""
        return _is_in(types, frozenset(self.recorded_types))

    def has_item(self, types: Sequence[str | None]) -> Flags:
        """Which of these types are about an item: those that are learned, and impressions."""
        has_item: Flags = (self.weigh(types) != 0) | self.is_shown(types)
        return has_item

    def is_sale(self, types: Sequence[str | None]) -> Flags:
        """Which have revenue. Unless `events.sales` names some, every positive type but the refunds has."""
        if self._sales:
            return _is_in(types, self._sales)
        return (self.weigh(types) > 0) & ~self.is_refund(types)

    def is_refund(self, types: Sequence[str | None]) -> Flags:
        return _is_in(types, self._refunds)

    def is_order(self, types: Sequence[str | None]) -> Flags:
        """Which types `events.sales` or `events.refunds` names."""
        return _is_in(types, self._sales | self._refunds)

    def is_person(self, user_id: str | None) -> bool:
        return user_id is not None and user_id not in self._ignored_users and user_id not in self._placeholders

    def with_placeholders(self, raw: RawEvents, wanted: Flags) -> Flags:
        """The events that would be learned if placeholders were ids, apart from those that the format itself writes."""
        is_left_out = _is_in(raw.users, self._ignored_users | self._formats_own)
        is_left_out |= _is_in(raw.items, self.ignored_items | self._formats_own | {NO_ITEM})
        is_chosen: Flags = wanted & ~is_left_out & (self.weigh(raw.types) != 0)
        return is_chosen

    def impressions(
        self, raw: RawEvents, kept: Flags, times_us: Longs, wanted: Flags | None = None
    ) -> tuple[Impressions, Flags]:
        """The impressions, and which of `raw` they are. `kept` is from `apply`; `times_us` is for all of `raw`."""
        if not self.shown_types:
            return NO_IMPRESSIONS, np.zeros(len(raw), bool)
        is_shown = self._without_ignored(raw, self.is_shown(raw.types), wanted)
        users, items = (list(compress(ids, is_shown.tolist())) for ids in (raw.users, raw.items))
        return Impressions(users, items, times_us[is_shown], kept.cumsum()[is_shown]), is_shown

    def typed(
        self, raw: RawEvents, kept: Flags, times_us: Longs, wanted: Flags | None = None
    ) -> tuple[TypedEvents, Flags]:
        """As `impressions`, for the events of the recorded types."""
        if not self.recorded_types:
            return NO_TYPED_EVENTS, np.zeros(len(raw), bool)
        is_typed = self._without_ignored(raw, self.is_recorded(raw.types), wanted)
        is_typed &= ~_is_in(raw.items, frozenset([NO_ITEM]))
        users, items = (list(compress(ids, is_typed.tolist())) for ids in (raw.users, raw.items))
        types = np.fromiter(map(self.recorded_types.index, compress(raw.types, is_typed.tolist())), np.int64)
        positions = kept.cumsum()[is_typed]
        return TypedEvents(self.recorded_types, users, items, types, times_us[is_typed], positions), is_typed

    def apply(self, raw: RawEvents, wanted: Flags | None = None, baskets: Longs | None = None) -> tuple[Events, Flags]:
        """The events to learn, and which of `raw` they are. Events outside `wanted` are left out too.

        An event's basket goes by its time, unless `baskets` has a number for each.
        """
        weights = self.weigh(raw.types)
        kept = self._without_ignored(raw, weights != 0, wanted)
        repeatable = _is_in(raw.types, self._repeatable)
        bought = np.empty(0, np.int64)
        if self._bought:
            is_bought = weights > 0
            if self._bought is not True:
                is_bought &= _is_in(raw.types, frozenset(self._bought))
            bought = np.where(is_bought, raw.times_us if baskets is None else baskets, NO_BASKET)[kept]
        if kept.all():
            return Events(raw.users, raw.items, weights, repeatable, raw.times_us, raw.markets, bought), kept
        users, items = (list(compress(ids, kept.tolist())) for ids in (raw.users, raw.items))
        markets = list(compress(raw.markets, kept.tolist()))
        return Events(users, items, weights[kept], repeatable[kept], raw.times_us[kept], markets, bought), kept

    def _without_ignored(self, raw: RawEvents, kept: Flags, wanted: Flags | None) -> Flags:
        if wanted is not None:
            kept &= wanted
        for ignored, ids in (self._ignored_users, raw.users), (self.ignored_items, raw.items):
            left_out = ignored | self._placeholders.among(ids)
            if left_out:
                kept &= ~_is_in(ids, left_out)
        if self._refunds and not all(raw.items):
            kept &= ~_is_in(raw.items, frozenset([NO_ITEM]))
        return kept


def _is_in(names: Sequence[str | None], chosen: frozenset[str]) -> Flags:
    if not chosen:
        return np.zeros(len(names), bool)
    return np.fromiter(map(chosen.__contains__, names), bool, len(names))


def left_out_message(seen: Counter[str | None], settings: Settings) -> str:
    """Why the settings leave no positive event among events of these types, and the way out."""
    weights = settings.events.weights
    if seen and seen.keys() <= set(settings.events.impressions):
        return "Every event is an impression, by events.impressions, so there is nothing to learn. Add the clicks."
    if not weights or any(weight > 0 and name in seen for name, weight in weights.items()):
        return (
            "The settings leave out every event that has a positive weight, by its user, its item or its kind of "
            "message. Check events.ignore_users, events.ignore_items and events.preset, and that the ids are no "
            "placeholders, such as 'undefined'."
        )
    return (
        f"The settings leave no positive event. {compare_types(seen, settings)} List your types as in "
        "--set events.weights.TYPE=1, or say where the type is with --set events.type=NAME."
    )


def compare_types(seen: Counter[str | None], settings: Settings) -> str:
    """A sentence that names the types seen, and those that have a positive weight."""
    expected = [name for name, weight in settings.events.weights.items() if weight > 0]
    source = "events.weights" if settings.is_explicit("events.weights") else f"the {settings.events.preset} preset"
    names = [name for name, _ in seen.most_common() if name is not None]
    found = f"The types seen are {_listing(names)}" if names else "No event has a type"
    wanted = f"counts only {_listing(expected)}" if expected else "gives no type a positive weight"
    return f"{found}, but {source} {wanted}."


def refuse_if_all_left_out(batches: Iterable[RawEvents], settings: Settings) -> None:
    """Raise InputError if the settings keep no event. Reads only as far as the first one that they keep."""
    selection = Selection(settings)
    seen = Counter[str | None]()
    for raw in batches:
        if selection.apply(raw)[1].any():
            return
        seen.update(raw.types)
    raise InputError(left_out_message(seen, settings))


def _listing(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:60]) for name in names[:_SHOWN_TYPES]) + (
        " and more" if len(names) > _SHOWN_TYPES else ""
    )
