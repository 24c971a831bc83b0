"""Runs the console inside the test's process, and asks it over HTTP as a browser would."""

import html
import http.client
import re
from contextlib import closing, contextmanager
from threading import Event
from typing import NamedTuple
from urllib.parse import urlencode

from bpr_stream.commands.console.command import running_console
from bpr_stream.settings import Settings
from bpr_stream.store.config.given import Given
from tests.support.processes import TIMEOUT_SECONDS, wait_for


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: str

    @property
    def text(self):
        return " ".join(html.unescape(re.sub(r"<[^>]*>", "", self.body)).split())

    @property
    def items(self):
        """Those of its cards, in their order."""
        return [html.unescape(each) for each in re.findall(r'data-item="([^"]*)"', self.body)]

    def address(self, start):
        """The first link or form that leads there."""
        return html.unescape(re.search(rf'(?:href|action)="({re.escape(start)}[^"]*)"', self.body)[1])


class Visitor:
    def __init__(self, url):
        self.url = url
        self.headers = {}

    def send(self, method, address, body=None, headers=None):
        with closing(http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=TIMEOUT_SECONDS)) as own:
            own.request(method, address, body, self.headers | (headers or {}))
            answer = own.getresponse()
            return Answer(answer.status, answer.headers, answer.read().decode())

    def get(self, path, /, **fields):
        return self.send("GET", f"{path}?{urlencode(fields, doseq=True)}" if fields else path)

    def post(self, address, /, **fields):
        return self.send("POST", address, urlencode(fields, doseq=True), {"Origin": self.url})


@contextmanager
def console_of(redis_url, is_ready=True, **own):
    stop = Event()
    settings = Settings.parse({"redis": {"url": redis_url}, "console": {"port": 0} | own})
    with running_console(Given.of(settings), stop) as running:
        wait_for(lambda: not is_ready or stop.is_set() or not any(each.problem for each in running.services))
        yield Visitor(running.console_url)
