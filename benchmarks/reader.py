"""Lists per CPU second of a reader that writes every user's lists, with no rules and with five named lists.

Loading the model is not counted, nor is Redis's own CPU time. With rules, a new reader also reads back the lists that
it has not yet written, and that is counted. It uses only `Reader.step`, so it runs on any checkout.
"""

import statistics
import time
from collections import Counter

import numpy as np
from prometheus_client import CollectorRegistry

from benchmarks.common import print_table, real_catalogue, real_log
from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.events.item_checker import ItemChecker
from bpr_stream.model.control import update_items
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader
from tests.support.stored import Stored

LOGS = "globo", "complete-journey"
EVENTS = 200_000
RUNS = 5
MOST_USERS = 10_000


def stored_model(url: str, name: str, has_rules: bool) -> Stored:
    """With rules, a twentieth of the items are out of stock and a fifth are on sale."""
    log = real_log(name, EVENTS)
    seen = set(log.items)
    items = [item for item in real_catalogue(name) if item["item"] in seen] if has_rules else []
    lists = {"similar_cpu_share": 0}
    if has_rules:
        ((category, _),) = Counter(item["category"][0] for item in items).most_common(1)
        named = {
            "category": {"where": {"category": category}},
            "sale": {"where": {"on_sale": True}},
            "again": {"had": "only"},
            "varied": {"max_per": {"category": 2}},
            "novel": {"novelty": 0.5},
        }
        lists["where"] = {"in_stock": True}
        lists["named"] = {title: rules | {"for": ["user"]} for title, rules in named.items()}
    stored = Stored(url, {"lists": lists})
    checker = ItemChecker(stored.settings, stored.state.model.catalogue)
    draws = np.random.default_rng(0).random((len(items), 2)).tolist()
    updates = [
        checker.check(item["item"], {"category": item["category"], "in_stock": stock < 0.95, "on_sale": sale < 0.2})
        for item, (stock, sale) in zip(items, draws, strict=True)
    ]
    stored.pass_on(update_items(stored.state.model, updates, checker.types))
    stored.learn(log.users, log.items)
    stored.commit()
    return stored


def lists_per_second(stored: Stored) -> float:
    """A reader that finds no record of an earlier one writes every list."""
    stored.client.delete(stored.keys.reader)
    metrics = ReaderMetrics(CollectorRegistry())
    reader = Reader(stored.settings, stored.client, metrics)
    wanted = min(stored.state.model.user_count, MOST_USERS) * len(stored.settings.lists.rules)

    def written() -> float:
        """Collecting the whole registry would take as long as 30 lists."""
        (family,) = metrics.published.collect()
        return family.samples[0].value

    def after(count: float) -> tuple[float, float]:
        while written() < count:
            reader.step()
        return written(), time.process_time()

    first, began = after(0.1 * wanted)
    last, ended = after(0.9 * wanted)
    return (last - first) / (ended - began)


def main() -> None:
    rows = []
    for name in LOGS:
        rates = []
        for has_rules in False, True:
            with EmbeddedRedis() as server:
                stored = stored_model(server.url, name, has_rules)
                rates.append(statistics.median(lists_per_second(stored) for _ in range(RUNS)))
        rows.append([name, *(f"{rate:,.0f}" for rate in rates)])
    print_table(["Lists per CPU second", "No rules", "Five named lists"], rows)


if __name__ == "__main__":
    main()
