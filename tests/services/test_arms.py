"""What a reader writes for each arm when things are amiss."""

import json
import time

import numpy as np
import pytest
from prometheus_client import CollectorRegistry

from bpr_stream.lists.bestsellers import PopularScorer, TrendingScorer
from bpr_stream.lists.query import lists_of_ids
from bpr_stream.lists.ranker import Ranker
from bpr_stream.lists.request import Request
from bpr_stream.model.batch import Batch
from bpr_stream.model.enrolment import Joined
from bpr_stream.records import Arm, ControlOp
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader
from tests.support.models import KINDS, stream
from tests.support.processes import wait_for
from tests.support.published import stock
from tests.support.stored import Stored


class Site:
    """The user `u0` has the control, and `u1` the arm that is given."""

    def __init__(self, url, arm, settings=None):
        self.stored, self.registry = Stored(url, settings or {}), CollectorRegistry()
        self.stored.learn(*stream(300))
        self.stored.commit()
        self.stored.apply(ControlOp("start_experiment", "e", arms=(Arm("model", 1), Arm(arm, 1))))
        model = self.stored.state.model
        model.enrolment.join(joined := Joined(model.user_ids.find(["u0", "u1"]), np.array([0, 1], np.int32)))
        self.stored.pass_on([Batch(joined=joined)])
        self.stored.commit()
        self.restart()

    def restart(self):
        self.registry = CollectorRegistry()
        self.reader = Reader(self.stored.settings, self.stored.client, ReaderMetrics(self.registry))

    def wait_for(self, **expected):
        def found():
            self.reader.step()
            values = {user: json.loads(self.stored.client.get(f"bpr:user:{user}") or "{}") for user in expected}
            return {user: (value.get("model"), value.get("arm")) for user, value in values.items()}

        wait_for(lambda: found() == expected, describe=found, pause=0)

    def is_blocked(self, arm):
        return self.registry.get_sample_value("bpr_experiment_arm_blocked", {"experiment": "e", "arm": arm})


def test_an_arm_without_its_list_gets_the_main_one_unlabelled(redis_url, caplog):
    site = Site(redis_url, "list:absent")
    site.wait_for(u0=("default", "model"), u1=("default", None), u2=("default", None))
    assert (site.is_blocked("model"), site.is_blocked("list:absent")) == (0, 1)
    assert "lack the arm list:absent" in caplog.text


def test_a_second_model_is_followed_from_when_it_appears_and_through_a_new_trainer(redis_url, caplog):
    site = Site(redis_url, "model:v2")
    site.wait_for(u0=("default", "model"), u1=("default", None))
    wait_for(lambda: site.reader.step() or "holds no model 'v2'" in caplog.text)
    assert site.is_blocked("model:v2") == 1

    second = Stored(redis_url, {"model": {"name": "v2"}})
    second.learn(["stranger", *stream(300)[0]], ["only-in-v2", *stream(300)[1]])  # so that its rows differ
    second.commit()
    site.wait_for(u0=("default", "model"), u1=("v2", "model:v2"))
    assert site.is_blocked("model:v2") == 0

    def items():
        site.reader.step()
        return json.loads(site.stored.client.get("bpr:user:u1"))["items"]

    had = {item for user, item in zip(*stream(300), strict=True) if user == "u1"}
    first = items()
    assert {*had, "only-in-v2"}.isdisjoint(first)
    second = Stored(redis_url, {"model": {"name": "v2"}})
    second.feed(["u1"], first[:1])
    wait_for(lambda: first[0] not in items(), pause=0)


def test_a_hide_reaches_every_arm_after_a_restart(redis_url):
    site = Site(redis_url, "popular")
    site.wait_for(u0=("default", "model"), u1=("default", "popular"), u2=("default", None))
    keys = [f"bpr:user:u{k}" for k in range(3)]

    def listed():
        return [json.loads(value)["items"] for value in site.stored.client.mget(keys)]

    hidden = {items[0] for items in listed()}
    site.stored.apply(*(ControlOp("hide", item) for item in hidden))
    site.stored.commit()
    site.restart()
    wait_for(lambda: (site.reader.step(), all(map(hidden.isdisjoint, listed())))[1], pause=0)
    assert all(listed())


def test_a_stop_reaches_the_lists_although_the_reader_is_killed_on_reading_it(redis_url):
    site = Site(redis_url, "popular")
    site.wait_for(u0=("default", "model"), u1=("default", "popular"))
    site.stored.apply(ControlOp("stop_experiment", "e"))
    site.stored.commit()
    site.restart()
    site.wait_for(u0=("default", None), u1=("default", None))


def test_a_holdout_has_an_empty_key_for_every_list_until_the_experiment_stops(redis_url):
    site = Site(redis_url, "none", {"lists": {"named": {"other": {}}}})

    def lists(user):
        site.reader.step()
        values = site.stored.client.mget(f"bpr:user:{user}", f"bpr:list:other:user:{user}")
        return [
            (len(each["items"]) > 0, each["source"], each.get("arm")) for each in map(json.loads, filter(None, values))
        ]

    held_out = [(False, "none", "none")] * 2
    wait_for(lambda: lists("u1") == held_out, describe=lambda: lists("u1"), pause=0)
    wait_for(lambda: lists("u0") == [(True, "personal", "model"), (True, "personal", None)], pause=0)
    before = site.stored.client.get("bpr:list:other:user:u1")
    site.stored.feed(["u1"], ["i1"])
    wait_for(lambda: lists("u1") and site.stored.client.get("bpr:list:other:user:u1") != before, pause=0)
    assert lists("u1") == held_out
    site.stored.apply(ControlOp("stop_experiment", "e"))
    site.stored.commit()
    wait_for(lambda: lists("u1") == [(True, "personal", None)] * 2, describe=lambda: lists("u1"), pause=0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shared", [PopularScorer, TrendingScorer])
def test_a_shared_order_is_followed_as_far_as_a_full_list_needs(redis_url, kind, shared):
    stored = Stored(redis_url, {"model": {"kind": kind}, "lists": {"max_per": {"brand": 2}}})
    items = [f"i{number}" for number in range(200)]
    stock(stored, [{"item": item, "brand": "big" if number < 150 else item} for number, item in enumerate(items)])
    sales = [item for number, item in enumerate(items) for _ in range(1 + (200 - number) // 4)]
    stored.learn([f"u{number}" for number in range(len(sales))] + ["ann"] * 2, [*sales[::-1], "i0", "i150"])
    model = stored.state.model
    ranker = Ranker(model, shared(Ranker(model)))
    top = ranker.personal(model.user_ids.find(["ann"]), Request(5, stored.settings.lists.main, time.time())).top
    ((listed, scores),) = lists_of_ids(top, model)
    assert len(listed) == 5
    assert {"i0", "i150"}.isdisjoint(listed)
    assert sum(items.index(item) < 150 for item in listed) == 2
    assert scores == sorted(scores, reverse=True)
    if shared is PopularScorer:
        assert scores == [50, 50, 13, 13, 12]
