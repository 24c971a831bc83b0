"""The compose file's commands as local processes, scraped by a real Prometheus that answers the dashboard's queries."""

import json
import math
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from string import Template
from types import SimpleNamespace

import pytest
import redis
from confluent_kafka.admin import AdminClient

from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.demo.embedded.process import find_free_port
from bpr_stream.errors import ServerError
from bpr_stream.services.metrics import TrainerMetrics, new_registry
from bpr_stream.services.monitoring import monitor
from bpr_stream.settings import Settings
from tests.support import kafka
from tests.support.processes import Process, run, wait_for
from tests.support.prometheus import run_prometheus
from tests.support.server import asker_of

pytestmark = pytest.mark.long

TOKEN = "for-the-test"
EVERYTHING = {"model": ".*", "shard": ".*", "instance": ".*", "gate": "always", "__rate_interval": "1m"}


class ComposeKafka(kafka.ApacheKafka):
    """With the properties that the image makes of the service's environment, but for the addresses and the folder."""

    def __init__(self, environment):
        self._environment = environment | {"KAFKA_LOG_DIRS": "data"}
        self.addresses = {port: f"127.0.0.1:{find_free_port()}" for port in ("9092", "9093", "19092")}

    def start(self):
        lines = (f"{key.lower().replace('_', '.').removeprefix('kafka.')}={v}" for key, v in self._environment.items())
        text = re.sub(r"[\w.]*:(\d+)", lambda found: self.addresses[found[1]], "\n".join(lines))
        (self._folder / "server.properties").write_text(text)
        super().start()


def address(process):
    return process.wait_for_log(r"http://(\S+)/metrics")[1]


def passes_its_health_check(service, process):
    _, _, *arguments = service["healthcheck"]["test"]
    environment = os.environ | {"BPR_METRICS__PORT": address(process).partition(":")[2]}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True).returncode == 0


def serve_two_shards(stack, active, lags):
    """The metrics of one more process, which has two shards of another model."""
    registry = new_registry()
    for shard, lag in enumerate(lags):
        metrics = TrainerMetrics(registry, shard)
        metrics.name_model(Settings.parse({"model": {"name": "next"}}))
        metrics.active.set(active)
        metrics.ready.set(1)
        metrics.redis_up.set(1)
        metrics.lag.set(lag)
    return stack.enter_context(monitor("127.0.0.1", 0, registry, [])).removeprefix("http://")


def comes_to(expected, read):
    """On a busy machine a scrape can time out, which hides its series until the next."""
    wait_for(lambda: read() == expected, 60, read)


@pytest.fixture(scope="module")
def stack(services, tool, tmp_path_factory):
    program = tool("prometheus")
    try:
        kafka.ensure_jars()
    except ServerError as obstacle:
        pytest.skip(str(obstacle))

    with ExitStack() as stack:
        broker = stack.enter_context(ComposeKafka(services["kafka"]["environment"]))
        server = stack.enter_context(EmbeddedRedis(*services["redis"]["command"][1:]))
        here = {"BPR_KAFKA__BROKERS": broker.addresses["19092"], "BPR_REDIS__URL": server.url}
        here |= {"BPR_METRICS__HOST": "127.0.0.1", "BPR_METRICS__PORT": 0}

        def start(name):
            environment = services[name]["environment"]
            assert here.keys() <= environment.keys()
            added = {"BPR_CHECKPOINT__INTERVAL_SECONDS": 1}  # as deploy/settings.env would
            added |= {"BPR_SERVE__TOKEN": TOKEN, "BPR_SERVE__HOST": "127.0.0.1", "BPR_SERVE__PORT": 0}
            return stack.enter_context(Process(*services[name]["command"], env=environment | here | added))

        reader = start("reader")
        assert not passes_its_health_check(services["reader"], reader)  # there is no model yet
        trainer, traffic, http = start("trainer"), start("traffic"), start("server")
        invented = [serve_two_shards(stack, 1, [10, 20]), serve_two_shards(stack, 0, [5000, 5000])]
        targets = [address(trainer), address(reader), address(http), *invented]
        prometheus = stack.enter_context(run_prometheus(program, tmp_path_factory.mktemp("run") / "config", targets))
        trainer.wait_for(lambda: trainer.events() and reader.is_ready())
        assert not run("experiment", "start", "trial", "--arm=model=1", "--arm=model:default=1", env=here).returncode
        reader.wait_for(lambda: reader.metric("bpr_freshness_seconds_count"))
        http.wait_for(http.is_ready)
        processes = {"trainer": trainer, "reader": reader, "server": http, "traffic": traffic}
        yield SimpleNamespace(broker=broker, redis=server, prometheus=prometheus, **processes)


