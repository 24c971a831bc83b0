"""Finds the rules that keep an item out of one user's list, each with the item's own value."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from bpr_stream.config.rules import ITEM, Condition, Rules
from bpr_stream.events.fields import for_people
from bpr_stream.explain.campaigns import CampaignEffects, barred_text
from bpr_stream.explain.history import Person, exclusions_of, times_had
from bpr_stream.explain.impressions import rest_text, shown_items
from bpr_stream.lists.conditions import filters_of
from bpr_stream.lists.make import Lists
from bpr_stream.lists.own_items import TypeRule
from bpr_stream.lists.shards import joined_typed
from bpr_stream.records import NO_ROW, REPEAT_BY_TYPE, REPEAT_ONLY

_SHOWN_VALUES = 8


@dataclass(frozen=True, slots=True)
class Obstacle:
    """One reason why an item is not in a list."""

    rule: str  # a setting, such as `where`; or `hide`, `disliked`, `unknown`, `rank` or `behind`
    text: str
    field: str | None = None
    value: Any = None  # the item's own, in that field


class Obstacles:
    """Finds what keeps an item out of one person's list. Items go by id, as the model may have no row for one."""

    def __init__(self, lists: Lists, person: Person, rules: Rules, now: float, market: int) -> None:
        """The rules must suit the catalogue."""
        self._model = lists.model
        self._eligibility = lists.eligibility
        self._columns = lists.eligibility.columns
        self._rules = rules
        self._now = now
        self._market = market
        campaigns = lists.ranker.campaigns.in_force(rules, "trending" if person.row == NO_ROW else "user", now)
        self.campaigns = CampaignEffects(campaigns, lists.eligibility, now)
        self._excluded = exclusions_of(person.model, person.row, rules.repeats)
        self._had = times_had(person.model, person.row)
        self._type_rule = TypeRule(rules, self._model.settings.events.weights) if rules.had_types else None
        self._person = person
        self._resting = {each.item: each for each in shown_items(person, rules.fatigue, now) if each.rests_until}

    def of(self, item: str) -> list[Obstacle]:
        """Those that keep it out whatever else the list holds."""
        model = self._model
        row = model.item_ids.row(item)
        failed = self._eligibility.failed_tests(item, (), self._now)
        found = []
        if model.product_of(item) != item:
            found.append(Obstacle("catalogue.parent", f"it is a variant, and lists hold {model.product_of(item)}"))
        if "hide" in failed and item in model.hidden.ids:
            found.append(Obstacle("hide", "it is hidden for everyone"))
        elif "hide" in failed and item not in model.placeholders:
            found.append(Obstacle("hide", "each of its variants is hidden"))
        elif "hide" in failed:
            found.append(Obstacle("hide", "its id is a placeholder, and events.keep_ids does not name it"))
        found += self._of_history(item)
        if item in self._resting:
            found.append(Obstacle("fatigue", rest_text(self._resting[item])))
        is_scored = row != NO_ROW and (model.items.data["count"][row] or self._type_rule)
        if item not in model.catalogue and not is_scored:
            return [*found, Obstacle("unknown", "it is not in the catalogue, and has no positive event")]
        if "catalogue.complete" in failed:
            return [*found, Obstacle("catalogue.complete", "catalogue.complete: the catalogue lacks it")]
        found += [*self.of_conditions(item, self._rules.where), *self._of_market(item)]
        found += [Obstacle(each.title, barred_text(each)) for each in self.campaigns.barring(item)]
        filters = filters_of(self._rules.where, model.catalogue.fields, self._rules)
        filters += self._eligibility.market_filters(self._rules, self._market)
        if not found and self._eligibility.failed_tests(item, filters, self._now):
            found.append(Obstacle("where", "no one variant of it passes every rule"))
        return found

    def of_conditions(self, item: str, where: Sequence[Condition]) -> Iterator[Obstacle]:
        filters = filters_of(where, self._model.catalogue.fields, self._rules)
        failed = self._eligibility.failed_tests(item, filters, self._now)
        for condition, each in zip(where, filters, strict=True):
            if each in failed and condition.field == ITEM:
                yield Obstacle("where", f"where {_as_toml(condition)}", ITEM, item)
            elif each in failed:
                yield self._of_field("where", f"where {_as_toml(condition)}", item, condition.field)

    def of_caps(self, item: str, ahead: Iterable[str]) -> Iterator[Obstacle]:
        """The caps that these items of a list have filled. The item must have a row."""
        rows = self._model.item_ids.find(list(ahead))
        for field, limit in self._rules.max_per:
            column = self._columns.tags(field)
            for value in column.of(self._model.item_ids.row(item)):
                count = np.count_nonzero(column.has_any(rows[rows != NO_ROW], [value]))
                if count >= limit:
                    text = f"max_per {field} = {limit}, and the list already has {count} with {_shown(value)}"
                    yield Obstacle("max_per", text, field, value)

    def _of_history(self, item: str) -> Iterator[Obstacle]:
        cause = self._excluded.get(item)
        repeats = self._rules.repeats
        if self._type_rule:
            yield from self._of_types(item, self._type_rule, cause == "disliked")
        elif cause == "disliked":
            yield Obstacle("disliked", "they disliked it")
        elif cause and repeats == REPEAT_BY_TYPE:
            yield Obstacle("had", "they have had it, by an event whose type is not in lists.repeats")
        elif cause:
            yield Obstacle("had", 'had = "never", but they have had it')
        elif repeats == REPEAT_ONLY and item not in self._had:
            yield Obstacle("had", 'had = "only", but they have not had it')

    def _of_types(self, item: str, rule: TypeRule, is_disliked: bool) -> Iterator[Obstacle]:
        model = self._person.model
        row = model.item_ids.row(item)
        entries = joined_typed(model, self._person.parts) if self._person.parts else model.typed.of(self._person.row)
        types = [name for each, name, _ in entries if each == row]
        named = [name for name in types if name in rule.types or name in rule.unless]
        if (is_disliked and rule.heeds_history) or not rule.barring.isdisjoint(types):
            yield Obstacle("disliked", "they disliked it")
        elif rule.types.isdisjoint(types):
            yield Obstacle("had", f"had = {_shown(list(self._rules.had_types))}, but no such event of it is recorded")
        elif named[-1] in rule.unless:
            yield Obstacle("had", f"had: `unless` names {_shown(named[-1])}, and such an event of it came later")
        elif row not in rule.items_of(entries):
            yield Obstacle("had", "had: its event is older than all that are kept of a type in `unless`")

    def _of_market(self, item: str) -> Iterator[Obstacle]:
        for each in self._eligibility.market_filters(self._rules, self._market):
            if each in self._eligibility.failed_tests(item, [each], self._now):
                named = _shown(*each.texts) if each.texts else "which no item has"
                yield self._of_field("match", f"match {each.field} with their market, {named}", item, each.field)

    def _of_field(self, rule: str, demand: str, item: str, field: str) -> Obstacle:
        catalogue = self._model.catalogue
        value = for_people(catalogue.item(item), {field: catalogue.fields[field].type}).get(field)
        own = f"no {field}" if value is None else _shown(value)
        return Obstacle(rule, f"{demand}, but it has {own}", field, value)


def _as_toml(condition: Condition) -> str:
    field, operator, values = condition
    wanted = _shown(values[0] if len(values) == 1 else list(values))
    return f"{field} = {wanted}" if operator == "any" else f"{field} = {{ {operator} = {wanted} }}"


def _shown(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join([*map(_shown, value[:_SHOWN_VALUES]), *['...'] * (len(value) > _SHOWN_VALUES)])}]"
    return value.isoformat() if isinstance(value, date) else json.dumps(value, ensure_ascii=False)
