"""Asks a server over HTTP, and runs one inside the test's process."""

import http.client
import json
from contextlib import closing, contextmanager
from threading import Event

from bpr_stream.services.process import start
from tests.support.processes import TIMEOUT_SECONDS, wait_for


class Asker:
    def __init__(self, url, token=None):
        self.address = url.removeprefix("http://")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def send(self, route, body=None, headers=None):
        """The status and the body, decoded if it is JSON. A dict goes as JSON, and an iterator in chunks."""
        with closing(http.client.HTTPConnection(self.address, timeout=TIMEOUT_SECONDS)) as connection:
            sent = json.dumps(body) if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", route, sent, self._headers | (headers or {}))
            answer = connection.getresponse()
            text = answer.read().decode()
            return answer.status, json.loads(text) if "json" in answer.headers["content-type"] else text

    def ask(self, route="/v1/recommend", **body):
        status, answer = self.send(route, body)
        assert status == 200, answer
        return answer

    def items(self, **body):
        return self.ask(**body)["items"]

    def is_ready(self):
        return self.send("/readyz")[0] == 200


def asker_of(process, token=None):
    return Asker(process.wait_for_log(r"Listening for queries at (\S+)\.")[1], token)


@contextmanager
def serving(settings, redis_url, is_ready=True):
    """Yields an Asker, whose `metric` reads a sample."""
    settings, stop = settings.replace({"redis.url": redis_url, "serve.port": 0}), Event()
    with start(settings, stop, train=False, publish=False, serve=True) as running:
        asker = Asker(running.query_url, settings.serve.token.get_secret_value())
        asker.metric = running.registry.get_sample_value
        wait_for(lambda: not is_ready or stop.is_set() or asker.is_ready())
        yield asker
