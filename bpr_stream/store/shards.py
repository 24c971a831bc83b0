"""Reads a model as the sum of its shards. Shard 0's checkpoint says how many there are."""

import heapq
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence

from bpr_stream.errors import StoredModelError
from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.connection import Client
from bpr_stream.store.keys import Keys
from bpr_stream.store.manifest import Counts, Manifest

_SAMPLE_SIZE = 128
_LEAST_SPLIT_SHARE = 0.05


def manifests_of_shards(client: Client, settings: Settings) -> dict[int, Manifest]:
    """The manifests that exist, of as many shards as the settings say."""
    heads = (Checkpoints(client, Keys(settings, number)).head() for number in range(settings.scale.shards))
    return {number: head.manifest for number, head in enumerate(heads) if head.manifest}


def refuse_half_a_model(client: Client, settings: Settings, missing: int) -> None:
    """A shard that starts empty beside backfilled or restored ones would silently lack its users' past."""
    manifests = manifests_of_shards(client, settings).values() if settings.scale.shards > 1 else ()
    for manifest in manifests:
        if manifest.is_backfilled or manifest.is_restored:
            done, command = ("restored", "restore") if manifest.is_restored else ("backfilled", "backfill")
            raise StoredModelError(
                f"The model {settings.model.name!r} was {done}, but Redis does not hold its shard {missing}: the "
                f"{command} was interrupted, or Redis lost the shard. Remove the model with `bpr-stream drop`, and run "
                f"{command} again."
            )


def summed_counts(manifests: Iterable[Manifest]) -> Counts:
    """Every shard applies every control message, so those are not added up."""
    total = Counts()
    reasons = Counter[str]()
    ignored_reasons = Counter[str]()
    for counts in (manifest.counts for manifest in manifests):
        for name in "events", "impressions", "ignored", "rejected", "users", "items":
            setattr(total, name, getattr(total, name) + getattr(counts, name))
        total.ops = max(total.ops, counts.ops)
        total.most_aliases = max(total.most_aliases, counts.most_aliases)
        reasons.update(counts.reasons)
        ignored_reasons.update(counts.ignored_reasons)
    total.reasons = dict(reasons)
    total.ignored_reasons = dict(ignored_reasons)
    return total


def extend_user_sample(sample: Sequence[int], user_ids: Iterable[str]) -> list[int]:
    return heapq.nsmallest(_SAMPLE_SIZE, {*sample, *(zlib.crc32(user_id.encode()) for user_id in user_ids)})


def split_share(samples: Iterable[Sequence[int]]) -> float:
    """The share of users who have had events on more than one shard, as happens when events are not keyed by user.

    Each shard keeps the lowest hashes of its users' ids. Up to the lowest of the shards' highest, all have sampled the
    same ids, so one that appears twice is a user whose history is split.
    """
    samples = list(samples)
    limit = min((sample[-1] for sample in samples if len(sample) == _SAMPLE_SIZE), default=2**32)
    shards = Counter(value for sample in samples for value in sample if value <= limit)
    return sum(count > 1 for count in shards.values()) / max(1, len(shards))


def split_warning(share: float) -> str | None:
    if share < _LEAST_SPLIT_SHARE:
        return None
    return (
        f"About {share:.0%} of users have had events on more than one shard, so their histories are split and their "
        "lists are worse. The events are not keyed by user, or partitions were added that moved users. Have "
        "producers key each message by its user, and train a new model."
    )
