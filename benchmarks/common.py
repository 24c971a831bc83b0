"""What the benchmarks share: the real logs, timing, tables and charts."""

import csv
import gzip
import statistics
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.support.data import NO_DATA, find_data_dir
from tests.support.protocol import Log, read_log

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def log_path(name: str) -> Path:
    return (find_data_dir() or sys.exit(NO_DATA)) / f"{name}.csv.gz"


def real_log(name: str, rows: int | None = None) -> Log:
    return read_log(log_path(name), rows)


def real_catalogue(name: str) -> list[dict]:
    with gzip.open(log_path(f"{name}.items"), "rt", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        row |= {"category": row["category"].split("|")} if "category" in row else {}
        row |= {"price": float(row["price"])} if row.get("price") else {}
    return rows


def as_rows(ids: list[str]) -> np.ndarray:
    """Dense rows in order of appearance, as the model gives them."""
    rows: dict[str, int] = {}
    return np.array([rows.setdefault(each, len(rows)) for each in ids], np.int32)


def cpu_seconds(work) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def medians(*measures, runs: int = 5) -> list[float]:
    """Each measure's median. The measures run in turn, so that a busy moment affects all alike."""
    results = [[measure() for measure in measures] for _ in range(runs)]
    return [statistics.median(column) for column in zip(*results, strict=True)]


def print_table(header: list[str], rows: list[list[str]]) -> None:
    """As Markdown, to paste into the docs."""
    for row in header, ["---"] + ["--:"] * (len(header) - 1), *rows:
        print("| " + " | ".join(row) + " |", flush=True)
    print()


class Comparison(NamedTuple):
    what: str
    peer: str
    ours: float
    theirs: float
    target: float | None  # for ours / theirs
    lower_is_better: bool = False

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs


def print_comparisons(comparisons: list[Comparison]) -> None:
    rows = [
        [each.what, each.peer]
        + [f"{value:,.{0 if value >= 100 else 1}f}" for value in (each.ours, each.theirs)]
        + [
            f"**{each.ratio:.2f}**",
            f"{'at most' if each.lower_is_better else 'at least'} {each.target}" * bool(each.target),
        ]
        for each in comparisons
    ]
    print_table(["What", "Peer", "Ours", "Theirs", "Ratio", "Target"], rows)


def new_chart(width: float = 7, height: float = 3.6):
    from matplotlib.figure import Figure

    axes = Figure((width, height), dpi=110, layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return axes
