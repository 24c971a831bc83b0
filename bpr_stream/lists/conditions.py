"""Checks a list's rules against the fields that the catalogue has, and gives their values those fields' types."""

import difflib
from collections.abc import Iterable, Mapping
from datetime import date
from typing import NamedTuple

from bpr_stream.config.rules import ITEM, Condition, Rules, Value
from bpr_stream.errors import RuleError
from bpr_stream.events.fields import to_seconds, to_text
from bpr_stream.model.catalogue import FieldSummary

DAY_SECONDS = 24 * 3600

Fields = Mapping[str, FieldSummary]


class Filter(NamedTuple):
    """A condition that suits its field."""

    field: str
    operator: str
    texts: frozenset[str] = frozenset()  # for `any` and `not`
    number: float = 0.0  # for the others; a time is in Unix seconds
    # A campaign's `only` or `exclude` is about the items that pass all of these. Its one text is then their digest.
    parts: tuple["Filter", ...] = ()
    share: float = 0.0  # for `within`: how far a value may be from `number`, as a share of that


def any_of(field: str, texts: Iterable[str]) -> Filter:
    return Filter(field, "any", frozenset(texts))


def check_rules(rules: Rules, fields: Fields) -> None:
    """Raises RuleError, which names the first rule that cannot be applied."""
    for name in rules.grouping_fields:
        _type_of(name, fields, rules)
    for name, _ in rules.within:
        if fields[name].type != "number":
            raise RuleError(
                f"{_subject(rules)} has `within` for the field {name!r}, whose type is {fields[name].type} and not "
                f"number. Correct the rule, or set catalogue.fields.{name}.type."
            )
    filters_of(rules.conditions, fields, rules)


def filters_of(where: Iterable[Condition], fields: Fields, rules: Rules) -> tuple[Filter, ...]:
    filters = []
    for field, operator, values in where:
        kind = "tags" if field == ITEM else _type_of(field, fields, rules)
        try:
            if operator in ("any", "not"):
                filters.append(Filter(field, operator, frozenset(to_text(_typed(each, kind)) for each in values)))
            elif kind == "time" or (kind == "number" and operator != "within_days"):
                number = values[0] if operator == "within_days" else _typed(values[0], kind)
                filters.append(Filter(field, operator, number=float(number)))  # type: ignore[arg-type]
            else:
                raise ValueError
        except ValueError:
            given = f"{values[0] if len(values) == 1 else list(values)!r:.80}"
            raise RuleError(
                f"{_subject(rules)} has {given if operator == 'any' else f'{operator} = {given}'} for the field "
                f"{field!r}, whose type is {kind}. Correct the rule, or set catalogue.fields.{field}.type."
            ) from None
    return tuple(filters)


def _typed(value: Value, kind: str) -> str | float:
    """Raises ValueError. A number suits a field of tags, as ids and categories are often numbers."""
    if kind in ("boolean", "number") and value in (0, 1):  # they agree with false and true
        return bool(value) if kind == "boolean" else int(value == 1)
    if isinstance(value, bool) == (kind == "boolean"):
        if kind == "time":
            return to_seconds(value)
        if not isinstance(value, date) and not (kind == "number" and isinstance(value, str)):
            return value
    raise ValueError


def _type_of(field: str, fields: Fields, rules: Rules) -> str:
    if field in fields:
        return fields[field].type
    raise RuleError(f"{_subject(rules)} names the field {field!r:.120}, which no item has. {advice_on(field, fields)}")


def advice_on(field: str, fields: Fields) -> str:
    """What to tell someone who has named a field that the catalogue lacks."""
    if not fields:
        return "The catalogue is empty: load it first."
    close = difflib.get_close_matches(field, fields, 1)
    if close:
        return f"Did you mean {close[0]!r}?"
    return f"The catalogue has {', '.join(map(repr, fields)):.300}."


def _subject(rules: Rules) -> str:
    return f"A rule of the list {rules.name!r}" if rules.name else "A rule"
