"""Turns the campaigns that are in force into what the ranker already applies: filters, reservations and boosts.

So no campaign can override a hide or a list's own rules. One that does not suit the catalogue has no effect, and
never blocks a list.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from bpr_stream.config.rules import Campaign, Reservation, Rules
from bpr_stream.errors import RuleError
from bpr_stream.lists.boosts import Boost, Boosts
from bpr_stream.lists.conditions import Fields, Filter, filters_of
from bpr_stream.lists.request import NO_ROWS, Request
from bpr_stream.lists.scopes import Scopes, digest_of
from bpr_stream.records import Rows

_KEPT_BOOSTS = 16  # sets of boosts, each with four bytes for every item
_KEPT_CAMPAIGNS = 1000


class CheckedCampaign:
    """A campaign whose conditions suit the catalogue. Making one raises RuleError if they do not."""

    def __init__(self, campaign: Campaign, fields: Fields) -> None:
        self.campaign = campaign
        self.where = filters_of(campaign.where, fields, Rules())
        self.when = filters_of(campaign.when, fields, Rules())
        self.bar: Filter | None = None  # what an item must pass under `only` or `exclude`
        if campaign.action in ("only", "exclude"):
            digest = frozenset([digest_of(self.where).hex()])
            self.bar = Filter(campaign.title, campaign.action, digest, parts=self.where)


class _Effects(NamedTuple):
    """What some campaigns do together."""

    filters: tuple[Filter, ...]
    pins: tuple[Reservation, ...]
    boosts: tuple[Boost, ...]


class Campaigns:
    """Applies campaigns to the requests for one model's lists."""

    def __init__(self, scopes: Scopes) -> None:
        self._scopes = scopes
        self._catalogue = scopes.model.catalogue
        self._types: Mapping[str, str] = {}
        self._fields: Fields = {}
        # By identity, as a campaign may hold thousands of values. Each entry keeps its campaign alive.
        self._checked: dict[int, tuple[Campaign, CheckedCampaign | None]] = {}
        self._effects = lru_cache(_KEPT_BOOSTS)(_effects_of)
        self._boosts = lru_cache(_KEPT_BOOSTS)(partial(Boosts, scopes))

    def live(self, rules: Rules, target: str, now: float) -> list[CheckedCampaign]:
        """Those that reach lists of this kind now, by name. Some may hold only for certain viewed items."""
        self._follow_fields()
        found = (self._check(each) for each in rules.campaigns if target in each.targets and each.is_live(now))
        return [each for each in found if each]

    def in_force(self, rules: Rules, target: str, now: float, viewed: Rows = NO_ROWS) -> tuple[CheckedCampaign, ...]:
        """Those that hold for one list. For a cart, it is enough that one of its items passes `when`."""
        matches = self._scopes.eligibility.matches
        live = self.live(rules, target, now) if rules.campaigns else ()
        return tuple(each for each in live if not each.when or matches(viewed, each.when, now).any())

    def in_force_by_item(self, rules: Rules, target: str, now: float, items: Rows) -> list[tuple[CheckedCampaign, ...]]:
        """Those that hold for the list of each of these viewed items."""
        live = self.live(rules, target, now)
        holds = [self._scopes.eligibility.matches(items, each.when, now).tolist() for each in live]
        return [tuple(each for each, at in zip(live, holds, strict=True) if at[k]) for k in range(len(items))]

    def applied(self, request: Request, campaigns: tuple[CheckedCampaign, ...]) -> Request:
        """The request with what these campaigns do, and with none left in its rules to be applied a second time."""
        rules = request.rules
        if not rules.campaigns:
            return request
        effects = self._effects(campaigns)
        boosts = self._boosts(effects.boosts) if effects.boosts else None
        if boosts:
            boosts.refresh(request.now)
        reserve = (*rules.reserve, *winning_pins(effects.pins, rules))
        rules = replace(rules, campaigns=(), reserve=reserve)
        return request._replace(rules=rules, filters=request.filters + effects.filters, boosts=boosts)

    def _follow_fields(self) -> None:
        fields = self._catalogue.fields
        if fields is not self._fields:
            types = {name: each.type for name, each in fields.items()}
            if types != self._types:
                self._checked = {}
            self._fields = fields
            self._types = types

    def _check(self, campaign: Campaign) -> CheckedCampaign | None:
        if id(campaign) not in self._checked:
            if len(self._checked) >= _KEPT_CAMPAIGNS:
                self._checked = {}
            try:
                self._checked[id(campaign)] = campaign, CheckedCampaign(campaign, self._fields)
            except RuleError:
                self._checked[id(campaign)] = campaign, None
        return self._checked[id(campaign)][1]


def pin_of(campaign: Campaign) -> Reservation:
    return Reservation((int(campaign.amount),), campaign.where, campaign.name)


def winning_pins(pins: Iterable[Reservation], rules: Rules) -> Iterator[Reservation]:
    """A slot stays with the list's own `reserve`, or else goes to the first pin that names it."""
    taken = {slot for each in rules.reserve for slot in each.slots}
    for pin in pins:
        if taken.isdisjoint(pin.slots):
            taken.update(pin.slots)
            yield pin


def _effects_of(campaigns: Sequence[CheckedCampaign]) -> _Effects:
    return _Effects(
        tuple(each.bar for each in campaigns if each.bar),
        tuple(pin_of(each.campaign) for each in campaigns if each.campaign.action == "pin"),
        tuple(Boost(each.where, each.campaign.amount) for each in campaigns if each.campaign.action == "boost"),
    )
