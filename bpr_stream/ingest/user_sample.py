"""Tells whether shards see the same users, as they do when events are not keyed by user.

Each shard keeps the lowest hashes of its users' ids. Up to the lowest of the shards' highest, all have sampled the
same ids, so one that appears twice is a user whose history is split.
"""

import heapq
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence

_SIZE = 128
_LEAST_SHARE = 0.05


def extended(sample: Sequence[int], user_ids: Iterable[str]) -> list[int]:
    return heapq.nsmallest(_SIZE, {*sample, *(zlib.crc32(user_id.encode()) for user_id in user_ids)})


def split_share(samples: Iterable[Sequence[int]]) -> float:
    """The share of users who have had events on more than one shard."""
    samples = list(samples)
    limit = min((sample[-1] for sample in samples if len(sample) == _SIZE), default=2**32)
    shards = Counter(value for sample in samples for value in sample if value <= limit)
    return sum(count > 1 for count in shards.values()) / max(1, len(shards))


def split_warning(share: float) -> str | None:
    if share < _LEAST_SHARE:
        return None
    return (
        f"About {share:.0%} of users have had events on more than one shard, so their histories are split and their "
        "lists are worse. The events are not keyed by user, or partitions were added that moved users. Have "
        "producers key each message by its user, and train a new model."
    )
