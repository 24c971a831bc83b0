"""Compares stored offsets with what Kafka holds now, to find where to resume and which records were lost."""

from collections.abc import Mapping
from dataclasses import dataclass

from bpr_stream.records import TopicOffsets
from bpr_stream.text.counts import counted

_NAMED_PARTITIONS = 5
NO_TOPIC_ID = "A" * 22  # all zeros in base 64: the answer of a broker that keeps no ids, such as an older Redpanda


@dataclass(frozen=True, slots=True)
class TopicState:
    """What Kafka now holds of a topic."""

    topic_id: str
    partitions: frozenset[int]
    ranges: Mapping[int, range]  # the readable offsets of each partition whose leader answered


def is_recreated(stored: TopicOffsets, topic_id: str) -> bool:
    """Whether the topic's id has changed. That can be known only if both ids are real ones."""
    return stored.topic_id not in ("", NO_TOPIC_ID, topic_id) and topic_id != NO_TOPIC_ID


def resume(
    stored: TopicOffsets, topic_id: str, ranges: Mapping[int, range], unread: int = 0
) -> tuple[TopicOffsets, str]:
    """Where to read these partitions, and a description of the gap, which is empty if there is none.

    `unread` is how many records were last seen waiting after `stored`.
    """
    if not stored.topic_id or is_recreated(stored, topic_id):
        earliest = TopicOffsets(topic_id, {number: held.start for number, held in ranges.items()})
        return earliest, _recreated(stored, ranges, unread) if stored.topic_id else ""
    # A partition with no stored offset was added later, and so began at 0.
    wanted = {number: stored.offsets.get(number, 0) for number in ranges}
    offsets = {number: min(max(wanted[number], held.start), held.stop) for number, held in ranges.items()}
    expired = {number: offsets[number] - offset for number, offset in wanted.items() if offset < offsets[number]}
    cut = {number: offset - offsets[number] for number, offset in wanted.items() if offset > offsets[number]}
    clauses = []
    if expired:
        clauses.append(f"{_missing(expired)}, which expired or were deleted before they were learned")
    if cut:
        clauses.append(f"{_missing(cut)} from its end: it was truncated, and new records take their offsets")
    known_id = stored.topic_id if topic_id == NO_TOPIC_ID else topic_id
    return TopicOffsets(known_id, stored.offsets | offsets), ", and ".join(clauses)


def _recreated(stored: TopicOffsets, ranges: Mapping[int, range], unread: int) -> str:
    read = sum(stored.offsets.values())
    count = f"at least {_records(unread)}" if unread else "Kafka cannot tell how many"
    return (
        f"was deleted and re-created. Any that the old one had after its first {_records(read)} "
        f"are missing ({count}), and the new one holds {_records(sum(map(len, ranges.values())))}"
    )


def _missing(counts: Mapping[int, int]) -> str:
    named = [f"{count:,} in partition {number}" for number, count in sorted(counts.items())]
    shown = named[:_NAMED_PARTITIONS] + ["..."] * (len(named) > _NAMED_PARTITIONS)
    return f"is missing {_records(sum(counts.values()))} ({', '.join(shown)})"


def _records(count: int) -> str:
    return counted(count, "record")
