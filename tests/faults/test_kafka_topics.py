"""Topics that change under the trainer's reader, on the real broker: gaps, new partitions and transactions."""

import time

import pytest

from bpr_stream.errors import GapError
from bpr_stream.kafka import consumer
from tests.support.processes import wait_for
from tests.support.topics import Topic, read

pytestmark = pytest.mark.long


@pytest.fixture
def events(real_broker, topic):
    real_broker.create_topic(topic, 2)
    with Topic(real_broker, topic) as events:
        yield events


def refusal(reader, into=None):
    with pytest.raises(GapError, match="--accept-gap") as caught:
        read(reader, float("inf"), into)
    return str(caught.value)


def test_a_new_model_starts_at_the_earliest_offset_and_a_stored_one_counts_what_has_expired(events, real_broker):
    events.write(0, range(10))
    first = events.reader()
    assert read(first, 10) == [*range(10)]
    position = first.places()

    real_broker.add_partitions(events.name, 3)
    events.write(0, range(10, 50))
    events.write(2, range(50, 60))
    assert sorted(read(first, 50)) == [*range(10, 60)]

    real_broker.expire(events.name, 0, before=40)
    real_broker.expire(events.name, 2, before=7)
    stored = events.reader(position)
    assert "missing 37 records (30 in partition 0, 7 in partition 2)" in refusal(stored)
    assert stored.places() == position
    for reader in events.reader(), events.reader(position, accept_gap=True):
        assert sorted(read(reader, 13)) == [*range(40, 50), 57, 58, 59]


def test_records_that_expire_under_a_slow_reader(events, real_broker, monkeypatch):
    monkeypatch.setattr(consumer, "_POLL_RECORDS", 10)
    monkeypatch.setattr(consumer, "_BUFFERED_RECORDS", 10)
    events.write(0, range(300))
    strict, lenient = events.reader(), events.reader(accept_gap=True)
    # Each has now buffered more than its share, and paused the partition.
    got = [[int(each.value) for each in wait_for(lambda r=r: r.poll(0.05))] for r in (strict, lenient)]
    events.write(0, range(300, 400))
    real_broker.expire(events.name, 0, before=390)

    assert "missing 90 records" in refusal(strict, got[0])
    assert got[0] == [*range(300)]
    assert strict.places()[events.name].offsets == {0: 300, 1: 0}
    assert read(lenient, 310, got[1]) == [*range(300), *range(390, 400)]


def test_a_recreated_topic_that_is_already_longer_than_the_old_one(events, real_broker):
    events.write(0, range(10))
    strict, lenient = events.reader(), events.reader(accept_gap=True)
    assert read(strict, 10) == read(lenient, 10)
    position, stalled_at = strict.places(), time.monotonic()

    real_broker.delete_topic(events.name)
    wait_for(lambda: not lenient.poll(0.05) and "no longer has the topic" in (lenient.outage or ""))
    assert lenient.lag() is None
    wait_for(lambda: not lenient.poll(0.05) and time.monotonic() > stalled_at + 2.1)
    real_broker.create_topic(events.name, 1)
    events.write(0, range(100, 130))

    assert read(lenient, 30) == [*range(100, 130)]
    assert lenient.places()[events.name].offsets == {0: 30}
    for reader in strict, events.reader(position):
        assert "re-created" in refusal(reader)
        assert reader.places() == position
    assert read(events.reader(position, accept_gap=True), 30) == [*range(100, 130)]


def test_only_committed_records_are_read_and_the_lag_reaches_zero(events):
    producer, reader = events.producer(transactional_id=events.name), events.reader()
    producer.init_transactions(60)
    for start, end in (0, producer.commit_transaction), (10, producer.abort_transaction):
        producer.begin_transaction()
        events.write(0, range(start, start + 5), producer)
        events.write(1, range(start + 5, start + 10), producer)
        end(60)
    assert sorted(read(reader, 10)) == [*range(10)]

    producer.begin_transaction()
    events.write(0, range(20, 25), producer)
    events.write(1, [25])
    assert read(reader, 1) == [25]
    restarted = events.reader(reader.places())
    assert read(restarted, 0) == []
    assert sorted(read(events.reader(), 11)) == [*range(10), 25]

    producer.commit_transaction(60)
    assert read(reader, 5) == read(restarted, 5) == [*range(20, 25)]
    assert reader.places()[events.name].offsets == {0: 18, 1: 13}  # past the markers
