"""Checks the rules and campaigns of the list to be evaluated, before any replay."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from bpr_stream.config.rules import ITEM, Campaign, Condition, Rules
from bpr_stream.errors import InputError, RuleError
from bpr_stream.lists.campaigns import CheckedCampaign
from bpr_stream.lists.conditions import check_rules
from bpr_stream.lists.query import rules_of
from bpr_stream.model.catalogue import FieldSummary
from bpr_stream.records import FieldType
from bpr_stream.settings import Settings

_NO_TIMES = (
    "within_days counts back from each event's time, but the files have no times. "
    "Name their column with --set events.timestamp=COLUMN."
)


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
        check_rules(rules, _fields(types))


def check_times(settings: Settings, name: str, has_times: bool) -> None:
    if not has_times and _needs_times(settings.lists.rules[name].conditions):
        raise RuleError(_NO_TIMES)


def own_rules(settings: Settings, name: str) -> Rules:
    """Those of a user's list, without its campaigns."""
    return replace(rules_of(settings.lists, name, "user"), campaigns=())


def has_rules(settings: Settings, name: str) -> bool:
    """Whether any of its own rules but that on repeats changes this list for a user. A replay has no impressions."""
    rules = own_rules(settings, name)
    return replace(rules, fatigue=None) != rules.plain() or settings.catalogue.complete


def choose_campaigns(
    settings: Settings, name: str, types: Mapping[str, FieldType] | None, has_times: bool
) -> tuple[list[Campaign], list[str]]:
    """Those that a replay of this list can score, made live at all times; and a sentence on each of the others."""
    reaching = {each.name: each for each in settings.lists.rules[name].campaigns}
    chosen = []
    sentences = []
    for campaign_name in sorted(settings.campaigns):
        obstacle = _obstacle(reaching.get(campaign_name), types, has_times)
        if obstacle:
            sentences.append(f"The campaign {campaign_name} is not scored. {obstacle}")
        else:
            chosen.append(reaching[campaign_name]._replace(start=-math.inf, end=math.inf))
    return chosen, sentences


def _obstacle(campaign: Campaign | None, types: Mapping[str, FieldType] | None, has_times: bool) -> str | None:
    if not campaign:
        return "It is for other lists. Choose one of those with --list NAME."
    if {"user", "trending"}.isdisjoint(campaign.targets):
        return "It is for lists about an item, and only users' lists are scored."
    if types is None and any(each.field != ITEM for each in campaign.where):
        return "It needs a catalogue. Give one with --catalogue FILE."
    if not has_times and _needs_times(campaign.where):
        return _NO_TIMES
    try:
        CheckedCampaign(campaign, _fields(types))
    except RuleError as error:
        return str(error)
    return None


def _needs_times(conditions: Iterable[Condition]) -> bool:
    return any(each.operator == "within_days" for each in conditions)


def _fields(types: Mapping[str, FieldType] | None) -> dict[str, FieldSummary]:
    return {name: FieldSummary(kind, 1) for name, kind in (types or {}).items()}
