"""The container code, through testcontainers and docker-py, down to a stand-in for the engine's API."""

import socket

import docker
import pytest

from tests.support import containers


class Engine(docker.APIClient):
    """Holds one container, which logs `says` at each start. It sends no request anywhere."""

    def __init__(self):
        super().__init__("unix:///nowhere", version="1.44")
        self.created, self.status, self.log = [], None, b""
        self.says, self.crashes = b"", False

    def send(self, request, **options):
        pytest.fail(f"The stand-in lacks {request.method} {request.url}")

    def ping(self):
        return True

    def inspect_image(self, image):
        return {"Id": image}

    def create_container_from_config(self, config, name=None, platform=None):
        self.created.append(config)
        self.status = "created"
        return {"Id": "one"}

    def inspect_container(self, container):
        return {"Id": "one", "State": {"Status": self.status}}

    def start(self, container):
        self.status, self.log = "exited" if self.crashes else "running", self.log + self.says

    def stop(self, container, timeout=None):
        self.status = "exited"

    def logs(self, container, stdout=True, stderr=True):
        return self.log if stdout else b""

    def remove_container(self, container, v=False, force=False):
        assert force or self.status != "running"
        self.status = "removed"


@pytest.fixture
def engine(monkeypatch, tmp_path):
    client = docker.DockerClient("unix:///nowhere", version="1.44")
    client.api = Engine()
    monkeypatch.setattr(docker, "from_env", lambda **options: client)
    monkeypatch.delenv("DOCKER_AUTH_CONFIG", raising=False)
    monkeypatch.setenv("DOCKER_HOST", "unix://engine.sock")  # relative, as a socket's path must be short
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("engine.sock")
    return client.api


def test_redis_is_published_on_loopback_only_and_removed(engine):
    engine.says = b"1:M * Ready to accept connections tcp\n"
    with containers.ContainerRedis() as server:
        [config] = engine.created
        assert (config["Image"], config["Cmd"]) == (containers.image("redis"), ["redis-server", "--save", ""])
        [binding] = config["HostConfig"]["PortBindings"].pop("6379/tcp")
        assert server.url == "redis://{HostIp}:{HostPort}/0".format(**binding)
        assert (binding["HostIp"], config["HostConfig"]["PortBindings"]) == ("127.0.0.1", {})
        assert engine.status == "running"
    assert engine.status == "removed"


def test_kafka_advertises_the_loopback_port_that_is_published_and_restarts(engine):
    engine.says = b"INFO [KafkaRaftServer nodeId=1] Kafka Server started\n"
    with containers.ContainerKafka() as server:
        [config], port = engine.created, server.brokers.removeprefix("127.0.0.1:")
        assert config["Image"] == containers.image("kafka")
        assert config["HostConfig"]["PortBindings"] == {f"{port}/tcp": [{"HostIp": "127.0.0.1", "HostPort": port}]}
        assert f"KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://127.0.0.1:{port}" in config["Env"]
        assert f"KAFKA_LISTENERS=PLAINTEXT://:{port},CONTROLLER://127.0.0.1:9093" in config["Env"]
        server.stop()
        assert engine.status == "exited"
        server.start()
        assert (engine.status, len(engine.created)) == ("running", 1)
    assert engine.status == "removed"


@pytest.mark.parametrize("server", [containers.ContainerRedis, containers.ContainerKafka])
def test_a_container_that_exits_shows_its_log_and_is_removed(engine, server):
    engine.says, engine.crashes = b"bad setting", True
    with pytest.raises(AssertionError, match="did not start:\nbad setting"), server():
        pass
    assert engine.status == "removed"


@pytest.mark.parametrize(("choice", "is_chosen"), [("", False), ("local", False), ("containers", True)])
def test_a_running_engine_is_used_only_if_chosen(engine, monkeypatch, choice, is_chosen):
    monkeypatch.setenv("BPR_TEST_SERVERS", choice)
    containers.check_choice()
    assert containers.are_chosen() == is_chosen


@pytest.mark.parametrize(("choice", "message"), [("docker", "local or containers"), ("containers", "no Docker engine")])
def test_a_choice_that_cannot_be_met_stops_the_run(engine, monkeypatch, choice, message):
    monkeypatch.setenv("BPR_TEST_SERVERS", choice)
    engine.ping = lambda: False
    with pytest.raises(pytest.UsageError, match=message):
        containers.check_choice()
