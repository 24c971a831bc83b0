"""What readers share between shards: only the owner writes it, and an erased history does not stay in it."""

from types import SimpleNamespace

import numpy as np
import pytest
from prometheus_client import CollectorRegistry

from bpr_stream.model.control import apply_ops
from bpr_stream.records import ControlOp, Events, HistoryPart, TrendReport
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader
from bpr_stream.settings import Settings
from bpr_stream.store.connection import connect
from bpr_stream.store.erased import record_erasure
from bpr_stream.store.keys import Keys
from bpr_stream.store.list_ownership import ListOwnership
from bpr_stream.store.ownership import DisplacedError
from bpr_stream.store.shard_exchange import FencedShardExchange, ShardExchange
from tests.support.stored import Stored

PART = HistoryPart(7, ["a", "é"], b"\0\2")
REPORT = TrendReport(["a"], ["a"], b"counts", b"weights")
SURVEY = SimpleNamespace(name="main", own_report=lambda others: REPORT)


@pytest.fixture(params=["redis_url", "redis_cluster"])
def client(request):
    server = request.getfixturevalue(request.param)
    with connect(Settings().replace({"redis.url": getattr(server, "url", server)}), patient=False) as client:
        yield client


def owner(client, shard):
    keys = Keys(Settings(), shard)
    fences = ListOwnership(client, keys)
    fences.claim()
    return FencedShardExchange(client, keys, fences, 100)


@pytest.mark.parametrize("shard", [1, 2, 3])
def test_a_displaced_reader_changes_nothing(client, shard):
    keys, old = Keys(Settings()), owner(client, shard)
    old.put_parts({"erased": PART, "kept": PART})
    owner(client, shard).drop_parts(["erased"])
    for write in (
        lambda: old.put_parts({"erased": PART}),
        lambda: old.drop_parts(["kept"]),
        lambda: old.trend_reports(SURVEY),
    ):
        with pytest.raises(DisplacedError):
            write()
    assert ShardExchange(client, keys).others_parts(["erased", "kept"]) == [[], [PART]]
    assert ShardExchange(client, keys).trend_reports(SURVEY) == [REPORT]  # its own alone
    assert 0 < client.ttl(keys.person("kept")) <= 100


@pytest.mark.parametrize("comes_back", [False, True])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_part_that_a_lagging_reader_wrote_after_the_erasure_goes_when_it_catches_up(redis_url, restarts, comes_back):
    stored = Stored(redis_url, {"scale": {"shards": 2}})
    model, client, key = stored.state.model, stored.client, stored.keys.person("ann")

    def pass_on(batches):
        stored.pass_on(batches)
        stored.commit()

    def new_reader():
        return Reader(stored.settings, client, ReaderMetrics(CollectorRegistry()))

    stored.learn(["ann", "cookie", "bob", "bob's"], ["secret", "a", "b", "c"])
    stored.commit()
    pass_on(apply_ops(model, [ControlOp("merge", "ann", "cookie"), ControlOp("merge", "bob", "bob's")]))
    reader = new_reader()
    reader.step()
    part = client.hget(key, "0")
    assert b"secret" in part

    pass_on(apply_ops(model, [ControlOp("erase", "ann")]))
    record_erasure(client, stored.keys, ["ann", "cookie"], {1: 1})
    client.hset(key, "0", part)  # as the reader does if it publishes before it reads on
    if comes_back:
        events = Events(["ann"], ["b"], np.ones(1, np.float32), np.zeros(1, bool), np.zeros(1, np.int64))
        pass_on(model.admit(events, 2_000_000_000))
    reader = new_reader() if restarts else reader
    for _ in range(4):
        reader.step()
    assert not client.exists(key)
    assert client.exists(stored.keys.person("bob"))
