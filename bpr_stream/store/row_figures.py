"""Reads what each row has earned from a model's checkpoints. It loads nothing else of the model."""

import time

from bpr_stream.attribution.figures import Figures
from bpr_stream.attribution.report import DEFAULT_DAYS, RowReport, row_report
from bpr_stream.store.manifest import ROWS
from bpr_stream.store.stored_model import StoredModel


def read_row_report(model: StoredModel, days: int = DEFAULT_DAYS, now: float | None = None) -> RowReport:
    """The figures by row and by day, as of each shard's last checkpoint."""
    shards = [shard.load_part(ROWS, "figures", Figures) for shard in model.started_shards()]
    settings = model.shard().manifest().for_reading(model.settings)
    return row_report(shards, settings, days, time.time() if now is None else now)
