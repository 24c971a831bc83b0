"""Checks items' fields against their types and the catalogue's limits. A bad field never costs an item its others."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import msgspec

from bpr_stream.errors import RejectedError
from bpr_stream.events.fields import MAX_FIELDS, MAX_ITEM_BYTES, MAX_TAGS, MISFIT, Unreadable, conversions, type_of
from bpr_stream.events.values import Failures
from bpr_stream.model.catalogue import FieldSummary
from bpr_stream.records import FieldType, ItemUpdate
from bpr_stream.settings import Settings

_NAME = re.compile(r'[^"\\\x00-\x1f\ud800-\udfff]{1,100}')
_CACHED_ROWS = 256  # are checked together, as each column is another pass over them
_NAMED_FAULTS = 3  # of one item
_WANTED = {
    "tags": f"one text or a list of at most {MAX_TAGS}",
    "text": "a text",
    "number": "a number",
    "boolean": "true or false",
    "time": "ISO 8601 or Unix time",
}

_encode = msgspec.msgpack.encode

Fault = tuple[object, str]  # a field's name, and the rest of a sentence on what is wrong with it


class KnownItems(Protocol):
    """The items that a batch is about to change: a model's catalogue, or what a command has read of a topic."""

    @property
    def fields(self) -> Mapping[str, FieldSummary]: ...

    def __len__(self) -> int: ...

    def __contains__(self, item_id: str) -> bool: ...

    def part(self, item_id: str, part: int) -> dict[str, Any]: ...


class Checked(NamedTuple):
    """The result of a check. Failures are by the position of the item among those that were given."""

    updates: list[ItemUpdate]  # of the items that are not rejected
    rejected: Failures  # these items change nothing
    bad_fields: Failures  # these have no value for the fields that the error names, and keep their others


class ItemChecker:
    """Checks one batch of items, in their order, against the catalogue that they are about to change.

    A field with no type in the settings keeps the one that it was first given, for as long as any item has it or a
    rule names it. `types` has the type of every field, and may be changed before a check.
    """

    def __init__(self, settings: Settings, catalogue: KnownItems) -> None:
        self._catalogue = catalogue
        self._most_items = settings.limits.max_items
        self._used = {name for name, field in catalogue.fields.items() if field.parts}
        kept = self._used if len(self._used) == len(catalogue.fields) else self._used | _named_by_rules(settings)
        self.types: dict[str, FieldType] = {name: each.type for name, each in catalogue.fields.items() if name in kept}
        self.types |= types_in_settings(settings)

    def check(self, item_id: str, given: Mapping[Any, Any] | None, part: int = 0) -> ItemUpdate:
        """One item, with RejectedError for any fault. With None, the part is removed."""
        checked = self.check_all([ItemUpdate(item_id, None if given is None else dict(given), part)])
        for error in (checked.rejected | checked.bad_fields).values():
            raise error
        return checked.updates[0]

    def check_all(self, updates: Sequence[ItemUpdate]) -> Checked:
        """It works a column at a time, and converts the updates' fields in place."""
        rejected = self._without_room(updates)
        places = [place for place, update in enumerate(updates) if update.fields and place not in rejected]
        rows: list[Any] = [updates[place].fields for place in places]
        bad_fields = {}
        for start in range(0, len(rows), _CACHED_ROWS):
            for number, faults in self._check_rows(rows[start : start + _CACHED_ROWS]):
                place = places[start + number]
                bad_fields[place] = _error(updates[place].id, faults)
        return Checked([update for place, update in enumerate(updates) if place not in rejected], rejected, bad_fields)

    def _check_rows(self, rows: list[dict[Any, Any]]) -> list[tuple[int, list[Fault]]]:
        """Returns the faults of each row that has any."""
        faults: dict[int, list[Fault]] = defaultdict(list)
        names = set[Any]().union(*rows)
        if not self._used.issuperset(names):
            for number, row in enumerate(rows):
                if not self._used.issuperset(row):
                    faults[number] += self._admit_fields(row)
        for name in sorted(self._used & names):
            for number, value in self._convert(name, rows):
                faults[number].append((name, _misfit(name, self.types[name], value)))
        for number in _oversized(rows):
            faults[number] += _shrink(rows[number])
        return [(number, faults[number]) for number in sorted(faults) if faults[number]]

    def _without_room(self, updates: Sequence[ItemUpdate]) -> Failures:
        """The new items past limits.max_items. A removal makes room at once."""
        catalogue = self._catalogue
        room = self._most_items - len(catalogue)
        if len(updates) <= room:
            return {}
        rejected = {}
        is_held: dict[str, bool] = {}  # as of the updates so far
        for place, (item, fields, _) in enumerate(updates):
            growth = (fields is not None) - is_held.get(item, item in catalogue)
            if growth <= max(room, 0):
                room -= growth
                is_held[item] = fields is not None
            else:
                rejected[place] = RejectedError(
                    "catalogue_full",
                    f"The catalogue has no room for the item {item!r}, as limits.max_items is "
                    f"{self._most_items:,}. Raise it, or remove items that are no longer sold.",
                )
        return rejected

    def _admit_fields(self, row: dict[Any, Any]) -> list[Fault]:
        """Give a type to each field that no item has. Those that get none are taken out, and the faults returned."""
        faults: list[Fault] = []
        for name in [name for name in row if name not in self._used]:
            kind = self.types.get(name) or type_of(str(name), row[name])
            if not kind or row[name] is None:
                del row[name]
            elif not (isinstance(name, str) and _NAME.fullmatch(name)):
                del row[name]
                faults.append((name, "cannot name a field: use 1 to 100 characters, with no quote or backslash."))
            elif len(self._used) >= MAX_FIELDS:
                del row[name]
                reason = f"would give the catalogue {len(self._used) + 1} fields; the limit is {MAX_FIELDS}."
                faults.append((name, f"{reason} Name those that you need in catalogue.fields."))
            else:
                self.types[name] = kind
                self._used.add(name)
        return faults

    def _convert(self, name: str, rows: list[dict[str, Any]]) -> list[tuple[int, Any]]:
        """Convert one field of every row. Returns the values that do not fit, which are taken out, and their rows."""
        numbers: Sequence[int] = range(len(rows))
        try:
            cells = list(map(itemgetter(name), rows))
        except KeyError:
            numbers = [number for number, row in enumerate(rows) if name in row]
            cells = [rows[number][name] for number in numbers]
        misfits = []
        for place, value in conversions(self.types[name], cells).items():
            if value is None or value is MISFIT:
                del rows[numbers[place]][name]
            else:
                rows[numbers[place]][name] = value
            if value is MISFIT:
                misfits.append((numbers[place], cells[place]))
        return misfits


