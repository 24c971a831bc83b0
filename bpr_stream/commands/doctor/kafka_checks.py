"""Checks the Kafka brokers, and each topic against the model's stored offsets."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from confluent_kafka import KafkaError, KafkaException

from bpr_stream.commands.doctor.findings import Finding, Outcome, attempt, skipped
from bpr_stream.commands.doctor.mapping_checks import Filters, check_mapping
from bpr_stream.errors import BprError, ServerError, UnreachableError
from bpr_stream.kafka.client import KafkaAdmin
from bpr_stream.kafka.gaps import TopicState, resume
from bpr_stream.kafka.sample import latest_records
from bpr_stream.records import Record, TopicOffsets
from bpr_stream.settings import Settings
from bpr_stream.text.counts import counted

_WAYS_OUT = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "is closed to this user. Allow them to describe and read it",
}


@dataclass(slots=True)
class Reached:
    """What `check_source` leaves for later checks."""

    admin: KafkaAdmin | None = None
    records: list[Record] = field(default_factory=list)  # the event topics' latest


def check_source(
    settings: Settings, positions: Sequence[Mapping[str, TopicOffsets]], filters: Filters, reached: Reached
) -> Iterator[Finding]:
    """`positions` has each shard's stored offsets, by topic."""
    try:
        admin = KafkaAdmin(settings)
        obstacle = admin.obstacle()
        if obstacle:
            raise UnreachableError(obstacle)
    except BprError as error:
        yield Finding("broker", "failed", str(error))
        yield from skipped(["topic", "mapping", "orders"], "Kafka")
        return
    reached.admin = admin
    yield Finding("broker", "ok", f"Kafka at {admin.address} answers.")
    for topic in dict.fromkeys(settings.kafka.topics):
        own = [each.get(topic, TopicOffsets("", {})) for each in positions]
        yield from _check_topic(settings, admin, topic, own, filters, reached.records)
    yield attempt("orders", _check_control, admin, settings.kafka.control_topic)


def _check_topic(
    settings: Settings,
    admin: KafkaAdmin,
    topic: str,
    positions: list[TopicOffsets],
    filters: Filters,
    sample: list[Record],
) -> Iterator[Finding]:
    try:
        state = describe_topic(admin, topic)
        if state is None:
            raise ServerError(f"The topic {topic} does not exist. Create it, or check --topic.")
    except BprError as error:
        yield Finding("topic", "failed", str(error))
        yield from skipped(["mapping"], f"the topic {topic}")
        return
    yield Finding("topic", *leaderless(topic, state) or _judge(topic, state, positions))
    try:
        records = latest_records(settings, topic, state.ranges)
        yield check_mapping(settings, topic, records, filters)
        sample += records
    except BprError as error:
        yield Finding("mapping", "failed", str(error))


def _check_control(admin: KafkaAdmin, topic: str) -> Outcome:
    """The control topic must answer: a trainer reads no event until it knows that no control message is waiting."""
    state = describe_topic(admin, topic)
    if state is None:
        return "ok", f"The topic {topic} does not exist, so there is no control message yet."
    return leaderless(topic, state) or compaction(admin, topic, "hides, merges and erasures")


def compaction(admin: KafkaAdmin, topic: str, contents: str) -> Outcome:
    policy = admin.topic_config(topic, "cleanup.policy")
    if policy is None:
        return "ok", f"Kafka does not tell this user whether {topic} is compacted."
    if policy == "compact":
        return "ok", f"The topic {topic} is compacted."
    return "warning", (
        f"The topic {topic} has cleanup.policy={policy}, so a new model may miss older {contents}. Set it to compact."
    )


def describe_topic(admin: KafkaAdmin, topic: str) -> TopicState | None:
    """None if the topic does not exist."""
    answers = admin.describe_topic(topic)
    try:
        while (state := next(answers)) is None:
            time.sleep(0.01)
    except KafkaException as error:
        cause = error.args[0]
        if cause.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            return None
        way_out = _WAYS_OUT.get(cause.code(), f"cannot be described: {cause.str()}. Check the brokers")
        raise ServerError(f"The topic {topic} {way_out}.") from None
    return state


def leaderless(topic: str, state: TopicState) -> Outcome | None:
    silent = sorted(state.partitions - state.ranges.keys())
    if silent:
        return "failed", (
            f"No leader answers for the partitions {silent} of {topic}. "
            "Check the brokers, and that their advertised.listeners can be reached from here."
        )
    return None


def _judge(topic: str, state: TopicState, positions: list[TopicOffsets]) -> Outcome:
    unread = 0
    count = len(state.partitions)
    text = f"The topic {topic} has {counted(count, 'partition')}"
    if count < len(positions):
        return "failed", f"{text}, too few for {len(positions)} shards. Add partitions, or lower scale.shards."
    for shard, position in enumerate(positions):
        ranges = {number: held for number, held in state.ranges.items() if number % len(positions) == shard}
        start, gap = resume(position, state.topic_id, ranges)
        if gap:
            return "failed", f"The topic {topic} {gap}. Train with --accept-gap, or under another model.name."
        unread += sum(held.stop - start.offsets[number] for number, held in ranges.items())
    if count % len(positions):
        return "warning", f"{text}, which {len(positions)} shards share unevenly. A new topic should have a multiple."
    return "ok", f"{text}. Records not yet saved: {unread:,}."
