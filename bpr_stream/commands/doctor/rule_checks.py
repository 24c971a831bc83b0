"""Checks every list's rules against the catalogue, and against the latest events."""

import difflib
import time
from collections.abc import Iterator

from bpr_stream.commands.doctor.findings import Finding, Outcome, attempt, worst_of
from bpr_stream.config.rules import Rules
from bpr_stream.errors import RuleError
from bpr_stream.events.mapper import Mapped
from bpr_stream.lists.conditions import Fields, check_rules, filters_of
from bpr_stream.lists.scopes import Scopes
from bpr_stream.model.model import Model
from bpr_stream.model.typed_history import TypedHistory
from bpr_stream.model.variants import Variants
from bpr_stream.records import Events
from bpr_stream.settings import Settings
from bpr_stream.store.manifest import FACTS
from bpr_stream.store.stored_model import StoredModel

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


def check_named_together(settings: Settings) -> Iterator[Finding]:
    for rules in settings.lists.rules.values():
        if "together" in rules.targets and not settings.lists.together:
            text = (
                f"[{rules.title}] has no keys, as no baskets are learned. Name your type for a sale in lists.together."
            )
            yield Finding("baskets", "warning", text)
            return


def check_had_types(settings: Settings, stored: StoredModel | None, mapped: Mapped | None) -> Iterator[Finding]:
    """Only where some list's `had` names event types."""
    if settings.lists.had_types:
        yield attempt("had", _had_types, settings, stored, mapped.seen_types if mapped else set())


def _had_types(settings: Settings, stored: StoredModel | None, latest: set[str | None]) -> Outcome:
    """A rare type may be missing from the latest messages, so what the model has recorded counts too."""
    seen = sorted(filter(None, latest))
    missing = set(settings.lists.had_types).difference(seen)
    for shard in stored.started_shards() if stored and stored.manifest() else ():
        if missing:
            missing.difference_update(shard.load_part(FACTS, "typed", lambda: TypedHistory(Variants())).names)
    if not missing:
        return "ok", "Every event type that `had` names has occurred."
    sentences = []
    for name in sorted(missing):
        rules = next(each for each in settings.lists.rules.values() if name in each.had_types + each.unless_types)
        close = difflib.get_close_matches(name, seen, 1, cutoff=0.8)
        advice = f"Did you mean {close[0]!r:.120}?" if close else "Check its spelling, and that the topic has it."
        sentences.append(
            f"`had` of [{rules.title}] names the type {name!r:.120}, but none of the latest messages has it, and the "
            f"model has recorded none. {advice}"
        )
    return "warning", " ".join(sentences)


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
