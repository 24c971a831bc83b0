"""Checks every list's rules against the catalogue, and against the latest events."""

import time
from collections.abc import Iterator

from bpr_stream.commands.doctor.findings import Finding, worst_of
from bpr_stream.config.rules import Rules
from bpr_stream.errors import RuleError
from bpr_stream.lists.conditions import Fields, check_rules, filters_of
from bpr_stream.lists.scopes import Scopes
from bpr_stream.model.model import Model
from bpr_stream.records import Events
from bpr_stream.settings import Settings

CHECK = "rules"


def rules_in_use(settings: Settings) -> list[Rules]:
    return [rules for rules in settings.lists.rules.values() if rules.needs_catalogue]


def check_lists(settings: Settings, model: Model | None, sampled_fields: Fields, events: Events | None) -> Finding:
    """Until a checkpoint holds a catalogue, the fields of the topics' latest messages stand in for it."""
    lists = rules_in_use(settings)
    model = model if model and len(model.catalogue) else None
    findings = list(_misfits(lists, model.catalogue.fields if model else sampled_fields))
    if not findings:
        findings = list(_empty_lists(lists, model)) if model else [_not_read_yet()]
    path = settings.lists.market_path
    if path and events and not any(events.markets):
        text = f"None of the latest {len(events):,} events has a market at {path}. Correct the path in `match`."
        findings.append(Finding(CHECK, "warning", text))
    return worst_of(findings or [Finding(CHECK, "ok", "Every list's rules suit the catalogue, and items pass them.")])


def _misfits(lists: list[Rules], fields: Fields) -> Iterator[Finding]:
    for rules in lists:
        try:
            check_rules(rules, fields)
        except RuleError as error:
            yield Finding(CHECK, "failed", str(error))
            if not rules.name or not fields:  # the named lists would only say the same
                return


def _empty_lists(lists: list[Rules], model: Model) -> Iterator[Finding]:
    scopes = Scopes(model)
    for rules in lists:
        if not scopes.get(filters_of(rules.where, model.catalogue.fields, rules), time.time()).allowed.any():
            text = f"No item passes `where` of [{rules.title}], so its lists are empty. Check its values."
            yield Finding(CHECK, "warning", text)


def _not_read_yet() -> Finding:
    text = "The rules suit the catalogue's latest messages, but no checkpoint holds any yet. Start the trainer."
    return Finding(CHECK, "warning", text)
