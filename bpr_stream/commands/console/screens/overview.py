"""The overview: whether all is well, the live figures, and what `doctor` finds."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from bpr_stream.commands.console.pages import Fields, Page
from bpr_stream.commands.console.pulse import KEPT_MINUTES, Sample, ratios
from bpr_stream.commands.console.shop import Shop
from bpr_stream.commands.console.slow import Reading
from bpr_stream.commands.doctor.checks import examine
from bpr_stream.commands.doctor.findings import Finding
from bpr_stream.errors import BprError
from bpr_stream.store.connection import REDIS_ERRORS
from bpr_stream.store.models import Summary, state_of, summarise
from bpr_stream.store.stored_model import StoredModel
from bpr_stream.text.counts import counted
from bpr_stream.text.pages.charts import Chart, Series, line_chart, short_number, short_percent

_FRESHNESS_SECONDS = 10
_HIT_RATE_SECONDS = 120
_BEHIND_SECONDS = 60


class Status(NamedTuple):
    """Whether all is well, in one sentence."""

    tone: str  # "good", "warning", "bad" or "waiting"
    sentence: str


class Gauge(NamedTuple):
    """One live figure, with its chart."""

    label: str
    figure: str
    note: str
    chart: Chart | None


def show(shop: Shop, fields: Fields) -> Page:
    samples = shop.pulse.samples
    summary = None
    try:
        stored = shop.stored()
        summary = summarise(shop.client, stored.settings, range(len(stored.planned_shards())))
        outage = _outage(stored, summary, samples)
    except REDIS_ERRORS:
        outage = "Redis does not answer, so no list can be read or written. Check that it runs."
    except BprError as error:
        outage = str(error)
    findings = shop.findings.get(outage, lambda: list(examine(shop.given)))
    variables = {
        "status": Status("bad", outage) if outage else _status(findings),
        "summary": summary,
        "gauges": list(_gauges(samples)),
        "findings": findings,
        "minutes": KEPT_MINUTES,
        "now": time.time(),
    }
    return Page("overview", variables)


def _outage(stored: StoredModel, summary: Summary, samples: Sequence[Sample]) -> str | None:
    """What is wrong at this moment. `doctor`'s findings may be half a minute old."""
    states = [state_of(stored.client, shard.keys) for shard in stored.planned_shards()]
    if summary.saved_at is None:
        return "There is no model yet, so shoppers get no lists. Start `bpr-stream run`."
    if not all(each.is_trained for each in states):
        return "No trainer is at work, so new events change no list. Start `bpr-stream train`."
    if not all(all(each.parts) for each in states):
        return "No reader is at work, so the lists are growing old. Start `bpr-stream publish`."
    last = samples[-1] if samples else None
    if last and math.isnan(last.lag) and not math.isnan(last.events_per_second):
        return "The trainer cannot reach Kafka, so new events change no list."
    if last and last.lag > _BEHIND_SECONDS * max(1.0, last.events_per_second):
        return "The trainer is over a minute behind, so the lists miss the latest events."
    return None


def _status(findings: Reading[list[Finding]]) -> Status:
    if findings.error:
        return Status("warning", f"The services are at work, but the checks could not be run: {findings.error}")
    if findings.value is None:
        return Status("waiting", "The services are at work. The checks are running.")
    statuses = [each.status for each in findings.value]
    if "failed" in statuses:
        return Status("bad", f"The services are at work, but {counted(statuses.count('failed'), 'check')} failed.")
    if "warning" in statuses:
        count = counted(statuses.count("warning"), "warning")
        return Status("warning", f"The lists are up to date, but the checks have {count}.")
    return Status("good", "All is well: events are learned, and the lists are up to date.")


def _gauges(samples: Sequence[Sample]) -> Iterator[Gauge]:
    labels = [f"{datetime.fromtimestamp(each.time, UTC):%H:%M:%S}" for each in samples]

    def gauge(label: str, note: str, text_of: Callable[[float], str], *series: Series) -> Gauge:
        values = series[0].values
        has_line = sum(map(math.isfinite, values)) > 1
        figure = text_of(values[-1]) if values and math.isfinite(values[-1]) else "\N{EN DASH}"
        return Gauge(label, figure, note, line_chart(label, labels, series, text_of) if has_line else None)

    rates = Series("Events", [each.events_per_second for each in samples])
    yield gauge("Events a second", "that the model learns", short_number, rates)
    yield gauge("Lag", "events that wait in Kafka", short_number, Series("Lag", [each.lag for each in samples]))
    waits = Series("Freshness", ratios(samples, "fresh_seconds", "fresh_lists", _FRESHNESS_SECONDS))
    yield gauge("Freshness", "from a click to its list, on average", _duration, waits)
    served = Series("Our lists", ratios(samples, "served_hits", "trials", _HIT_RATE_SECONDS))
    trending = Series("Trending", ratios(samples, "trending_hits", "trials", _HIT_RATE_SECONDS), colour=1)
    note = "of choices were in the shopper's top ten"
    if samples and math.isfinite(trending.values[-1]):
        note += f"; trending had {short_percent(trending.values[-1])}"
    yield gauge("Hit rate", note, short_percent, served, trending)


def _duration(seconds: float) -> str:
    return f"{short_number(1000 * seconds)} ms" if seconds < 1 else f"{short_number(seconds)} s"
