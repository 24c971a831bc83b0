"""One query with `items`, `among` and `exclude`, through the Python interface."""

import copy
import itertools
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpr_stream import BprError, Recommender
from bpr_stream.learn.blend.visit import NO_VISIT, VisitCounter
from bpr_stream.lists import scorers
from bpr_stream.model.facts import observe_all
from bpr_stream.records import Events
from tests.lists.test_rules import CAPS, USERS, assert_obeys, for_kinds, had, wheres
from tests.support import CHECKOUT
from tests.support.models import state_bytes, stream
from tests.support.shop import NOW, ids, passes, shop

some_items = st.lists(st.integers(0, 399).map("i{}".format), max_size=300)


@for_kinds
def test_any_query_obeys_its_rules_is_as_long_as_they_allow_and_changes_no_state(kind):
    model, fields = shop({"named": {name: {"max_per": caps} for name, caps in CAPS.items()}}, kind)
    model.hide("i0", "i5")
    before, own = state_bytes(model), {user: had(model, user) for user in [*USERS, None]}
    plain = model.recommend_many(USERS)

    @given(
        *(wheres, st.sampled_from([*CAPS]), st.sampled_from([1, 10, 200]), st.sampled_from([*own])),
        *(some_items, st.none() | some_items, some_items),
    )
    def check(where, name, n, user, visit, among, exclude):
        chosen = fields.keys() - own[user] - set(visit) if among is None else set(among)
        eligible = {key: fields[key] for key in chosen - {"i0", "i5", *exclude} if passes(fields[key], where)}
        scored = model.recommend(user, n, list=name, where=where, now=NOW, items=visit, among=among, exclude=exclude)
        assert_obeys(scored, eligible, n, CAPS[name])

    check()
    assert state_bytes(model) == before
    assert model.recommend_many(USERS) == plain


@for_kinds
@pytest.mark.parametrize("lists", [{}, {"repeats": True}])
def test_among_gives_each_item_the_score_that_it_has_in_the_users_list(kind, lists):
    model, fields = shop(lists, kind)
    for user in USERS:
        listed, every = model.recommend(user, 15), dict(model.recommend(user, 400, among=fields))
        assert every.keys() == fields.keys()
        assert [every[item] for item in ids(listed)] == pytest.approx([score for _, score in listed], abs=1e-4)
        assert ids(model.recommend(user, 15, among=ids(listed)[::-1])) == ids(listed)


def test_among_puts_popular_items_before_those_with_no_event_whatever_was_learned_of_stages():
    model, fields = shop()
    model._model.blend.linear.data["stage"][0] = -5
    counts = model._model.items.data["count"]
    assert counts[model._model.item_ids.find(ids(model.recommend(None, 10, among=fields)))].min() > np.median(counts)


@pytest.mark.long
def test_among_sorts_a_category_better_than_the_best_trend(data_dir):
    """In a process of its own, as importing a benchmark changes the environment."""
    program = (
        "from benchmarks.category import LOGS, replay; _, ours, trends, _ = replay(LOGS['Beauty'], 3000); "
        "print(ours[:, 0].mean() - trends.mean(axis=0).max())"
    )
    assert float(subprocess.check_output([sys.executable, "-c", program], cwd=CHECKOUT)) > 0.02


@for_kinds
def test_among_follows_novelty(kind):
    model = Recommender({"model": {"kind": kind}, "lists": {"named": {"rare": {"novelty": 1}}}})
    model.learn(*stream(30_000, users=2000, items=1000))
    counts, among = model._model.items.data["count"], model._model.item_ids.texts
    plain, novel = (ids(model.recommend("u1", 40, list=name, among=among)) for name in (None, "rare"))
    assert counts[model._model.item_ids.find(novel)].mean() < counts[model._model.item_ids.find(plain)].mean()


