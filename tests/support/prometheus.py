"""A real Prometheus with the deployment's configuration, but for its targets and its pace."""

import json
import re
import shutil
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager

import yaml

from bpr_stream.demo.embedded.process import ServerProcess
from tests.support import CHECKOUT
from tests.support.processes import TIMEOUT_SECONDS

_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Prometheus:
    def __init__(self, address):
        self._address = address

    def get(self, route, **parameters):
        try:
            answer = _HTTP.open(f"http://{self._address}/api/v1/{route}?{urllib.parse.urlencode(parameters)}")
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            body = json.load(answer)
        assert body["status"] == "success", (body, parameters)
        return body["data"]

    def query(self, expression):
        """Each series' labels and value."""
        return [(each["metric"], float(each["value"][1])) for each in self.get("query", query=expression)["result"]]


@contextmanager
def run_prometheus(program, folder, targets):
    shutil.copytree(CHECKOUT / "deploy" / "prometheus", folder)
    config = yaml.safe_load((folder / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    [job] = config["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": targets}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))

    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]
    server = ServerProcess([program, *flags], folder)
    try:
        for text in ("Listening on", "Server is ready"):
            assert server.wait_until_ready(text, TIMEOUT_SECONDS), server.read_log()
        yield Prometheus(re.search(r'Listening on".* address=(\S+)', server.read_log())[1])
    finally:
        server.kill()
