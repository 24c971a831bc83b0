"""A million items of ten fields, from a file through Kafka to the trainer and the reader: the time and the memory."""

import csv
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import print_table
from benchmarks.stack import deployed, real_broker, resident_bytes, started
from bpr_stream.model.model import Model
from bpr_stream.settings import Settings
from tests.support.processes import run

ITEMS = 1_000_000
RULES = {"lists.where.in_stock": True, "lists.where.price.max": 90, "lists.max_per.family": 2}


def write_items(path: Path) -> float:
    """Returns the mean bytes of an item's text."""
    random = np.random.default_rng(0)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(
            ["item", "title", "category", "brand", "family", "colour", "price", "in_stock", "countries", "created_at"]
        )
        for k, (a, b, c) in enumerate(random.integers(10_000, size=(ITEMS, 3)).tolist()):
            stock, countries = "true" if c % 10 else "false", "DE|FR|US"[: 2 + 3 * (c % 3)]
            labels = f"aisle{a % 20}|shelf{a % 500}", f"brand{b % 2000}", f"family{k // 5}", f"colour{c % 12}"
            writer.writerow(
                [f"sku-{k}", f"Item {a} of series {b}", *labels, a / 100, stock, countries, 1_700_000_000 + k]
            )
    return path.stat().st_size / ITEMS


def model_row_bytes() -> int:
    model = Model(Settings())
    return model.items.row_bytes + model.neighbours.row_bytes + model.item_factors.row_bytes


def main() -> None:
    with real_broker() as broker, deployed(broker) as (deployment, _), tempfile.TemporaryDirectory() as folder:
        text_bytes = write_items(path := Path(folder, "items.csv"))
        deployment.produce([{"user": "u1", "item": "sku-0"}])
        services = [started(deployment, command, RULES)[0] for command in ("train", "publish")]
        empty, start = [resident_bytes(each) for each in services], time.monotonic()
        run("catalogue", "load", path, "--kafka", broker.brokers, "--topic", deployment.topic).check_returncode()
        sent = time.monotonic() - start
        services[0].wait_for(lambda: services[0].metric("bpr_catalogue_items") == ITEMS, pause=0.5)
        loaded = time.monotonic() - start
        services[1].wait_for(lambda: deployment.read_list("u1"))
        listed = time.monotonic() - start

        def bytes_an_item() -> list[float]:
            time.sleep(15)  # for the checkpoint
            return [(resident_bytes(each) - before) / ITEMS for each, before in zip(services, empty, strict=True)]

        unseen = bytes_an_item()
        for first in range(0, ITEMS, 50_000):  # an item's rows take memory only from its first event
            deployment.produce({"user": "u1", "item": f"sku-{k}"} for k in range(first, first + 50_000))
            services[1].wait_for(lambda done=first: services[1].metric("bpr_reader_events") > done, pause=0.1)
        services[1].wait_for(lambda: services[1].metric("bpr_reader_events") > ITEMS, pause=0.5)
        seen = bytes_an_item()
    print_table(
        ["Seconds until", "Sent", "In the trainer", "In the lists"],
        [["", *(f"{x:.0f}" for x in (sent, loaded, listed))]],
    )
    print(f"An item has {text_bytes:.0f} bytes of text, and {model_row_bytes()} of rows in the model.\n")
    rows = [
        [name, f"{before:,.0f}", f"{size:,.0f}", f"{size - text_bytes - model_row_bytes():,.0f}"]
        for name, before, size in zip(("Trainer", "Reader"), unseen, seen, strict=True)
    ]
    print_table(["Resident bytes an item", "With no events", "With one each", "Beyond text and rows"], rows)


if __name__ == "__main__":
    main()