def types_in_settings(settings: Settings) -> dict[str, FieldType]:
    catalogue = settings.catalogue
    kinds = {name: catalogue.field(name).type for name in (*catalogue.fields, catalogue.parent) if name}
    return {name: kind for name, kind in kinds.items() if kind}


def _named_by_rules(settings: Settings) -> set[str]:
    lists = settings.lists.rules.values()
    wheres = [where for rules in lists for where in (rules.where, *(each.where for each in rules.reserve))]
    return {condition.field for where in wheres for condition in where}


def _oversized(rows: list[dict[str, Any]]) -> Sequence[int]:
    """The rows that may be too large to store, or may have a text that cannot be encoded."""
    with suppress(UnicodeEncodeError):
        return [number for number, size in enumerate(map(len, map(_encode, rows))) if size > MAX_ITEM_BYTES]
    return range(len(rows))


def _shrink(row: dict[str, Any]) -> list[Fault]:
    """Take out what cannot be encoded, and then the largest fields until the rest fit. Returns the faults."""
    faults: list[Fault] = []
    sizes = {}
    for name, value in list(row.items()):
        try:
            sizes[name] = len(_encode(value))
        except UnicodeEncodeError:
            del row[name]
            faults.append((name, "has a text that is not valid Unicode."))
    while (size_bytes := len(_encode(row))) > MAX_ITEM_BYTES:
        name = max(row, key=sizes.__getitem__)
        del row[name]
        reason = f"is the largest of fields that have {size_bytes:,} bytes; the limit is {MAX_ITEM_BYTES:,}."
        faults.append((name, f"{reason} Shorten it, or name those that you need in catalogue.fields."))
    return faults


def _misfit(name: str, kind: FieldType, value: object) -> str:
    if isinstance(value, Unreadable):
        return value.reason
    return (
        f"is {value!r:.60}, but its type is {kind}: {_WANTED[kind]}. "
        f"Correct the value, or set catalogue.fields.{name}.type."
    )


def _error(item_id: str, faults: list[Fault]) -> RejectedError:
    sentences = [f"The field {name!r:.120} of the item {item_id!r} {why}" for name, why in faults[:_NAMED_FAULTS]]
    left_out = "that field" if len(faults) == 1 else f"{len(faults):,} fields"
    return RejectedError("bad_field", f"{' '.join(sentences)} The item has no value for {left_out}.")
