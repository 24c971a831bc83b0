"""Measures how far a model has read its topics, so that two models can be compared."""

from typing import NamedTuple

from bpr_stream.errors import StoredModelError
from bpr_stream.records import TopicOffsets
from bpr_stream.store.stored_model import StoredModel

Offsets = dict[tuple[str, int], int]  # by topic id and partition


class Progress(NamedTuple):
    """How far all shards of a model have read."""

    events: int
    of_events: Offsets
    of_control: Offsets  # the least of any shard, as each reads all of it
    of_catalogue: Offsets  # likewise

    @property
    def records(self) -> int:
        return sum(self.of_events.values())

    def shares_a_topic(self, other: "Progress") -> bool:
        return not {topic for topic, _ in self.of_events}.isdisjoint(topic for topic, _ in other.of_events)


def progress_of(model: StoredModel) -> Progress | None:
    """None if Redis has no such model that can be read."""
    try:
        heads = [shard.head() for shard in model.planned_shards()]
    except StoredModelError:
        return None
    manifests = [head.manifest for head in heads if head.manifest]
    if not manifests:
        return None
    of_events: Offsets = {}
    of_control = []
    for manifest in manifests:
        control = {topic: place for topic, place in manifest.topics.items() if topic.endswith(".control")}
        of_events |= _offsets({topic: place for topic, place in manifest.topics.items() if topic not in control})
        of_control.append(_offsets(control))
    of_catalogue = [_offsets(manifest.catalogue.topics) for manifest in manifests]
    events = sum(manifest.counts.events for manifest in manifests)
    return Progress(events, of_events, _least(of_control), _least(of_catalogue))


def records_behind(ours: Offsets, theirs: Offsets) -> int:
    return sum(max(0, offset - ours.get(place, 0)) for place, offset in theirs.items())


def _offsets(topics: dict[str, TopicOffsets]) -> Offsets:
    return {
        (place.topic_id or topic, partition): offset
        for topic, place in topics.items()
        for partition, offset in place.offsets.items()
    }


def _least(shards: list[Offsets]) -> Offsets:
    return {place: min(each.get(place, 0) for each in shards) for place in shards[0]}
