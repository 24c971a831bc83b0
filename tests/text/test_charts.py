import math
import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpr_stream.text.pages import render_page
from bpr_stream.text.pages.charts import Series, bar_chart, line_chart, short_number, short_percent
from tests.support.browser import MARKUP

TEMPLATE = """{% extends "base.html.jinja" %}{% import "parts.html.jinja" as parts %}
{% block title %}{{ title }}{% endblock %}
{% block body %}
<div class="tiles">{{ parts.tile(title, "1,234,567.89", title) }}{{ parts.tile("Orders", 12) }}</div>
{% for chart in charts %}{{ parts.chart(chart) }}{% endfor %}
{% endblock %}"""


def test_a_line_lies_on_its_axis_and_leaves_out_what_is_unknown():
    series = Series("ours", [math.nan, 0.1, 0.3], intervals=[(0, 0), (-math.inf, math.inf), (0.15, 0.3)])
    chart = line_chart("Recall", ["1 Jan", "2 Jan", "3 Jan\n2027"], [series], short_percent)
    assert [tick.text for tick in chart.ticks] == ["0%", "5%", "10%", "15%", "20%", "25%", "30%"]
    assert chart.lines[0].points == "50.00,66.67 100.00,0.0"
    assert chart.lines[0].band == "50.00,0.0 100.00,0.0 100.00,50.0 50.00,100.0"
    assert chart.description == "Recall. ours goes from 10% at 2 Jan to 30% at 3 Jan 2027."


def test_a_bar_below_zero_hangs_from_it():
    chart = bar_chart("Revenue", ["Mon", "Tue"], [3000, -1000])
    assert [(bar.y, bar.height, bar.text) for bar in chart.bars] == [(0, 75, "Mon: 3k"), (75, 25, "Tue: -1k")]
    assert [tick.y for tick in chart.ticks if tick.is_zero] == [75]


def test_numbers_are_short():
    assert list(map(short_number, [0, 0.1 + 0.2, 950, 12_500, 999_999, -3e9])) == [
        "0",
        "0.3",
        "950",
        "12.5k",
        "1M",
        "-3B",
    ]


@given(st.lists(st.floats(width=32), max_size=100))
def test_any_values_stay_inside_the_plot(values):
    labels = list(map(str, range(len(values))))
    lines = line_chart("", labels, [Series("", values)])
    bars = bar_chart("", labels, values)
    assert 2 <= len(lines.ticks) <= 9
    assert len(lines.labels) <= 7
    assert all(0 <= float(number) <= 100 for number in re.findall("[^ ,]+", lines.lines[0].points))
    assert all(0 <= bar.y <= bar.y + bar.height <= 100.01 for bar in bars.bars)


@pytest.mark.long
def test_charts_are_legible_on_a_phone(browser, tmp_path, monkeypatch):
    (tmp_path / "sample").mkdir()
    (tmp_path / "sample" / "__init__.py").touch()
    (tmp_path / "sample" / "page.jinja").write_text(TEMPLATE)
    monkeypatch.syspath_prepend(tmp_path)
    days = [f"{1 + day % 28} Mar\n2027" for day in range(90)]
    values = [125_000 * math.sin(day / 9) for day in range(90)]
    series = [Series(MARKUP, values), Series("x" * 200, values[::-1], 1)]
    charts = [line_chart(MARKUP, days, series), bar_chart("Revenue", days, values)]
    (tmp_path / "page.html").write_text(render_page("sample", "page.jinja", title=MARKUP, charts=charts), "utf-8")

    page = browser.check(tmp_path / "page.html")
    assert page.title() == page.locator("h1").inner_text() == MARKUP
    assert page.get_by_role("img").first.get_attribute("aria-label").startswith(MARKUP)
    for chart in page.get_by_role("img").all():
        boxes = [each.bounding_box() for each in chart.locator("text:has(tspan):visible").all()]
        assert len(boxes) >= 3
        assert all(box["height"] >= 24 for box in boxes)
        assert all(left["x"] + left["width"] < right["x"] for left, right in pairwise(boxes))
