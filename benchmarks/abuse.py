"""Measures how a crawler and click stuffing affect real users' lists, and what the influence limit costs them."""

import math
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from unittest.mock import patch

from benchmarks.common import print_table, real_log
from bpr_stream.model import influence
from tests.support.abuse import ABUSERS, CHECK_EVENTS, best_place_for_new_ids, rows_with_stuffed_trending, with_abusers
from tests.support.protocol import recall_at_10

SAMPLES = 25_000
SHOPS = "online-retail", "amazon-beauty", "yoochoose-100k", "diginetica", "movietweetings"


def measure() -> dict[str, str]:
    """The same real events are scored with abuse and without; on ML-100K, all after the first fifth."""
    movies, dense = real_log("movietweetings"), real_log("ml-100k")
    calm, fifth = recall_at_10(movies, samples=SAMPLES), len(movies.users) // 5
    figures = {"MovieTweetings, recall@10": f"{100 * calm:.2f}"}
    for name, start in {"the first event": 0, "a fifth of the way in": fifth}.items():
        log, stuffed = with_abusers(movies, start)
        real_rows = [row for row, user in enumerate(log.users) if user not in ABUSERS]
        recall = recall_at_10(log, start=real_rows[fifth], samples=SAMPLES, unscored_users=ABUSERS)
        rows = rows_with_stuffed_trending(log, stuffed)
        figures[f"Abuse from {name}: recall kept"] = f"{recall / calm:.1%}"
        figures[f"Abuse from {name}: events with a stuffed item trending"] = (
            f"{len(rows) * CHECK_EVENTS:,}, all in the first {rows[-1] - start:,}" if rows else "0"
        )
    for name in SHOPS:
        place = best_place_for_new_ids(real_log(name, 200_000))
        figures[f"Fifty new ids on {name}: their item's best place in trending"] = str(place or "beyond 50")
    return figures | {"ML-100K, recall@10": f"{100 * recall_at_10(dense, samples=len(dense.users)):.2f}"}


def measure_unbounded() -> dict[str, str]:
    with patch.multiple(influence, _HALF_AT_REPEATS=math.inf, _LEAST_BUDGET=math.inf, _STREAK_ALLOWANCE=math.inf):
        return measure()


def main() -> None:
    bounded = measure()
    # The rule has no setting. Its constants are compiled in, so lifting them takes a process and a cache of their own.
    with (
        tempfile.TemporaryDirectory() as cache,
        patch.dict(os.environ, NUMBA_CACHE_DIR=cache),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        unbounded = pool.submit(measure_unbounded).result()
    print_table(["", "With the rule", "Without"], [[name, bounded[name], unbounded[name]] for name in bounded])


if __name__ == "__main__":
    main()
