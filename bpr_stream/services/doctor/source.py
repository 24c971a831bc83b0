"""The checks of Kafka, and of the topic against the model's place in it."""

import time
from collections.abc import Iterator, Mapping, Sequence

from confluent_kafka import KafkaError, KafkaException

from bpr_stream.errors import BprError, ServerError, UnreachableError
from bpr_stream.ingest.cluster import Cluster
from bpr_stream.ingest.gaps import TopicState, resume
from bpr_stream.ingest.sample import latest_records
from bpr_stream.records import TopicPlace
from bpr_stream.services.doctor.findings import Finding, Verdict, skipped
from bpr_stream.services.doctor.messages import check_mapping
from bpr_stream.settings import Settings

_WAYS_OUT = {
    KafkaError.UNKNOWN_TOPIC_OR_PART: "does not exist. Create it, or check --topic",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "is closed to this user. Allow them to describe and read it",
}


def check_source(settings: Settings, places: Sequence[Mapping[str, TopicPlace]]) -> Iterator[Finding]:
    """`places` has, for each shard, where it stands in each topic."""
    try:
        cluster = Cluster(settings)
        if obstacle := cluster.obstacle():
            raise UnreachableError(obstacle)
    except BprError as error:
        yield Finding("broker", "failed", str(error))
        yield from skipped(["topic", "mapping"], "Kafka")
        return
    yield Finding("broker", "ok", f"Kafka at {cluster.address} answers.")
    for topic in dict.fromkeys(settings.kafka.topics):
        yield from _check_topic(settings, cluster, topic, [each.get(topic, TopicPlace("", {})) for each in places])


def _check_topic(settings: Settings, cluster: Cluster, topic: str, places: list[TopicPlace]) -> Iterator[Finding]:
    try:
        state = _survey(cluster, topic)
    except BprError as error:
        yield Finding("topic", "failed", str(error))
        yield from skipped(["mapping"], f"the topic {topic}")
        return
    yield Finding("topic", *_judge(topic, state, places))
    try:
        yield check_mapping(settings, topic, latest_records(settings, topic, state.ranges))
    except BprError as error:
        yield Finding("mapping", "failed", str(error))


def _survey(cluster: Cluster, topic: str) -> TopicState:
    survey = cluster.survey(topic)
    try:
        while (state := next(survey)) is None:
            time.sleep(0.01)
    except KafkaException as error:
        cause = error.args[0]
        way_out = _WAYS_OUT.get(cause.code(), f"cannot be described: {cause.str()}. Check the brokers")
        raise ServerError(f"The topic {topic} {way_out}.") from None
    return state


def _judge(topic: str, state: TopicState, places: list[TopicPlace]) -> Verdict:
    if silent := sorted(state.partitions - state.ranges.keys()):
        return "failed", (
            f"No leader answers for the partitions {silent} of {topic}. "
            "Check the brokers, and that their advertised.listeners can be reached from here."
        )
    unread, count = 0, len(state.partitions)
    for shard, place in enumerate(places):
        ranges = {number: held for number, held in state.ranges.items() if number % len(places) == shard}
        start, gap = resume(place, state.topic_id, ranges)
        if gap:
            return "failed", f"The topic {topic} {gap}. Train with --accept-gap, or under another model.name."
        unread += sum(held.stop - start.offsets[number] for number, held in ranges.items())
    return "ok", f"The topic {topic} has {count} partition{'s' * (count != 1)}. Records not yet saved: {unread:,}."
