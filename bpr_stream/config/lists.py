"""The settings under `[lists]`, and the rules that they give each list."""

import math
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from bpr_stream.config.rules import MAIN, Campaign, Reservation, Rules, parse_where
from bpr_stream.config.section import ListName, Section, Texts, Where, listed
from bpr_stream.records import EXPLORING, HAD_RULES, REPEAT_ALL, REPEAT_BY_TYPE, REPEAT_NONE, Fatigue

_MOST_FATIGUES = 4  # each has a count of its own for every user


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
    had: Literal["never", "allowed", "only"] | None = None
    novelty: float = Field(default=0, ge=0, le=1)
    same: Texts = ()
    fatigue: FatigueSettings = FatigueSettings(after=0)
    explore: int = Field(default=0, ge=0, le=100)

    @model_validator(mode="after")
    def _reserves_each_slot_once(self) -> Self:
        slots = [slot for each in self.reserve for slot in each.slots]
        twice = next((slot for slot in slots if slots.count(slot) > 1), None)
        if twice:
            raise ValueError(f"reserve names the slot {twice} twice")
        return self


class NamedListSettings(RuleSettings):
    """One table under `[lists.named]`."""

    model_config = ConfigDict(serialize_by_alias=True)

    targets: Annotated[tuple[Literal["user", "trending", "similar"], ...], BeforeValidator(listed)] = Field(
        default=("user", "trending"), alias="for", min_length=1
    )
    per: str | None = None

    @model_validator(mode="after")
    def _has_no_idle_rule(self) -> Self:
        for rule, is_set, target in (
            ("per", self.per, "trending"),
            ("same", self.same, "similar"),
            ("fatigue", self.fatigue.after, "user"),
            ("explore", self.explore, "user"),
        ):
            if is_set and target not in self.targets:
                raise ValueError(f'{rule} applies only to a list that has "{target}" in `for`')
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
    def main(self) -> Rules:
        return self.rules[MAIN]

    @cached_property
    def had_modes(self) -> list[str]:
        """The values of `had` that named lists need, and that the main list's blend does not serve."""
        used = {rules.repeats for rules in self.rules.values()} - {self.main.repeats}
        return [name for name, repeats in HAD_RULES.items() if repeats in used]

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
        return Rules(
            name=name,
            size=both.size,
            targets=own.targets if own else Rules().targets,
            where=parse_where(self.where) + parse_where(own.where if own else {}),
            max_per=tuple(both.max_per.items()),
            match=next(iter(both.match), None),
            reserve=tuple(Reservation(tuple(sorted(each.slots)), parse_where(each.where)) for each in both.reserve),
            repeats=HAD_RULES[both.had] if both.had else repeats,
            novelty=both.novelty,
            per=own.per if own else None,
            same=both.same,
            fatigue=both.fatigue.rule,
            explore=both.explore,
            campaigns=tuple(each for each in self._campaigns if each.reaches(name)),
        )
