"""The server's answers and its copy of the model, against a real Redis."""

import asyncio
import json
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from prometheus_client import CollectorRegistry

from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.errors import InputError
from bpr_stream.lists.make import Lists
from bpr_stream.lists.queries import Queries
from bpr_stream.model import model as model_module
from bpr_stream.model.control import update_items
from bpr_stream.records import ControlOp, Events, ItemUpdate, Shard
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader
from bpr_stream.services.server.answering import Answering
from bpr_stream.services.server.bodies import Recommend
from bpr_stream.services.server.copies import Copies
from bpr_stream.settings import Settings
from bpr_stream.store.lists import published
from tests.support.models import KINDS, stream
from tests.support.processes import Process, wait_for
from tests.support.proxy import Proxy
from tests.support.server import asker_of, serving
from tests.support.stored import CONSUMED_AT, Stored

LISTS = {"named": {"cheap": {"where": {"price": {"max": 60}}, "max_per": {"family": 1}, "size": 7}}}
AMONG = ["new", *(f"i{k}" for k in range(0, 120, 3))]


def stocked(redis_url, kind="context", shard=0, shards=1):
    settings = {"model": {"kind": kind}, "lists": LISTS, "scale": {"shards": shards}}
    stored = Stored(redis_url, settings, shard=shard)
    items = [ItemUpdate(f"i{k}", {"price": k, "family": f"f{k // 4}"}) for k in range(130)]
    stored.pass_on(update_items(stored.state.model, items, {"price": "number", "family": "tags"}))
    own = [pair for pair in zip(*stream(3000), strict=True) if int(pair[0][1:]) % shards == shard]
    stored.learn(*zip(*own, strict=True))
    stored.commit()
    return stored


def reader_of(stored):
    return Reader(stored.settings, stored.client, ReaderMetrics(CollectorRegistry()), shard=stored.keys.shard)


def untimed(value):
    return {name: part for name, part in value.items() if name != "updated_at"}


def comes_to_the_key(server, readers, client, key, field=None, **query):
    def both():
        for reader in readers:
            reader.step()
        pair = untimed(json.loads(client.get(key) or "{}")), untimed(server.ask(**query))
        return [each.get(field) if field else each for each in pair]

    wait_for(lambda: (pair := both())[0] == pair[1], 30, both)


def follows(server, stored, **labels):
    wait_for(lambda: server.metric("bpr_server_events", labels) == stored.state.model.clock)


@pytest.mark.parametrize("kind", KINDS)
def test_answers_are_those_of_python_and_of_the_keys(redis_url, kind):
    stored = stocked(redis_url, kind)
    with serving(stored.settings, redis_url) as server:
        stored.apply(ControlOp("hide", "i3"), ControlOp("merge", "u2", "cookie"))
        stored.feed(["u1", "late"], ["i7", "i9"])
        follows(server, stored)
        queries = [{}, {"list": "cheap"}, {"where": {"price": {"min": 50}}}, {"among": AMONG}, {"exclude": AMONG}]
        for query in [*queries, {"items": ["i5", "new"], "list": "cheap", "among": AMONG, "exclude": ["i0"]}]:
            for user in "u1", "cookie", "late", "stranger", None:
                expected = Queries(stored.state.model).recommend(user, 50, **query)
                found = server.ask(user=user, n=50, **query)
                assert found["items"] == [item for item, _ in expected] != []
                assert found["scores"] == pytest.approx([score for _, score in expected], abs=1e-4)
        assert len(server.items(among=AMONG)) == len(AMONG) - 1

        readers, client = [reader_of(stored)], stored.client
        comes_to_the_key(server, readers, client, "bpr:user:u1", user="u1")
        comes_to_the_key(server, readers, client, "bpr:user:cookie", user="cookie")
        comes_to_the_key(server, readers, client, "bpr:list:cheap:user:late", user="late", list="cheap")
        comes_to_the_key(server, readers, client, "bpr:trending", user="stranger")


def test_the_server_writes_nothing_and_any_number_can_run(redis_url):
    stored = stocked(redis_url)
    writes = stored.client.info("persistence")["rdb_changes_since_last_save"]
    with serving(stored.settings, redis_url) as first, serving(stored.settings, redis_url) as second:
        assert untimed(first.ask(user="u1")) == untimed(second.ask(user="u1"))
    assert stored.client.info("persistence")["rdb_changes_since_last_save"] == writes


