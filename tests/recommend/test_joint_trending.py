import numpy as np
import pytest

from bpr_stream.learn.kinds import new_learner
from bpr_stream.recommend.joint_trending import joint_trending, trend_report
from bpr_stream.recommend.rank import Ranker
from bpr_stream.records import Events
from bpr_stream.settings import Settings
from bpr_stream.state.model import Model


def shard(users, items):
    model, count = Model(Settings()), len(users)
    learner = new_learner(model, Settings())
    events = Events(users, items, np.ones(count, np.float32), np.zeros(count, bool), np.zeros(count, np.int64))
    for batch in model.admit(events, consumed_at=0):
        learner.learn(batch)
    return model, Ranker(model, Settings())


def test_one_report_gives_the_shards_own_list():
    chance = np.random.default_rng(0)
    model, ranker = shard(
        [f"u{u}" for u in chance.integers(2000, size=5000)], [f"i{i}" for i in chance.zipf(1.3, 5000)]
    )
    own = ranker.trending(10)
    items, scores = joint_trending(model, [trend_report(model, ranker, 10, [])], 10)
    assert items == [model.item_ids.texts[row] for row in own.items[0]]
    assert scores == pytest.approx(own.scores[0], abs=1e-3)


def test_an_item_that_leads_on_no_shard_can_lead_on_all():
    chance, users = np.random.default_rng(0), [f"u{k}" for k in range(3000)]
    tail = [f"i{k}" for k in range(30)]
    shards = [
        shard(users, chance.choice([own] * 40 + ["both"] * 30 + tail, 3000).tolist()) for own in ("left", "right")
    ]
    nominations = [trend_report(*each, 3, []) for each in shards]
    assert [each.nominees[0] for each in nominations] == ["left", "right"]
    reports = [trend_report(*each, 3, nominations) for each in shards]
    first, *others = joint_trending(shards[0][0], reports, 3)[0]
    assert (first, set(others)) == ("both", {"left", "right"})
