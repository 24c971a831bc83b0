"""The settings under `[lists]`, and the rules that they give each list."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from bpr_stream.config.rules import MAIN, Campaign, Had, Reservation, Rules, parse_had, parse_where
from bpr_stream.config.section import ListName, Section, Texts, Where, listed
from bpr_stream.records import EXPLORING, HAD_RULES, REPEAT_ALL, REPEAT_BY_TYPE, REPEAT_NONE, REPEAT_ONLY, Fatigue

_MOST_FATIGUES = 4  # each has a count of its own for every user
_Target = Literal["user", "trending", "similar", "together"]


def _checked_had(had: Any) -> Any:
    if had is not None:
        parse_had(had)
    return had


class ReserveSettings(Section):
    """One entry of a list's `reserve`."""

    slots: Annotated[tuple[Annotated[int, Field(ge=1)], ...], BeforeValidator(listed)] = Field(min_length=1)
    where: Where = Field(min_length=1)


class FatigueSettings(Section):
    """A list's `fatigue`."""

    after: int = Field(default=5, ge=0, le=10_000)  # 0 turns it off
    rest_days: float = Field(default=7, gt=0, le=3650)

    @property
    def rule(self) -> Fatigue | None:
        return Fatigue(self.after, math.ceil(round(self.rest_days * 24 * 3600, 3))) if self.after else None


class RuleSettings(Section):
    """What both `[lists]` and a named list may set."""

    size: int = Field(default=20, ge=1, le=10_000)
    where: Where = {}
    max_per: dict[str, Annotated[int, Field(ge=1, le=10_000)]] = {}
    match: dict[str, str] = Field(default={}, max_length=1)
    reserve: tuple[ReserveSettings, ...] = Field(default=(), max_length=10)
    had: Annotated[Any, BeforeValidator(_checked_had)] = None  # in any of the shapes that `parse_had` takes
    order: Literal["score", "recent"] = "score"
    novelty: float = Field(default=0, ge=0, le=1)
    same: Texts = ()
    differ: Texts = ()
    within: dict[str, Annotated[float, Field(ge=0, le=100)]] = {}
    fatigue: FatigueSettings = FatigueSettings(after=0)
    explore: int = Field(default=0, ge=0, le=100)

    @model_validator(mode="after")
    def _reserves_each_slot_once(self) -> Self:
        slots = [slot for each in self.reserve for slot in each.slots]
        twice = next((slot for slot in slots if slots.count(slot) > 1), None)
        if twice:
            raise ValueError(f"reserve names the slot {twice} twice")
        return self

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        for field in set(self.same) & set(self.differ):
            raise ValueError(f"the field {field!r:.120} is in both `same` and `differ`, so no item could pass")
        return self

    @property
    def had_rule(self) -> Had | None:
        return None if self.had is None else parse_had(self.had)


class NamedListSettings(RuleSettings):
    """One table under `[lists.named]`."""

    model_config = ConfigDict(serialize_by_alias=True)

    targets: Annotated[tuple[_Target, ...], BeforeValidator(listed)] = Field(
        default=("user", "trending"), alias="for", min_length=1
    )
    per: str | None = None

    @model_validator(mode="after")
    def _has_no_idle_rule(self) -> Self:
        for rule, is_set, targets in (
            ("per", self.per, {"trending"}),
            ("same", self.same, {"similar", "together"}),
            ("differ", self.differ, {"similar", "together"}),
            ("within", self.within, {"similar", "together"}),
            ("fatigue", self.fatigue.after, {"user"}),
            ("explore", self.explore, {"user"}),
            ("order", self.order == "recent", {"user"}),
            ("`had` with types", self.had_rule and self.had_rule.types, {"user"}),
        ):
            if is_set and targets.isdisjoint(self.targets):
                wanted = " or ".join(f'"{target}"' for target in sorted(targets))
                raise ValueError(f"{rule} applies only to a list that has {wanted} in `for`")
        return self


