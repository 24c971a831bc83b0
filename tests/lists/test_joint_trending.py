import numpy as np
import pytest

from bpr_stream.explain.reasons import explainer_of
from bpr_stream.learn.kinds import learner_of
from bpr_stream.lists.make import Lists
from bpr_stream.lists.query import Query
from bpr_stream.lists.ranker import Ranker
from bpr_stream.lists.shards import TrendSurvey, joint_model
from bpr_stream.model.model import Model
from bpr_stream.records import Events
from bpr_stream.settings import Settings
from tests.support.models import joint_lists


def shard(users, items, kind="context", repeats=False):
    settings = Settings.parse({"model": {"kind": kind}, "lists": {"repeats": repeats}})
    count = len(users)
    model = Model(settings)
    learner = learner_of(model)
    events = Events(users, items, np.ones(count, np.float32), np.zeros(count, bool), np.zeros(count, np.int64))
    for batch in model.admit(events, consumed_at=0):
        learner.learn(batch)
    return model


def joint_trending(shards, n):
    return joint_lists(*shards).answer(Query(n=n))[0][:2]


def busy_shard(seed=0, **settings):
    chance = np.random.default_rng(seed)
    users, items = chance.integers(500, size=5000), chance.zipf(1.3, 5000)
    return shard([f"u{u}" for u in users], [f"i{i}" for i in items], **settings)


@pytest.mark.parametrize("n", [10, 100])
@pytest.mark.parametrize(("kind", "repeats"), [("context", False), ("context", True), ("mf", False)])
def test_one_report_gives_the_shards_own_list(kind, repeats, n):
    model = busy_shard(kind=kind, repeats=repeats)
    (own,) = Lists(model).answer(Query(n=n))
    joint = joint_model(model, [TrendSurvey(Ranker(model), Query(n=n), model.settings.lists.main).own_report([])])
    (found,) = Lists(joint).answer(Query(n=n))
    assert found.items == own.items
    assert found.scores == pytest.approx(own.scores, abs=1e-3)


@pytest.mark.parametrize("kind", ["context", "mf"])
def test_the_reasons_add_up_to_the_joint_scores(kind):
    shards = [busy_shard(seed, kind=kind, repeats=True) for seed in range(2)] + [shard([], [], kind)]
    shards[0].hidden.hide(["i1", "gone"])
    items, scores = joint_trending(shards, 10)
    explainer = explainer_of(joint_lists(*shards), Query(n=13))
    *reasons, hidden, gone, unknown = explainer.explain([*items, "i1", "gone", "unmet"])
    assert [(each.basis, each.place_now) for each in reasons] == [("counts", place) for place in range(1, 11)]
    assert [sum(each.shares.values()) for each in reasons] == pytest.approx(scores, abs=1e-4)
    assert ("repeatability" in reasons[0].shares) == (kind == "context")
    assert (hidden.basis, gone.basis, unknown.basis) == ("hidden", "hidden", "unknown")


def test_shards_with_no_events_give_an_empty_list():
    assert joint_trending([shard([], []), shard([], [])], 10) == ([], [])


def test_an_item_that_leads_on_no_shard_can_lead_on_all():
    chance, users = np.random.default_rng(0), [f"u{k}" for k in range(3000)]
    tail = [f"i{k}" for k in range(30)]
    shards = [
        shard(users, chance.choice([own] * 40 + ["both"] * 30 + tail, 3000).tolist()) for own in ("left", "right")
    ]
    assert [Lists(each).answer(Query())[0].items[0] for each in shards] == ["left", "right"]
    first, *others = joint_trending(shards, 3)[0]
    assert (first, set(others)) == ("both", {"left", "right"})
