"""Gives the recall that a list's rules cost, and each of its campaigns, by comparing lists on the same trials."""

import msgspec

from bpr_stream.evaluate.campaign_lists import CampaignLists
from bpr_stream.evaluate.measures import Interval, Measures, mean
from bpr_stream.records import Flags, Rows


class RuleCost(msgspec.Struct):
    """The recall that a list's own rules cost, with no campaign."""

    list: str  # empty for the main one
    recall: float = msgspec.field(name="recall@10")
    recall_without: float = msgspec.field(name="recall@10_without_rules")
    difference: float  # paired
    interval: Interval
    excluded_share: float  # of the trials: those whose item the rules keep out of any list for that user then
    sentence: str


class CampaignCost(msgspec.Struct):
    """The recall that one campaign costs, if it alone is added to the list's rules and is live throughout."""

    recall: float = msgspec.field(name="recall@10")
    recall_without: float = msgspec.field(name="recall@10_without_campaign")
    difference: float  # paired
    interval: Interval
    changed_share: float  # of the trials: those whose list it changed, if only in order
    trials: int
    sentence: str


def rule_cost(measures: Measures, ruled: Rows, free: Rows, excluded: Flags, list_name: str) -> RuleCost:
    hits = measures.hits(ruled)
    free_hits = measures.hits(free)
    difference, interval, margin = measures.paired(hits, free_hits)
    sentence = (
        f"With the rules of {f'the list {list_name!r}' if list_name else '[lists]'}, the next item was in the top ten "
        f"{mean(hits):.1%} of the time, against {mean(free_hits):.1%} with none ({margin}). They exclude the item of "
        f"{mean(excluded):.1%} of the scored events. The verdict compares bpr-stream with the baselines, all without "
        "these rules."
    )
    return RuleCost(list_name, mean(hits), mean(free_hits), difference, interval, mean(excluded), sentence)


def campaign_cost(measures: Measures, name: str, made: CampaignLists, without: Rows) -> CampaignCost:
    """`without` has the list under its own rules, for every moment."""
    own = measures.at_moments(made.numbers)
    without = without[made.numbers]
    hits = own.hits(made.lists)
    hits_without = own.hits(without)
    difference, interval, margin = own.paired(hits, hits_without)
    changed = own.changed_share(made.lists, without)
    sentence = f"The campaign {name} changed none of the scored lists."
    if changed:
        sentence = (
            f"With the campaign {name}, the next item was in the top ten {mean(hits):.1%} of the time, against "
            f"{mean(hits_without):.1%} without it ({margin}). It changed {changed:.1%} of the lists."
        )
    return CampaignCost(mean(hits), mean(hits_without), difference, interval, changed, len(hits), sentence)
