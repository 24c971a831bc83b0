"""Small stored models of each format version, made from synthetic events, which every later version must open.

`python -m tests.support.fixture` adds the current format's file. It never replaces one.
"""

import gzip
from itertools import chain
from pathlib import Path

import msgspec

from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.persist.manifest import FORMAT
from bpr_stream.recommend.rank import Ranker, lists_of_ids
from bpr_stream.records import ControlOp, TopicOffsets
from bpr_stream.state.control import apply_ops
from tests.support.models import KINDS, stream
from tests.support.stored import Stored

FOLDER = Path(__file__).parents[1] / "fixtures"
USERS = ["u3", "u4", "u5"]


def path_of(version):
    return FOLDER / f"format-{version}.msgpack.gz"


def lists_of(state):
    """For each of USERS, the scores of their best items."""
    model = state.model
    top = Ranker(model, state.settings).personal(model.user_ids.find(USERS), 10)
    return [dict(zip(*pair, strict=True)) for pair in lists_of_ids(top, model.item_ids.texts)]


def restore(client, version):
    """Put the fixture's keys into Redis, each kind of model under its own prefix. Returns their lists by kind."""
    fixture = msgspec.msgpack.decode(gzip.decompress(path_of(version).read_bytes()))
    for command in fixture["commands"]:
        client.execute_command(*command)
    return fixture["lists"]


def _store(url, kind):
    """A snapshot and a delta, with a hidden item, an alias, an erasure and offsets."""
    stored = Stored(url, {"model": {"kind": kind, "factors": 60}}, prefix=kind)
    state, (users, items) = stored.state, stream(2000, users=150, items=120)
    stored.learn(users[:-5], items[:-5])
    for batch in apply_ops(
        state.model, [ControlOp("hide", "i0"), ControlOp("merge", "u3", "u1"), ControlOp("erase", "u2")]
    ):
        state.learn(batch)
    state.erasures.add(["u2"], 10**15)
    stored.commit()
    stored.learn(["u4"] * 5, items[-5:])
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
        case b"stream":
            ((entry, fields),) = client.xrevrange(key, count=1)
            return ["XADD", key, entry, *chain.from_iterable(fields.items())]
        case _:
            return ["HSET", key, *chain.from_iterable(client.hgetall(key).items())]


def main():
    with EmbeddedRedis() as server:
        made = {kind: _store(server.url, kind) for kind in KINDS}
        client = made["mf"][0].client
        commands = [_command(client, key) for key in sorted(client.keys())]
    fixture = {"commands": commands, "lists": {kind: lists for kind, (_, lists) in made.items()}}
    with path_of(FORMAT).open("xb") as file:
        file.write(gzip.compress(msgspec.msgpack.encode(fixture)))


if __name__ == "__main__":
    main()
