"""Reads what sales add to the revenue, and what refunds take from it."""

import math
from collections.abc import Sequence

import numpy as np

from bpr_stream.config.presets import PRESETS
from bpr_stream.events.paths import Column, Paths
from bpr_stream.events.selection import Selection
from bpr_stream.events.values import to_values
from bpr_stream.records import Longs
from bpr_stream.settings import EventSettings


def refund_paths(events: EventSettings) -> tuple[str, ...]:
    """Those of `events.value` and then the preset's own, each after the path that the format has for it in a refund."""
    if not events.value:
        return ()
    preset = PRESETS[events.preset]
    paths = [each for path in (*events.value, *preset.value) for each in (preset.refund_values.get(path, path), path)]
    return tuple(dict.fromkeys(paths))


def has_order_totals(events: EventSettings) -> bool:
    """Whether every value is a whole order's, as it lies outside the message's list of items."""
    return any("[*]" in path for path in events.item) and not any("[*]" in path for path in events.value)


def read_values(
    paths: Paths, selection: Selection, rows: Column, owners: Longs, types: Sequence[str | None], items: Sequence[str]
) -> list[float]:
    """Each row's revenue. An order's total goes to its first row, also if that row's item is ignored.

    A refund that gives no amount is NaN, so that the report can tell of it.
    """
    values = [0.0] * len(rows)
    for role, is_chosen in ("value", selection.is_sale(types)), ("refund", selection.is_refund(types)):
        chosen = np.flatnonzero(is_chosen).tolist()
        ignored = {k for k, row in enumerate(chosen) if items[row] in selection.ignored_items}
        cells = paths.values_once(role, [rows[row] for row in chosen], ignored)
        amounts = to_values(cells) if role == "value" else _refunded(cells, owners[chosen].tolist(), ignored)
        for row, amount in zip(chosen, amounts, strict=True):
            values[row] = amount
    return values


def _refunded(cells: Column, owners: list[int], ignored: set[int]) -> list[float]:
    amounts = [-abs(value) if value else 0.0 for value in to_values(cells)]
    answered = {owner for owner, cell in zip(owners, cells, strict=True) if cell is not None}
    for k, owner in enumerate(owners):
        if owner not in answered and k not in ignored:
            answered.add(owner)
            amounts[k] = math.nan
    return amounts