@for_kinds
def test_unknown_ids_in_among_come_last_unless_something_forbids_them(kind):
    named = {"local": {"match": {"countries": "country"}}}
    model, fields = shop({"named": named}, kind)
    model.learn(["u1"], ["i1"], markets=["DE"])
    among, known = ["z", "i8", "hidden", 7, "i9", "z", "i8", "shown"], ids(model.recommend("u1", among=["i8", "i9"]))
    model.hide("hidden")
    scored = model.recommend("u1", among=among, exclude=["shown"])
    assert ids(scored) == [*known, "z", "7"]
    assert scored[1][1] == scored[2][1] == scored[3][1]
    assert ids(model.recommend("u1", 3, among=among)) == [*known, "z"]
    assert "z" in ids(model.recommend("u1", among=among, where={"category": {"not": "top0"}}))
    assert ids(model.recommend("u1", among=among, where={"price": {"min": 0}})) == known
    assert set(ids(model.recommend("u1", among=among, list="local"))) == {
        item for item in known if "DE" in fields[item]["countries"]
    }
    assert "z" in ids(model.recommend("u2", among=among, list="local"))  # who has no market
    assert model.recommend("u1", among=[]) == model.recommend("u1", 0, among=among) == []
    assert Recommender({"model": {"kind": kind}}).recommend(None, among=["b", "a"]) == [("b", 0.0), ("a", 0.0)]


def test_a_complete_catalogue_bars_what_it_lacks_from_among():
    model = Recommender({"catalogue": {"complete": True}})
    model.update_items([{"item": "mug", "price": 3}])
    model.learn(["ann"], ["postage"])
    assert ids(model.recommend("ann", among=["postage", "z", "mug"])) == ["mug"]


@for_kinds
def test_among_keeps_what_the_user_has_had_and_puts_what_they_do_not_want_after_the_rest(kind):
    settings = {"model": {"kind": kind}, "events": {"weights": {"buy": 1, "return": -1}}}
    model = Recommender(settings | {"lists": {"named": {"again": {"had": "only"}}}})
    model.learn(["bob"] * 3 + ["ann"] * 3, ["pan", "pan", "tent", "mug", "tent", "tent"], ["buy"] * 5 + ["return"])
    among = ["z", "tent", "pan", "mug"]
    assert ids(model.recommend("ann", among=among))[2:] == ["tent", "z"]
    again = ids(model.recommend("ann", among=among, list="again"))
    assert (again[0], set(again)) == ("mug", set(among))


@for_kinds
def test_equal_scores_keep_the_given_order(kind):
    model = Recommender({"model": {"kind": kind}})
    model.update_items({"item": item} for item in "abc")
    assert ids(model.recommend(None, among=list("cab"))) == list("cab")


@for_kinds
def test_reserved_slots_come_from_among_and_never_from_exclude(kind):
    model, fields = shop({"reserve": [{"slots": [2], "where": {"promoted": True}}]}, kind)
    assert ids(model.recommend("u1", 3, among=["i1", "i2", "i3", "i4", "i5", "i369"]))[1] == "i369"
    best = ids(model.recommend("u1"))[1]
    second = ids(model.recommend("u1", exclude=[best]))
    assert best not in second
    assert fields[second[1]]["promoted"]


@for_kinds
@pytest.mark.parametrize("query", [{}, {"where": {"in_stock": True}}, {"among": [f"i{k}" for k in range(0, 3000, 7)]}])
def test_pages_add_up_to_the_long_list(kind, query):
    model, _ = shop(kind=kind, items=3000)
    for user in "u1", None:
        shown = []
        for _ in range(6):
            shown += ids(model.recommend(user, 50, exclude=shown, **query))
        assert shown == ids(model.recommend(user, 300, **query))


def test_among_and_later_pages_make_no_scope_and_search_no_large_model(monkeypatch):
    model, _ = shop(items=6000, events=20_000)
    monkeypatch.setattr(scorers, "_QUICK_SEARCH", 5000)
    monkeypatch.delattr(scorers, "search")
    shown = []
    for page in range(30):
        shown += ids(model.recommend("u1", 20, exclude=shown))
        model.recommend("u1", among=shown, where={"price": {"max": page}})
    assert len(set(shown)) == 600
    assert len(model._lists.scopes._kept) == 1


