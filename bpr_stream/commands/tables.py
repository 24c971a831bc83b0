"""Formats tables and ages for the terminal."""

from collections.abc import Sequence

import click

from bpr_stream.text.safe import printable

_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def ago(seconds: float) -> str:
    unit, length = next(((unit, length) for unit, length in _UNITS if seconds >= 2 * length), ("s", 1))
    return f"{max(0.0, seconds) / length:,.0f} {unit} ago"
