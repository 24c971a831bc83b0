"""Says why items are in one item's list of similar items, or of those bought with it, and why others are not."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bpr_stream.config.rules import Campaign, Rules
from bpr_stream.explain.history import person_in
from bpr_stream.explain.kept_out import KeptOut
from bpr_stream.explain.obstacles import Obstacle, Obstacles
from bpr_stream.explain.phrases import times
from bpr_stream.lists.campaigns import pin_of, winning_pins
from bpr_stream.lists.conditions import Filter
from bpr_stream.lists.make import Lists
from bpr_stream.lists.query import Query, rules_of
from bpr_stream.model.markets import NO_MARKET
from bpr_stream.records import NO_ROW, REPEAT_NONE, Records

_ALIKE_COSINE = 0.3
_NAMED_FIELDS = 3
_RULES_BY_OPERATOR = {"any": "same", "not": "differ"}


@dataclass(slots=True)
class Link:
    """What ties one listed item to the item whose list it is. These are the model's facts, and not a score's terms."""

    item: str
    phrase: str = ""
    place_now: int | None = None  # from 1, in a list made now
    score_now: float | None = None
    slot: int | None = None  # the one that is reserved for it now
    chosen_near: float = 0.0  # its share of what users chose within five events of the other item
    bought_with: float = 0.0  # its share of what was in a basket with the other item
    cosine: float = 0.0  # of the two items' vectors
    shared_fields: list[str] = field(default_factory=list)  # the fields of tags in which the two have a common value
    events: int = 0
    campaigns: list[str] = field(default_factory=list)  # those that boost, bury or pin it now
    obstacles: list[Obstacle] = field(default_factory=list)  # what would keep it out of a list made now


class _ItemObstacles(Obstacles):
    """Adds the rules that compare an item with the one whose list it is."""

    def __init__(self, lists: Lists, owner: str, rules: Rules, now: float, bars: Sequence[Filter]) -> None:
        """`bars` are those of the campaigns in force that have `only` or `exclude`."""
        nobody = person_in(lists.model, lists, None)
        super().__init__(lists, nobody, replace(rules, repeats=REPEAT_NONE, campaigns=()), now, NO_MARKET)
        self._owner = owner
        self._bars = bars
        self._comparisons = lists.eligibility.same_filters(rules, lists.model.item_ids.row(owner))

    def of(self, item: str) -> list[Obstacle]:
        if item == self._owner:
            return [Obstacle("itself", "it is the item whose list this is")]
        found = super().of(item)
        failed = self._eligibility.failed_tests(item, [*self._comparisons, *self._bars], self._now)
        for each in self._comparisons:
            if each in failed:
                rule = _RULES_BY_OPERATOR.get(each.operator, each.operator)
                found.append(self._of_field(rule, f"{rule} names {each.field}", item, each.field))
        for each in self._bars:
            if each in failed:
                found.append(Obstacle("campaign", f"{each.field} has `{each.operator}`, which leaves it out"))
        return found


class ItemExplainer:
    """Explains one list of the kind `similar` or `together`. The query's one owner is a product that the model has."""

    def __init__(self, lists: Lists, query: Query) -> None:
        self._lists = lists
        self._model = lists.model
        self._query = query
        self._owner = str(query.owners[0])
        self._row = self._model.item_ids.row(self._owner)
        self._rules = rules_of(self._model.settings.lists, query.list_name, query.kind)
        ranked = lists.make(query)
        ((items, scores),) = lists.with_ids(query, ranked)
        self.scores_now = dict(zip(items, scores, strict=True))
        slots = zip(items, ranked.placements[0]["slot"].tolist(), strict=False)
        self._slots = {item: slot for item, slot in slots if slot}
        self._campaigns = lists.ranker.campaigns.in_force(
            self._rules, query.kind, query.now, np.array([self._row], np.int32)
        )
        bars = [each.bar for each in self._campaigns if each.bar]
        self._obstacles = _ItemObstacles(lists, self._owner, self._rules, query.now, bars)

    def links(self, listed: Sequence[str]) -> list[Link]:
        places = {item: place for place, item in enumerate(self.scores_now, 1)}
        links = []
        for item, row in zip(listed, self._model.item_ids.find(listed).tolist(), strict=True):
            link = Link(item, "", places.get(item), self.scores_now.get(item), self._slots.get(item))
            link.obstacles = self._obstacles.of(item)
            if row != NO_ROW:
                self._add_facts(link, row)
                moving = self._moving(row, link.slot)
                link.campaigns = [each.name for each in moving]
                link.phrase = "; ".join([*map(_campaign_phrase, moving), self._phrase(link)])
            links.append(link)
        return links

    def kept_out(self) -> KeptOut:
        plain = self._rules.plain()
        (free,) = self._lists.without_hides().answer(self._query._replace(rules=plain))
        return KeptOut(self._obstacles, self._list, self._rules, self._rules.size, list(self._slots), plain, free.items)

    def _list(self, rules: Rules, n: int) -> list[str]:
        return self._lists.answer(self._query._replace(rules=rules, n=n))[0].items

    def _moving(self, row: int, slot: int | None) -> list[Campaign]:
        """The campaigns that boost or bury this item, and the one that has pinned it to its slot."""
        rows = np.array([row], np.int32)
        matches = self._lists.eligibility.matches
        pins = [pin_of(each.campaign) for each in self._campaigns if each.campaign.action == "pin"]
        pinning = {pin.campaign for pin in winning_pins(pins, self._rules) if slot in pin.slots}
        return [
            each.campaign
            for each in self._campaigns
            if each.campaign.name in pinning
            or (each.campaign.action == "boost" and matches(rows, each.where, self._query.now)[0])
        ]

    def _add_facts(self, link: Link, row: int) -> None:
        model = self._model
        link.events = int(model.items.data["count"][row])
        if model.tables.blend:
            link.chosen_near = _share_in(model.neighbours.data[self._row], row)
        if model.baskets.clock:
            link.bought_with = _share_in(model.baskets.view.partners.data[self._row], row)
        own, other = model.item_factors.data["values"][[self._row, row]]
        link.cosine = float(own @ other / (np.linalg.norm(own) * np.linalg.norm(other) + 1e-20))
        own_fields = model.catalogue.item(self._owner)
        for name, value in model.catalogue.item(link.item).items():
            if model.catalogue.fields[name].type == "tags" and _as_set(value) & _as_set(own_fields.get(name)):
                link.shared_fields.append(name)

    def _phrase(self, link: Link) -> str:
        """It names only the facts that this kind of list, by this kind of model, goes by."""
        reasons = [f"reserved for slot {link.slot}"] if link.slot else []
        if self._query.kind == "together":
            if link.bought_with:
                reasons.append(f"{_percent(link.bought_with)} of what is bought with it")
            return "; ".join(reasons) or "fills the list as a bestseller or a trending item"
        if link.chosen_near:
            reasons.append(f"{_percent(link.chosen_near)} of what is chosen near it")
        if link.events and link.cosine >= _ALIKE_COSINE:
            reasons.append("chosen by similar users")
        if link.shared_fields and self._model.tables.blend:
            reasons.append(f"shares its {', '.join(link.shared_fields[:_NAMED_FIELDS])}")
        return "; ".join(reasons) or f"fills the list; chosen {times(link.events)}"


def _campaign_phrase(campaign: Campaign) -> str:
    return f"{campaign.title} has {campaign.action} = {campaign.amount:g}"


def _share_in(links: Records, row: int) -> float:
    """That item's share of the weights in one item's neighbours or partners."""
    weights = links["weights"][links["members"] > 0]
    own = links["weights"][links["members"] == row + 1]
    return float(own.sum() / weights.sum()) if own.any() else 0.0


def _as_set(value: object) -> set[object]:
    return set(value) if isinstance(value, list) else {value} - {None}


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"