@pytest.fixture
def panels(stack, dashboard):
    """Asks every query, or those of the panels with a title, with the variables' values filled in."""

    def ask(title="", **choices):
        return {
            (panel["title"], target["legendFormat"]): stack.prometheus.query(
                Template(target["expr"]).substitute(EVERYTHING | choices)
            )
            for panel in dashboard["panels"]
            for target in panel.get("targets", [])
            if title in panel["title"]
        }

    return ask


def test_the_servers_are_as_the_manual_says_and_the_services_healthy(stack, services):
    with redis.Redis.from_url(stack.redis.url) as client:
        assert (client.info()["aof_enabled"], client.info()["maxmemory_policy"]) == (1, "noeviction")
    from_the_host = AdminClient({"bootstrap.servers": stack.broker.addresses["9092"]}).list_topics(timeout=60)
    assert [f"{each.host}:{each.port}" for each in from_the_host.brokers.values()] == [stack.broker.addresses["9092"]]
    assert len(from_the_host.topics["events"].partitions) == 4
    assert passes_its_health_check(services["trainer"], stack.trainer)
    assert passes_its_health_check(services["reader"], stack.reader)
    assert passes_its_health_check(services["server"], stack.server)


@pytest.mark.parametrize("choices", [{"model": "default", "shard": "0"}, {}], ids=["one model", "all"])
def test_every_query_returns_data(stack, panels, choices):
    def empty():
        asker_of(stack.server, TOKEN).ask()
        return [key for key, found in panels(**choices).items() if not any(math.isfinite(v) for _, v in found)]

    comes_to([], empty)


def test_variables_choose_models_and_shards_and_standbys_do_not_count(stack, dashboard, panels):
    def options(name, **choices):
        [variable] = [each for each in dashboard["templating"]["list"] if each["name"] == name]
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        match = {"match[]": Template(series).substitute(EVERYTHING | choices)}
        return set(stack.prometheus.get(f"label/{label}/values", **match))

    def lags(**choices):
        [found] = panels("Consumer lag", **choices).values()
        return {labels["model"]: value for labels, value in found}

    comes_to({"default", "next"}, lambda: set(lags()))
    comes_to({"next": 30}, lambda: lags(model="next"))
    comes_to({"next": 30}, lambda: lags(model="next", shard="(0|1)"))
    comes_to({"next": 20}, lambda: lags(shard="1"))
    assert not any(panels(model="absent").values())

    comes_to(
        set(map(address, (stack.trainer, stack.reader, stack.server))), lambda: options("instance", model="default")
    )
    comes_to(True, lambda: EVERYTHING["gate"] in options("gate"))
    assert options("model") == {"default", "next"}
    assert (options("shard", model="default"), options("shard", model="next")) == ({"0"}, {"0", "1"})


def test_only_the_invented_shards_that_lag_and_never_learn_raise_an_alert(stack):
    def raised():
        return {(labels["alertname"], labels.get("model")) for labels, _ in stack.prometheus.query("ALERTS")}

    comes_to({("BprTrainerStalled", "next")}, raised)
    comes_to({"ok"}, lambda: {rule["health"] for rule in stack.prometheus.get("rules")["groups"][0]["rules"]})


def test_a_stop_saves_all_the_traffic(stack):
    """It ends the stack, so it comes last."""
    assert stack.traffic.stop() == 0
    sent = int(re.match(r"Sent ([\d,]+) events", stack.traffic.stdout)[1].replace(",", ""))
    wait_for(lambda: stack.trainer.events() == sent, 180, lambda: (sent, stack.trainer.metrics()))
    assert stack.trainer.stop() == stack.reader.stop() == 0
    assert json.loads(run("status", "--json", "--redis", stack.redis.url).stdout)["events"] == sent
    assert "Traceback" not in stack.trainer.stderr + stack.reader.stderr
