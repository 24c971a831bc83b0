"""Gives a product the events that its variants had before the catalogue said whose they are.

The histories and the counts move to the product. The variants' neighbours and baskets do not, and fade.
"""

import numpy as np

from bpr_stream.model.history import FLAG_BITS, FORGOTTEN, History
from bpr_stream.model.table import Table
from bpr_stream.model.trend import as_of
from bpr_stream.records import Rows

_READ_USERS = 2**16  # at a time


def move_histories(history: History, variants: Rows, products: Rows, item_count: int) -> Rows:
    """Put each product in its variant's place. Returns the users whose history has changed."""
    replacements = np.arange(item_count, dtype=np.int32)
    replacements[variants] = products
    changed = [np.zeros(0, np.int32)]
    for start in range(0, history.users.size, _READ_USERS):
        users = np.arange(start, min(start + _READ_USERS, history.users.size), dtype=np.int32)
        lengths, entries = history.read(users)
        items = entries >> FLAG_BITS
        steps = np.where(entries == FORGOTTEN, 0, replacements[items] - items)
        owners = np.repeat(np.arange(len(users)), lengths)
        is_changed = np.bincount(owners[steps != 0], minlength=len(users)) > 0
        users = users[is_changed]
        history.write(users, lengths[is_changed], (entries + (steps << FLAG_BITS))[is_changed[owners]])
        history.users.put(users, history.users.data[users])  # which marks them for the next checkpoint
        changed.append(users)
    return np.concatenate(changed)


def move_counts(items: Table, vectors: Table, variants: Rows, products: Rows, clock: int) -> None:
    """Add each variant's counts to its product's. A product with no events starts from its busiest variant."""
    order = np.argsort(-items.data["count"][variants], kind="stable")
    for variant, product in zip(variants[order].tolist(), products[order].tolist(), strict=True):
        own, whole = as_of(items.data[[variant, product]], clock)
        if own["count"] and not whole["count"]:
            items.put(product, own)
            vectors.put(product, vectors.data[variant])
        elif own["count"]:
            for name in "trends", "count", "firsts", "repeats":
                whole[name] += own[name]
            whole["age"] = max(whole["age"], own["age"])
            items.put(product, whole)
