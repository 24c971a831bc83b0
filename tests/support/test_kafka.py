"""The broker fixtures do what the other tests rely on."""

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource


def read_first(broker, topic, partition=0):
    with Consumer({"bootstrap.servers": broker.brokers, "group.id": topic}) as consumer:
        consumer.assign([TopicPartition(topic, partition, 0)])
        return consumer.poll(30).value()


def test_a_new_topic_takes_records_at_once(broker, topic):
    broker.create_topic(topic, 7)
    with Producer({"bootstrap.servers": broker.brokers, "retries": 0}) as producer:
        producer.produce(topic, b"click", partition=6)
        producer.flush(30)
    assert read_first(broker, topic, 6) == b"click"


def test_the_real_broker_takes_topic_settings_and_hides_aborted_records(real_broker, topic):
    real_broker.create_topic(topic, 1, {"retention.bytes": "123456"})
    with AdminClient({"bootstrap.servers": real_broker.brokers}) as admin:
        [answer] = admin.describe_configs([ConfigResource("topic", topic)]).values()
        assert answer.result(30)["retention.bytes"].value == "123456"

    with Producer({"bootstrap.servers": real_broker.brokers, "transactional.id": topic}) as producer:
        producer.init_transactions(30)
        for value, end in [(b"aborted", producer.abort_transaction), (b"kept", producer.commit_transaction)]:
            producer.begin_transaction()
            producer.produce(topic, value)
            producer.flush(30)
            end(30)
    assert read_first(real_broker, topic) == b"kept"
