"""Stored models of each format, made from synthetic events, which every later version must open.

A format has two files. One has a small model of each kind. The other has a whole site, made through the commands alone:
two shards, a backfill, a catalogue, live events, hides, merges, erasures, an experiment and impressions.
`python -m tests.support.fixture` adds the files that are missing. It never replaces one.
"""

import gzip
import json
import tempfile
import time
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np
import pytest

from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.explain.terms import NAMES, Terms
from bpr_stream.lists.query import lists_of_ids
from bpr_stream.lists.ranker import Ranker
from bpr_stream.lists.scopes import Scopes
from bpr_stream.model.control import apply_ops
from bpr_stream.records import ControlOp, Events, TopicOffsets
from bpr_stream.store.formats import newest_format
from tests.support.kafka import ApacheKafka
from tests.support.models import KINDS, main_request, stream
from tests.support.processes import Deployment
from tests.support.stored import CONSUMED_AT, Stored

FOLDER = Path(__file__).parents[1] / "fixtures"
USERS = ["u3", "u4", "u5"]
SITE_USERS = ["u1", "u2", "u3", "u4", "u5", "u6", "u7", "u8", "stranger"]
SITE_SETTINGS = {"events.impressions": ["shown"], "lists.fatigue.after": 5}
SITE_CATALOGUE = [{"item": f"i{k}", "title": f"Item {k}", "brand": f"b{k % 4}", "price": k + 1} for k in range(60, 140)]
FIRST_WITH_CATALOGUE, FIRST_WITH_BASKET, FIRST_WITH_EXPERIMENT = 3, 4, 5  # the first formats whose fixtures have them
FIRST_WITH_SAMENESS = 6


def path_of(version, name=""):
    return FOLDER / f"format-{version}{name}.msgpack.gz"


def lists_of(state):
    """For each of USERS, the scores of their best items."""
    model = state.model
    top = Ranker(model).personal(model.user_ids.find(USERS), main_request(model, 10)).top
    return [dict(zip(*pair, strict=True)) for pair in lists_of_ids(top, model)]


def is_as_recorded(model, version, lists):
    """Whether the model scores the items of USERS' lists as that version did. Before format 6, no item was common.

    It may add a free row to the model.
    """
    for user, scores in zip(model.user_ids.find(USERS).tolist(), lists, strict=True):
        if version < FIRST_WITH_SAMENESS and model.tables.blend:
            terms = Terms(model, Scopes(model), user, main_request(model, 10)).of_blend(model.item_ids.find([*scores]))
            found = dict(zip(scores, np.delete(terms, NAMES.index("sameness"), 1).sum(axis=1).tolist(), strict=True))
        else:
            top = Ranker(model).personal(np.array([user], np.int32), main_request(model, 10)).top
            found = dict(zip(*next(lists_of_ids(top, model)), strict=True))
        if found != pytest.approx(scores, rel=1e-3, abs=1e-5):
            return False
    return True


def scores_as_of(version, items):
    """The scores in an explanation's items, without what a later version has added."""
    return [each["score_now"] - each["shares"].get("sameness", 0) * (version < FIRST_WITH_SAMENESS) for each in items]


def restore(client, version, name=""):
    """Put the fixture's keys into Redis. Returns what its own version said of them."""
    fixture = msgspec.msgpack.decode(gzip.decompress(path_of(version, name).read_bytes()))
    for command in fixture["commands"]:
        client.execute_command(*command)
    return fixture


def _store(url, kind):
    """A snapshot and a delta, with a hidden item, an alias, an erasure, a basket and offsets."""
    stored = Stored(url, {"model": {"kind": kind, "factors": 60}}, prefix=kind)
    state, (users, items) = stored.state, stream(2000, users=150, items=120)
    stored.learn(users[:-5], items[:-5])
    for batch in apply_ops(
        state.model, [ControlOp("hide", "i0"), ControlOp("merge", "u3", "u1"), ControlOp("erase", "u2")]
    ):
        state.learn(batch)
    state.erasures.add(["u2"], 10**15)
    stored.commit()
    ones = np.ones(5, np.int64)
    basket = Events(["u4"] * 5, items[-5:], ones.astype(np.float32), ones == 0, ones, baskets=ones)
    for batch in state.model.admit(basket, CONSUMED_AT):
        state.learn(batch)
    state.manifest.topics = {"events": TopicOffsets("a topic's id", {0: 1200, 1: 800})}
    stored.commit()
    stored.writer.release()
    return stored, lists_of(state)


