"""Kafka and Redis from the compose file's images, by testcontainers, with the interface of the local servers."""

import os
import re
from pathlib import Path

import pytest
import yaml
from docker.errors import DockerException
from requests import RequestException
from testcontainers.core.config import testcontainers_config
from testcontainers.core.container import DockerContainer
from testcontainers.core.docker_client import DockerClient, get_docker_host

from bpr_stream.demo.embedded.process import find_free_port
from tests.support import CHECKOUT, kafka
from tests.support.processes import wait_for

_REDIS_PORT = 6379
_CONTROLLER_PORT = 9093

# testcontainers' reaper deletes containers on request, and would listen on every interface.
testcontainers_config.ryuk_disabled = True


def are_chosen():
    return os.environ.get("BPR_TEST_SERVERS") == "containers"


def check_choice():
    if (choice := os.environ.get("BPR_TEST_SERVERS") or "local") not in ("local", "containers"):
        raise pytest.UsageError(f"BPR_TEST_SERVERS is {choice!r}. Set it to local or containers, or unset it.")
    if are_chosen() and not _engine_answers():
        raise pytest.UsageError(
            "BPR_TEST_SERVERS is containers, but no Docker engine answers on this machine. "
            "Start one, or unset the variable to run the servers as processes."
        )


def _engine_answers():
    """Only an engine on this machine counts, as the tests reach its containers on loopback."""
    host = get_docker_host() or "unix:///var/run/docker.sock"
    if not Path(host.removeprefix("unix://")).is_socket():
        return False
    try:
        return DockerClient(timeout=10).client.ping()
    except (DockerException, RequestException):
        return False


def image(service):
    return yaml.safe_load((CHECKOUT / "docker-compose.yml").read_text())["services"][service]["image"]


class _Container:
    """A server that logs `READY` each time that it has started."""

    def __exit__(self, *exception):
        self._container.stop()

    def start(self):
        starts = self._log().count(self.READY)
        self._container.get_wrapped_container().start()
        self._wait_for_start(starts + 1)

    def stop(self):
        self._container.get_wrapped_container().stop(timeout=60)

    def _run(self, service, inner_port, port, **options):
        self._container = DockerContainer(image(service), **options)
        # `with_bind_ports` takes no address and binds every interface. `ports` goes to docker-py as it is.
        self._container.ports[f"{inner_port}/tcp"] = ("127.0.0.1", port)
        try:
            self._container.start()
            self._wait_for_start(1)
        except BaseException:
            self.__exit__()
            raise

    def _log(self):
        return b"".join(self._container.get_logs()).decode(errors="replace")

    def _wait_for_start(self, number):
        def has_started():
            self._container.reload()
            status, log = self._container.status, self._log()
            assert status != "exited", f"{self._container.image} did not start:\n{log[-4000:]}"
            return log.count(self.READY) >= number

        wait_for(has_started, kafka.TIMEOUT_SECONDS, lambda: self._log()[-4000:])


class ContainerRedis(_Container):
    READY = "Ready to accept connections"

    def __enter__(self):
        self.port = find_free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._run("redis", _REDIS_PORT, self.port, command=["redis-server", "--save", ""])
        return self


class ContainerKafka(_Container, kafka.ApacheKafka):
    """Its files are out of reach, so it has no `segment`."""

    READY = "Kafka Server started"

    def __enter__(self):
        # The same port inside and out, so that the advertised address suits the broker too, and outlasts a restart.
        port = find_free_port()
        self.brokers = f"127.0.0.1:{port}"
        text = kafka.PROPERTIES.format(port=port, controller_port=_CONTROLLER_PORT)
        properties = dict(re.findall(r"(?m)^([\w.]+)=(.*)", text)) | {"log.dirs": "/var/lib/kafka/data"}
        properties["listeners"] = properties["listeners"].replace(self.brokers, f":{port}")
        environment = {f"KAFKA_{key.upper().replace('.', '_')}": value for key, value in properties.items()}
        self._run("kafka", port, port, env=environment)
        return self
