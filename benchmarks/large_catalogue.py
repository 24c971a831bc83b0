"""A million items of ten fields, from a file through Kafka to the trainer and the reader: the time and the memory."""

import argparse
import csv
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import print_table
from benchmarks.stack import deployed, real_broker, resident_bytes, started
from bpr_stream.model.model import Model
from bpr_stream.settings import Settings
from tests.support.processes import Deployment, Process

RULES = {"lists.where.in_stock": True, "lists.where.price.max": 90, "lists.max_per.family": 2}
_EVENTS_AT_ONCE = 50_000
_CHECKPOINT_SECONDS = 15


def write_items(path: Path, count: int) -> float:
    """Returns the mean bytes of an item's text."""
    random = np.random.default_rng(0)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(
            ["item", "title", "category", "brand", "family", "colour", "price", "in_stock", "countries", "created_at"]
        )
        for k, (a, b, c) in enumerate(random.integers(10_000, size=(count, 3)).tolist()):
            stock, countries = "true" if c % 10 else "false", "DE|FR|US"[: 2 + 3 * (c % 3)]
            labels = f"aisle{a % 20}|shelf{a % 500}", f"brand{b % 2000}", f"family{k // 5}", f"colour{c % 12}"
            writer.writerow(
                [f"sku-{k}", f"Item {a} of series {b}", *labels, a / 100, stock, countries, 1_700_000_000 + k]
            )
    return path.stat().st_size / count


def model_row_bytes() -> int:
    model = Model(Settings())
    return model.items.row_bytes + model.neighbours.row_bytes + model.item_factors.row_bytes


def cpu_seconds(services: list[Process]) -> np.ndarray:
    """Of the commands that have ended, and then of each service."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return np.array([ended.ru_utime + ended.ru_stime, *(each.metric("process_cpu_seconds_total") for each in services)])


def measure_load(deployment: Deployment, services: list[Process], path: Path, count: int) -> None:
    trainer, reader = services
    before = cpu_seconds(services)
    start = time.monotonic()
    deployment.run("catalogue load", path)
    moments = [time.monotonic()]
    trainer.wait_for(lambda: trainer.metric("bpr_catalogue_items") == count, pause=0.5)
    moments.append(time.monotonic())
    reader.wait_for(lambda: deployment.read_list("u1"))
    moments.append(time.monotonic())
    used = cpu_seconds(services) - before
    print_table(
        ["Seconds until", "Sent", "In the trainer", "In the lists"], [["", *(f"{x - start:.0f}" for x in moments)]]
    )
    print_table(
        ["CPU seconds", "catalogue load", "Trainer", "Reader", "All"],
        [["", *(f"{x:.1f}" for x in (*used, used.sum()))]],
    )


def send_an_event_for_each_item(deployment: Deployment, reader: Process, count: int) -> None:
    """An item's rows take memory only from its first event."""
    for first in range(0, count, _EVENTS_AT_ONCE):
        numbers = range(first, min(first + _EVENTS_AT_ONCE, count))
        deployment.produce({"user": "u1", "item": f"sku-{k}"} for k in numbers)
        reader.wait_for(lambda done=first: reader.metric("bpr_reader_events") > done, pause=0.1)
    reader.wait_for(lambda: reader.metric("bpr_reader_events") > count, pause=0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=1_000_000, help="How many items.")
    parser.add_argument("--no-memory", action="store_true", help="Stop once the items are in the lists.")
    options = parser.parse_args()
    count = options.count
    with real_broker() as broker, deployed(broker) as (deployment, _), tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "items.csv")
        text_bytes = write_items(path, count)
        deployment.produce([{"user": "u1", "item": "sku-0"}])
        services = [started(deployment, command, RULES)[0] for command in ("train", "publish")]
        empty = np.array([resident_bytes(each) for each in services])

        def bytes_an_item() -> np.ndarray:
            time.sleep(_CHECKPOINT_SECONDS)
            return (np.array([resident_bytes(each) for each in services]) - empty) / count

        measure_load(deployment, services, path, count)
        if options.no_memory:
            return
        unseen = bytes_an_item()
        send_an_event_for_each_item(deployment, services[1], count)
        seen = bytes_an_item()
    print(f"An item has {text_bytes:.0f} bytes of text, and {model_row_bytes()} of rows in the model.\n")
    rows = [
        [name, f"{before:,.0f}", f"{size:,.0f}", f"{size - text_bytes - model_row_bytes():,.0f}"]
        for name, before, size in zip(("Trainer", "Reader"), unseen, seen, strict=True)
    ]
    print_table(["Resident bytes an item", "With no events", "With one each", "Beyond text and rows"], rows)


if __name__ == "__main__":
    main()
