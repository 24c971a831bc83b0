"""Says why items are not in a user's list: by a rule of their own, or by what the other items have taken."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from bpr_stream.config.rules import Rules
from bpr_stream.explain.obstacles import Obstacle, Obstacles

_ORDERED_ITEMS = 20_000  # how far down a list without caps is followed

Lister = Callable[[Rules, int], list[str]]  # makes the user's list now, under those rules and of that length


@dataclass(frozen=True, slots=True)
class ItemStatus:
    """Where one item stands in a user's list, and what keeps it out."""

    item: str
    place: int | None  # from 1, in the list that is explained
    place_without_rules: int | None
    obstacles: list[Obstacle]  # an item that is listed has none, unless the list is behind


class KeptOut:
    """Compares a user's list with the lists that they would get under other rules."""

    def __init__(
        self,
        obstacles: Obstacles,
        lister: Lister,
        rules: Rules,
        n: int,
        reserved: Sequence[str],
        no_rules: Rules,
        without_rules: list[str],
    ) -> None:
        """`reserved` are the items now in reserved slots, and `without_rules` is the list under `no_rules`."""
        self._obstacles = obstacles
        self._lister = lister
        self._rules = rules
        self._n = n
        self._reserved = reserved
        self._no_rules = no_rules
        self._free = without_rules
        self._now = lister(rules, n)

    def by_rules(self, listed: Sequence[str]) -> list[ItemStatus]:
        """The items that the user would get with no rules, and that some rule keeps out of this list."""
        statuses = (self.status_of(item, listed) for item in self._free if item not in listed)
        return [each for each in statuses if each.obstacles[0].rule not in ("rank", "behind")]

    def status_of(self, item: str, listed: Sequence[str]) -> ItemStatus:
        found = self._obstacles.of(item)
        if not found and item not in listed:
            found = self._by_others(item)
        return ItemStatus(item, _place(item, listed), _place(item, self._free), found)

    def breaches(self, listed: Sequence[str]) -> Iterator[tuple[str, Obstacle]]:
        """Where a list breaks the rules. Hides, dislikes and evictions are no part of the settings."""
        for place, item in enumerate(listed):
            found = self._obstacles.of(item)
            if all(each.rule != "unknown" for each in found):
                found += self._obstacles.of_caps(item, listed[:place])
                found += self._in_slot(item, place + 1)
                yield from ((item, each) for each in found if each.rule not in ("hide", "disliked"))

    def _in_slot(self, item: str, slot: int) -> Iterator[Obstacle]:
        for reservation in self._rules.reserve:
            if slot in reservation.slots and not set(self._now[slot - 1 : slot]).isdisjoint(self._reserved):
                for each in self._obstacles.of_conditions(item, reservation.where):
                    yield replace(each, rule="reserve", text=f"slot {slot} is reserved {each.text}")

    def _by_others(self, item: str) -> list[Obstacle]:
        """Why an item that passes every condition is not listed."""
        place = _place(item, self._now)
        if place:
            text = f"it would be at place {place} now: the list is behind, or the reader has other rules"
            return [Obstacle("behind", text)]
        found = self._by_caps(item) or [obstacle for obstacle, items in self._lifted if item in items]
        if found:
            return found
        place = self._order.get(item)
        return [
            Obstacle(
                "rank", "it passes every rule, but others rank above it" + (f": it comes at {place}" if place else "")
            )
        ]

    def _by_caps(self, item: str) -> list[Obstacle]:
        """A cap keeps an item out only if the list goes on past it."""
        if not self._rules.max_per:
            return []
        own = self._order.get(item, math.inf)
        ahead = [each for each in self._now if each in self._reserved or self._order.get(each, math.inf) <= own]
        return list(self._obstacles.of_caps(item, ahead)) if len(ahead) < self._n else []

    @cached_property
    def _order(self) -> dict[str, int]:
        """Each item's place with no caps and no reserved slots."""
        unpinned = tuple(each for each in self._rules.campaigns if each.action != "pin")
        rules = replace(self._rules, max_per=(), reserve=(), explore=0, campaigns=unpinned)
        return {item: place for place, item in enumerate(self._lister(rules, _ORDERED_ITEMS), 1)}

    @cached_property
    def _lifted(self) -> list[tuple[Obstacle, list[str]]]:
        """Each rule that moves items without barring any, and the list without it."""
        rules = self._rules
        others = {
            Obstacle("reserve", "reserve: a reserved item takes its place"): replace(rules, reserve=()),
            Obstacle("explore", "explore: a little-known item takes its place"): replace(rules, explore=0),
            Obstacle("novelty", f"novelty = {rules.novelty:g} ranks others above it"): replace(rules, novelty=0.0),
            Obstacle("had", "this list's `had` ranks others above it"): replace(rules, repeats=self._no_rules.repeats),
            Obstacle("order", 'order = "recent" puts later items above it'): replace(rules, is_recent=False),
        }
        for campaign in self._obstacles.campaigns.moving:
            why = Obstacle(campaign.title, f"the campaign {campaign.name!r} ranks others above it")
            others[why] = replace(rules, campaigns=tuple(each for each in rules.campaigns if each is not campaign))
        return [(why, self._lister(each, self._n)) for why, each in others.items() if each != rules]


def _place(item: str, items: Sequence[str]) -> int | None:
    return items.index(item) + 1 if item in items else None
