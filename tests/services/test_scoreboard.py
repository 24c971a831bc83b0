import numpy as np
import pytest
import redis
from prometheus_client import CollectorRegistry

from bpr_stream.model.facts import observe_all
from bpr_stream.model.model import Model
from bpr_stream.records import Events
from bpr_stream.services.metrics import TrainerMetrics
from bpr_stream.services.trainer.scoreboard import Scoreboard
from bpr_stream.settings import Settings
from bpr_stream.store.keys import Keys
from bpr_stream.store.lists import ListStore, PublishedList
from tests.faults.simulation.parts import Clock


class Rig:
    def __init__(self, url, settings=None):
        settings = Settings().replace(settings or {})
        self.client, self.keys, self.clock = redis.Redis.from_url(url), Keys(settings), Clock()
        self.model, self.store, self.registry = (
            Model(settings),
            ListStore(self.client, self.keys),
            CollectorRegistry(),
        )
        self.board = Scoreboard(self.model, settings, self.store, TrainerMetrics(self.registry), self.clock)
        self.store.ownership.claim()

    def publish(self, user, items, model="default"):
        key = self.keys.user(user) if user else self.keys.trending
        self.store.write([(key, PublishedList(list(items), [0.0] * len(items), "personal", model, 0), None)])

    def click(self, users, items, weights=1, repeatable=False, age_seconds=0):
        """Returns the trials, the served hits and the trending hits that these events add."""
        before, ones = self._counts(), np.ones(len(users), np.int64)
        events = Events(list(users), list(items), ones * np.float32(weights), ones * repeatable > 0, ones)
        for batch in self.model.admit(events, 0):
            observe_all(self.model.facts, batch.events)
            self.board.score(batch.events, ones * int(1000 * (self.clock.now - age_seconds)))
        return (self._counts() - before).tolist()

    def _counts(self):
        value = self.registry.get_sample_value
        hits = [value("bpr_served_hits_total", {"list": name}) for name in ("served", "trending")]
        return np.array([value("bpr_served_trials_total"), *hits])


def test_a_hit_is_in_the_top_ten_of_what_an_application_would_read(redis_url):
    rig = Rig(redis_url)
    assert rig.click("z", "a") == [1, 0, 0]  # nothing is published
    rig.publish("u", "abcdefghijk"), rig.publish(None, "xa")
    assert rig.click("u", "a") == [1, 1, 1]
    assert rig.click("u", "j") == [1, 1, 0]
    assert rig.click("u", "k") == [1, 0, 0]
    assert rig.click("u", "x") == [1, 0, 1]
    assert rig.click("vw", "xb") == [2, 1, 1]  # these two read the trending list


@pytest.mark.parametrize(("repeats", "trials"), [(False, 3), (["view"], 5), (True, 6)])
@pytest.mark.parametrize("size", [1, 7])
def test_an_item_that_the_history_excludes_is_no_trial(redis_url, repeats, trials, size):
    rig = Rig(redis_url, {"lists.repeats": repeats})
    # Viewed twice, bought, viewed again; another user's; disliked, then viewed; and one more.
    events = [("u", "a", 1, True)] * 2 + [("u", "a", 1, False), ("u", "a", 1, True), ("v", "a", 1, True)]
    events += [("u", "b", -1, False), ("u", "b", 1, True), ("u", "c", 1, True)]
    batches = [zip(*events[start : start + size], strict=True) for start in range(0, len(events), size)]
    assert sum(rig.click(*batch)[0] for batch in batches) == trials


def test_a_backlog_is_not_scored(redis_url):
    rig = Rig(redis_url)
    assert rig.click("u", "a", age_seconds=0.5)[0] == 0  # from before this trainer's time
    rig.clock.now += 60
    assert rig.click("u", "b", age_seconds=0.5)[0] == 1
    assert rig.click("u", "c", age_seconds=3)[0] == 0


def test_lists_that_are_not_this_models_are_not_scored_and_stop_nothing(redis_url):
    rig = Rig(redis_url)
    rig.publish(None, "a", model="other")
    assert rig.click("u", "a") == [0, 0, 0]
    rig.publish(None, "a")
    rig.client.set(rig.keys.user("v"), "not json"), rig.client.lpush(rig.keys.user("w"), "not a string")
    assert rig.click("v", "a") == [0, 0, 0]
    assert rig.click("w", "a") == [1, 1, 1]  # to MGET it is absent
    assert rig.click("x", "a") == [1, 1, 1]


def test_sampling_keeps_to_its_budget_and_favours_no_part_of_a_second(redis_url):
    rig, counts = Rig(redis_url, {"metrics.trials_per_second": 200}), []
    rig.publish(None, "a")
    for number in range(44):  # 2,000 events a second, of which the first quarter hit
        users = [f"{number}-{user}" for user in range(500)]
        counts.append(rig.click(users, ("b" if number % 4 else "a") * 500))
        rig.clock.now += 0.25
    trials, hits, _ = np.sum(counts[4:], axis=0)
    assert trials == pytest.approx(2000, rel=0.15)  # seven standard deviations
    assert hits / trials == pytest.approx(0.25, abs=0.07)
    assert Rig(redis_url, {"metrics.trials_per_second": 0}).click("u", "a")[0] == 0
