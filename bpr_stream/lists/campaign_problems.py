"""Finds the campaigns that will not do what their owner meant. `doctor`, `config apply` and the console report them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bpr_stream.config.rules import Campaign, Rules
from bpr_stream.errors import RuleError
from bpr_stream.lists.campaigns import CheckedCampaign
from bpr_stream.lists.conditions import filters_of
from bpr_stream.lists.eligibility import Eligibility
from bpr_stream.records import Rows
from bpr_stream.settings import Settings


class Problem(NamedTuple):
    """One thing that is wrong with a campaign."""

    campaign: Campaign
    text: str
    is_mistake: bool = False  # it names a list or a field that does not exist


def problems_of(settings: Settings, eligibility: Eligibility | None, now: float) -> Iterator[Problem]:
    """The eligibility's model needs only the catalogue and the items' ids. A campaign that has ended has no problem."""
    campaigns = [each for each in settings.lists.campaigns if each.end > now]
    for campaign in campaigns:
        lists = [rules for rules in settings.lists.rules.values() if campaign.reaches(rules.name)]
        yield from _of_lists(campaign, settings)
        if campaign.action == "pin":
            yield from _of_slot(campaign, lists, campaigns)
        if eligibility:
            yield from _of_items(campaign, lists, eligibility, max(now, campaign.start))


def _subject(campaign: Campaign) -> str:
    return f"The campaign {campaign.name!r}"


def _of_lists(campaign: Campaign, settings: Settings) -> Iterator[Problem]:
    known = ["main", *settings.lists.named]
    for name in campaign.lists:
        if name not in known:
            text = f"{_subject(campaign)} names the list {name!r}, but the lists are {', '.join(known)}."
            yield Problem(campaign, text, is_mistake=True)
    if campaign.targets == ("together",) and not settings.lists.together:
        yield Problem(campaign, f'{_subject(campaign)} is for "together", but lists.together is not set.')


def _of_slot(pin: Campaign, lists: Sequence[Rules], campaigns: Sequence[Campaign]) -> Iterator[Problem]:
    slot = int(pin.amount)
    for rules in lists:
        if any(slot in each.slots for each in rules.reserve):
            yield Problem(pin, f"{_subject(pin)} pins slot {slot}, which `reserve` of [{rules.title}] keeps.")
    if lists and all(rules.size < slot for rules in lists):
        yield Problem(pin, f"{_subject(pin)} pins slot {slot}, but its lists are shorter than that.")
    for other in campaigns[: campaigns.index(pin)]:
        is_same_slot = other.action == "pin" and other.amount == slot and set(other.targets) & set(pin.targets)
        is_same_time = max(other.start, pin.start) < min(other.end, pin.end)
        is_same_item = not (other.when and pin.when) or other.when == pin.when
        if is_same_slot and is_same_time and is_same_item and any(other.reaches(rules.name) for rules in lists):
            text = f"{_subject(pin)} pins slot {slot}, and so does {other.name!r}, which wins as the first by name."
            yield Problem(pin, text)


def _of_items(campaign: Campaign, lists: Sequence[Rules], eligibility: Eligibility, now: float) -> Iterator[Problem]:
    items = eligibility.model
    try:
        checked = CheckedCampaign(campaign, items.catalogue.fields)
    except RuleError as error:
        yield Problem(campaign, f"{_subject(campaign)} has no effect. {error}", is_mistake=len(items.catalogue) > 0)
        return
    matching = eligibility.all_matching(checked.where, now)
    outcome = "its lists are empty" if campaign.action == "only" else "it has no effect"
    if not len(matching):
        yield Problem(campaign, f"{_subject(campaign)} matches no item, so {outcome}. Check the values in `where`.")
    elif lists and campaign.action != "exclude" and not _may_list(checked, matching, lists, eligibility, now):
        text = f"{_subject(campaign)} matches only items that are hidden or that its lists' rules bar, so {outcome}."
        yield Problem(campaign, text)
    if checked.when and not len(eligibility.all_matching(checked.when, now)):
        yield Problem(campaign, f"{_subject(campaign)} has no effect, as no item passes `when`. Check its values.")


def _may_list(
    checked: CheckedCampaign, matching: Rows, lists: Sequence[Rules], eligibility: Eligibility, now: float
) -> bool:
    """A list whose own rules do not suit the catalogue is reported elsewhere."""
    items = eligibility.model
    try:
        filters = [filters_of(rules.where, items.catalogue.fields, rules) for rules in lists]
    except RuleError:
        return True
    return any(eligibility.passes(matching, own + checked.where, now).any() for own in set(filters))
