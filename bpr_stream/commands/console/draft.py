"""A campaign as its form has it: all text, and perhaps not yet valid."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from bpr_stream.commands.console.conditions import MOST_ROWS, Row, rows_of, to_number, where_of
from bpr_stream.commands.console.pages import Fields
from bpr_stream.errors import InputError
from bpr_stream.model.model import Model
from bpr_stream.store.config.values import CAMPAIGNS, Values

_NAME = re.compile(r"[A-Za-z0-9_-]{1,100}")
_USUAL_TARGETS = ("user", "trending")
_TEXTS = ("name", "seen", "action", "boost", "bury", "slot", "start", "until")
_MINUTE = len("2027-01-02T00:00")


@dataclass(slots=True)
class Draft:
    """Its fields are those of the form, and travel in the address until the campaign is applied."""

    name: str = ""
    seen: str = ""  # the digest of the stored campaign that it began from; empty for a new one
    action: str = "boost"  # or bury, pin, only, exclude
    boost: str = "2"
    bury: str = "5"
    slot: str = "1"
    start: str = ""
    until: str = ""
    where: list[Row] = field(default_factory=list)
    when: list[Row] = field(default_factory=list)
    targets: list[str] = field(default_factory=lambda: list(_USUAL_TARGETS))
    lists: list[str] = field(default_factory=list)

    @classmethod
    def of_fields(cls, fields: Fields) -> Self:
        draft = cls(**{name: fields[name].strip() for name in _TEXTS if name in fields})  # type: ignore[arg-type]
        draft.where = _rows(fields, "where")
        draft.when = _rows(fields, "when")
        draft.lists = fields.getlist("lists")
        if "seen" in fields:  # the form was sent, which leaves out the boxes that are not ticked
            draft.targets = fields.getlist("for")
        return draft

    @classmethod
    def of_stored(cls, name: str, stored: Mapping[str, Any]) -> Self:
        draft = cls(name, digest_of(stored), where=rows_of(stored["where"]), when=rows_of(stored.get("when", {})))
        draft.action = next(each for each in ("boost", "pin", "only", "exclude") if stored.get(each))
        if draft.action == "pin":
            draft.slot = str(stored["pin"])
        elif draft.action == "boost" and stored["boost"] < 1:
            draft.action = "bury"
            draft.bury = f"{1 / stored['boost']:.12g}"
        elif draft.action == "boost":
            draft.boost = f"{stored['boost']:.12g}"
        draft.start = _for_input(stored.get("from"))
        draft.until = _for_input(stored.get("until"))
        draft.targets = list(stored.get("for", _USUAL_TARGETS))
        draft.lists = list(stored.get("lists", ()))
        _check_size(draft.where + draft.when)
        return draft

    @property
    def key(self) -> str:
        return key_of(self.name)

    def as_fields(self) -> dict[str, object]:
        fields: dict[str, object] = {name: getattr(self, name) for name in _TEXTS}
        for part, rows in ("where", self.where), ("when", self.when):
            fields |= {f"{part}_{name}": [getattr(row, name) for row in rows if row.value] for name in Row._fields}
        return fields | {"seen": [self.seen], "for": self.targets, "lists": self.lists}  # a list keeps an empty text

    def as_stored(self, model: Model) -> dict[str, Any]:
        """Raises InputError for what a form can get wrong. The settings check the rest."""
        stored = {"where": where_of(self.where, model), **self._action()}
        if not stored["where"]:
            raise InputError("Say which products the campaign is about: give at least one condition a value.")
        if not self.targets:
            raise InputError("Tick at least one kind of list.")
        targets = None if set(self.targets) == set(_USUAL_TARGETS) else self.targets
        when = where_of(self.when, model)
        optional = {"from": self.start, "until": self.until, "lists": self.lists, "for": targets, "when": when}
        return stored | {name: value for name, value in optional.items() if value}

    def _action(self) -> dict[str, Any]:
        if self.action == "pin":
            return {"pin": to_number(self.slot, "The place")}
        if self.action not in ("boost", "bury"):
            return {"only" if self.action == "only" else "exclude": True}
        times = to_number(getattr(self, self.action), f"To {self.action}")
        if times < 1:
            raise InputError(f"To {self.action} products, give a number of 1 or more, and not {times}.")
        return {"boost": times if self.action == "boost" else 1 / times}


def key_of(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError("Give the campaign a name of letters, digits, - and _, such as spring-sale.")
    return f"{CAMPAIGNS}.{name}"


def digest_of(stored: Mapping[str, Any] | None) -> str:
    return hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest()[:16] if stored else ""


def check_unchanged(values: Values, name: str, seen: str) -> None:
    """Raises ChangedError unless the stored campaign is the one that the person has seen."""
    stored = values.get(key_of(name))
    if digest_of(stored) != seen:
        change = "has changed" if stored and seen else "has made" if stored else "has deleted"
        raise ChangedError(f"Someone else {change} the campaign {name} since you began, so nothing was saved.")


class ChangedError(InputError):
    """Another person's change has come between."""


def _rows(fields: Fields, part: str) -> list[Row]:
    rows = list(map(Row, *(fields.getlist(f"{part}_{name}") for name in Row._fields)))
    _check_size(rows)
    return rows


def _check_size(rows: list[Row]) -> None:
    if len(rows) > MOST_ROWS:
        raise InputError(f"The form holds {MOST_ROWS} values, and this has {len(rows):,}. Use `config apply` for it.")


def _for_input(time: str | None) -> str:
    """A browser's field for a time takes no zone, and shows seconds only if it is given some."""
    return "" if time is None else time[:_MINUTE] + time[_MINUTE : _MINUTE + 3].removesuffix(":00")
