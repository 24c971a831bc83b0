"""A stored model on which the `config` commands are run, with a reader that is stepped by hand."""

import json
import time
import tomllib

from click.testing import CliRunner
from prometheus_client import CollectorRegistry

from bpr_stream.commands.main import cli
from bpr_stream.model.control import update_items
from bpr_stream.records import ItemUpdate
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader
from bpr_stream.services.settings_follower import SettingsFollower
from bpr_stream.settings import Settings
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.model_settings import TRAIN
from tests.faults.simulation.parts import Clock
from tests.support.models import stream
from tests.support.stored import Stored

SHOP = {"lists": {"size": 5, "where": {"in_stock": True}}, "kafka": {"topic": "clicks"}, "model": {"factors": 60}}
IN_STOCK = {f"i{number}" for number in range(0, 60, 2)}


class Shop:
    """A stored model, of whose items every other is sold out."""

    def __init__(self, url, folder):
        self.url, self.folder = url, folder
        self.stored = Stored(url, SHOP)
        self.client = self.stored.client
        items = [ItemUpdate(f"i{number}", {"in_stock": f"i{number}" in IN_STOCK}) for number in range(60)]
        for batch in update_items(self.stored.state.model, items, {"in_stock": "boolean"}):
            self.stored.state.learn(batch)
        self.stored.learn(*stream(600, users=60, items=60))
        self.stored.commit()
        self.stored.writer.release()
        self.clock = Clock()
        self.clock.now = time.time()

    def start_trainer(self, file=SHOP, flags=()):
        SettingsFollower(Given.parse(file, flags), TRAIN, time).refresh(self.client)

    def start_reader(self, settings=None):
        self.registry = CollectorRegistry()
        self.reader = Reader(Settings.parse(settings or {}), self.client, ReaderMetrics(self.registry), self.clock)
        self.settle()

    def settle(self):
        self.clock.now += 4
        for _ in range(4):
            self.reader._loop and self.reader._loop._check.expire()
            self.reader.step()

    def run(self, *arguments):
        return CliRunner().invoke(cli, [*map(str, arguments), "--redis", self.url], catch_exceptions=False)

    def apply(self, text, *options):
        (path := self.folder / "shop.toml").write_text(text)
        return self.run("config", "apply", path, *options)

    def shown(self, *options):
        tables = tomllib.loads(self.run("config", "show", *options).stdout)
        return {section: table for section, table in tables.items() if table}

    def sizes(self):
        keys = ["bpr:trending", *self.client.keys("bpr:user:*")]
        return {len(json.loads(value)["items"]) for value in self.client.mget(keys)}
