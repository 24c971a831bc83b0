"""Goes from a DataFrame of orders to a list for each customer, with no servers: python from_dataframe.py

The shop is made up. It needs pandas; a Polars or Arrow table would do as well.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from bpr_stream import Recommender

AISLES = ["camping", "coffee", "garden", "running"]


def made_up_shop(customers=300, orders=2000):
    """Each customer buys from one aisle, two products at a time."""
    random = np.random.default_rng(0)
    products = pd.DataFrame(
        {"item": f"{aisle}-{number}", "category": aisle, "in_stock": number % 10 != 3}
        for aisle in AISLES
        for number in range(40)
    )
    buyers, minutes = random.integers(customers, size=orders), random.integers(90 * 24 * 60, size=orders)
    lines = pd.DataFrame(
        {
            "customer_id": buyer,
            "sku": f"{AISLES[buyer % len(AISLES)]}-{number}",
            "created_at": pd.Timestamp("2025-01-01") + pd.Timedelta(minutes=minute),
        }
        for buyer, minute in zip(buyers, minutes, strict=True)
        for number in random.choice(40, 2, replace=False)
    )
    return products, lines


products, lines = made_up_shop()

model = Recommender({"lists": {"where": {"in_stock": True}}})
model.update_items(products)
model.learn(lines)  # it finds the columns by their names, and sorts the rows by time

with tempfile.TemporaryDirectory() as folder:
    model.save(Path(folder, "shop.bpr"))
    model = Recommender.load(Path(folder, "shop.bpr"))  # with its rules, and ready to learn more

customers = sorted(lines["customer_id"].unique())
lists = pd.DataFrame(
    {"user": customer, "rank": rank, "item": item, "score": round(score, 2)}
    for customer, scored in zip(customers, model.recommend_many(customers, n=3), strict=True)
    for rank, (item, score) in enumerate(scored, 1)
)
print(lists.head(12).to_string(index=False))