def _command(client, key):
    """Not DUMP, whose payload only the same or a later Redis takes. Of a feed, the last entry is kept."""
    match client.type(key):
        case b"string":
            return ["SET", key, client.get(key)]
        case b"set":
            return ["SADD", key, *sorted(client.smembers(key))]
        case b"zset":
            return [
                "ZADD",
                key,
                *chain.from_iterable(pair[::-1] for pair in client.zrange(key, 0, -1, withscores=True)),
            ]
        case b"list":
            return ["RPUSH", key, *client.lrange(key, 0, -1)]
        case b"stream":
            ((entry, fields),) = client.xrevrange(key, count=1)
            return ["XADD", key, entry, *chain.from_iterable(fields.items())]
        case _:
            return ["HSET", key, *chain.from_iterable(client.hgetall(key).items())]


def _commands(client):
    return [_command(client, key) for key in sorted(client.keys())]


def _small_models(url):
    """Each kind under its own prefix."""
    made = {kind: _store(url, kind) for kind in KINDS}
    return {"commands": _commands(made["mf"][0].client), "lists": {kind: lists for kind, (_, lists) in made.items()}}


def _site(url):
    users, items = stream(2400, users=150, items=120)
    with (
        ApacheKafka() as broker,
        Deployment(broker.brokers, "events", url) as site,
        tempfile.TemporaryDirectory() as folder,
    ):
        broker.create_topic("events", 2)
        rows = (
            f"{user},{item},{1_700_000_000 + k}\n"
            for k, (user, item) in enumerate(zip(users, items[:2000], strict=False))
        )
        (history := Path(folder, "history.csv")).write_text("user,item,timestamp\n" + "".join(rows))
        site.run("backfill", history, settings={"scale.shards": 2})
        (products := Path(folder, "products.jsonl")).write_text("\n".join(map(json.dumps, SITE_CATALOGUE)))
        site.run("catalogue load", products)
        service = site.start("run", settings=SITE_SETTINGS)
        service.wait_for(lambda: site.status()["catalogue"]["items"] == len(SITE_CATALOGUE))
        site.run("experiment start", "trial", "--arm=model=1", "--arm=model:default=1")
        site.produce([*({"user": u, "item": i} for u, i in zip(users[2000:], items[2000:], strict=True)), b"not JSON"])
        status = lambda: json.loads(site.run("status", "--json").stdout)  # noqa: E731
        service.wait_for(lambda: status()["events"] == len(users))
        for command in (
            ("hide", "i0", "unmet"),
            ("merge", "u3", "--from=u1"),
            ("merge", "u4", "--from=u6"),
            ("erase", "u2"),
        ):
            site.run(*command, "--wait")
        site.produce([{"user": "u5", "item": "i7", "event": "shown"}] * 2)
        site.produce([{"user": "u5", "item": "i1"}])  # so that a shard has a delta
        service.wait_for(lambda: status()["events"] == len(users) + 1)
        time.sleep(3)  # for the shards to exchange their trends
        assert service.stop() == 0
        told = {user: json.loads(site.run("explain", user, "--json").stdout) for user in SITE_USERS}
        return {"commands": _commands(site.redis), "status": status(), "explained": told}


def main():
    newest = newest_format()
    makers = {
        path_of(newest): _small_models,
        path_of(newest, "-site"): _site,
    }
    for path, make in makers.items():
        if not path.exists():
            with EmbeddedRedis() as server:
                path.write_bytes(gzip.compress(msgspec.msgpack.encode(make(server.url))))


if __name__ == "__main__":
    main()
