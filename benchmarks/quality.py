"""The quality table: the default model beside every tuned baseline, on the real logs. Then all of Globo, by tenths."""

from statistics import geometric_mean

from benchmarks.common import print_table, real_log
from benchmarks.recall import as_log, percent, quietly
from bpr_stream.evaluate.comparison import OURS, Summary, compare
from bpr_stream.settings import Settings
from tests.support.protocol import CASES, Case


def summarise(case: Case) -> Summary:
    return compare(
        as_log(real_log(case.log, case.rows)), Settings.parse(case.settings), {}, quietly, case.start
    ).summary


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
    print_quality({name: summarise(case) for name, case in CASES.items()})
    whole = summarise(Case("globo", start=0))
    rows = [[name, *map(percent, [*method.by_period, method.recall])] for name, method in whole.methods.items()]
    print_table(["All of Globo, by tenth", *map(str, range(1, 11)), "All"], rows)


if __name__ == "__main__":
    main()
