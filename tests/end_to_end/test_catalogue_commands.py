"""`catalogue load` and `show`, and the other commands that take a file's items and markets."""

import json

import pytest
from click.testing import CliRunner
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from bpr_stream.commands.main import cli
from bpr_stream.errors import InputError, ServerError
from bpr_stream.kafka.catalogue_topic import CatalogueTopic
from bpr_stream.settings import Settings
from bpr_stream.store.stored_model import StoredModel
from tests.support.topics import Topic

TYPED = "--set=catalogue.fields.price.type=number"


@pytest.fixture
def command(broker, topic, redis_url):
    def command(*arguments):
        flags = "--kafka", broker.brokers, "--topic", topic, "--redis", redis_url
        return CliRunner().invoke(cli, [*map(str, arguments), *flags], catch_exceptions=False).stdout

    return command


@pytest.fixture
def write(tmp_path):
    def write(text, name="items.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def messages(broker, name):
    records = CatalogueTopic(Settings.parse({"kafka": {"brokers": broker.brokers}}), name).records(lambda _: None)
    return [(record.key.decode(), record.value and json.loads(record.value)) for record in records]


def test_load_sends_only_what_differs_and_removes_nothing_after_an_unreadable_row(command, write, real_broker, topic):
    name = f"{topic}.catalogue"
    first = write("sku,price\na,1\nb,2\nc,3\nd,4\n")
    assert "4 added, 0 changed, 0 removed, 0 unchanged, 0 rejected" in command("catalogue", "load", first, TYPED)
    admin = AdminClient({"bootstrap.servers": real_broker.brokers})
    (config,) = admin.describe_configs([ConfigResource("topic", name)]).values()
    assert config.result()["cleanup.policy"].value == "compact"

    second = write("sku,price\na,1.0\nb,2.5\nc,ask\ne,5\n")
    with pytest.raises(InputError, match=r"nothing was sent. catalogue.fields.price.type is number.*line 4.*'ask'"):
        command("catalogue", "load", second, TYPED)
    done = command("catalogue", "load", second, TYPED, "--force")
    assert "1 added, 2 changed, 0 removed, 1 unchanged, 0 rejected. Left out: 1 bad value." in done
    assert "0 changed, 1 removed, 4 unchanged" in command("catalogue", "load", second, TYPED, "--replace", "--force")
    with pytest.raises(InputError, match="lacks 3 of the topic's items, but none was removed"):
        command("catalogue", "load", write("sku,price\na,1\nb,2,5\n"), TYPED, "--replace")
    assert messages(real_broker, name)[4:] == [
        ("b", {"item": "b", "price": 2.5}),
        ("c", {"item": "c"}),
        ("e", {"item": "e", "price": 5}),
        ("d", None),
    ]
    assert json.loads(command("catalogue", "show", "b")) == {"item": "b", "price": 2.5}
    with pytest.raises(InputError, match="no item 'd'"):
        command("catalogue", "show", "d")


def test_another_producers_items_are_known_by_their_ids_and_topics_are_joined(command, write, real_broker, topic):
    both = f"--set=catalogue.topic={topic}.products,{topic}.stock", "--set=catalogue.preset=debezium"
    real_broker.create_topic(f"{topic}.stock", 3)
    producer = Topic(real_broker, topic).producer()
    for number in 1, 2:
        change = {"op": "c", "after": {"id": number, "left": 9}}
        producer.produce(f"{topic}.stock", json.dumps(change), json.dumps({"id": number}))
    assert producer.flush(30) == 0
    command("catalogue", "load", write("id,title,sold_at\n1,Mug,14.03.2026\n"), *both)
    done = command("catalogue", "load", write("id,left\n1,0\n"), *both, "--replace", "--to", f"{topic}.stock")
    assert "0 added, 1 changed, 1 removed" in done
    expected = {"item": "1", "title": "Mug", "sold_at": "2026-03-14T00:00:00+00:00", "left": 0}
    assert json.loads(command("catalogue", "show", "1", *both)) == expected
    with pytest.raises(InputError, match="no item '2'"):
        command("catalogue", "show", "2", *both)
    with pytest.raises(InputError, match="--to is 'other'"):
        command("catalogue", "load", write("id\n1\n"), "--to", "other")


def test_a_failed_delivery_is_an_error(command, write, real_broker, topic):
    admin = AdminClient({"bootstrap.servers": real_broker.brokers})
    small = NewTopic(f"{topic}.catalogue", 1, config={"max.message.bytes": "10"})
    admin.create_topics([small])[small.topic].result()
    with pytest.raises(ServerError, match=r"did not take every item.*too large"):
        command("catalogue", "load", write("item,title\na,Mug\n"))


def test_send_keeps_the_market_at_its_path(command, write, broker, topic):
    broker.create_topic(topic, 1)
    command("send", write("user,item,geo.country\nu,a,DE\nv,b,\n"), "--set=lists.match.countries=geo.country")
    assert [message for _, message in messages(broker, topic)] == [
        {"user": "u", "item": "a", "geo": {"country": "DE"}},
        {"user": "v", "item": "b"},
    ]


def test_backfill_gives_every_shard_the_catalogue_and_show_reads_the_model(command, write, redis_url):
    events = write("user,item\n" + "".join(f"u{k},i{k % 5}\n" for k in range(40)), "events.csv")
    command("backfill", events, "--catalogue", write("item,price\ni0,1\nunsold,2\n"), "--set=scale.shards=2")
    settings = Settings.parse({"redis": {"url": redis_url}})
    model = StoredModel.open(settings)
    assert [len(model.load(each.keys.shard, []).model.catalogue) for each in model.shards()] == [2, 2]
    assert json.loads(command("catalogue", "show", "unsold")) == {"item": "unsold", "price": 2}
    with pytest.raises(InputError, match="no item 'i1' in the catalogue of the model"):
        command("catalogue", "show", "i1")
