"""Redis loses everything under real processes. The model is backfilled, so Kafka could not give it again."""

import json
import signal
import time
import uuid

import pytest

from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.store.ownership import SILENCE_SECONDS
from tests.support.models import stream
from tests.support.processes import Deployment

pytestmark = pytest.mark.long

PAST = 1000


@pytest.fixture
def server():
    with EmbeddedRedis() as server:
        yield server


@pytest.fixture
def site(broker, server, tmp_path, request):
    shards = getattr(request, "param", 1)
    with Deployment(broker.brokers, f"events-{uuid.uuid4().hex}", server.url) as site:
        broker.create_topic(site.topic, 2)
        rows = [f"{user},{item}\n" for user, item in zip(*stream(PAST), strict=True)]
        (path := tmp_path / "past.csv").write_text("user,item\n" + "".join(rows))
        settings = {"model.name": "v2", "model.kind": "mf", "lists.size": 4, "scale.shards": shards}
        site.run("backfill", path, settings=settings)
        site.run("promote", "v2", "--force")
        yield site


def events(site):
    done = site.run("status", "--json", "--set", "model.name=v2", check=False)
    return None if done.returncode else json.loads(done.stdout)["events"]


def learn(site, process, count, total):
    site.produce({"user": f"live-{k}", "item": f"i{k % 9}"} for k in range(count))
    process.wait_for(lambda: events(site) == total)


def noted_trainer(site):
    trainer = site.start("train")
    learn(site, trainer, 50, PAST + 50)
    return trainer


@pytest.mark.parametrize("site", [1, 2], indirect=True)
@pytest.mark.parametrize("loss", ["flush", "restart"])
def test_the_model_returns_with_its_settings_promotion_and_erasures(site, server, loss):
    processes = [site.start("run"), site.start("run")]
    for process in processes:
        process.wait_for(process.is_ready)
    learn(site, processes[0], 50, PAST + 50)
    site.run("erase", "u1", "--wait")
    settings, erased = site.run("config show").stdout, site.redis.zrange("bpr:erased", 0, -1, withscores=True)
    users = set(site.redis.keys("bpr:user:*"))
    if loss == "flush":
        site.redis.flushall()
    else:
        server.kill()
        time.sleep(SILENCE_SECONDS + 1)
        server.start()
    processes[0].wait_for(lambda: events(site) == PAST + 50)
    processes[0].wait_for(lambda: set(site.redis.keys("bpr:user:*")) == users and site.read_list())
    assert (site.read_list("u2")["model"], len(site.read_list("u2")["items"])) == ("v2", 4)
    assert site.run("config show").stdout == settings
    assert site.redis.zrange("bpr:erased", 0, -1, withscores=True) == erased
    [model] = json.loads(site.run("models", "--json").stdout)
    assert (model["model"], model["settings"]["model.kind"], model["promoted"]) == ("v2", "mf", True)
    learn(site, processes[0], 10, PAST + 60)


def test_a_stop_just_after_a_flush_saves_the_model(site):
    trainer = noted_trainer(site)
    trainer.send_signal(signal.SIGSTOP)
    site.redis.flushall()
    trainer.send_signal(signal.SIGTERM)
    trainer.send_signal(signal.SIGCONT)
    assert (trainer.wait(), events(site)) == (0, PAST + 50)


def test_a_new_trainer_waits_for_a_paused_one_that_holds_the_model(site):
    trainer = noted_trainer(site)
    trainer.send_signal(signal.SIGSTOP)
    site.redis.flushall()
    newcomer = site.start("train", settings={"model.name": "v2"})
    newcomer.wait_for_log("If no trainer writes it back")
    trainer.send_signal(signal.SIGCONT)
    trainer.wait_for(lambda: events(site) == PAST + 50)
    assert "size = 4" in site.run("config show").stdout


def test_a_displaced_trainer_never_writes_its_older_copy(site):
    stale = noted_trainer(site)
    stale.send_signal(signal.SIGSTOP)
    later = site.start("train")
    learn(site, later, 30, PAST + 80)
    later.send_signal(signal.SIGSTOP)
    site.redis.flushall()
    stale.send_signal(signal.SIGCONT)
    stale.wait_for_log("Another trainer has taken over")
    assert events(site) is None
    later.send_signal(signal.SIGCONT)
    later.wait_for(lambda: events(site) == PAST + 80)


@pytest.mark.parametrize("is_flushed", [False, True])
def test_a_dropped_model_stays_dropped(site, is_flushed):
    sleepers = [noted_trainer(site), site.start("train")]
    sleepers[0].wait_for_log("Another trainer has taken over")
    other = site.start("train", settings={"model.name": "v3"})
    other.wait_for(other.is_ready)
    for sleeper in sleepers:
        sleeper.send_signal(signal.SIGSTOP)
    other.wait_for(lambda: not site.run("drop", "v2", "--yes", check=False).returncode, pause=1)
    if is_flushed:
        time.sleep(2)  # the other trainer hears of the drop
        site.redis.flushall()
    for sleeper in sleepers:
        sleeper.send_signal(signal.SIGCONT)
    for sleeper in sleepers:
        sleeper.wait_for_log("was dropped")
        assert not sleeper.is_ready()
    assert not site.redis.keys("bpr:model:{v2:*")
