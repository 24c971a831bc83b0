"""A model that learned placeholders before they were ignored."""

import json

import pytest
from prometheus_client import CollectorRegistry

from bpr_stream import Recommender
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader
from tests.support.models import KINDS, stream
from tests.support.processes import wait_for
from tests.support.stored import Stored

KEPT = {"events": {"keep_ids": ["undefined", "null"]}}


def with_placeholders():
    users, items = stream(600)
    fans = [f"fan-{k}" for k in range(200)]
    return [*users, *["null"] * 5, *fans, *fans], [*items, *items[:5], *items[:200], *["undefined"] * 200]


def names(scored):
    return [item for item, _ in scored]


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_model_lists_none(kind, tmp_path):
    model = Recommender(KEPT | {"model": {"kind": kind}})
    model.learn(*with_placeholders())
    assert names(model.recommend(None))[0] == "undefined"
    assert model.recommend("null") != model.recommend(None)
    model.save(tmp_path / "old.bpr")

    model = Recommender.load(tmp_path / "old.bpr", settings={"events": {"keep_ids": []}})
    model.show("undefined")
    answers = model.recommend(None, 200), model.recommend("u1", 200), model.similar("i1", 200)
    assert not any("undefined" in names(each) for each in answers)
    assert names(model.recommend("u1", among=["undefined", "None", "i1"])) == ["i1"]
    assert model.recommend("null") == model.recommend_many(["null"])[0] == model.recommend(None)
    assert "null" not in model.user_vectors()[0]


def test_a_reader_takes_them_out_of_the_published_lists_with_no_trainer(redis_url):
    stored = Stored(redis_url, KEPT)
    stored.learn(*with_placeholders())
    stored.commit()

    def run_until(settings, condition):
        reader = Reader(settings, stored.client, ReaderMetrics(CollectorRegistry()))
        wait_for(lambda: reader.step() is not None and condition(), pause=0)
        reader.finish()

    def holders():
        keys = [*stored.client.keys("bpr:user:*"), *stored.client.keys("bpr:trending")]
        return [key for key in keys if "undefined" in json.loads(stored.client.get(key))["items"]]

    run_until(stored.settings, lambda: len(holders()) > 10 and stored.client.exists("bpr:user:null"))
    upgraded = stored.settings.replace({"events.keep_ids": []})
    run_until(upgraded, lambda: not holders() and not stored.client.exists("bpr:user:null"))
    assert stored.client.exists("bpr:user:u1", "bpr:trending") == 2