@pytest.mark.long
def test_shards_answer_as_their_keys_do_through_a_merge_and_an_erasure(redis_url):
    shards = [stocked(redis_url, shard=shard, shards=2) for shard in range(2)]
    readers, client = [reader_of(each) for each in shards], shards[0].client
    with serving(Settings.parse({"lists": LISTS}), redis_url) as server:  # it is not told of the shards
        for user in "u2", "u3":
            comes_to_the_key(server, readers, client, f"bpr:user:{user}", user=user)
        assert [server.ask(user=user).get("shard", 0) for user in ("u2", "u3")] == [0, 1]

        comes_to_the_key(server, readers[::-1], client, "bpr:trending", "items")
        comes_to_the_key(server, readers[::-1], client, "bpr:list:cheap:trending", "items", list="cheap")
        page, plain = server.items(n=10), server.items()
        assert page + server.items(n=10, exclude=page) == plain
        *known, last = server.items(among=["new", "i129", *plain[::-1]])
        assert (set(known[:-1]), known[-1], last) == (set(plain), "i129", "new")  # i129 has had no event
        shards[1].feed(["u3"] * 2, ["only-here", "i1"])
        follows(server, shards[1], shard="1")
        assert untimed(server.ask(items=["only-here"])).items() >= {"source": "personal", "shard": 1}.items()
        assert server.items(among=["new", "only-here"]) == ["only-here", "new"]

        for stored in shards:
            stored.apply(ControlOp("merge", "u2", "u3"), ControlOp("hide", "new"), ControlOp("hide", plain[0]))
        for step, stored in enumerate([*shards, shards[0]], 1):
            for reader in readers * 3:
                reader.step()
            stored.feed(["u2"], [f"i{100 + step}"], CONSUMED_AT + step)
            wait_for(lambda: server.ask(user="u3").get("shard", 0) == stored.keys.shard)  # noqa: B023
            comes_to_the_key(server, readers, client, "bpr:user:u3", user="u3")
        assert server.items(among=["new", *plain[:2]]) == plain[1:2]
        assert plain[0] not in server.items()

        for stored in shards:
            stored.apply(ControlOp("erase", "u3"))
        wait_for(lambda: server.ask(user="u2")["source"] == server.ask(user="u3")["source"] == "trending")


@pytest.mark.parametrize("shards", [1, 2])
def test_queries_that_arrive_together_get_their_own_answers_and_errors(redis_url, shards):
    copies, stored = Copies(), [stocked(redis_url, shard=shard, shards=shards) for shard in range(shards)]
    for number, each in enumerate(stored):
        each.apply(ControlOp("merge", "u2", "u3"))
        copies.put(Shard(number, shards), Lists(each.state.model))
    users, choices = ["u1", "u4", "u3", None, "u1", "stranger", "u5"], [{}, {"n": 3}, {"list": "cheap"}]
    bodies = [Recommend(user, **choice) for user in users for choice in [*choices, {"list": "absent"}]]

    async def ask_all():
        answering = Answering(copies)
        return await asyncio.gather(*(answering.answer(b, 0) for b in bodies), return_exceptions=True)

    for body, found in zip(bodies, asyncio.run(ask_all()), strict=True):
        if body.list == "absent":
            assert isinstance(found, InputError)
        else:
            (alone,) = copies.shards.answer(body.queries(0)[0])
            assert found == body.answer([published(alone, 0)], None)
            assert found.items


def test_a_cart_is_answered_from_shard_0_as_its_key_is(redis_url):
    settings = {"lists": {"together": ["buy"]}, "scale": {"shards": 2}}
    shards = [Stored(redis_url, settings, shard=shard) for shard in range(2)]
    for stored in shards:
        stored.commit()
    with serving(shards[0].settings, redis_url) as server:
        assert server.ask("/v1/together", items=["tent"])["items"] == []
        for stored, partner in zip(shards, ("pegs", "stove"), strict=True):
            users, items = [f"{partner}-{k // 2}" for k in range(80)], ["tent", partner, "mug", "coffee"] * 20
            events = Events(users, items, np.ones(80, np.float32), np.zeros(80, bool), np.zeros(80, np.int64))
            stored.pass_on(stored.state.model.admit(replace(events, baskets=np.ones(80, np.int64)), CONSUMED_AT))
        follows(server, shards[0], shard="0")
        found = server.ask("/v1/together", items=["tent", "mug", "unknown"], n=2)
        assert (set(found["items"]), found["source"]) == ({"pegs", "coffee"}, "together")
        assert found["items"] == [item for item, _ in Queries(shards[0].state.model).together(["tent", "mug"], 2)]
        readers, client = [reader_of(shards[0])], shards[0].client
        comes_to_the_key(server, readers, client, "bpr:together:tent", route="/v1/together", items=["tent"])


def test_a_shard_that_no_trainer_has_had_is_taken_in_when_it_comes(redis_url):
    first = stocked(redis_url, shards=2)
    with serving(first.settings, redis_url) as server:
        assert [server.ask(user=user)["source"] for user in ("u2", "u3")] == ["personal", "trending"]
        stocked(redis_url, shard=1, shards=2)
        wait_for(lambda: server.ask(user="u3")["source"] == "personal")


