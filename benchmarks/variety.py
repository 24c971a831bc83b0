"""Whether lists look right: how many lists have the same item, and whether a rare item's similar items are alike."""

import re
from collections import Counter

import numpy as np

from benchmarks.common import as_rows, print_table, real_catalogue, real_log
from benchmarks.recall import as_log, model_hits, percent, trials_of
from bpr_stream import Recommender
from bpr_stream.settings import Settings
from tests.support.protocol import CASES

NOVELTIES = (0, 0.25, 0.5)
EVENT_COUNTS = {"No events": (0, 0), "1 to 5": (1, 5), "6 to 20": (6, 20)}
SAMPLED_ITEMS, RARE_WORD_SHARE = 500, 0.02


def sameness(novelty: float) -> list[str]:
    """The share of Online Retail's customers whose last top ten has the most listed item, and recall@10."""
    case, settings = CASES["Retail"], {"lists": {"novelty": novelty}}
    log, model = real_log(case.log), Recommender(settings)
    model.learn(log.users, log.items)
    lists = model.recommend_many(sorted(set(log.users)), 10)
    most = max(Counter(item for found in lists for item, _ in found).values())
    replayed = as_log(log)
    hits = model_hits(replayed, trials_of(replayed, 20_000, case.start), Settings.parse(settings))
    return [str(novelty), percent(most / len(lists)), f"{100 * hits.mean():.2f}"]


def staples() -> list[list[str]]:
    """The item that is most often in the first five of the lists of the grocer's 1,000 bestsellers."""
    log, model = real_log("complete-journey"), Recommender()
    model.update_items(real_catalogue("complete-journey"))
    model.learn(log.users, log.items, baskets=as_rows(list(zip(log.users, log.times, strict=True))).tolist())
    bestsellers = [item for item, _ in Counter(log.items).most_common(1000)]
    rows = []
    for title, listed in ("Bought together", lambda item, n: model.together([item], n)), ("Similar", model.similar):
        ((item, count),) = Counter(other for item in bestsellers for other, _ in listed(item, 5)).most_common(1)
        rows.append([title, item, percent(count / len(bestsellers))])
    return rows


def marks_of(catalogue: list[dict]) -> dict[str, set[str]]:
    """Each item's last category or, with no categories, the words of its title that few other titles have."""
    if "category" in catalogue[0]:
        return {row["item"]: set(row["category"][-1:]) for row in catalogue}
    words = {row["item"]: set(re.findall(r"\w+", row["title"].lower())) for row in catalogue}
    counts = Counter(word for own in words.values() for word in own)
    return {item: {word for word in own if counts[word] < RARE_WORD_SHARE * len(words)} for item, own in words.items()}


def likeness(name: str, with_catalogue: bool) -> list[str]:
    """The share of similar items that have a mark of their item. Half the log is learned, so some have no events."""
    log, catalogue, model = real_log(name), real_catalogue(name), Recommender()
    half, marks, cells = len(log.users) // 2, marks_of(catalogue), []
    model.update_items(catalogue if with_catalogue else [])
    model.learn(log.users[:half], log.items[:half])
    counts = Counter(log.items[:half])
    for least, most in EVENT_COUNTS.values():
        items = np.random.default_rng(0).permutation([item for item in marks if least <= counts[item] <= most])
        pairs = [(item, other) for item in items[:SAMPLED_ITEMS].tolist() for other, _ in model.similar(item, 10)]
        cells.append(percent(np.mean([bool(marks[a] & marks.get(b, set())) for a, b in pairs])) if pairs else "no list")
    return cells


def main() -> None:
    rows = [
        [f"{name}, {how}", *likeness(name, with_catalogue)]
        for name in ("online-retail", "amazon-beauty")
        for how, with_catalogue in (("ids only", False), ("with the catalogue", True))
    ]
    print_table(["Similar items that are alike, %", *EVENT_COUNTS], rows)
    print_table(["Novelty", "Customers with the most listed item, %", "Recall@10, %"], list(map(sameness, NOVELTIES)))
    print_table(["The grocer", "Most listed item", "In the first five, %"], staples())


if __name__ == "__main__":
    main()
