"""Says what the campaigns in force do to one item of a list."""

from collections.abc import Iterator, Sequence

import numpy as np

from bpr_stream.config.rules import Campaign
from bpr_stream.lists.campaigns import CheckedCampaign
from bpr_stream.lists.eligibility import Eligibility


class CampaignEffects:
    """Items go by id, as the model may have no row for one."""

    def __init__(self, campaigns: Sequence[CheckedCampaign], eligibility: Eligibility, now: float) -> None:
        self._campaigns = campaigns
        self._eligibility = eligibility
        self._now = now
        self.moving = [each.campaign for each in campaigns if not each.bar]  # the boosts and the pins

    def acting_on(self, item: str) -> list[Campaign]:
        """The boosts and the `only` that this item matches."""
        acting = (each for each in self._campaigns if each.campaign.action in ("boost", "only"))
        return [each.campaign for each in acting if not self._eligibility.failed_tests(item, each.where, self._now)]

    def barring(self, item: str) -> Iterator[Campaign]:
        for each in self._campaigns:
            if each.bar and each.bar in self._eligibility.failed_tests(item, [each.bar], self._now):
                yield each.campaign


def effect_text(campaign: Campaign) -> str:
    """What a campaign does to an item that it matches."""
    name = f"the campaign {campaign.name!r}"
    factor = np.format_float_positional(campaign.amount, precision=6, trim="-")
    return {
        "boost": f"{'boosted' if campaign.amount >= 1 else 'buried'} by {name} (x{factor})",
        "pin": f"pinned to slot {factor} by {name}",
        "only": f"among the only items that {name} allows",
        "exclude": f"excluded by {name}",
    }[campaign.action]


def barred_text(campaign: Campaign) -> str:
    """Why a campaign keeps an item out."""
    if campaign.action == "only":
        return f"the campaign {campaign.name!r} allows only other items"
    return effect_text(campaign)
