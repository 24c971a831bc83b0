"""Plays the made-up shop of docs/tutorial.md.

python shop.py export    writes clicks.csv and products.csv
python shop.py visit     plays the shop's site and its visitors, on your Kafka and Redis
"""

import csv
import json
import os
import random
import sys
import time
from datetime import UTC, datetime, timedelta

import redis
from confluent_kafka import Producer

CATEGORIES = {
    "camping": ["tent", "stove", "lantern", "hammock"],
    "coffee": ["grinder", "kettle", "dripper", "mug"],
    "running": ["shoes", "socks", "watch", "vest"],
    "baking": ["whisk", "tin", "apron", "scale"],
    "garden": ["spade", "hose", "gloves", "shears"],
    "cycling": ["helmet", "pump", "saddle", "bell"],
}
BRANDS = ["Alder", "Brook", "Cairn", "Dune", "Ember"]
PRODUCTS = {
    f"{kind}-{number}": {
        "title": f"{BRANDS[number % 5]} {kind} {number}",
        "category": category,
        "brand": BRANDS[number % 5],
        "price": 10 + 5 * place + 2 * number,
        "in_stock": number != 2,
    }
    for category, kinds in CATEGORIES.items()
    for number in range(1, 11)
    for place, kind in enumerate(kinds)
}
SHELVES = {name: [sku for sku in PRODUCTS if PRODUCTS[sku]["category"] == name] for name in CATEGORIES}
FAVOURITES = {f"c{number}": list(CATEGORIES)[number % len(CATEGORIES)] for number in range(1200)}


def browse(chance, customer):
    """Choose a product, mostly from the customer's favourite category, and its first products most often."""
    category = FAVOURITES[customer] if chance.random() < 0.85 else chance.choice(list(CATEGORIES))
    shelf = SHELVES[category]
    return chance.choices(shelf, [1 / (3 + place) for place in range(len(shelf))])[0]


def export():
    with open("products.csv", "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["sku", *PRODUCTS["tent-1"]])
        writer.writerows([sku, *fields.values()] for sku, fields in PRODUCTS.items())

    chance = random.Random(0)
    start = datetime(2025, 3, 1, tzinfo=UTC)
    customers = chance.choices(list(FAVOURITES), k=12_000)
    with open("clicks.csv", "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["created_at", "customer_id", "sku", "action"])
        for number, customer in enumerate(customers):
            moment = start + timedelta(minutes=3 * number)
            action = "purchase" if chance.random() < 0.1 else "click"
            writer.writerow([moment.isoformat(), customer, browse(chance, customer), action])
    print(f"Wrote {len(PRODUCTS)} products to products.csv, and {len(customers):,} events to clicks.csv.")


class Site:
    """All that a site has to do: send events to Kafka, and read lists from Redis."""

    def __init__(self):
        brokers = os.environ.get("BPR_KAFKA__BROKERS", "localhost:9092")
        self.producer = Producer({"bootstrap.servers": brokers, "partitioner": "murmur2_random"})
        self.topic = os.environ.get("BPR_KAFKA__TOPIC", "events")
        self.redis = redis.Redis.from_url(os.environ.get("BPR_REDIS__URL", "redis://localhost:6379"))

    def send(self, user, event, **fields):
        self.producer.produce(self.topic, key=user, value=json.dumps({"user": user, "event": event, **fields}))

    def read(self, user):
        values = self.redis.mget(f"bpr:user:{user}", "bpr:trending")
        return next((json.loads(value) for value in values if value), {"items": []})


def visit():
    """Each customer opens a product, and then sees the row on the home page. They click what suits their taste."""
    chance = random.Random(1)
    site = Site()
    for customer in FAVOURITES:
        site.send(customer, "click", item=browse(chance, customer))
    if site.producer.flush(60):
        sys.exit("Kafka did not take the events. Check BPR_KAFKA__BROKERS.")

    # People take seconds to reach the next page. This script takes none, so it waits for the lists instead.
    deadline = time.monotonic() + 120
    for customer in FAVOURITES:
        while "arm" not in site.read(customer):
            if time.monotonic() > deadline:
                sys.exit("The lists name no arm. Check that `bpr-stream run` is up, and that an experiment is running.")
            time.sleep(0.05)

    rows = {customer: site.read(customer)["items"] for customer in FAVOURITES}
    for customer, items in rows.items():
        site.send(customer, "seen", items=items, row="home")
        for sku in items:
            suits = PRODUCTS[sku]["category"] == FAVOURITES[customer]
            if chance.random() < (0.4 if suits else 0.05):
                site.send(customer, "click", item=sku, row="home")
                if chance.random() < 0.5:
                    site.send(customer, "purchase", item=sku, total=PRODUCTS[sku]["price"])
    if site.producer.flush(60):
        sys.exit("Kafka did not take the events. Check BPR_KAFKA__BROKERS.")
    print(f"{len(rows):,} customers have visited the shop.")


if __name__ == "__main__":
    if sys.argv[1:] == ["export"]:
        export()
    elif sys.argv[1:] == ["visit"]:
        visit()
    else:
        sys.exit(__doc__)
