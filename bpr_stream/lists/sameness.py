"""Keeps a site's few bestsellers from being in nearly every list, where they win only narrowly.

    commonness = min(1, ln(share / the 16th item's share)) / (1 + (share / 2%)^2),  or 0 below the 16th

An item's share is that of the recent events: by T3k or by T30k, whichever is more. The 16th goes by T30k. An item with
several per cent of all events, such as the news of the hour, is rightly in most lists, and so is hardly affected.
"""

from typing import Any

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.maths import ln
from bpr_stream.model.leaders import sixteenth_count
from bpr_stream.model.trend import T3K, T30K, count_of_all

_DOMINANT_SHARE = 0.02

Site = tuple[float, float, float]  # the 16th item's share, and one event's share by T3k and by T30k


@step
def site_of(leaders: Any, clock: int) -> Site:
    per_lasting = 1 / count_of_all(T30K, clock)
    return sixteenth_count(leaders, clock) * per_lasting, 1 / count_of_all(T3K, clock), per_lasting


@step
def commonness(site: Site, recent_count: float, lasting_count: float) -> float:
    """The counts are the item's T3k and T30k."""
    sixteenth, per_recent, per_lasting = site
    share = max(recent_count * per_recent, lasting_count * per_lasting)
    if not share > sixteenth > 0:
        return 0.0
    excess: float = min(1.0, ln(share / sixteenth))
    return excess / (1 + (share / _DOMINANT_SHARE) ** 2)