class ListSettings(RuleSettings):
    """`[lists]`: the main list's rules, the named lists, and how lists are published."""

    repeats: Annotated[bool | tuple[str, ...], BeforeValidator(listed)] = False
    together: Annotated[bool | tuple[str, ...], BeforeValidator(listed)] = False
    ttl_seconds: int = Field(default=365 * 24 * 3600, ge=1, le=10**10)
    sweep_cpu_share: float = Field(default=0.1, ge=0, le=1)
    similar_cpu_share: float = Field(default=0.1, ge=0, le=1)
    named: dict[ListName, NamedListSettings] = Field(default={}, max_length=50)
    _campaigns: tuple[Campaign, ...] = ()

    @model_validator(mode="after")
    def _has_one_market_path(self) -> Self:
        paths = self._market_paths()
        if len(paths) > 1:
            raise ValueError(f"a user has one market, so every `match` needs the same path, not {' and '.join(paths)}")
        return self

    @model_validator(mode="after")
    def _has_few_fatigues(self) -> Self:
        if len({self.fatigue.rule, *(each.fatigue.rule for each in self.named.values())} - {None}) > _MOST_FATIGUES:
            raise ValueError(f"the lists may have at most {_MOST_FATIGUES} different values of `fatigue`")
        return self

    @model_validator(mode="after")
    def _orders_only_own_items(self) -> Self:
        sections: dict[str, RuleSettings] = {MAIN: self, **self.named}
        for name, own in sections.items():
            had = own.had_rule or self.had_rule
            if own.order == "recent" and not (had and had.mode == "only"):
                raise ValueError(
                    f'[{Rules(name).title}] has order = "recent", which sorts what a user has had. '
                    'Add had = "only", or `had` with event types'
                )
        return self

    @cached_property
    def fatigues(self) -> tuple[Fatigue, ...]:
        """The rules by which impressions are counted. With none, nothing is kept of them."""
        own = dict.fromkeys(rules.fatigue for rules in self.rules.values() if rules.fatigue)
        return tuple(own) or (EXPLORING,) * self.explores

    @cached_property
    def explores(self) -> bool:
        return any(rules.explore for rules in self.rules.values())

    @property
    def market_path(self) -> str | None:
        """Where an event has the value that `match` compares."""
        return next(iter(self._market_paths()), None)

    @cached_property
    def rules(self) -> dict[str, Rules]:
        """Each list's, by its name. The first is MAIN."""
        return {MAIN: self._rules(MAIN, None)} | {name: self._rules(name, own) for name, own in self.named.items()}

    @property
    def campaigns(self) -> tuple[Campaign, ...]:
        """All of them, by name."""
        return self._campaigns

    @property
    def main(self) -> Rules:
        return self.rules[MAIN]

    @cached_property
    def had_modes(self) -> list[str]:
        """The values of `had` that named lists need, and that the main list's blend does not serve."""
        used = {rules.repeats for rules in self.rules.values()} - {self.main.repeats}
        return [name for name, repeats in HAD_RULES.items() if repeats in used]

    @cached_property
    def had_types(self) -> tuple[str, ...]:
        """Every event type that some list's `had` names."""
        return tuple(sorted({name for rules in self.rules.values() for name in rules.had_types + rules.unless_types}))

    def recorded_types(self, weights: Mapping[str, float]) -> tuple[str, ...]:
        """Those that a trainer records. Where `had` names one dislike, the others must be told apart from it."""
        dislikes = {name for name, weight in weights.items() if weight < 0}
        return self.had_types if dislikes.isdisjoint(self.had_types) else tuple(sorted({*self.had_types, *dislikes}))

    def with_campaigns(self, campaigns: tuple[Campaign, ...]) -> Self:
        """The same settings, whose `rules` also have these campaigns. The settings keep those in a section apart."""
        if campaigns == self._campaigns:
            return self
        lists = self.model_copy()
        lists._campaigns = campaigns
        vars(lists).pop("rules", None)
        return lists

    def _market_paths(self) -> list[str]:
        return sorted({path for each in (self, *self.named.values()) for path in each.match.values()})

    def _rules(self, name: str, own: NamedListSettings | None) -> Rules:
        both = self.model_copy(update={key: getattr(own, key) for key in own.model_fields_set}) if own else self
        repeats = REPEAT_ALL if self.repeats is True else REPEAT_BY_TYPE if self.repeats else REPEAT_NONE
        had = both.had_rule
        if had:
            repeats = HAD_RULES[had.mode]
        # What `[lists]` asks of similar items would keep out those that complete an order.
        viewed = own if own and "together" in own.targets else both
        return Rules(
            name=name,
            size=both.size,
            targets=own.targets if own else Rules().targets,
            where=parse_where(self.where) + parse_where(own.where if own else {}),
            max_per=tuple(both.max_per.items()),
            match=next(iter(both.match), None),
            reserve=tuple(Reservation(tuple(sorted(each.slots)), parse_where(each.where)) for each in both.reserve),
            has_own_reserve=bool(own and own.reserve),
            repeats=repeats,
            had_types=had.types if had else (),
            unless_types=had.unless if had else (),
            is_recent=both.order == "recent" and repeats == REPEAT_ONLY,
            novelty=both.novelty,
            per=own.per if own else None,
            same=tuple(field for field in viewed.same if not (own and field in own.differ)),
            differ=tuple(field for field in viewed.differ if not (own and field in own.same)),
            within=tuple(viewed.within.items()),
            fatigue=both.fatigue.rule,
            explore=both.explore,
            campaigns=tuple(each for each in self._campaigns if each.reaches(name)),
        )
