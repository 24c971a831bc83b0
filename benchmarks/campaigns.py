"""What ten live campaigns cost a list, and how soon a campaign reaches 200,000 users' keys.

python -m benchmarks.campaigns [cost|reach]
"""

import json
import re
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import tomlkit

from benchmarks.common import Comparison, cpu_seconds, print_comparisons, print_table, real_catalogue, real_log
from benchmarks.stack import deployed, real_broker, started
from benchmarks.stock import USERS, events_until, wait_until_calm
from benchmarks.traffic import PARTITIONS, first_events
from bpr_stream import Recommender
from tests.support.processes import Deployment, wait_for

EVENTS = 400_000
ROUNDS = 21
ROUND_EVENTS = 3000
BATCH = 256
SIZE = 20
SAMPLE = 500


def ten_campaigns(items: list[dict], clicked: list[str]) -> dict[str, dict]:
    """Four boosts, two burials, two exclusions, the pin of one item, and the pin of a category's best."""
    categories = {item["item"]: item["category"][-1] for item in items if "category" in item}
    common = [name for name, _ in Counter(filter(None, map(categories.get, clicked))).most_common(45)][::5]
    actions = [*({"boost": factor} for factor in (1.5, 2, 3, 5, 0.5, 0.1)), *[{"exclude": True}] * 2, {"pin": 5}]
    campaigns = [{"where": {"category": name}} | action for name, action in zip(common, actions, strict=True)]
    campaigns.append({"where": {"item": items[-1]["item"]}, "pin": 1})
    return {f"c{number}": each for number, each in enumerate(campaigns)}


def one_at_a_time(model: Recommender, users: list[str], name: str) -> None:
    for user in users:
        model.recommend(user, SIZE, list=name)


def cost(log_name: str) -> list[Comparison]:
    """A round learns some events, untimed, and then ranks 256 users: in one batch, and one at a time."""
    log = real_log(log_name, EVENTS)
    items = real_catalogue(log_name)
    campaigns = {name: each | {"lists": ["ten"]} for name, each in ten_campaigns(items, log.items).items()}
    model = Recommender({"lists": {"named": {"none": {}, "ten": {}}}, "campaigns": campaigns})
    model.update_items(items)
    learned = len(log.users) - ROUNDS * ROUND_EVENTS
    model.learn(log.users[:learned], log.items[:learned])
    users = sorted(set(log.users[:learned]))
    random = np.random.default_rng(0)
    ways = {
        "in a batch": lambda some, name: model.recommend_many(some, SIZE, list=name),
        "one at a time": partial(one_at_a_time, model),
    }
    seconds = {(way, name): [] for way in ways for name in ("ten", "none")}
    for start in range(learned, len(log.users), ROUND_EVENTS):
        model.learn(log.users[start : start + ROUND_EVENTS], log.items[start : start + ROUND_EVENTS])
        for (way, name), taken in seconds.items():
            taken.append(cpu_seconds(partial(ways[way], random.choice(users, BATCH).tolist(), name)))
    micros = {key: 1e6 * float(np.median(taken)) / BATCH for key, taken in seconds.items()}
    return [
        Comparison(f"µs a list {way}, {log_name}", "No campaign", micros[way, "ten"], micros[way, "none"], 1.3, True)
        for way in ways
    ]


def firsts(deployment: Deployment, keys: list[bytes]) -> set[str]:
    return {json.loads(value)["items"][0] for value in deployment.redis.mget(keys) if value}


def first_served(address: str) -> str:
    with urllib.request.urlopen(f"{address}/v1/recommend", b"{}") as answer:
        return json.load(answer)["items"][0]


def reach() -> None:
    """`config apply` pins an item that nobody has had. Times count from the command's end."""
    with (
        real_broker() as broker,
        deployed(broker, PARTITIONS) as (deployment, _),
        tempfile.TemporaryDirectory() as folder,
    ):
        catalogue = Path(folder, "items.csv")
        catalogue.write_text("item,title\nlaunch,A new product\n")
        with first_events(events_until(USERS)) as path:
            deployment.run("backfill", path, "--catalogue", catalogue)
        started(deployment, "train")
        reader, _ = started(deployment, "publish")
        server, _ = started(deployment, "serve", {"serve.port": 0})
        address = re.search(r"queries at (\S+)\.", server.stderr)[1]
        reader.wait_for(lambda: reader.metric("bpr_lists_published_total") >= USERS, pause=1)
        wait_until_calm(reader)
        keys = deployment.redis.keys("bpr:user:*")

        file = Path(folder, "launch.toml")
        file.write_text(tomlkit.dumps({"campaigns": {"launch": {"where": {"item": "launch"}, "pin": 1}}}))
        deployment.run("config apply", file)
        start = time.time()
        wait_for(lambda: firsts(deployment, [b"bpr:trending"]) == {"launch"})
        in_trending = time.time() - start
        wait_for(lambda: first_served(address) == "launch")
        in_serve = time.time() - start
        wait_for(lambda: firsts(deployment, keys[:SAMPLE]) == {"launch"}, pause=0.5)
        wait_until_calm(reader)
        lists = [
            json.loads(value)
            for at in range(0, len(keys), 5000)
            for value in deployment.redis.mget(keys[at : at + 5000])
        ]
    assert {each["items"][0] for each in lists} == {"launch"}
    in_keys = max(each["updated_at"] for each in lists) - start
    rows = [("The trending key", in_trending), ("`serve`", in_serve), (f"All {len(keys):,} users' keys", in_keys)]
    print_table(["A campaign reaches", "Seconds"], [[name, f"{seconds:.1f}"] for name, seconds in rows])


if __name__ == "__main__":
    if "reach" not in sys.argv:
        print_comparisons([*cost("complete-journey"), *cost("globo")])
    if "cost" not in sys.argv:
        reach()