@pytest.mark.parametrize("user", ["u1", "stranger"])
def test_a_visit_gives_the_list_of_a_user_who_has_just_had_it(user, monkeypatch):
    """In the copy, the visit enters the user's history and changes nothing else. That history overflows."""
    monkeypatch.setattr(VisitCounter, "counted", lambda *_: NO_VISIT)  # which `test_guests` checks
    model, _ = shop(history={"capacity": 16})
    visit, other = ["i2", "i6", "i10"], copy.deepcopy(model)
    facts, events = other._model, Events([user] * 3, visit, np.ones(3, np.float32), np.zeros(3, bool), np.zeros(3))
    kept = {name: getattr(facts, name).data.copy() for name in ("items", "totals", "leaders", "neighbours")}
    for batch in facts.admit(events, 0):
        no_attributes = facts.attributes.view._replace(of_items=facts.attributes.of_items.data[:0])
        observe_all(facts.facts._replace(leaders=facts.leaders.data[:0], attributes=no_attributes), batch.events)
    for name, data in kept.items():
        getattr(facts, name).data[:] = data
    facts.history.users.data["last_seen"][facts.user_ids.row(user)] = facts.guests_seen_at
    assert model.recommend(user, items=["unknown", *visit]) == other.recommend(user) != model.recommend(user)


@for_kinds
def test_a_visit_alone_finds_its_subject_and_one_of_unknown_items_is_no_visit(kind):
    model, fields = shop(kind=kind, events=20_000)
    for top in range(4):
        listed = ids(model.recommend(None, items=[f"i{top + 4 * k}" for k in range(5)]))
        assert sum(f"top{top}" in fields[item]["category"] for item in listed) >= 8
    assert model.recommend(None, items=["z"]) == model.recommend(None) == model.recommend("stranger")
    assert model.recommend("u1", items=["z"]) == model.recommend("u1", items=[]) == model.recommend("u1")


@for_kinds
def test_an_alias_has_its_accounts_history_and_market_until_the_erasure(kind):
    model, fields = shop({"match": {"countries": "country"}}, kind)
    model.learn(["u1"], ["i1"], markets=["FR"])
    model.merge("u1", "cookie")
    for query in {"items": ["i7"]}, {"among": fields}, {"exclude": ["i7"]}:
        scored = model.recommend("cookie", **query)
        assert scored == model.recommend("u1", **query) != []
        assert all("FR" in fields[item]["countries"] for item in ids(scored))
    model.erase("cookie")
    assert model.recommend("u1", items=["i7"]) == model.recommend(None, items=["i7"])


@for_kinds
def test_together_completes_a_cart_of_known_items_under_the_rules(kind):
    model = Recommender({"model": {"kind": kind}})
    with pytest.raises(BprError, match=r"lists\.together"):
        model.together(["tent"])
    model.update_items({"item": item, "price": len(item)} for item in ("tent", "pegs", "mug", "coffee", "x"))
    orders = [order for order in range(40) for _ in range(2)]
    model.learn(orders, ["tent", "pegs", "mug", "coffee"] * 20, baskets=orders)
    assert ids(model.together(["unknown", "tent", "tent"], 1)) == ["pegs"]
    assert ids(model.together(["mug"], 1)) == ["coffee"]
    assert "coffee" not in ids(model.together(["mug"], where={"price": {"max": 4}}))
    assert model.together([]) == model.together(["unknown"]) == []
    with pytest.raises(BprError, match="over 10,000"):
        model.together(itertools.count())


@pytest.mark.parametrize("name", ["items", "among", "exclude"])
@pytest.mark.parametrize(
    ("value", "message"),
    [("sku-9", "single value 'sku-9'"), (9, "single value 9"), ([1.5], "id 1.5"), (itertools.count(), "over 10,000")],
)
def test_a_bad_list_of_ids_is_named(name, value, message):
    with pytest.raises(BprError, match=f"(?=.*{name})(?=.*{message})"):
        Recommender().recommend("ann", **{name: value})


def test_a_long_list_of_a_large_model_keeps_its_rules_and_finds_what_a_full_search_would(monkeypatch):
    model, _ = shop(items=6000, events=20_000)
    users = [f"u{k}" for k in range(20)]
    searched = [set(ids(each)) for each in model.recommend_many(users, 200)]
    monkeypatch.setattr(scorers, "_QUICK_SEARCH", 5000)
    monkeypatch.delattr(scorers, "search")
    found = model.recommend_many(users, 200)
    assert found == [model.recommend(user, 200) for user in users]
    assert sum(len(whole & set(ids(each))) for whole, each in zip(searched, found, strict=True)) > 0.9 * 200 * len(
        users
    )

    hidden = {item for each in found for item in ids(each)[150:]}
    model.hide(*hidden)
    for each in map(ids, model.recommend_many(users, 200)):
        assert len(set(each) - hidden) == 200
