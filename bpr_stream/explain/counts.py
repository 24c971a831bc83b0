"""The shards' reports in; the reason for each item of their joint trending list out."""

from collections.abc import Sequence

from bpr_stream.explain.reasons import Reason
from bpr_stream.recommend.joint_trending import joint_shares, joint_trending
from bpr_stream.records import TrendReport
from bpr_stream.state.model import Model


def reasons_by_counts(model: Model, reports: Sequence[TrendReport], listed: Sequence[str]) -> list[Reason]:
    places = {item: place for place, item in enumerate(joint_trending(model, reports, len(listed))[0], 1)}
    return [_reason(model, reports, item, places.get(item)) for item in listed]


def _reason(model: Model, reports: Sequence[TrendReport], item: str, place: int | None) -> Reason:
    if item in model.hidden.ids:
        return Reason("hidden")
    if not any(item in report.known for report in reports):
        return Reason("unknown")
    shares = {name: float(share) for name, (share,) in joint_shares(reports, [item]).items()}
    return Reason("counts", place, sum(shares.values()), shares)
