"""The rules of a list, as plain data. They have one shape in TOML and in Python, and are never run as code."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, NamedTuple, Self

import numpy as np

from bpr_stream.records import HAD_RULES, REPEAT_NONE, REPEAT_ONLY, Fatigue

MAIN = ""  # the name of the lists that `[lists]` itself governs
ITEM = "item"  # in a condition, it names the id and no field of the catalogue
_OPERATORS = ("not", "min", "max", "within_days", "all")
_MOST_CONDITIONS = 100
_MOST_VALUES = 10_000
_MOST_TYPES = 20  # in one `had`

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


class Had(NamedTuple):
    """The setting `had`. With `types`, its mode is `only`."""

    mode: str  # a key of HAD_RULES
    types: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()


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
    has_own_reserve: bool = False  # that of `[lists]` is not for lists about an item
    repeats: int = REPEAT_NONE
    had_types: tuple[str, ...] = ()  # with REPEAT_ONLY: the item must have an event of one of these types
    unless_types: tuple[str, ...] = ()  # and no later one of these
    is_recent: bool = False  # with REPEAT_ONLY: newest first
    novelty: float = 0.0
    per: str | None = None
    same: tuple[str, ...] = ()
    differ: tuple[str, ...] = ()
    within: tuple[tuple[str, float], ...] = ()  # a field, and a share of the viewed item's value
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
        return [*dict(self.max_per), *filter(None, (self.match, self.per)), *self.viewed_fields]

    @property
    def viewed_fields(self) -> list[str]:
        """The fields that are compared with the viewed item's."""
        return [*self.same, *self.differ, *dict(self.within)]

    @property
    def picks_own_items(self) -> bool:
        """Whether the list is chosen from a user's past by type or by time, and not from a scorer's candidates."""
        return self.repeats == REPEAT_ONLY and bool(self.had_types or self.is_recent)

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
        return bool(self.grouping_fields) or any(each.field != ITEM for each in self.conditions)

    def of_target(self, target: str) -> Self:
        """Without the rules that do not apply to lists of this kind: `user`, `trending`, `similar` or `together`."""
        if target == "user":
            return self._without_viewed() if self.per or self.viewed_fields else self
        rules = replace(self, fatigue=None, explore=0, had_types=(), unless_types=(), is_recent=False)
        if target == "trending":
            return replace(rules._without_viewed(), per=self.per)
        rules = replace(rules, match=None, per=None, reserve=self.reserve if self.has_own_reserve else ())
        if target == "similar":
            return rules
        if "together" not in self.targets:
            rules = replace(rules._without_viewed(), reserve=())
        return replace(rules, repeats=REPEAT_NONE)

    def _without_viewed(self) -> Self:
        return replace(self, same=(), differ=(), within=(), per=None)

    def plain(self) -> Self:
        """The same list without rules. The mode of `had` stays, as it says what the list is for."""
        return type(self)(self.name, self.size, self.targets, repeats=self.repeats)

    def narrowed(self, where: tuple[Condition, ...]) -> Self:
        return replace(self, where=self.where + where)


def parse_had(had: object) -> Had:
    """Raises ValueError, with a message for the user."""
    if isinstance(had, str) and had in HAD_RULES:
        return Had(had)
    if isinstance(had, list | tuple):
        had = {"types": had}
    if not (isinstance(had, Mapping) and had.keys() <= {"types", "unless"}):
        raise ValueError(
            'it is "never", "allowed", "only", a list of event types such as ["purchase"], or a table of `types` and '
            "`unless`"
        )
    types = _event_types(had.get("types", ()))
    unless = _event_types(had.get("unless", ()))
    if not types:
        raise ValueError('it needs at least one event type. For every type that is learned, write had = "only"')
    for name in set(types) & set(unless):
        raise ValueError(f"the type {name!r:.120} is in both `types` and `unless`")
    if len(types) + len(unless) > _MOST_TYPES:
        raise ValueError(f"it names {len(types) + len(unless):,} types; the limit is {_MOST_TYPES}")
    return Had("only", types, unless)


def _event_types(given: object) -> tuple[str, ...]:
    names = given if isinstance(given, list | tuple) else [given]
    for name in names:
        if type(name) not in (str, int) or name == "":
            raise ValueError(f"an event type is a name, not {name!r:.60}")
    return tuple(dict.fromkeys(map(str, names)))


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