def test_answers_go_on_through_an_outage_a_new_trainer_damage_and_a_rebuild():
    with EmbeddedRedis() as redis, Proxy(redis.port) as proxy:
        stored, done = stocked(redis.url), threading.Event()
        stored.feed(["late"], ["i9"])  # which the checkpoint lacks
        with serving(stored.settings, f"{proxy.url}?socket_timeout=0.3") as server, ThreadPoolExecutor(1) as pool:

            def keep_asking():
                while not done.wait(0.002):
                    assert server.ask(user="late")["source"] == "personal"
                    assert server.is_ready()

            asking = pool.submit(keep_asking)
            try:
                traps = [proxy.trap("", skip=0) for _ in range(1000)]  # Redis gets no request
                wait_for(lambda: server.metric("bpr_server_redis_up") == server.metric("bpr_server_ready") == 0)
                stored.feed(["during"], ["i9"])
                stored.apply(ControlOp("erase", "u1"))
                assert [server.ask(user=user)["source"] for user in ("during", "u1")] == ["trending", "personal"]
                proxy.traps = []
                for trap in traps:
                    trap.released.set()
                wait_for(lambda: server.ask(user="u1")["source"] == "trending")
                assert server.ask(user="during")["source"] == "personal"

                stored.commit()
                stored = Stored(redis.url, {"lists": LISTS})
                stored.feed(["next"], ["i9"])
                wait_for(lambda: server.ask(user="next")["source"] == "personal")
                assert server.metric("bpr_server_loads_total") == 2

                stored.client.hset(stored.keys.head, "manifest", "damaged")
                wait_for(lambda: server.metric("bpr_server_ready") == 0)
                stored.client.flushall()
                for shard in 1, 0:
                    rebuilt = Stored(redis.url, {"model": {"kind": "mf"}, "scale": {"shards": 2}}, shard=shard)
                    rebuilt.learn(["late", "bob"] if shard else ["ann"], ["a", "b"][: 1 + shard])
                    rebuilt.commit()
                wait_for(lambda: server.ask(user="late").get("shard") == 1)
            finally:
                done.set()
            asking.result()


def test_a_checkpoint_that_is_slow_to_come_holds_up_no_answer_and_its_factors_arrive():
    with EmbeddedRedis() as redis, Proxy(redis.port) as proxy:
        stored = stocked(redis.url)
        with serving(stored.settings, f"{proxy.url}?socket_timeout=600") as server:
            before, trap = server.ask(user="u1")["scores"], proxy.trap("MGET")
            stored.state.model.item_factors.clear(stored.state.model.item_ids.used_rows())
            stored.commit()
            assert trap.sprung.wait(60)
            assert server.ask(user="u1")["scores"] == before
            trap.released.set()
            expected = [item for item, _ in Queries(stored.state.model).recommend("u1", 20)]
            wait_for(lambda: server.ask(user="u1")["scores"] != before)
            assert server.items(user="u1") == expected


def test_no_query_is_ranked_on_half_an_update(redis_url, monkeypatch):
    stored, halfway, observe_all = stocked(redis_url), threading.Event(), model_module.observe_all

    def observe_slowly(facts, events):
        observe_all(facts, events[:1])
        halfway.set()
        time.sleep(0.3)
        observe_all(facts, events[1:])

    with serving(stored.settings, redis_url) as server:
        monkeypatch.setattr(model_module, "observe_all", observe_slowly)
        stored.feed(["late", "late"], ["i1", "i2"])
        assert halfway.wait(60)
        listed = server.items(user="late", n=1000)
        assert len(listed) == 128
        assert not {"i1", "i2"} & set(listed)


def test_the_command_waits_for_a_model_keeps_its_token_out_of_the_log_and_stops_on_sigterm(redis_url):
    arguments = "serve", "--port", 0, "--redis", redis_url, "--metrics-port", 0
    with Process(*arguments, env={"BPR_SERVE__TOKEN": "0123e4"}) as process:
        server = asker_of(process, "0123e4")
        process.wait_for_log("waits for a trainer")
        assert [server.send(route)[0] for route in ("/healthz", "/readyz")] == [200, 503]
        assert server.send("/v1/recommend", {})[0] == process.get("/readyz")[0] == 503
        stocked(redis_url)
        process.wait_for(server.is_ready)
        assert server.ask(user="u1")["source"] == "personal"
        assert process.is_ready()
        assert process.metric('bpr_request_seconds_count{route="/v1/recommend",status="200"}') == 1
        process.send_signal(signal.SIGTERM)
        assert process.wait(10) == 0
        assert "0123e4" not in process.stderr
        assert "WARNING" not in process.stderr


def test_a_server_loads_neither_kafka_nor_a_learner():
    program = "import sys, bpr_stream.services.server.http; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "fastapi" in loaded
    assert [name for name in loaded if name.startswith(("confluent_kafka", "bpr_stream.learn.learner"))] == []
