"""Lists what a checkpoint holds for the trainer alone, beside the learner's own state."""

from typing import NamedTuple

from bpr_stream.attribution.open_clicks import OpenClicks
from bpr_stream.events.duplicates import RecentMessages
from bpr_stream.events.erasures import Erasures
from bpr_stream.events.merges import Merges
from bpr_stream.events.outside_items import OutsideItems
from bpr_stream.events.overlap import Overlap
from bpr_stream.events.shows import Shows
from bpr_stream.experiments.ledger import Ledgers
from bpr_stream.model.model import Model


class TrainerParts(NamedTuple):
    """Each is stored under its field's name."""

    overlap: Overlap
    erasures: Erasures
    ledgers: Ledgers
    recent_messages: RecentMessages
    merges: Merges
    shows: Shows
    outside_items: OutsideItems
    open_clicks: OpenClicks

    @staticmethod
    def empty(model: Model) -> "TrainerParts":
        erasures = Erasures()
        merges = Merges(model, erasures)
        return TrainerParts(
            Overlap(), erasures, Ledgers(), RecentMessages(), merges, Shows(), OutsideItems(), OpenClicks()
        )
