"""Shows what the busiest rows have earned in the metrics. Each shard shows its own part."""

import heapq

from bpr_stream.attribution.figures import ALL_SALES, DROPPED, REVENUE, day_of
from bpr_stream.attribution.report import DEFAULT_DAYS
from bpr_stream.services.metrics import TrainerMetrics
from bpr_stream.services.trainer.state import TrainerState

_SHOWN_ROWS = 20


def show_rows(state: TrainerState, metrics: TrainerMetrics, now: float) -> None:
    """They are gauges, as a counter would count again what a new trainer reads again."""
    by_day = state.figures.by_day(day_of(now), DEFAULT_DAYS)
    totals = {name: amounts.sum(axis=0) for name, amounts in by_day.items() if name not in (ALL_SALES, DROPPED)}
    busiest = heapq.nlargest(_SHOWN_ROWS, totals, lambda name: totals[name][:REVENUE].sum())
    for measure, gauge in enumerate(metrics.row_figures):
        gauge.clear()
        for name in busiest:
            gauge.labels(name).set(totals[name][measure])
    metrics.open_clicks.set(state.open_clicks.click_count)
