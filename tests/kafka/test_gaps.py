"""Topic ids, from brokers that keep them and brokers that do not."""

import pytest
from confluent_kafka import Uuid

from bpr_stream.kafka.gaps import NO_TOPIC_ID, resume
from bpr_stream.records import TopicOffsets


@pytest.mark.parametrize(("stored", "reported"), [(NO_TOPIC_ID, "real"), ("real", NO_TOPIC_ID), ("real", "real")])
def test_an_id_of_all_zeros_is_no_sign_of_a_new_topic(stored, reported):
    assert resume(TopicOffsets(stored, {0: 5}), reported, {0: range(9)}) == (TopicOffsets("real", {0: 5}), "")


def test_another_real_id_is():
    place, gap = resume(TopicOffsets("real", {0: 5}), "another", {0: range(9)})
    assert (place, "re-created" in gap) == (TopicOffsets("another", {0: 0}), True)


def test_the_client_spells_that_id_as_we_do():
    assert str(Uuid(0, 0)) == NO_TOPIC_ID
