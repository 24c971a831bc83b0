"""Names the ids that take too great a share of the events. There is a finding only if there is such an id."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator

from bpr_stream.commands.doctor.findings import Finding
from bpr_stream.config.placeholders import Placeholders
from bpr_stream.events.surges import LIMITS, PLACEHOLDER_ADVICE, Surge, Traffic

_REMEMBERED_MS = 24 * 3600_000
_LEAST_EVENTS = 10


def check_surges(surges: Iterable[Surge], traffic: Traffic | None, placeholders: Placeholders) -> Iterator[Finding]:
    """`surges` are the latest that each shard's trainer has noticed, and `traffic` is the topics' latest."""
    recent = [surge for surge in surges if surge.to_ms > 1000 * time.time() - _REMEMBERED_MS]
    texts = [f"{surge} {surge.advice}" for surge in _over_shards(recent)]
    if traffic:
        texts += _placeholders("item", traffic.items, placeholders)
        texts += _placeholders("user", traffic.users, placeholders)
    if texts:
        yield Finding("surge", "warning", " ".join(texts))


def _over_shards(surges: Iterable[Surge]) -> Iterable[Surge]:
    joined: dict[tuple[str, str], Surge] = {}
    for surge in sorted(surges, key=lambda each: each.from_ms):
        first = joined.setdefault((surge.kind, surge.id), surge)
        first.share = max(first.share, surge.share)
        first.to_ms = max(first.to_ms, surge.to_ms)
    return joined.values()


def _placeholders(role: str, ids: Iterable[str], placeholders: Placeholders) -> Iterator[str]:
    """These need no trainer, and are wrong even where they are usual."""
    counts = Counter(ids)
    for id_, count in counts.items():
        if id_ in placeholders and count >= max(_LEAST_EVENTS, LIMITS[f"placeholder_{role}"] * counts.total()):
            yield (
                f"{count:,} of the latest {counts.total():,} events have the placeholder {role} {id_!r}. "
                f"{PLACEHOLDER_ADVICE}"
            )
