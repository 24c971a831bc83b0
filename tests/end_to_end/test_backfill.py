import signal

import pytest

from bpr_stream.commands.backfill import Backfill
from bpr_stream.demo.shop import shop_events
from bpr_stream.errors import InputError
from bpr_stream.settings import Settings
from bpr_stream.store.model_writer import ModelWriter
from tests.support.models import stream


def write(path, rows):
    path.write_text("user,item,timestamp,event\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


@pytest.mark.long
def test_train_carries_on_from_a_backfill_and_counts_each_event_once(deployment, broker, tmp_path):
    # Seven rows share each time, so the files end in the middle of one.
    pairs = list(dict.fromkeys(zip(*stream(6000, users=300, items=400), strict=True)))[:4000]
    rows = [(*pair, 1_700_000_000 + k // 7, "refund" if k % 100 == 0 else "buy") for k, pair in enumerate(pairs)]
    settings = {"events.weights.buy": 1}
    broker.create_topic(deployment.topic, 4)
    deployment.run("send", write(tmp_path / "all.csv", rows))
    deployment.run("backfill", write(tmp_path / "half.csv", rows[:2000]), settings=settings)
    assert (deployment.status()["events"], deployment.status()["ignored"]) == (1980, 20)
    refused = deployment.run("backfill", tmp_path / "half.csv", check=False)
    assert (refused.returncode, "already exists" in refused.stderr) == (1, True)

    reader = deployment.start("publish")
    known = {user for user, _, _, name in rows[:2000] if name == "buy"}
    reader.wait_for(lambda: all(map(deployment.read_list, known)))

    trainer = deployment.start("train", settings=settings)
    trainer.wait_for(lambda: trainer.events() + trainer.events("ignored") == 4000)
    assert trainer.stop() == 0
    assert deployment.status()["events"] == 3960


@pytest.mark.long
def test_a_killed_backfill_leaves_no_model(deployment, tmp_path):
    path = write(tmp_path / "log.csv", [(*pair, 1_700_000_000, "buy") for pair in zip(*stream(20_000), strict=True)])
    slow = deployment.start("backfill", path, settings={"reservoir.steps_per_event": 5000})
    slow.wait_for_log("user from")
    slow.stop(signal.SIGKILL)
    assert deployment.redis.keys("*") == []


def test_a_backfill_that_dies_among_its_pages_can_be_run_again(deployment, redis_url, monkeypatch):
    def backfill():
        job = Backfill(Settings.parse({"redis": {"url": redis_url}}))
        job.learn([shop_events(500)], True, lambda done: None)
        return job.store({})

    def write_two_pages(writer, flush=ModelWriter.flush):
        flush(writer)
        if len(deployment.redis.keys("*:page:*")) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(ModelWriter, "flush", write_two_pages)
        with pytest.raises(KeyboardInterrupt):
            backfill()
    assert "holds no model" in deployment.run("status", check=False).stderr
    assert backfill().events == deployment.status()["events"] == 500
    assert len(deployment.redis.keys("*:page:*")) == 4


def test_a_row_from_the_future_is_refused_as_its_time_is_misread(redis_url):
    events = shop_events(10)
    events.times_us[-1] = 4_070_908_800 * 10**6
    with pytest.raises(InputError, match="dated 2099-01-01"):
        Backfill(Settings.parse({"redis": {"url": redis_url}})).learn([events], True, lambda done: None)


@pytest.mark.long
def test_backfill_says_how_many_events_the_catalogue_covers(deployment, tmp_path):
    events = write(
        tmp_path / "log.csv", [("ann", item, 1_700_000_000, "view") for item in ("tee", "tee-m", "cap", "cap")]
    )
    (items := tmp_path / "items.csv").write_text("sku,style\ntee-m,tee\ncap-s,cap\n")
    said = deployment.run("backfill", events, "--catalogue", items).stderr
    assert "The catalogue covers 25.0% of the events" in said
    assert all(words in said for words in ("such as 'cap'", "like 'tee-m'", "--set catalogue.parent=style"))
