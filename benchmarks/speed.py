"""Every speed target beside its peer, in one run. Prints the table and draws its chart."""

from benchmarks import freshness, ingest, lists, sgd, single_events, time_to_quality
from benchmarks.common import IMAGES, Comparison, new_chart, print_comparisons


def draw(comparisons: list[Comparison]) -> None:
    axes = new_chart(8, 3.8)
    rates = [each for each in reversed(comparisons) if each.target and not each.lower_is_better]
    labels = [f"{each.what.split(' (')[0]}\nbeside {each.peer.split(' (')[0]}".replace("`", "") for each in rates]
    bars = axes.barh(labels, [each.ratio for each in rates], height=0.6, color="#2a6fb0")
    axes.bar_label(bars, fmt="%.1f", label_type="center", color="white")
    axes.axvline(1, color="grey", linestyle=":", label="the peer")
    axes.set_xlabel("Times the peer's speed, on one core")
    axes.legend(frameon=False)
    axes.figure.savefig(IMAGES / "speed.png")


def main() -> None:
    parts = sgd, time_to_quality, lists, ingest, single_events, freshness
    comparisons = [each for part in parts for each in part.compare()]
    print_comparisons(sorted(comparisons, key=lambda each: not each.target))
    draw(comparisons)


if __name__ == "__main__":
    main()
