"""Lays out line and bar charts, which the macro `chart` of `parts.html.jinja` draws as SVG.

Every position is a percentage of the plot's width or height, from its top left corner.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

_MOST_SPACES = 6  # between ticks, before the ends are rounded outwards
_MOST_LABELS = 7
_DAY_SECONDS = 86_400
_LATEST_SECONDS = 250e9  # a producer may choose a time past the calendar's end
_BAR_SHARE = 0.7  # of the width that each bar has to itself


class Series(NamedTuple):
    """One line, with a value for each of the chart's labels. A value that is not finite is left out."""

    name: str
    values: Sequence[float]
    colour: int = 0
    intervals: Sequence[tuple[float, float]] = ()  # one around each value, drawn as a band


class Tick(NamedTuple):
    """A line across the plot, at a round value."""

    y: float
    text: str
    is_zero: bool


class Label(NamedTuple):
    """Text below the plot, which may have two lines."""

    x: float
    text: str


class Line(NamedTuple):
    """A series, as SVG's lists of points."""

    name: str
    colour: int
    points: str
    band: str


class Bar(NamedTuple):
    """A rectangle from 0 to a value, with the text that a pointer reveals."""

    x: float
    y: float
    width: float
    height: float
    text: str


class Chart(NamedTuple):
    """A chart that is ready to be drawn. A screen reader says its description."""

    description: str
    ticks: list[Tick]
    labels: list[Label]
    lines: Sequence[Line] = ()
    bars: Sequence[Bar] = ()


def short_number(value: float) -> str:
    """As in "950", "12.5k" and "3M", which fit beside a plot."""
    value = float(f"{value:.3g}")
    for size, suffix in (1e9, "B"), (1e6, "M"), (1e3, "k"):
        if abs(value) >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def short_percent(share: float) -> str:
    return f"{short_number(100 * share)}%"


def time_labels(times: Sequence[float]) -> list[str]:
    """Labels for rising Unix times, in UTC. The shorter their span, the finer they are."""
    span = times[-1] - times[0] if times else 0
    detail = "%Y" if span >= _MOST_LABELS * _DAY_SECONDS else "%H:%M" if span >= _MOST_LABELS * 60 else "%H:%M:%S"
    moments = (datetime.fromtimestamp(min(time, _LATEST_SECONDS), UTC) for time in times)
    return [f"{moment.day} {moment:%b}\n{moment:{detail}}" for moment in moments]


def line_chart(
    title: str,
    labels: Sequence[str],
    series: Sequence[Series],
    text_of: Callable[[float], str] = short_number,
    span: tuple[float, float] | None = None,
) -> Chart:
    """The labels are evenly spaced. The axis has 0 and every value or, given a `span`, cuts off what lies beyond it."""
    axis = _Axis(span or [value for each in series for value in each.values])
    xs = [100 * place / max(1, len(labels) - 1) for place in range(len(labels))]
    lines = []
    sentences = [f"{title}."]
    for each in series:
        places = [place for place, value in enumerate(each.values) if math.isfinite(value)]
        edges = [(place, each.intervals[place][1]) for place in places if each.intervals]
        edges += [(place, each.intervals[place][0]) for place in reversed(places) if each.intervals]
        points = " ".join(f"{xs[place]:.2f},{axis.y(each.values[place])}" for place in places)
        band = " ".join(f"{xs[place]:.2f},{axis.y(edge)}" for place, edge in edges)
        lines.append(Line(each.name, each.colour, points, band))
        if places:
            first, last = (f"{text_of(each.values[k])} at {_one_line(labels[k])}" for k in (places[0], places[-1]))
            sentences.append(f"{each.name} goes from {first} to {last}.")
    return Chart(" ".join(sentences), axis.ticks(text_of), _some_labels(xs, labels), lines=lines)


def bar_chart(
    title: str, labels: Sequence[str], values: Sequence[float], text_of: Callable[[float], str] = short_number
) -> Chart:
    """One upright bar for each label, such as a day."""
    axis = _Axis(values)
    room = 100 / max(1, len(labels))
    width = round(_BAR_SHARE * room, 2)
    xs = [(place + 0.5) * room for place in range(len(labels))]
    bars = []
    for x, label, value in zip(xs, labels, values, strict=True):
        if math.isfinite(value):
            top, bottom = sorted([axis.y(value), axis.y(0)])
            text = f"{_one_line(label)}: {text_of(value)}"
            bars.append(Bar(round(x - width / 2, 2), top, width, round(bottom - top, 2), text))
    description = f"{title}. {'; '.join(bar.text for bar in bars)}"
    return Chart(description, axis.ticks(text_of), _some_labels(xs, labels), bars=bars)


class _Axis:
    """The upright axis. It reaches from one round value to another, and has 0 and all the given values."""

    def __init__(self, values: Iterable[float]) -> None:
        finite = [0.0, *filter(math.isfinite, values)]
        low = min(finite)
        high = max(finite) if any(finite) else 1.0
        least = high / _MOST_SPACES - low / _MOST_SPACES
        power = 10.0 ** math.floor(math.log10(least))
        self._spacing = next(each * power for each in (1, 2, 5, 10, 20) if each * power >= least)
        self._first = math.floor(low / self._spacing)
        self._last = math.ceil(high / self._spacing)

    def y(self, value: float) -> float:
        share = (self._last - value / self._spacing) / (self._last - self._first)
        return round(100 * min(1.0, max(0.0, share)), 2)

    def ticks(self, text_of: Callable[[float], str]) -> list[Tick]:
        values = (self._spacing * step for step in range(self._first, self._last + 1))
        return [Tick(self.y(value), text_of(value), value == 0) for value in values]


def _some_labels(xs: Sequence[float], labels: Sequence[str]) -> list[Label]:
    step = max(1, math.ceil(len(labels) / _MOST_LABELS), (len(labels) - 1) // (_MOST_LABELS - 1))
    return [Label(round(x, 2), text) for x, text in zip(xs[::step], labels[::step], strict=True)]


def _one_line(label: str) -> str:
    return " ".join(label.splitlines())
