"""Renders the report as one self-contained HTML page, for a manager."""

from bpr_stream.attribution.reach import Reach
from bpr_stream.attribution.report import CAUTION, MEANING, RowReport
from bpr_stream.text.pages import render_page
from bpr_stream.text.pages.charts import Chart, bar_chart

_CHARTED_ROWS = 20


def render(report: RowReport, reach: Reach | None, is_part: bool = False) -> str:
    return render_page(
        __package__,
        "page.html.jinja",
        is_part,
        report=report,
        reach=reach,
        charts={name: charts_of(report, name) for name in list(report.rows)[:_CHARTED_ROWS]},
        meaning=MEANING,
        caution=CAUTION,
    )


def charts_of(report: RowReport, name: str) -> dict[str, Chart]:
    """One row's days, by title. A row with no revenue shows its views instead."""
    labels = [f"{day.day}\n{day:%b}" for day in report.days]
    charts = {}
    for measure in "clicks", "revenue" if report.rows[name].revenue else "views":
        title = f"{measure.capitalize()} by day"
        charts[title] = bar_chart(title, labels, [getattr(each, measure) for each in report.by_day[name]])
    return charts
