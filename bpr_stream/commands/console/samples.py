"""Draws shoppers and products at random, and compares their lists under two sets of campaigns."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bpr_stream.config.rules import Campaign
from bpr_stream.lists.all_shards import AllShards
from bpr_stream.lists.campaigns import CheckedCampaign
from bpr_stream.lists.make import Lists
from bpr_stream.lists.of_items import has_baskets
from bpr_stream.lists.query import Kind, Query, rules_of
from bpr_stream.settings import Settings

_KINDS: tuple[Kind, ...] = ("user", "trending", "similar", "together")
_SAMPLED_ITEMS = 4000  # in all the lists of one kind, which is 200 lists of the usual size
_LEAST_OWNERS = 3
_MOST_OWNERS = {"user": 200, "similar": 100, "together": 30}
_COMPARED_NAMES = 5


class Pair(NamedTuple):
    """One list, without the change and with it."""

    kind: Kind
    list_name: str
    owner: str | None
    before: list[str]
    after: list[str]

    @property
    def differs(self) -> bool:
        return self.before != self.after


def some_shoppers(shards: AllShards, count: int, random: np.random.Generator) -> list[str]:
    """Each shard gives an equal number. The ids are those of accounts with a history."""
    found = []
    for lists in shards.every:
        rows = np.flatnonzero(lists.model.history.users.data["total"])
        chosen = random.choice(rows, min(len(rows), -(-count // len(shards.every))), replace=False)
        found += lists.model.user_ids.at(chosen.tolist())
    placeholders = shards.first.model.placeholders
    return [each for each in dict.fromkeys(random.permutation(np.array(found, object))) if each not in placeholders][
        :count
    ]


def compare(shards: AllShards, campaign: Campaign, before: Settings, after: Settings, now: float) -> Iterator[Pair]:
    """The same sample each time, of the lists that the campaign reaches. One that stays empty is left out."""
    for kind in _KINDS:
        names = _names(campaign, kind, after) if kind != "together" or has_baskets(shards.first.model) else []
        for name in names:
            count = max(_LEAST_OWNERS, _SAMPLED_ITEMS // (len(names) * after.lists.rules[name].size))
            owners = _owners(shards, campaign, kind, min(count, _MOST_OWNERS.get(kind, 1)), now)
            if owners:
                queries = (
                    Query(owners, kind, name, now=now, rules=rules_of(each.lists, name, kind))
                    for each in (before, after)
                )
                for owner, old, new in zip(owners, *map(shards.answer, queries), strict=True):
                    if old.items or new.items:
                        yield Pair(kind, name, owner, old.items, new.items)


def _names(campaign: Campaign, kind: Kind, settings: Settings) -> list[str]:
    reached = [rules for rules in settings.lists.rules.values() if campaign.reaches(rules.name)]
    names = [rules.name for rules in reached if kind in rules.targets or not rules.name]
    return names[:_COMPARED_NAMES] if kind in campaign.targets else []


def _owners(shards: AllShards, campaign: Campaign, kind: Kind, count: int, now: float) -> list[str | None]:
    random = np.random.default_rng(0)
    if kind == "trending":
        return [None]
    if kind == "user":
        return [*some_shoppers(shards, count, random)]
    return [*_some_viewed(shards.first, campaign, count, now, random)]


def _some_viewed(lists: Lists, campaign: Campaign, count: int, now: float, random: np.random.Generator) -> list[str]:
    """Products that pass `when`. Those that have had an event are preferred, as shoppers see their lists."""
    model = lists.model
    rows = lists.eligibility.all_matching(CheckedCampaign(campaign, model.catalogue.fields).when, now)
    chosen = rows[model.items.data["count"][rows] > 0]
    rows = chosen if len(chosen) else rows
    return model.item_ids.at(random.choice(rows, min(count, len(rows)), replace=False).tolist())
