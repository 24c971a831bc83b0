"""Drives bpr-stream from outside, as an operator would: real subprocesses, signals, HTTP, Kafka and Redis."""

import json
import logging
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import ExitStack
from pathlib import Path

from confluent_kafka import Producer

from bpr_stream.settings import Settings
from bpr_stream.store.connection import connect

TIMEOUT_SECONDS = 180  # room for a cold compile on a busy machine

_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_for(condition, timeout=TIMEOUT_SECONDS, describe=lambda: "", pause=0.05):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still false after {timeout} s. {describe()}"
        time.sleep(pause)
    return value


class Process:
    """`bpr-stream ARGUMENTS`, killed at the end of a `with` block if it still runs."""

    def __init__(self, *arguments, env=None):
        # Files, as a full pipe would block a service whose log nobody reads.
        self._folder = tempfile.TemporaryDirectory(prefix="bpr-stream-process-")
        self._out, self._err = Path(self._folder.name, "out"), Path(self._folder.name, "err")
        inherited = {name: value for name, value in os.environ.items() if not re.match(r"BPR_\w+__", name)}
        inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # each start would compile every library again
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "bpr_stream", *map(str, arguments)],
                env=inherited | {name: str(value) for name, value in (env or {}).items()},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop(signal.SIGKILL)
        self._folder.cleanup()

    @property
    def stdout(self):
        return self._out.read_text(errors="replace")

    @property
    def stderr(self):
        return self._err.read_text(errors="replace")

    def send_signal(self, number):
        self._process.send_signal(number)

    def wait(self, timeout=TIMEOUT_SECONDS):
        """Wait for the end, and return the exit status."""
        return self._process.wait(timeout)

    def stop(self, number=signal.SIGTERM):
        self.send_signal(number)
        return self.wait()

    def wait_for(self, condition, timeout=TIMEOUT_SECONDS, pause=0.05):
        """Like `wait_for`, but fails at once, and with the log, if the process ends first."""

        def check():
            status, value = self._process.poll(), condition()
            assert value or status is None, f"The process ended with status {status}:\n{self.stderr}"
            return value

        return wait_for(check, timeout, lambda: self.stderr, pause)

    def wait_for_log(self, pattern):
        return self.wait_for(lambda: re.search(pattern, self.stderr))

    def get(self, route):
        """The status and the body of a route on the metrics port."""
        found = self.wait_for(lambda: re.search(r"(http://\S+)/metrics", self.stderr + self.stdout))
        try:
            answer = _HTTP.open(found[1] + route, timeout=30)
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            return answer.status, answer.read().decode()

    def is_ready(self):
        return self.get("/readyz")[0] == 200

    def metrics(self):
        """Every sample, under its name as exposed: `bpr_events_total{outcome="learned"}`."""
        samples = (line.rpartition(" ") for line in self.get("/metrics")[1].splitlines() if line[:1] != "#")
        return {name: float(value) for name, _, value in samples}

    def metric(self, name):
        """Waits for it, as a shard's metrics appear only once its service has been started."""
        return self.wait_for(lambda: name in (samples := self.metrics()) and samples)[name]

    def events(self, outcome="learned"):
        return self.metric(f'bpr_events_total{{outcome="{outcome}"}}')


def run(*arguments, env=None):
    """Run a command to its end. If it fails, and the test then does, pytest's report has the cause."""
    with Process(*arguments, env=env) as process:
        done = subprocess.CompletedProcess(arguments, process.wait(), process.stdout, process.stderr)
    if done.returncode:
        logging.getLogger(__name__).warning("%s ended with status %d:\n%s", arguments[:1], done.returncode, done.stderr)
    return done


class Deployment(ExitStack):
    """Commands that share a topic and a Redis. The end of its `with` block kills those that still run."""

    def __init__(self, brokers, topic, redis_url, prefix="bpr"):
        super().__init__()
        self.brokers, self.topic, self.prefix = brokers, topic, prefix
        self.redis = self.enter_context(connect(Settings.parse({"redis": {"url": redis_url}})))
        self._flags = ["--kafka", brokers, "--topic", topic, "--redis", redis_url, "--prefix", prefix]

    def run(self, command, *arguments, settings=None, env=None, check=True):
        done = run(*command.split(), *self._options(settings), *arguments, env=env)
        assert not (check and done.returncode), done.stderr
        return done

    def command(self, command, *arguments):
        """Start a command that is no service."""
        return Process(*command.split(), *self._flags, *arguments)

    def start(self, command, *arguments, settings=None, env=None):
        """Start a service, with a free metrics port and, unless `settings` say otherwise, prompt checkpoints."""
        options = self._options({"checkpoint.interval_seconds": 0.5} | (settings or {}))
        return self.enter_context(Process(command, *options, "--metrics-port", 0, *arguments, env=env))

    def status(self):
        return json.loads(self.run("status", "--json").stdout)

    def read_list(self, user=None):
        """A user's own list, or with no user the trending one; None where it is absent."""
        value = self.redis.get(f"{self.prefix}:trending" if user is None else f"{self.prefix}:user:{user}")
        return value and json.loads(value)

    def produce(self, messages, config=None, **options):
        """Send dicts as JSON keyed by user, bytes as they are, and None as a tombstone."""
        failures = []
        base = {"bootstrap.servers": self.brokers, "partitioner": "murmur2_random", "enable.idempotence": True}
        with Producer(base | {"log_level": 0, "queue.buffering.max.messages": 0} | (config or {})) as producer:
            for message in messages:
                key, value = (message.get("user"), json.dumps(message)) if type(message) is dict else ("", message)
                producer.produce(self.topic, value, str(key), on_delivery=lambda e, _: failures.append(e), **options)
            assert producer.flush(TIMEOUT_SECONDS) == 0
        assert not any(failures), failures

    def produce_items(self, pairs, topic=None):
        """Send pairs of a key and a message to the catalogue's topic: dicts as JSON, and the rest as it is."""
        base = {"bootstrap.servers": self.brokers, "partitioner": "murmur2_random", "enable.idempotence": True}
        with Producer(base | {"log_level": 0, "queue.buffering.max.messages": 0}) as producer:
            for pair in pairs:
                key, value = (json.dumps(each) if type(each) is dict else each for each in pair)
                producer.produce(topic or f"{self.topic}.catalogue", value, key)
            assert producer.flush(TIMEOUT_SECONDS) == 0

    def _options(self, settings):
        return self._flags + [f"--set={key}={json.dumps(value)}" for key, value in (settings or {}).items()]
