"""Defines the groups in which a query's people are ranked, and puts the groups' lists back into the query's order."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from bpr_stream.lists.query import Ranked, Source
from bpr_stream.lists.request import Ranking
from bpr_stream.records import HistoryPart, Rows

# How a ranker knows some people: by their rows, not at all, or by a history that it is handed.
Status = Literal["known", "newcomer", "guest"]


class People(NamedTuple):
    """A query's users, as the published model knows them."""

    accounts: Rows  # NO_ROW for one with no history
    arms: Rows | None  # each one's position in the running experiment, if the query is subject to one
    others_parts: dict[int, list[HistoryPart]]  # by place in the query


class Group(NamedTuple):
    """People whose lists are ranked in one call."""

    source: Source
    status: Status
    places: Sequence[int]  # in the query
    users: Rows  # in the source's model


def in_order(made: list[tuple[Group, Ranking]], people: People, unmet_ids: list[str]) -> Ranked:
    """The groups' lists, each at its place in the query. A group's one list stands for all of its people."""
    count = len(people.accounts)
    if len(made) == 1 and len(made[0][1].placements) == count:
        group, (top, placements) = made[0]
        return Ranked(top, placements, [group.source] * count, people.others_parts, unmet_ids)
    whole = Ranking.empty(count, max((ranking.placements.shape[1] for _, ranking in made), default=0))
    sources: dict[int, Source] = {}
    for group, ranking in made:
        whole.put(group.places, ranking)
        sources |= dict.fromkeys(group.places, group.source)
    return Ranked(*whole, [sources[place] for place in range(count)], people.others_parts, unmet_ids)
