"""Explains the trending list of several shards, by the model that their reports add up to."""

from collections.abc import Sequence

from bpr_stream.explain.reasons import Reason, reasons_for
from bpr_stream.recommend.joint_trending import joint_model
from bpr_stream.records import NO_ROW, TrendReport
from bpr_stream.state.model import Model


def reasons_by_counts(model: Model, reports: Sequence[TrendReport], listed: Sequence[str]) -> list[Reason]:
    joint = joint_model(model, reports)
    joint.hidden.hide([item for item in listed if item in model.hidden.ids])  # also those that nobody reports now
    reasons = reasons_for(joint, joint.settings, NO_ROW, listed)
    for reason in reasons:
        if reason.score_now is not None:
            reason.basis = "counts"
    return reasons
