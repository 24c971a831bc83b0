"""How long a hidden item stays in the lists of Globo's 322,897 users, nearly all of them idle."""

import json
import time
from collections import Counter

from benchmarks.common import log_path, print_table
from benchmarks.stack import deployed, real_broker, started
from tests.support.processes import Deployment


def listed(deployment: Deployment, keys: list[bytes]) -> tuple[Counter[str], int]:
    """How many lists hold each item, and the length of the shortest."""
    parts = (deployment.redis.mget(keys[start : start + 5000]) for start in range(0, len(keys), 5000))
    lists = [json.loads(value)["items"] for part in parts for value in part]
    return Counter(item for each in lists for item in each), min(map(len, lists))


def main() -> None:
    with real_broker() as broker, deployed(broker) as (deployment, _):
        deployment.run("backfill", log_path("globo"))
        started(deployment, "train")
        reader, _ = started(deployment, "publish")
        users = deployment.status()["users"]
        reader.wait_for(lambda: reader.metric("bpr_lists_published_total") > users)
        keys, rows = [*deployment.redis.keys("bpr:user:*"), b"bpr:trending"], []
        for name, place in ("A rarely listed item", 1000), ("The most listed item", 0):
            item, holders = listed(deployment, keys)[0].most_common()[place]
            start = time.monotonic()
            deployment.run("hide", item, "--wait")
            seconds = time.monotonic() - start
            counts, shortest = listed(deployment, keys + deployment.redis.keys("bpr:similar:*"))
            rows.append([name, f"{holders:,}", f"{seconds:.1f}", str(counts[item]), str(shortest)])
    print_table(["", "Lists that held it", "`hide --wait`, seconds", "Lists that still do", "Shortest list"], rows)


if __name__ == "__main__":
    main()
