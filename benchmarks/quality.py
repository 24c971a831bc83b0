"""The quality table: the default model beside every tuned baseline, on the real logs, and with their catalogues.

Name some columns to get only those. With none named, it ends with all of Globo, by tenths.
"""

import sys
from collections.abc import Iterator
from statistics import geometric_mean

import numpy as np

from benchmarks.common import log_path, print_table, real_log
from benchmarks.recall import as_log, model_hits, percent, quietly
from bpr_stream.evaluate.comparison import OURS, Comparison, Summary, compare
from bpr_stream.files.catalogue_file import CatalogueFile
from bpr_stream.records import ItemUpdate
from bpr_stream.settings import Settings
from tests.support.protocol import CASES, Case


class Shuffled:
    """A catalogue in which each item has the fields of a random other."""

    def __init__(self, catalogue: CatalogueFile) -> None:
        self.types, self._items = catalogue.types, [item for batch in catalogue.batches() for item in batch]

    def batches(self) -> Iterator[list[ItemUpdate]]:
        others = np.random.default_rng(0).permutation(len(self._items))
        yield [item._replace(fields=self._items[k].fields) for item, k in zip(self._items, others, strict=True)]


def compare_on(case: Case) -> Comparison:
    return compare(as_log(real_log(case.log, case.rows)), Settings.parse(case.settings), {}, quietly, case.start)


def with_catalogues(case: Case, found: Comparison) -> list[str]:
    """Recall on the same trials, with the log's catalogue and with a shuffled one."""
    settings = Settings.parse(case.settings)
    real = CatalogueFile(log_path(f"{case.log}.items"), settings)
    return [percent(model_hits(found.log, found.trials, settings, items).mean()) for items in (real, Shuffled(real))]


def print_quality(summaries: dict[str, Summary]) -> None:
    def cells(method: str, figure: str) -> list[str]:
        found = (summary.methods.get(method) for summary in summaries.values())
        return [percent(getattr(each, figure)) if each else "" for each in found]

    methods = list(dict.fromkeys(name for summary in summaries.values() for name in summary.methods))
    ratios = [each.methods[OURS].recall / each.methods[each.verdict.baseline].recall for each in summaries.values()]
    print_table(
        ["Recall@10, %", *summaries],
        [
            *([name, *cells(name, "recall")] for name in methods),
            ["Lead, 95% interval", *(" to ".join(map(percent, each.verdict.interval)) for each in summaries.values())],
            ["Ratio to the best baseline", *(f"{ratio:.2f}" for ratio in ratios)],
        ],
    )
    print(f"Geometric mean of the ratios: {geometric_mean(ratios):.3f}\n")
    print_table(["Slots to the top 1%, %", *summaries], [[name, *cells(name, "head_share")] for name in methods])


def main() -> None:
    summaries, catalogues = {}, []
    for name in sys.argv[1:] or CASES:
        found = compare_on(CASES[name])
        summaries[name] = found.summary
        catalogues.append([name, percent(found.summary.methods[OURS].recall), *with_catalogues(CASES[name], found)])
    print_quality(summaries)
    print_table(["Recall@10, %", "Ids only", "With the catalogue", "With it shuffled"], catalogues)
    if sys.argv[1:]:
        return
    whole = compare_on(Case("globo", start=0)).summary
    rows = [[name, *map(percent, [*method.by_period, method.recall])] for name, method in whole.methods.items()]
    print_table(["All of Globo, by tenth", *map(str, range(1, 11)), "All"], rows)


if __name__ == "__main__":
    main()
