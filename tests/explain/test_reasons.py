"""The reasons are the ranker's own arithmetic."""

import numpy as np
import pytest

from bpr_stream import Recommender
from bpr_stream.explain.history import PastEvent, exclusions_of, history_of
from bpr_stream.explain.reasons import explainer_of
from bpr_stream.learn.blend.workspace import MOST_CANDIDATES
from bpr_stream.lists.make import Lists
from bpr_stream.lists.query import Query
from bpr_stream.model.user_vector import SHARES
from tests.support.models import stream

LONG = MOST_CANDIDATES + 30


def taught(**settings):
    recommender = Recommender(settings)
    recommender.learn(*stream(4000, users=100, items=400))
    return recommender


def row_of(recommender, user):
    return int(recommender._model.user_ids.find([user])[0])


def explained(recommender, user, items):
    return explainer_of(Lists(recommender._model), Query([user], n=len(items))).explain(items)


@pytest.mark.parametrize(
    ("settings", "user", "bases"),
    [
        ({}, "u1", {"blend", "factors"}),
        ({}, "stranger", {"blend", "factors"}),
        ({"lists": {"repeats": True}}, "u1", {"blend", "factors"}),
        ({"model": {"kind": "mf"}}, "u1", {"mf"}),
        ({"model": {"kind": "mf"}}, "stranger", {"factors"}),
    ],
)
def test_the_shares_add_up_to_the_rankers_score(settings, user, bases):
    recommender = taught(**settings)
    ranked = recommender.recommend(user, LONG)
    items, scores = zip(*ranked, strict=True)
    reasons = explained(recommender, user, items)
    assert [sum(reason.shares.values()) for reason in reasons] == pytest.approx(scores, rel=1e-4, abs=1e-5)
    assert [reason.place_now for reason in reasons] == list(range(1, LONG + 1))
    assert {reason.basis for reason in reasons} == bases
    own = {event.item for event in history_of(recommender._model, row_of(recommender, user))}
    named = {item for reason in reasons for item in reason.because}
    assert named <= own
    assert bool(named) == (user != "stranger")
    assert recommender.recommend(user, LONG) == ranked


def test_the_shares_add_up_with_a_network_too():
    recommender = taught()
    recommender._learner.warm_up()
    recommender._model.network.data["values"] += np.float32(0.05)
    items, scores = zip(*recommender.recommend("u1", LONG), strict=True)
    reasons = explained(recommender, "u1", items)
    assert [sum(reason.shares.values()) for reason in reasons] == pytest.approx(scores, rel=1e-4, abs=1e-4)
    assert {reason.basis for reason in reasons} == {"blend", "factors"}
    assert (
        max(abs(reason.shares.get("shift", 0) - reasons[-1].shares.get("shift", 0)) for reason in reasons[-20:]) < 1e-3
    )


def test_the_phrase_names_the_field_that_an_item_shares_with_one_of_the_users():
    recommender, random = Recommender(), np.random.default_rng(0)
    recommender.update_items({"item": k, "brand": k % 300, "category": "gear"} for k in range(3000))
    users = np.tile(np.arange(2000), 3)  # each keeps to one brand
    recommender.learn(users.tolist(), (users % 300 + 300 * random.integers(10, size=len(users))).tolist())
    names = ["Tent", "Stove", "Lamp"]
    recommender.update_items({"item": name.lower(), "name": name, "brand": "Alp", "category": "gear"} for name in names)
    recommender.learn(["bob", "ann"], ["stove", "tent"])
    scores = dict(recommender.recommend("ann", 50))
    stove, lamp = explained(recommender, "ann", ["stove", "lamp"])
    assert stove.phrase == "shares its brand with Tent"
    assert lamp.phrase == "new, with no events yet, and shares its brand with Tent"
    assert (lamp.basis, next(iter(lamp.because))) == ("blend", "tent")
    assert lamp.score_now == pytest.approx(scores["lamp"], abs=1e-4)


def test_a_recent_item_is_credited_with_its_term_of_the_score():
    recommender = taught()
    recommender.learn(["new", "new"], ["i0", "i1"])
    items = [item for item, _ in recommender.recommend("new", LONG)]
    reasons = explained(recommender, "new", items)
    model = recommender._model
    v = dict(zip(model.item_ids.texts, model.item_factors.data["values"], strict=False))
    for item, reason in list(zip(items, reasons, strict=True))[MOST_CANDIDATES:]:
        terms = {"i1": SHARES[2, 0] * v["i1"] @ v[item], "i0": SHARES[2, 1] * v["i0"] @ v[item]}
        assert reason.because == pytest.approx({own: term for own, term in terms.items() if term > 0}, abs=1e-5)


def test_the_blend_names_the_item_that_leads_to_another():
    recommender = taught()
    for number in range(30):
        recommender.learn([f"camper{number}"] * 2, ["tent", "stove"])
    recommender.learn(["new"] * 3, ["i0", "tent", "i1"])
    [reason] = explained(recommender, "new", ["stove"])
    assert next(iter(reason.because)) == "tent"
    assert {"trends", "context", "near"} <= reason.shares.keys()


def test_a_list_that_has_gone_stale():
    recommender = taught()
    items = [item for item, _ in recommender.recommend("u1", 400)]
    recommender.learn(["u1"], [items[0]])
    had, absent, faded = explained(recommender, "u1", [items[0], "never-seen", items[-1]])
    assert (had.basis, had.score_now, absent.basis, absent.score_now) == ("excluded", None, "unknown", None)
    assert (faded.basis, faded.place_now) == ("blend", None)
    assert np.isfinite(faded.score_now)
    assert "lasting" in faded.shares


@pytest.mark.parametrize(
    ("repeats", "expected"),
    [
        (False, {"seen": "had", "bought": "had", "hated": "disliked"}),
        (["view"], {"bought": "had", "hated": "disliked"}),
        (True, {"hated": "disliked"}),
    ],
)
def test_the_exclusions_are_what_the_ranker_leaves_out(repeats, expected):
    recommender = Recommender({"lists": {"repeats": repeats}, "events": {"weights": {"view": 1, "buy": 2, "no": -1}}})
    catalogue = ["seen", "bought", "hated", "other"]
    recommender.learn(["v"] * 4, catalogue, ["view"] * 4)
    recommender.learn(["u"] * 4, ["hated", "seen", "bought", "hated"], ["view", "view", "buy", "no"])
    model, user = recommender._model, row_of(recommender, "u")
    assert exclusions_of(model, user, recommender.settings.lists.main.repeats) == expected
    assert {item for item, _ in recommender.recommend("u")} == set(catalogue) - expected.keys()
    assert history_of(model, user)[:2] == [PastEvent("hated", True), PastEvent("bought", False)]


@pytest.mark.parametrize("kind", ["context", "mf"])
def test_a_hidden_item_has_no_score_and_leaves_its_place_to_another(kind):
    recommender = taught(model={"kind": kind})
    gone = [item for item, _ in recommender.recommend("u1", 30)]
    recommender.hide(*gone, "not-yet-seen")
    items, scores = zip(*recommender.recommend("u1", LONG), strict=True)
    *reasons, hidden = explained(recommender, "u1", [*items, gone[0]])
    assert [reason.score_now for reason in reasons] == pytest.approx(scores, rel=1e-4, abs=1e-5)
    assert (hidden.basis, hidden.score_now) == ("hidden", None)
