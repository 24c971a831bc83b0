"""Reasons, phrases and obstacles under rules, checked against the ranker and a plain twin of the rules."""

import copy
import re
from collections import Counter
from functools import cache

import pytest

from bpr_stream import Recommender
from bpr_stream.explain.history import times_had
from bpr_stream.explain.kept_out import ItemStatus
from bpr_stream.explain.reasons import explainer_of
from bpr_stream.lists.make import Lists
from bpr_stream.lists.query import Query
from bpr_stream.model.markets import hash_of
from tests.support.models import KINDS, joint_lists, stream
from tests.support.shop import NOW, ids, passes, shop, values

PROMOTED = {"promoted": True}
LISTS = {
    "plain": {},
    "cheap": {"where": {"in_stock": True, "price": {"max": 40}}},
    "capped": {"max_per": {"family": 1, "category": 6}},
    "narrow": {"max_per": {"category": 1}, "reserve": [{"slots": [2, 9], "where": PROMOTED}]},
    "promoted": {"reserve": [{"slots": [3, 7], "where": PROMOTED}, {"slots": [1], "where": {"item": "i399"}}]},
    "novel": {"novelty": 0.7},
    "again": {"had": "only", "novelty": 0.3, "max_per": {"family": 2}},
    "allowed": {"had": "allowed"},
    "new": {"where": {"created_at": {"within_days": 5}}},
    "local": {"match": {"countries": "country"}},
}


@cache
def _trained(kind):
    model, items = shop({"named": LISTS}, kind)
    model.learn(["u1"], ["i5"], markets=["FR"])
    return model, items


def trained(kind="context"):
    return copy.deepcopy(_trained(kind))


def explainer(model, user, name="plain", n=20, lists=None, **options):
    return explainer_of(lists or Lists(model._model), Query([user], "user", name, n, now=NOW), **options)


def listed(model, user, name="plain", n=20):
    return ids(model.recommend(user, n, list=name, now=NOW))


