"""How long commands take to answer, and `run` to publish a click that waits for it, with a stored model of Globo.

python -m benchmarks.startup
"""

import tempfile
import time
import uuid
from functools import partial

from benchmarks.common import medians, print_table
from benchmarks.stack import deployed, real_broker
from benchmarks.traffic import backfill
from tests.support.processes import Deployment, run


def first_list_seconds(deployment: Deployment, env: dict | None = None) -> float:
    user = uuid.uuid4().hex
    deployment.produce([{"user": user, "item": "new"}])
    start = time.monotonic()
    process = deployment.start("run", env=env)
    process.wait_for(lambda: deployment.read_list(user))
    seconds = time.monotonic() - start
    process.stop()
    return seconds


def cold_seconds(deployment: Deployment) -> float:
    with tempfile.TemporaryDirectory() as cache:
        return first_list_seconds(deployment, {"NUMBA_CACHE_DIR": cache})


def answer_seconds(command, *arguments: str) -> float:
    start = time.monotonic()
    command(*arguments)
    return time.monotonic() - start


def main() -> None:
    with real_broker() as broker, deployed(broker) as (deployment, _):
        backfill(deployment)
        (cold,) = medians(partial(cold_seconds, deployment), runs=3)
        measures = {
            "`run` until a waiting click has its list, with cached kernels": partial(first_list_seconds, deployment),
            "`--help`": partial(answer_seconds, run, "--help"),
            "`status`": partial(answer_seconds, deployment.run, "status"),
            "`recommend`": partial(answer_seconds, deployment.run, "recommend", "0"),
        }
        rows = [[name, f"{each:.2f}"] for name, each in zip(measures, medians(*measures.values()), strict=True)]
    rows.insert(1, ["The same with none cached", f"{cold:.1f}"])
    print_table(["Start-up", "Seconds"], rows)


if __name__ == "__main__":
    main()
