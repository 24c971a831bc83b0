"""The rules in docs/security.md are enough, and a refusal names its cause but no secret."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import quote

import pytest
import redis

from bpr_stream.commands.doctor.catalogue_checks import CatalogueChecks
from bpr_stream.errors import BprError, ServerError, SettingsError
from bpr_stream.kafka.client import KafkaAdmin
from bpr_stream.kafka.consumer import TopicReader
from bpr_stream.kafka.erasure_topics import ErasureTopics
from bpr_stream.kafka.producer import ControlSender, EventProducer
from bpr_stream.records import ControlOp
from bpr_stream.settings import Settings
from bpr_stream.store.connection import connect
from tests.support import CHECKOUT
from tests.support.processes import Process, run, wait_for
from tests.support.secured import Certificates, SecuredKafka, secured_redis
from tests.support.topics import Topic, read

PASSWORD = "s3cret/#1"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def kafka(certificates):
    with SecuredKafka(certificates) as server:
        for user in "bpr", "shop":
            server.add_user(user, PASSWORD)
        yield server


@pytest.fixture
def store(certificates):
    with secured_redis(certificates) as (client, address):
        for rule in re.findall("^ACL SETUSER .*", (CHECKOUT / "docs" / "security.md").read_text(), re.MULTILINE):
            client.execute_command(*rule.replace("PASSWORD", PASSWORD).split())

        def url(user="bpr", password=PASSWORD):
            return f"rediss://{user}:{quote(password, safe='')}@{address}?ssl_ca_certs={certificates.ca}"

        yield client, url


@pytest.fixture
def login(kafka, certificates, topic):
    """A function from a user, and from options to change, to the `kafka` settings."""
    kafka.create_topic(topic, 2)
    options = {"security.protocol": "SASL_SSL", "sasl.mechanism": "SCRAM-SHA-512", "sasl.password": PASSWORD}
    options["ssl.ca.location"] = str(certificates.ca)
    return lambda user, changes=None: {
        "brokers": kafka.secure_brokers,
        "topic": topic,
        "options": {
            key: value for key, value in (options | {"sasl.username": user} | (changes or {})).items() if value
        },
    }


def environment(kafka, redis_url):
    options = {f"BPR_KAFKA__OPTIONS__{key.upper().replace('.', '_')}": text for key, text in kafka["options"].items()}
    return options | {
        "BPR_KAFKA__BROKERS": kafka["brokers"],
        "BPR_KAFKA__TOPIC": kafka["topic"],
        "BPR_REDIS__URL": redis_url,
    }


@pytest.mark.long
def test_the_least_privileges_carry_a_click_to_the_application(kafka, login, store, topic, tmp_path):
    administrator, url = store
    kafka.allow("shop", "WRITE", [topic])
    kafka.allow("bpr", "READ", [topic, f"{topic}.control"], ["bpr.default", "bpr.default.shards"])
    (tmp_path / "clicks.csv").write_text("user,item\nu1,a\nu2,b\n")
    sent = run("send", tmp_path / "clicks.csv", env=environment(login("shop"), url()))
    assert sent.returncode == 0, sent.stderr
    with (
        Process("run", "--metrics-port", 0, env=environment(login("bpr"), url())) as service,
        redis.Redis.from_url(url("app")) as application,
    ):
        value = service.wait_for(lambda: application.mget("bpr:user:u1", "bpr:trending")[0])
        service.wait_for(lambda: service.events() == 2 and b'"b"' in application.get("bpr:user:u1"))
        assert json.loads(value)["source"] == "personal"
        shown = service.get("/metrics")[1] + service.get("/readyz")[1]
        assert service.stop() == 0
        status = run("status", "--json", env={"BPR_REDIS__URL": url()})
        assert json.loads(status.stdout)["events"] == 2
        assert administrator.acl_log() == []
        with pytest.raises(redis.exceptions.NoPermissionError):
            application.get("bpr:model:{default:0}:head")
        assert "catalogue" not in service.stderr  # it is not in use, so it needs no right
        assert "s3cret" not in shown + service.stderr + service.stdout + sent.stderr + sent.stdout + status.stdout
    assert not any(b"s3cret" in administrator.dump(key) for key in administrator.scan_iter())


def test_only_our_user_reaches_the_stored_settings(store):
    url = store[1]
    with redis.Redis.from_url(url()) as ours, redis.Redis.from_url(url("app")) as application:
        ours.eval("return redis.call('HSET', KEYS[1], 'version', 1)", 1, "bpr:settings")
        assert ours.hgetall("bpr:settings") == {b"version": b"1"}
        ours.client_setname("trainer")
        assert "trainer" in [each["name"] for each in ours.client_list()]
        for command in ("HGETALL", "bpr:settings"), ("GET", "bpr:settings"), ("HSET", "bpr:settings", "version", 2):
            with pytest.raises(redis.exceptions.NoPermissionError):
                application.execute_command(*command)


@pytest.mark.parametrize("subcommand", ["INFO", "SLOTS", "SHARDS"])
def test_the_application_may_ask_what_cluster_clients_ask(store, subcommand):
    assert store[0].execute_command("ACL DRYRUN", "app", "CLUSTER", subcommand) in (b"OK", "OK")


@pytest.mark.long
def test_write_and_create_let_a_trainer_pass_on_the_first_merge(kafka, login, topic):
    control = f"{topic}.control"
    settings = Settings.parse({"kafka": login("bpr")})
    kafka.allow("bpr", "READ", [topic, control])
    kafka.allow("bpr", "WRITE", [control])
    kafka.allow("bpr", "CREATE", [control])
    sender = ControlSender(settings)
    sender.send([ControlOp("merge", "ann", "cookie")])
    assert sender.ends == {0: 1}


@pytest.mark.long
def test_a_wrong_password_for_kafka_is_one_clear_message(kafka, login, store):
    done = run("train", env=environment(login("bpr", {"sasl.password": "s3cret-wrong"}), store[1]()))
    [message] = done.stderr.splitlines()
    assert done.returncode
    assert f"Kafka at {kafka.secure_brokers} refused the login" in message
    assert "kafka.options" in message
    assert "s3cret" not in message + done.stdout


@pytest.mark.long
def test_other_mistakes_in_kafkas_options_are_named(login):
    mistakes = {
        "refused the login.*SCRAM-SHA-512": {"sasl.mechanism": "PLAIN"},
        "certificate": {"ssl.ca.location": None},
        "Cannot reach Kafka.*(SSL|security.protocol)": {"security.protocol": "PLAINTEXT"},
        "sasl.password": {"sasl.password": None},
        "sasl.pasword": {"sasl.pasword": "s3cret"},
    }

    def complaint(changes):
        with pytest.raises(BprError) as caught:
            EventProducer(Settings.parse({"kafka": login("shop", changes)}))
        return str(caught.value)

    with ThreadPoolExecutor(len(mistakes)) as threads:  # some wait for a time-out
        for pattern, message in zip(mistakes, threads.map(complaint, mistakes.values()), strict=True):
            assert re.search(pattern, message), message
            assert "s3cret" not in message


@pytest.mark.long
@pytest.mark.parametrize("operation", ["CREATE", "DESCRIBE"])
def test_a_trainer_that_may_not_read_says_so(kafka, login, topic, operation):
    kafka.allow("bpr", operation, [topic])
    with closing(TopicReader(Settings.parse({"kafka": login("bpr")}))) as reader:
        reader.seek({})
        with pytest.raises(ServerError, match=f"does not let this user read the topic {topic}"):
            read(reader, 1)


@pytest.mark.long
@pytest.mark.parametrize("may_describe", [False, True])
def test_a_forbidden_catalogue_matters_only_where_it_is_used(kafka, login, topic, caplog, may_describe):
    name = f"{topic}.catalogue"
    kafka.create_topic(name, 1)
    Topic(kafka, name).write(0, [7])
    kafka.allow("bpr", "READ", [topic, f"{topic}.control"])
    if may_describe:
        kafka.allow("bpr", "DESCRIBE", [name])
    for lists, is_used in ({}, False), ({"where": {"in_stock": True}}, True):
        settings = Settings.parse({"kafka": login("bpr"), "lists": lists})
        with closing(TopicReader(settings, accept_gap=True, is_catalogue=True)) as reader:
            reader.seek({})
            wait_for(lambda: not reader.poll(0.01) and reader.forbidden_topics)
            assert (reader.outage, reader.lag()) == (None, 0)
            assert caplog.text.count(f"does not let this user read the topic {name}") == is_used
            if is_used or not may_describe:  # a refused read takes `doctor` five seconds
                finding = CatalogueChecks(settings, None).run(KafkaAdmin(settings), None)
                assert (finding and finding.status) == ("failed" if is_used else None)
            if is_used:
                kafka.allow("bpr", "READ", [name])
                assert read(reader, 1) == [7]
                assert "does not tell this user" in CatalogueChecks(settings, None).run(KafkaAdmin(settings), None).text


@pytest.mark.long
def test_a_sender_that_may_not_write_says_so(kafka, login, topic):
    kafka.allow("bpr", "READ", [topic])
    done = run("send", "--click", "u", "i", env=environment(login("bpr"), "unused"))
    assert done.returncode
    assert re.search("Kafka did not take.*authorization failed.*may write", done.stderr), done.stderr


@pytest.mark.long
@pytest.mark.parametrize("command", ["erase", "hide"])
def test_control_messages_without_the_right_to_write_say_so(kafka, login, topic, command):
    kafka.allow("bpr", "READ", [topic])
    done = run(command, "x", env=environment(login("bpr"), "unused"))
    warning, message = done.stderr.splitlines()
    assert "the stored settings cannot be read" in warning
    assert (done.returncode, done.stdout) == (1, "")
    assert re.search("Kafka did not take.*authorization failed.*may write", message), message


@pytest.mark.long
def test_refusals_by_redis_are_named(store):
    url = store[1]
    mistakes = [
        (url(password="s3cret-wrong"), "refused the login"),
        (re.sub("//.*@", "//", url()), "refused the login"),
        (url().partition("?")[0], "certificate verify failed"),
        (url().partition("?")[0].replace("rediss", "redis"), "Cannot reach Redis.*rediss://"),
    ]
    for wrong, pattern in mistakes:
        with pytest.raises(ServerError, match=pattern) as caught:
            connect(Settings.parse({"redis": {"url": wrong}}))
        assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize("section", ["redis", "registry"])
@pytest.mark.parametrize("password", ["12/s3cret", "12#s3cret", "12?s3cret"])
def test_a_password_that_would_be_taken_for_the_address_is_refused(section, password):
    with pytest.raises(SettingsError, match="percent-encode") as caught:
        Settings.parse({section: {"url": f"{'rediss' if section == 'redis' else 'https'}://bpr:{password}@127.0.0.1"}})
    assert not re.search("12|s3cret", str(caught.value))


@pytest.mark.long
def test_an_erasure_does_not_wait_for_rights_that_are_missing(kafka, login, topic):
    kafka.create_topic(f"{topic}.control", 1)
    kafka.allow("bpr", "READ", [f"{topic}.control"])
    topics = ErasureTopics(Settings.parse({"kafka": login("bpr")}))
    assert topics.ranges([topic]).ends == []
    with pytest.raises(ServerError, match=f"{topic}.control"):
        topics.send([ControlOp("erase", "cookie", time_us=1001)])