@pytest.mark.parametrize("name", LISTS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_shares_add_up_and_each_phrase_is_true(kind, name):
    model, items = trained(kind)
    counts = dict(zip(model._model.item_ids.texts, model._model.items.data["count"].tolist(), strict=True))
    for user, n in ("u1", 20), ("u2", 150), ("stranger", 20):
        ranked = model.recommend(user, n, list=name, now=NOW)
        reasons = explainer(model, user, name, n).explain(ids(ranked))
        had = times_had(model._model, model._model.user_ids.row(user))
        assert [sum(each.shares.values()) for each in reasons] == pytest.approx([s for _, s in ranked], abs=2e-4)
        assert [each.place_now for each in reasons] == list(range(1, len(ranked) + 1))
        for item, reason in zip(ids(ranked), reasons, strict=True):
            phrase, shares = reason.phrase, Counter(reason.shares)
            assert bool(reason.slot) == (phrase == f"reserved for slot {reason.slot}")
            assert reason.slot or "reserved" not in shares
            assert reason.slot or phrase.startswith("new, with no events yet") == (counts[item] == 0)
            if found := re.search(r"Item number (\d+)", phrase):
                assert f"i{found[1]}" in had.keys() - {item}
            if shared := re.search(r"shares (its|a word of its|its range of) (\w+) with Item number (\d+)", phrase):
                assert shares["likeness"] > 0
                own, other = (values(items[key], shared[2]) for key in (item, f"i{shared[3]}"))
                assert shared[1] != "its" or set(own) & set(other)
                assert shared[1] != "its range of" or 2**-0.5 < own[0] / other[0] < 2**0.5
            if phrase.startswith(("often follows", "has been chosen with")):
                assert sum(share for name, share in shares.items() if name.startswith(("near", "far", "next_"))) > 0
            if found := re.search(r"(had it|chosen) (once|\d+ times)", phrase):
                count = had[item] if found[1] == "had it" else counts[item]
                assert found[2] == ("once" if count == 1 else f"{count} times")
        slots = {
            each.slot: (each.place_now, item) for item, each in zip(ids(ranked), reasons, strict=True) if each.slot
        }
        if name == "promoted":
            assert ({slot: place for slot, (place, _) in slots.items()}, slots[1][1]) == ({1: 1, 3: 3, 7: 7}, "i399")
        if name == "narrow":  # the list ends before its last slot
            assert (slots[9][0], items[slots[9][1]]["promoted"]) == (len(ranked), True)


def test_the_phrases_tell_what_happened():
    model, _ = trained()
    model.update_items([{"item": "tent", "name": "Tent"}, {"item": "mug", "title": "Enamel mug", "name": "no"}])
    for number in range(60):
        model.learn([f"camper{number}"] * 2, ["mug", "stove"])
    model.learn(*stream(2000, seed=3))  # so that the stove no longer trends
    model.learn([f"u{number % 30}" for number in range(60)], ["hit"] * 60)
    model.learn(["ann"] * 6, ["tent"] * 4 + ["i0", "mug"])
    assert explainer(model, "ann").explain(["stove"])[0].phrase == "often follows Enamel mug"
    assert explainer(model, "ann", "again").explain(["tent"])[0].phrase == "they have had it 4 times"
    hit, steady = explainer(model, "stranger").explain(["hit", "i0"])
    assert (hit.phrase, steady.phrase.startswith("popular, chosen ")) == ("trending now", True)


@pytest.mark.parametrize("name", LISTS)
@pytest.mark.parametrize("kind", KINDS)
def test_each_item_that_is_kept_out_fails_the_rule_that_is_named(kind, name):
    model, items = trained(kind)
    free, own, rules = listed(model, "u1"), listed(model, "u1", name), LISTS[name]
    kept_out = explainer(model, "u1", name).kept_out()
    verdicts = kept_out.by_rules(own)
    assert bool(verdicts) == (name != "plain")
    assert list(kept_out.breaches(own)) == []
    failing = [item for item in free if not passes(items[item], rules.get("where", {}))]
    assert [each.item for each in verdicts if each.obstacles[0].rule == "where"] == failing
    for verdict in verdicts:
        assert (verdict.item in own, free[verdict.place_without_rules - 1]) == (False, verdict.item)
        item = items[verdict.item]
        for each in verdict.obstacles:
            assert each.rule in rules
            if each.rule == "where":
                assert not passes(item, {each.field: rules["where"][each.field]})
                assert each.field == "created_at" or each.value == item[each.field]
            if each.rule == "max_per":
                assert each.value in values(item, each.field)
                assert sum(each.value in values(items[k], each.field) for k in own) == rules["max_per"][each.field]
            if each.rule == "match":
                assert "FR" not in item["countries"] == (each.value or [])
    if name in ("capped", "promoted", "novel") and kind == "mf":
        assert [each.item for each in verdicts] == [item for item in free if item not in own]


@pytest.mark.parametrize("kind", KINDS)
def test_any_item_gets_an_answer(kind):
    model, _ = shop({"where": {"price": {"max": 200}}, "max_per": {"in_stock": 19}}, kind, catalogue={"complete": True})
    model.learn([f"u{k}" for k in range(2, 100)] * 3, ["postage"] * 294)
    first, *_, last = listed(model, "u1", "", 400)
    model.hide(first, "unseen")
    model.update_items([{"item": "gold", "price": 900.5}, {"item": "bare", "title": "No price"}])
    model.learn(["u1"], ["i7"])
    own, kept_out = listed(model, "u1", ""), explainer(model, "u1", "").kept_out()

    def why(item, among=own):
        return "; ".join(each.text for each in kept_out.status_of(item, among).obstacles)

    assert why("gold") == "where price = { max = 200 }, but it has 900.5"
    assert why("bare") == "where price = { max = 200 }, but it has no price"
    assert why("postage") == "catalogue.complete: the catalogue lacks it"
    assert why("i7") == 'had = "never", but they have had it'
    assert why(first) == "it is hidden for everyone"
    assert why("typo") == "it is not in the catalogue, and has no positive event"
    assert why(last).startswith("it passes every rule, but others rank above it")
    assert why(own[0], own[1:]).startswith("it would be at place 1 now")
    assert kept_out.status_of(own[1], own) == ItemStatus(
        own[1], 2, kept_out.status_of(own[1], []).place_without_rules, []
    )
    found = {each.item: each.obstacles[0].rule for each in kept_out.by_rules(own)}
    assert found[first] == "hide"
    assert kind == "mf" or found["postage"] == "catalogue.complete"
    assert first not in listed(model, "u1", "")


@pytest.mark.parametrize("kind", KINDS)
def test_items_that_have_left_the_scope(kind):
    model, items = trained(kind)
    sold, removed, *rest = listed(model, "u1", "cheap")
    model.update_items([items[sold] | {"in_stock": False}])
    model.remove_items(removed)
    one, other, *others = (made := explainer(model, "u1", "cheap")).explain([sold, removed, *rest])
    assert (one.basis, one.score_now, other.basis) == ("filtered", None, "filtered")
    assert [each.text for each in one.obstacles] == ["where in_stock = true, but it has false"]
    assert all(each.score_now is not None for each in others)
    assert {item for item, _ in made.kept_out().breaches([sold, removed, *rest])} == {sold, removed}
    plain = listed(model, "u1")
    for name, rule in ("capped", "max_per"), ("promoted", "reserve"), ("again", "had"):
        assert rule in {each.rule for _, each in explainer(model, "u1", name).kept_out().breaches(plain)}


@pytest.mark.parametrize("kind", KINDS)
def test_a_markets_trending_list_and_a_guests(kind):
    model, items = trained(kind)
    ranked = model.recommend("stranger", 20, where={"countries": "DE"})
    reasons = explainer(model, "stranger", "local", market=hash_of("DE")).explain(ids(ranked))
    assert [each.score_now for each in reasons] == pytest.approx([score for _, score in ranked], abs=2e-4)
    other = Recommender(model.settings)
    other.update_items(items.values())
    other.learn(["u1"] * 3, list(items)[:3])
    model.merge("u1", "cookie")
    lists = joint_lists(model._model, other._model)
    query = Query(["u1"], "user", "local", 20, now=NOW)
    assert lists.make(query).others_parts
    (ranked,) = lists.answer(query)
    reasons = explainer(model, "u1", "local", lists=lists).explain(ranked.items)
    assert [each.score_now for each in reasons] == pytest.approx(ranked.scores, abs=3e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_the_joint_trending_list_under_rules(kind):
    rules = LISTS["cheap"] | {"max_per": {"family": 1}, "reserve": [{"slots": [3], "where": {"category": "sub1"}}]}
    (model, items), other = shop(rules, kind), Recommender({"model": {"kind": kind}, "lists": rules})
    other.update_items(items.values())
    other.learn([f"v{k}" for k in range(900)], [f"i{200 + k % 30}" for k in range(900)])
    lists = joint_lists(model._model, other._model)
    own, scores, *_ = lists.answer(Query(n=10, now=NOW))[0]
    made = explainer(model, "stranger", "", 10, lists)
    dear = next(key for key, item in items.items() if item["price"] > 40)
    *reasons, filtered = made.explain([*own, dear])
    assert [each.score_now for each in reasons] == pytest.approx(scores, abs=2e-4)
    assert ({each.basis for each in reasons}, reasons[2].slot, filtered.basis) == ({"counts"}, 3, "filtered")
    assert "where" in {each.obstacles[0].rule for each in made.kept_out().by_rules(own)}
    assert all(made.kept_out().status_of(item, own).obstacles for item in [*items][::40] if item not in own)
