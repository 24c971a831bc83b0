"""A real Apache Kafka without Docker. `python -m tests.support.kafka` fetches its jars."""

import base64
import fcntl
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

from bpr_stream.demo.embedded.process import ServerProcess, find_free_port
from bpr_stream.errors import ServerError
from tests.support import CHECKOUT

POM = Path(__file__).with_name("pom.xml")
VERSION = re.search(r"kafka_2\.13</artifactId>\s*<version>(.+?)<", POM.read_text())[1]
JARS = CHECKOUT / ".cache" / "kafka"
TIMEOUT_SECONDS = 120

# The quick compiler alone and the simplest collector start soonest, and leave the cores to the tests.
JAVA = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]

PROPERTIES = """
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}
advertised.listeners=PLAINTEXT://127.0.0.1:{port}
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:{controller_port}
log.dirs=data

# The internal topics default to 50 partitions on three nodes.
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1

# As on the embedded broker, a topic that a producer uses first gets four partitions.
num.partitions=4
# Records from the real logs may carry timestamps that are years old.
log.retention.ms=-1
log.cleaner.dedupe.buffer.size=2097152
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
"""


def ensure_jars():
    """Fetch the jars unless they are there. Raises ServerError where this machine cannot run the broker."""
    if _java_version() < 17:
        raise ServerError("Apache Kafka needs Java 17 or later on PATH")
    JARS.parent.mkdir(exist_ok=True)
    with JARS.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (JARS / f"kafka_2.13-{VERSION}.jar").exists():
            _fetch_jars()


def _java_version():
    if not shutil.which("java"):
        return 0
    found = re.search(r'version "(\d+)', _run(["java", "-version"]).stdout)
    return int(found[1]) if found else 0


def _fetch_jars():
    if not shutil.which("mvn"):
        raise ServerError("fetching Apache Kafka needs Maven (mvn) on PATH")
    staging = JARS.with_suffix(".partial")
    for leftover in (staging, JARS):
        shutil.rmtree(leftover, ignore_errors=True)
    maven = _run(["mvn", "-B", "-q", "-f", POM, "dependency:copy-dependencies", f"-DoutputDirectory={staging}"])
    if maven.returncode:
        first_line = maven.stdout.strip().partition("\n")[0]
        raise ServerError(f"Maven could not fetch Apache Kafka: {first_line}")
    staging.rename(JARS)


def _run(command, cwd=None):
    return subprocess.run(command, cwd=cwd, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def _java(main_class, *arguments):
    # The compression codecs unpack native libraries into the temporary folder, which a kill would litter.
    return [*JAVA, "-Djava.io.tmpdir=.", "-cp", str(JARS / "*"), main_class, *arguments]


def _cluster_id():
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


def _free_ports(count):
    ports = set()
    while len(ports) < count:
        ports.add(find_free_port())
    return list(ports)


class ApacheKafka:
    """A broker, reachable at `brokers` for the length of a `with` block."""

    def __enter__(self):
        ensure_jars()
        self._process = None
        self._folder = Path(tempfile.mkdtemp(prefix="bpr-stream-kafka-"))
        try:
            self._format()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        if self._process:
            self._process.kill()
        shutil.rmtree(self._folder, ignore_errors=True)

    def start(self):
        """Start again after `stop` or `kill`, on the same port and with the same data."""
        if self._process and self._process.running:
            raise RuntimeError("Apache Kafka is running already.")
        self._process = ServerProcess(_java("kafka.Kafka", "server.properties"), self._folder)
        if not self._process.wait_until_ready("Kafka Server started", TIMEOUT_SECONDS):
            raise ServerError(f"Apache Kafka did not start:\n{self._process.read_log()[-4000:]}")

    def stop(self):
        """Shut down in good order."""
        self._process.stop()

    def kill(self):
        self._process.kill()

    def freeze(self):
        """Stop answering, but close no connection."""
        os.kill(self._process.pid, signal.SIGSTOP)

    def create_topic(self, name, partitions, config=None):
        """Create a topic, and wait until each of its partitions has a leader that answers."""
        admin = self._admin()
        topic = NewTopic(name, partitions, replication_factor=-1, config=config or {})
        admin.create_topics([topic])[name].result(TIMEOUT_SECONDS)
        self._wait_for_leaders(name, partitions)

    def add_partitions(self, name, total):
        admin = self._admin()
        admin.create_partitions([NewPartitions(name, total)])[name].result(TIMEOUT_SECONDS)
        self._wait_for_leaders(name, total)

    def delete_topic(self, name):
        admin = self._admin()
        admin.delete_topics([name])[name].result(TIMEOUT_SECONDS)

    def expire(self, name, partition, before):
        """Move a partition's earliest offset, as retention does."""
        admin = self._admin()
        [answer] = admin.delete_records([TopicPartition(name, partition, before)]).values()
        answer.result(TIMEOUT_SECONDS)

    def segment(self, name, partition):
        """The file of a partition's first records. Shortened while the broker is stopped, it truncates the log."""
        return self._folder / "data" / f"{name}-{partition}" / f"{0:020}.log"

    def _admin(self):
        return AdminClient({"bootstrap.servers": self.brokers, "log_level": 0})

    def _wait_for_leaders(self, name, partitions):
        admin = self._admin()
        deadline = time.monotonic() + TIMEOUT_SECONDS
        request = {TopicPartition(name, partition): OffsetSpec.latest() for partition in range(partitions)}
        while True:
            try:
                for answer in admin.list_offsets(request, request_timeout=5).values():
                    answer.result()
                return
            except KafkaException:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.02)

    def _properties(self, port, controller_port):
        return PROPERTIES.format(port=port, controller_port=controller_port)

    def _identity(self):
        return _cluster_id(), *_free_ports(2)

    def _format(self):
        cluster_id, port, controller_port = self._identity()
        self.brokers = f"127.0.0.1:{port}"
        (self._folder / "server.properties").write_text(self._properties(port, controller_port))
        arguments = ["format", f"--cluster-id={cluster_id}", "--config=server.properties"]
        tool = _run(_java("kafka.tools.StorageTool", *arguments), cwd=self._folder)
        if tool.returncode:
            raise ServerError(f"Apache Kafka could not format its storage:\n{tool.stdout[-4000:]}")


class _Node(ApacheKafka):
    def __init__(self, cluster_id, ports, number):
        self._cluster_id, self._ports, self._number = cluster_id, ports, number

    def _identity(self):
        return self._cluster_id, *self._ports[self._number]

    def _properties(self, port, controller_port):
        """Later lines replace earlier ones. The time-outs are Kafka's defaults."""
        voters = ",".join(f"{number}@127.0.0.1:{ports[1]}" for number, ports in enumerate(self._ports))
        return super()._properties(port, controller_port) + (
            f"node.id={self._number}\ncontroller.quorum.voters={voters}\n"
            "default.replication.factor=3\noffsets.topic.replication.factor=3\n"
        )


@contextmanager
def three_brokers():
    """Yields the nodes of one cluster. Each is a broker and a controller, and holds a replica of every partition."""
    cluster_id, ports = _cluster_id(), _free_ports(6)
    nodes = [_Node(cluster_id, list(zip(ports[:3], ports[3:], strict=True)), number) for number in range(3)]
    with ExitStack() as stack:
        with ThreadPoolExecutor() as threads:  # none is ready until a second one has started
            list(threads.map(stack.enter_context, nodes))
        yield nodes


if __name__ == "__main__":
    try:
        ensure_jars()
    except ServerError as error:
        sys.exit(f"error: {error}")
    print(f"Apache Kafka {VERSION} is in {JARS}")
