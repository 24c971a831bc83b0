"""Checks the rules of the list to be evaluated before any replay."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from bpr_stream.errors import InputError, RuleError
from bpr_stream.lists.conditions import check_rules
from bpr_stream.lists.query import rules_of
from bpr_stream.model.catalogue import FieldSummary
from bpr_stream.records import FieldType
from bpr_stream.settings import Settings


def check_list(settings: Settings, name: str) -> None:
    if "user" not in rules_of(settings.lists, name, "user").targets:
        raise InputError(
            f'Only users\' lists are scored, but lists.named.{name}.for lacks "user". Add it, or choose another.'
        )


def check_against_items(settings: Settings, names: Iterable[str], types: Mapping[str, FieldType] | None) -> None:
    """`types` has the catalogue's fields, or is None where no catalogue was given."""
    for rules in (settings.lists.rules[name] for name in names):
        if types is None and (rules.needs_catalogue or settings.catalogue.complete):
            cause = f"The rules of [{rules.title}] need" if rules.needs_catalogue else "catalogue.complete needs"
            raise RuleError(f"{cause} a catalogue. Give one with --catalogue FILE.")
        check_rules(rules, {name: FieldSummary(kind, 1) for name, kind in (types or {}).items()})


def check_times(settings: Settings, name: str, has_times: bool) -> None:
    rules = settings.lists.rules[name]
    conditions = (*rules.where, *(each for reservation in rules.reserve for each in reservation.where))
    if not has_times and any(each.operator == "within_days" for each in conditions):
        raise RuleError(
            "within_days counts back from each event's time, but the files have no times. "
            "Name their column with --set events.timestamp=COLUMN."
        )


def has_rules(settings: Settings, name: str) -> bool:
    """Whether anything but the rule on repeats changes this list for a user. A replay has no impressions."""
    rules = settings.lists.rules[name].of_target("user")
    return replace(rules, fatigue=None) != rules.plain() or settings.catalogue.complete
