"""Adds up the shards' figures, by row and by day."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np

from bpr_stream.attribution.counter import WINDOW_DAYS
from bpr_stream.attribution.figures import (
    ALL_SALES,
    CLICKS,
    DROPPED,
    MEASURES,
    MOST_DAYS,
    MOST_LISTS,
    OTHER_LISTS,
    REVENUE,
    Figures,
    day_of,
)
from bpr_stream.attribution.open_clicks import MOST_ENTRIES, MOST_OWN_CLICKS
from bpr_stream.errors import InputError
from bpr_stream.records import Doubles
from bpr_stream.settings import Settings

DEFAULT_DAYS = 7

MEANING = (
    f"A row is credited with an item that a person bought within {WINDOW_DAYS} days of clicking it there. If they "
    "clicked it in several rows, the last has the credit. Revenue is before refunds, and days are in UTC."
)
CAUTION = (
    "This is attribution, not lift: some of these sales would have happened anyway. Only an experiment shows cause."
)


class Earnings(NamedTuple):
    """One row's figures, for a day or for several."""

    views: int = 0
    clicks: int = 0
    orders: int = 0
    revenue: float = 0.0

    @staticmethod
    def of(amounts: Doubles) -> "Earnings":
        views, clicks, orders, revenue = amounts.tolist()
        return Earnings(round(views), round(clicks), round(orders), round(revenue, 6) + 0.0)  # never -0.0

    def cells(self) -> list[str]:
        """Views, clicks, clicks for each view, orders and revenue, for people to read."""
        rate = f"{self.clicks / self.views:.1%}" if self.views else "-"
        return [f"{self.views:,}", f"{self.clicks:,}", rate, f"{self.orders:,}", f"{self.revenue:,.2f}"]


@dataclass(frozen=True, slots=True)
class RowReport:
    """What each row has earned on some days. The rows are in order of revenue, and then of clicks."""

    days: list[date]  # oldest first; the last is today
    rows: dict[str, Earnings]
    by_day: dict[str, list[Earnings]]  # for each row, one for each of `days`
    all_revenue: float  # of every sale on those days, after a click or not
    warnings: list[str]

    @property
    def revenue(self) -> float:
        return sum(each.revenue for each in self.rows.values())

    @property
    def period(self) -> str:
        first, last = (f"{day.day} {day:%B %Y}" for day in (self.days[0], self.days[-1]))
        return last if first == last else f"{first} to {last}"

    @property
    def summary(self) -> str:
        if not self.rows:
            return "No view or click has named a row in this period."
        if self.revenue <= 0:
            return "No revenue has followed a click in a row in this period."
        share = f". That is {self.revenue / self.all_revenue:.1%} of all sales" if self.all_revenue > 0 else ""
        return f"People spent {self.revenue:,.2f} on items that they had clicked in a row{share}."

    def as_json(self) -> dict[str, object]:
        return {
            "rows": {name: each._asdict() for name, each in self.rows.items()},
            "days": [day.isoformat() for day in self.days],
            "by_day": {name: [each._asdict() for each in days] for name, days in self.by_day.items()},
            "all_revenue": self.all_revenue,
            "warnings": self.warnings,
        }


def row_report(shards: Iterable[Figures], settings: Settings, days: int, now: float) -> RowReport:
    """For today, and the days before it."""
    if not 1 <= days <= MOST_DAYS:
        raise InputError(f"A report covers 1 to {MOST_DAYS} days, not {days}.")
    today = day_of(now)
    sums: dict[str, Doubles] = {}
    for figures in shards:
        for name, amounts in figures.by_day(today, days).items():
            sums[name] = sums.get(name, 0) + amounts
    nothing = np.zeros((days, len(MEASURES)))
    all_revenue = round(float(sums.pop(ALL_SALES, nothing)[:, REVENUE].sum()), 6)
    dropped = round(sums.pop(DROPPED, nothing)[:, CLICKS].sum())
    totals = {name: Earnings.of(amounts.sum(axis=0)) for name, amounts in sums.items()}
    names = sorted(totals, key=lambda name: (-totals[name].revenue, -totals[name].clicks, name))
    return RowReport(
        [date(1970, 1, 1) + timedelta(day) for day in range(today - days + 1, today + 1)],
        {name: totals[name] for name in names},
        {name: list(map(Earnings.of, sums[name])) for name in names},
        all_revenue,
        list(_warnings(settings, totals, dropped)),
    )


def _warnings(settings: Settings, rows: dict[str, Earnings], dropped: int) -> Iterator[str]:
    """Why figures may be missing, and the way out."""
    events = settings.events
    paths = " or ".join(events.list)
    if not events.list:
        yield "events.list is not set, so no row is counted. Give it the path of the row's name in your messages."
    elif not rows:
        yield f"To count a row, send its name at {paths} with each view of it and each click in it."
    elif not any(each.clicks for each in rows.values()):
        yield f"No click has named a row, so no sale is credited. Send the row's name at {paths} with clicks too."
    if rows and not events.sales:
        if events.value:
            yield "events.sales is not set, so every event with a value counts as a sale. Name the types of sales."
        else:
            yield "No sale is counted. Name their types in events.sales, and the path of their value in events.value."
    if OTHER_LISTS in rows:
        yield f"There were over {MOST_LISTS:,} rows, so some are added up as {OTHER_LISTS}. Give each row a fixed name."
    if dropped:
        yield (
            f"{dropped:,} clicks were forgotten early, so some sales may lack their row. A shard keeps "
            f"{MOST_ENTRIES:,} clicks, and {MOST_OWN_CLICKS} of one person. More shards keep more."
        )
    if rows and settings.scale.shards > 1 and events.merge_identities:
        yield (
            "A guest's click is credited with a sale after their login only if both reach one shard. Key messages by "
            "an id that does not change at a login."
        )
