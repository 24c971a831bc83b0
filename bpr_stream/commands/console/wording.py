"""Says in a merchandiser's words what a campaign does, and what a change to one did."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bpr_stream.commands.console.conditions import TESTS
from bpr_stream.config.campaigns import CampaignSettings
from bpr_stream.config.rules import ITEM, Campaign, Condition
from bpr_stream.events.fields import to_text
from bpr_stream.store.config.record import Change
from bpr_stream.store.config.values import CAMPAIGNS, is_under

TARGETS = {
    "user": "Personal lists",
    "trending": "Trending lists",
    "similar": "Similar products",
    "together": "Bought together",
}
_NAMED_VALUES = 5


def summary(campaign: Campaign) -> str:
    amount = campaign.amount
    products = f"the products whose {_conditions(campaign.where)}"
    if campaign.action == "boost" and amount >= 1:
        action = f"Boosts {products}, as if they were {amount:,.12g} times as likely to be chosen."
    elif campaign.action == "boost":
        action = f"Buries {products}, as if they were {1 / amount:,.7g} times less likely to be chosen."
    elif campaign.action == "pin":
        action = f"Gives place {amount:g} to the best of {products}."
    else:
        action = f"{'Allows only' if campaign.action == 'only' else 'Keeps out'} {products}."
    return f"{action} It holds beside a product whose {_conditions(campaign.when)}." if campaign.when else action


def reach(campaign: Campaign) -> str:
    kinds = ", ".join(TARGETS[each] for each in campaign.targets).capitalize()
    return f"{kinds}, in {', '.join(campaign.lists)}" if campaign.lists else kinds


def state(campaign: Campaign, now: float) -> str:
    return "Live" if campaign.is_live(now) else "Scheduled" if now < campaign.start else "Ended"


def times(campaign: Campaign) -> dict[str, float]:
    """Those that it has, by the word that goes before each."""
    return {word: time for word, time in (("From", campaign.start), ("Until", campaign.end)) if math.isfinite(time)}


def campaign_of(name: str, stored: Mapping[str, Any]) -> Campaign:
    return CampaignSettings.model_validate(stored).campaign(name)


def changes(change: Change) -> Iterator[tuple[str, Campaign]]:
    """A verb for each campaign that it touched, with that campaign as it was left."""
    for key in sorted(change.before | change.after):
        if is_under(key, [CAMPAIGNS]):
            verb = "Deleted" if key not in change.after else "Changed" if key in change.before else "Made"
            yield verb, campaign_of(key.partition(".")[2], (change.before | change.after)[key])


def _conditions(conditions: Sequence[Condition]) -> str:
    return " and ".join(map(_condition, conditions))


def _condition(condition: Condition) -> str:
    field, operator, values = condition
    shown = [to_text(each) for each in values[:_NAMED_VALUES]]
    if len(values) > _NAMED_VALUES:
        shown.append(f"{len(values) - _NAMED_VALUES:,} more")
    if operator == "within_days":
        return f"{field} is in the last {shown[0]} days"
    return f"{'id' if field == ITEM else field} {TESTS[operator]} {' or '.join(shown)}"
