"""Kafka and Redis from the compose file's images, by testcontainers, with the interface of the local servers."""

import os
import re
from pathlib import Path

import yaml
from docker.errors import DockerException
from requests import RequestException
from testcontainers.community.redis import RedisContainer
from testcontainers.core.container import DockerContainer
from testcontainers.core.docker_client import DockerClient, get_docker_host

from bpr_stream.services.embedded.process import find_free_port
from tests.support import CHECKOUT, kafka
from tests.support.processes import wait_for

_REDIS_PORT = 6379
_CONTROLLER_PORT = 9093


def engine_answers():
    """Only an engine on this machine counts, as the tests reach its containers on loopback."""
    host = get_docker_host() or "unix:///var/run/docker.sock"
    if os.environ.get("BPR_TEST_SERVERS") == "local" or not Path(host.removeprefix("unix://")).is_socket():
        return False
    try:
        return DockerClient(timeout=10).client.ping()
    except (DockerException, RequestException):
        return False


def image(service):
    return yaml.safe_load((CHECKOUT / "docker-compose.yml").read_text())["services"][service]["image"]


class ContainerRedis:
    def __enter__(self):
        self.port = find_free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._container = RedisContainer(image("redis")).with_bind_ports(_REDIS_PORT, ("127.0.0.1", self.port))
        self._container.with_command(["redis-server", "--save", ""]).__enter__()
        return self

    def __exit__(self, *exception):
        self._container.stop()


class ContainerKafka(kafka.ApacheKafka):
    """Its files are out of reach, so it has no `segment`."""

    def __enter__(self):
        # The same port inside and out, so that the advertised address suits the broker too, and outlasts a restart.
        port = find_free_port()
        self.brokers = f"127.0.0.1:{port}"
        text = kafka.PROPERTIES.format(port=port, controller_port=_CONTROLLER_PORT)
        properties = dict(re.findall(r"(?m)^([\w.]+)=(.*)", text)) | {"log.dirs": "/var/lib/kafka/data"}
        properties["listeners"] = properties["listeners"].replace(self.brokers, f":{port}")
        environment = {f"KAFKA_{key.upper().replace('.', '_')}": value for key, value in properties.items()}
        self._container = DockerContainer(image("kafka"), env=environment).with_bind_ports(port, ("127.0.0.1", port))
        self._container.__enter__()
        try:
            self._wait_for_start(1)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self._container.stop()

    def start(self):
        starts = self._starts()
        self._container.get_wrapped_container().start()
        self._wait_for_start(starts + 1)

    def stop(self):
        self._container.get_wrapped_container().stop(timeout=60)

    def _log(self):
        return b"".join(self._container.get_logs()).decode(errors="replace")

    def _starts(self):
        return self._log().count("Kafka Server started")

    def _wait_for_start(self, number):
        wait_for(lambda: self._starts() >= number, kafka.TIMEOUT_SECONDS, lambda: self._log()[-4000:])
