"""Finds the views and the clicks that name a row of the site, by `events.list`, and the sales that may follow them."""

import math
from collections.abc import Iterator, Sequence
from itertools import compress, groupby
from typing import Literal, NamedTuple

import numpy as np

from bpr_stream.config.presets import PRESETS
from bpr_stream.events.paths import Column, Paths
from bpr_stream.events.selection import NO_ITEM, Selection
from bpr_stream.events.values import optional_ids, to_values
from bpr_stream.records import Flags, Longs, RawEvents
from bpr_stream.settings import EventSettings, Settings

Kind = Literal["view", "click", "sale"]
Line = tuple[str, float]  # an item, and its revenue


class Found(NamedTuple):
    """A view, a click or a sale among some `RawEvents`."""

    first: int  # the place of its first event
    kind: Kind
    list_id: str = ""
    lines: Sequence[Line] = ()


class ListAct(NamedTuple):
    """A view of a row, a click in one, or a sale."""

    position: int  # how many of the events that it came with were before it
    kind: Kind
    list_id: str  # empty for a sale
    user: str
    item: str
    type: str | None
    time_us: int  # its own, but no later than its record's
    record_time_ms: int
    order_id: str | None = None
    lines: Sequence[Line] = ()  # of a sale


def list_paths(events: EventSettings) -> dict[str, tuple[str, ...]]:
    """By role. The preset's prices are read only beside a total of its own, as another may be in another currency."""
    preset = PRESETS[events.preset]
    values = events.value if events.list else ()
    own = tuple(path for path in values if "[*]" in path)
    lines = next((preset.lines[path] for path in values if path in preset.lines), None)
    return {
        "list": events.list,
        "total": tuple(path for path in values if path not in own),
        "line": own + (lines.revenue if lines else ()),
        "price": lines.price if lines else (),
        "quantity": lines.quantity if lines else (),
    }


class ListActReader:
    """Sales are read only from the first list id on, so a shop that sends none does not pay for them."""

    def __init__(self, settings: Settings, paths: Paths, selection: Selection, has_had_lists: bool) -> None:
        self._events = settings.events
        self._paths = paths
        self._selection = selection
        self._placeholders = settings.events.placeholders
        self._preset = PRESETS[settings.events.preset]
        self._has_had_lists = has_had_lists

    def kind_of(self, type_: str | None) -> Kind | None:
        """What a message of this type is, if it names a row. The preset's own types need no weight."""
        events = self._events
        if type_ in events.sales:
            return "sale"
        if type_ in events.impressions or type_ in self._preset.list_views:
            return "view"
        is_positive = self._selection.weigh([type_])[0] > 0 and type_ not in events.refunds
        return "click" if is_positive or type_ in self._preset.list_clicks else None

    def list_ids(self, rows: Column) -> Sequence[str | None]:
        """Each row's. It is empty if none has one."""
        if not self._paths.has_any("list", rows):
            return ()
        list_ids = optional_ids(self._paths.values("list", rows), self._placeholders)
        if not any(list_ids):
            return ()
        self._has_had_lists = True
        return list_ids

    def is_counted(self, types: Sequence[str | None], list_ids: Sequence[str | None]) -> Flags:
        """Which rows are needed here, whether they are learned or not."""
        is_counted = np.zeros(len(types), bool)
        if list_ids:
            kinds = self._kinds(types)
            is_counted[[k for k, list_id in enumerate(list_ids) if list_id and kinds[types[k]]]] = True
        if (
            self._events.list and not self._events.value and self._events.sales
        ):  # with a value, every sale is read anyway
            is_counted |= self._selection.is_sale(types)
        return is_counted

    def find(self, raw: RawEvents, rows: Column, owners: Longs, list_ids: Sequence[str | None]) -> list[Found]:
        """In the order of the events."""
        if not self._has_had_lists:
            return []
        is_sale = self._selection.is_sale(raw.types)
        if not self._events.sales:  # any positive type may be one, so only its revenue tells a sale from a click
            has_value = np.array(raw.values or np.zeros(len(raw))) != 0
            is_sale &= np.isin(owners, owners[has_value])
        messages = owners.tolist()
        named = compress(range(len(raw)), list_ids)
        others = self._views_and_clicks(raw, [k for k in named if not is_sale[k]], messages, list_ids)
        return sorted([*others, *self._sales(raw, np.flatnonzero(is_sale).tolist(), messages, rows)])

    def _kinds(self, types: Sequence[str | None]) -> dict[str | None, Kind | None]:
        return {name: self.kind_of(name) for name in set(types)}

    def _views_and_clicks(
        self, raw: RawEvents, indices: list[int], messages: list[int], list_ids: Sequence[str | None]
    ) -> Iterator[Found]:
        """A message is one view of each row that it names, and one click for each of its items."""
        kinds = self._kinds(raw.types)
        viewed = set[tuple[int, str]]()
        for k in indices:
            list_id = list_ids[k] or ""
            kind = kinds[raw.types[k]]
            if kind == "view" and raw.items[k] != NO_ITEM and (messages[k], list_id) not in viewed:
                viewed.add((messages[k], list_id))
                yield Found(k, kind, list_id)
            elif kind == "click" and self._is_item(raw.items[k]):
                yield Found(k, kind, list_id)

    def _sales(self, raw: RawEvents, indices: list[int], messages: list[int], rows: Column) -> Iterator[Found]:
        indices = [k for k in indices if self._is_item(raw.items[k])]
        sold = [rows[k] for k in indices]
        own = dict(zip(indices, self._line_revenues(sold), strict=True))
        totals = dict(zip(indices, np.nan_to_num(self._numbers("total", sold)).tolist(), strict=True))
        for _, group in groupby(indices, lambda k: (messages[k], raw.users[k])):
            order = list(group)
            share = totals[order[0]] / len(order)
            lines = [(raw.items[k], share if math.isnan(own[k]) else own[k]) for k in order]
            yield Found(order[0], "sale", lines=lines)

    def _line_revenues(self, rows: Column) -> list[float]:
        """NaN for a line that has none of its own."""
        given = self._numbers("line", rows)
        quantities = np.nan_to_num(self._numbers("quantity", rows), nan=1.0)
        revenues: list[float] = np.where(np.isnan(given), self._numbers("price", rows) * quantities, given).tolist()
        return revenues

    def _numbers(self, role: str, rows: Column) -> np.typing.NDArray[np.float64]:
        """NaN where there is none."""
        return np.array(to_values(math.nan if cell is None else cell for cell in self._paths.values(role, rows)))

    def _is_item(self, item_id: str) -> bool:
        return item_id != NO_ITEM and item_id not in self._selection.ignored_items and item_id not in self._placeholders
