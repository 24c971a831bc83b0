"""The checks of Kafka, and of the topic against the model's place in it."""

import time
from collections.abc import Iterator, Mapping

from confluent_kafka import KafkaError, KafkaException

from bpr_stream.errors import BprError, ServerError, UnreachableError
from bpr_stream.ingest.cluster import Cluster
from bpr_stream.ingest.gaps import TopicState, resume
from bpr_stream.ingest.sample import latest_records
from bpr_stream.records import TopicPlace
from bpr_stream.services.doctor.findings import Finding, Verdict
from bpr_stream.services.doctor.messages import check_mapping
from bpr_stream.settings import Settings

_WAYS_OUT = {
    KafkaError.UNKNOWN_TOPIC_OR_PART: "does not exist. Create it, or check --topic",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "is closed to this user. Allow them to describe and read it",
}


def check_source(settings: Settings, places: Mapping[str, TopicPlace]) -> Iterator[Finding]:
    try:
        cluster = Cluster(settings)
        if obstacle := cluster.obstacle():
            raise UnreachableError(obstacle)
    except BprError as error:
        yield Finding("broker", "failed", str(error))
        yield from (Finding(check, "skipped", "It needs Kafka.") for check in ("topic", "mapping"))
        return
    yield Finding("broker", "ok", f"Kafka at {cluster.address} answers.")
    yield from _check_topic(settings, cluster, settings.kafka.topic, places.get(settings.kafka.topic))


def _check_topic(settings: Settings, cluster: Cluster, topic: str, place: TopicPlace | None) -> Iterator[Finding]:
    try:
        state = _survey(cluster, topic)
    except BprError as error:
        yield Finding("topic", "failed", str(error))
        yield Finding("mapping", "skipped", f"It needs the topic {topic}.")
        return
    yield Finding("topic", *_judge(topic, state, place))
    try:
        yield check_mapping(settings, topic, latest_records(settings, topic, state.ranges))
    except BprError as error:
        yield Finding("mapping", "failed", str(error))


def _survey(cluster: Cluster, topic: str) -> TopicState:
    survey = cluster.survey()
    try:
        while (state := next(survey)) is None:
            time.sleep(0.01)
    except KafkaException as error:
        cause = error.args[0]
        way_out = _WAYS_OUT.get(cause.code(), f"cannot be described: {cause.str()}. Check the brokers")
        raise ServerError(f"The topic {topic} {way_out}.") from None
    return state


def _judge(topic: str, state: TopicState, place: TopicPlace | None) -> Verdict:
    if silent := sorted(state.partitions - state.ranges.keys()):
        return "failed", (
            f"No leader answers for the partitions {silent} of {topic}. "
            "Check the brokers, and that their advertised.listeners can be reached from here."
        )
    start, gap = resume(place or TopicPlace("", {}), state.topic_id, state.ranges)
    if gap:
        return "failed", f"The topic {topic} {gap}. Train with --accept-gap, or under another model.name."
    unread = sum(held.stop - start.offsets[number] for number, held in state.ranges.items())
    count = len(state.partitions)
    return "ok", f"The topic {topic} has {count} partition{'s' * (count != 1)}. Records not yet saved: {unread:,}."
