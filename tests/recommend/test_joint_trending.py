import msgspec
import numpy as np
import pytest

from bpr_stream.kinds import kind_of
from bpr_stream.recommend.cross_shard import trend_report
from bpr_stream.records import Events
from bpr_stream.settings import Settings
from tests.support.models import joint_trending, main_request


def shard(users, items, kind="context", repeats=False):
    settings = Settings.parse({"model": {"kind": kind}, "lists": {"repeats": repeats}})
    kind, count = kind_of(settings), len(users)
    model = kind.new_model(settings)
    learner = kind.learner(model)
    events = Events(users, items, np.ones(count, np.float32), np.zeros(count, bool), np.zeros(count, np.int64))
    for batch in model.admit(events, consumed_at=0):
        learner.learn(batch)
    return kind.ranker(model)


def report_of(ranker, n, others):
    return trend_report(ranker, [main_request(ranker.model, n)], others)


def busy_shard(seed=0, **settings):
    chance = np.random.default_rng(seed)
    users, items = chance.integers(500, size=5000), chance.zipf(1.3, 5000)
    return shard([f"u{u}" for u in users], [f"i{i}" for i in items], **settings)


@pytest.mark.parametrize("n", [10, 100])
@pytest.mark.parametrize(("kind", "repeats"), [("context", False), ("context", True), ("mf", False)])
def test_one_report_gives_the_shards_own_list(kind, repeats, n):
    ranker = busy_shard(kind=kind, repeats=repeats)
    own = ranker.trending(main_request(ranker.model, n))
    items, scores = joint_trending(ranker, [report_of(ranker, n, [])], n)
    assert items == [ranker.model.item_ids.texts[row] for row in own.items[0]]
    assert scores == pytest.approx(own.scores[0], abs=1e-3)


@pytest.mark.parametrize("kind", ["context", "mf"])
def test_the_reasons_add_up_to_the_joint_scores(kind):
    shards = [busy_shard(seed, kind=kind, repeats=True) for seed in range(2)] + [shard([], [], kind)]
    nominations = [report_of(each, 10, []) for each in shards]
    reports, ranker = [report_of(each, 10, nominations) for each in shards], shards[0]
    model, explainer = ranker.model, kind_of(ranker.model.settings).explainer
    model.hidden.hide(["i1", "gone"])
    items, scores = joint_trending(ranker, reports, 10)
    *reasons, hidden, gone, unknown = explainer(model, -1, main_request(model, 13), reports=reports).explain(
        [*items, "i1", "gone", "unmet"]
    )
    assert [(each.basis, each.place_now) for each in reasons] == [("counts", place) for place in range(1, 11)]
    assert [sum(each.shares.values()) for each in reasons] == pytest.approx(scores, abs=1e-4)
    assert ("repeatability" in reasons[0].shares) == (kind == "context")
    assert (hidden.basis, gone.basis, unknown.basis) == ("hidden", "hidden", "unknown")


def test_shards_with_no_events_give_an_empty_list():
    ranker = shard([], [])
    assert joint_trending(ranker, [report_of(ranker, 10, [])], 10) == ([], [])


def test_a_report_may_have_other_fields_features_and_gates():
    ranker = busy_shard()
    report = report_of(ranker, 10, [])
    items = {name: values for name, values in report.items.items() if name != "age"} | {"later": report.items["age"]}
    weights = {gate: each | {"later": 1.0} for gate, each in report.weights.items() if gate != "focus"} | {"later": {}}
    other = msgspec.structs.replace(report, items=items, weights=weights)
    assert joint_trending(ranker, [other], 10) == joint_trending(ranker, [report], 10)


def test_an_item_that_leads_on_no_shard_can_lead_on_all():
    chance, users = np.random.default_rng(0), [f"u{k}" for k in range(3000)]
    tail = [f"i{k}" for k in range(30)]
    shards = [
        shard(users, chance.choice([own] * 40 + ["both"] * 30 + tail, 3000).tolist()) for own in ("left", "right")
    ]
    nominations = [report_of(each, 3, []) for each in shards]
    assert [each.nominees[0] for each in nominations] == ["left", "right"]
    reports = [report_of(each, 3, nominations) for each in shards]
    first, *others = joint_trending(shards[0], reports, 3)[0]
    assert (first, set(others)) == ("both", {"left", "right"})
