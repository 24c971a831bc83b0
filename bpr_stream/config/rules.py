"""The rules of a list, as plain data. They have one shape in TOML and in Python, and are never run as code."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, NamedTuple, Self

import numpy as np

from bpr_stream.records import REPEAT_NONE, Fatigue

MAIN = ""  # the name of the lists that `[lists]` itself governs
ITEM = "item"  # in a condition, it names the id and no field of the catalogue
_OPERATORS = ("not", "min", "max", "within_days", "all")
_MOST_CONDITIONS = 100
_MOST_VALUES = 10_000

Value = str | float | bool | date


class Condition(NamedTuple):
    """One condition of a `where`, as the user wrote it."""

    field: str
    operator: str  # `any`, or one of _OPERATORS but `all`, which becomes an `any` for each of its values
    values: tuple[Value, ...]  # only `any` and `not` may have several


class Reservation(NamedTuple):
    """Slots of a list that go to the best items which pass some conditions."""

    slots: tuple[int, ...]  # they count from 1
    where: tuple[Condition, ...]
    campaign: str = ""  # the one whose pin this is


class Campaign(NamedTuple):
    """A named, dated rule that a merchandiser owns."""

    name: str
    action: str  # `boost`, `pin`, `only` or `exclude`
    amount: float  # a boost's factor, or a pin's slot
    where: tuple[Condition, ...]
    when: tuple[Condition, ...] = ()  # on the viewed item
    targets: tuple[str, ...] = ("user", "trending")  # the setting `for`
    lists: tuple[str, ...] = ()  # none: every list
    start: float = -math.inf  # in Unix seconds
    end: float = math.inf

    @property
    def title(self) -> str:
        """Where the settings have it."""
        return f"campaigns.{self.name}"

    def reaches(self, list_name: str) -> bool:
        return not self.lists or (list_name or "main") in self.lists

    def is_live(self, now: float) -> bool:
        return self.start <= now < self.end


@dataclass(frozen=True, slots=True)
class Rules:
    """All that the settings say of one list."""

    name: str = MAIN
    size: int = 20
    targets: tuple[str, ...] = ("user", "trending", "similar")  # the setting `for`
    where: tuple[Condition, ...] = ()
    max_per: tuple[tuple[str, int], ...] = ()
    match: str | None = None  # the field that must hold the user's market
    reserve: tuple[Reservation, ...] = ()
    repeats: int = REPEAT_NONE
    novelty: float = 0.0
    per: str | None = None
    same: tuple[str, ...] = ()
    fatigue: Fatigue | None = None
    explore: int = 0  # how many slots go to little-known items
    campaigns: tuple[Campaign, ...] = ()  # all that reach this list, by name. The ranker applies those that are live.

    @property
    def title(self) -> str:
        """Where the settings have these rules."""
        return f"lists.named.{self.name}" if self.name else "lists"

    @property
    def grouping_fields(self) -> list[str]:
        """The fields that are compared between items, or with a user's market, and not with a condition's value."""
        return [*dict(self.max_per), *filter(None, (self.match, self.per)), *self.same]

    @property
    def conditions(self) -> tuple[Condition, ...]:
        """Those of the list and of its reservations."""
        return (*self.where, *(each for reservation in self.reserve for each in reservation.where))

    @property
    def names_fields(self) -> bool:
        """Whether any rule names a field or the id."""
        return bool(self.where or self.reserve or self.grouping_fields)

    @property
    def needs_catalogue(self) -> bool:
        return self.names_fields

    def of_target(self, target: str) -> Self:
        """Without the rules that do not apply to lists of this kind: `user`, `trending`, `similar` or `together`."""
        if target == "together":
            kept = type(self)(self.name, self.size, self.targets, self.where, self.max_per)
            return replace(kept, novelty=self.novelty, campaigns=self.campaigns)
        if target != "user" and (self.fatigue or self.explore):
            return replace(self, fatigue=None, explore=0).of_target(target)
        if not (self.match or self.per or self.same):
            return self
        if target == "similar":
            return replace(self, match=None, per=None)
        return replace(self, same=(), per=self.per if target == "trending" else None)

    def plain(self) -> Self:
        """The same list without rules. `had` stays, as it says what the list is for."""
        return type(self)(self.name, self.size, self.targets, repeats=self.repeats)

    def narrowed(self, where: tuple[Condition, ...]) -> Self:
        return replace(self, where=self.where + where)


def parse_where(where: object) -> tuple[Condition, ...]:
    """Raises ValueError, with a message for the user."""
    if not isinstance(where, Mapping):
        raise ValueError("it must be a table of conditions by field, such as {in_stock = true}")
    if len(where) > _MOST_CONDITIONS:
        raise ValueError(f"it has {len(where):,} conditions; the limit is {_MOST_CONDITIONS}")
    conditions: list[Condition] = []
    for field, wanted in where.items():
        if not isinstance(field, str):
            raise ValueError(f"a field's name is text, not {field!r:.60}")
        if not isinstance(wanted, Mapping):
            conditions.append(_condition(field, "any", wanted))
        elif wanted and wanted.keys() <= set(_OPERATORS):
            for operator, value in wanted.items():
                condition = _condition(field, operator, value)
                conditions += _one_for_each_value(condition) if operator == "all" else [condition]
        else:
            raise ValueError(f"the table for {field!r} takes {', '.join(_OPERATORS)}, not {list(wanted)!r:.80}")
    return tuple(conditions)


def _one_for_each_value(condition: Condition) -> list[Condition]:
    field, _, values = condition
    if len(values) > _MOST_CONDITIONS:
        raise ValueError(f"`all` for {field!r} has {len(values):,} values; the limit is {_MOST_CONDITIONS}")
    return [Condition(field, "any", (value,)) for value in values]


def _condition(field: str, operator: str, given: Any) -> Condition:
    given = given.tolist() if isinstance(given, np.ndarray | np.generic) else given
    is_list = isinstance(given, list | tuple | set | frozenset) and operator in ("any", "not", "all")
    if is_list and len(given) > _MOST_VALUES:
        raise ValueError(f"the condition on {field!r} has {len(given):,} values; the limit is {_MOST_VALUES:,}")
    values = tuple(each.item() if isinstance(each, np.generic) else each for each in (given if is_list else [given]))
    if field == ITEM and (operator not in ("any", "not") or any(isinstance(each, bool | date) for each in values)):
        raise ValueError(f'{ITEM!r} is the id, so it takes ids or `not`, as in {{{ITEM} = ["sku-1", "sku-2"]}}')
    for value in values:
        if not (isinstance(value, str | bool | date) or _is_number(value)):
            raise ValueError(f"{field!r} is compared with {value!r:.60}, which is no text, number, boolean or time")
        if operator == "within_days" and not (_is_number(value) and value > 0):
            raise ValueError(f"within_days for {field!r} is {value!r:.60}; it must be a number above 0")
    return Condition(field, operator, values)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and -1e300 < value < 1e300
