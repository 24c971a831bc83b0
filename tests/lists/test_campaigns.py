"""What each kind of campaign does to a list, and what it may not do."""

import math

import numpy as np
import pytest

from bpr_stream import BprError, Recommender
from bpr_stream.settings import Settings
from tests.support.models import stream
from tests.support.shop import DAY, NOW, catalogue, ids, orders, passes, shop, within_caps

USERS = [f"u{k}" for k in range(40)]
SUB3 = {"category": "sub3"}


def under(campaigns, lists=None, **arguments):
    return shop(lists, campaigns=campaigns, **arguments)


@pytest.fixture(scope="module")
def plain():
    return shop()


@pytest.mark.parametrize("kind", ["context", "mf"])
def test_boosts_multiply_the_odds_of_their_items_and_of_no_others(kind):
    campaigns = {"a": {"where": SUB3, "boost": 2}, "b": {"where": {"in_stock": True}, "boost": 1.5}}
    (model, items), (before, _) = under(campaigns, kind=kind), shop(kind=kind)
    compared = 0
    for user in [*USERS[:10], None]:
        scores = dict(before.recommend(user, 20))
        for item, score in model.recommend(user, 20):
            if item in scores:
                factor = math.prod(each["boost"] for each in campaigns.values() if passes(items[item], each["where"]))
                assert score - scores[item] == pytest.approx(math.log(factor), abs=1e-3)
                compared += 1
    assert compared > 100


def test_a_boost_of_one_changes_no_list(plain):
    model, _ = under({"a": {"where": SUB3, "boost": 1}})
    assert model.recommend_many(USERS) == plain[0].recommend_many(USERS)


def test_a_boost_raises_items_from_beyond_the_head_and_those_with_no_event():
    big = {"items": 4000, "events": 30_000}
    before, _ = shop(**big)
    order = ids(before.recommend("u1", 4000))
    rare = next(item for item in order[2500:] if int(item[1:]) < 3000)
    model, _ = under({"a": {"where": {"item": [rare, "i3999"]}, "boost": 1e6}}, **big)
    assert set(ids(model.recommend("u1", 2))) == {rare, "i3999"}
    assert set(ids(model.recommend(None, 2))) == {rare, "i3999"}
    assert ids(model.recommend("u1", among=[*order[:5], rare]))[0] == rare


def test_a_boost_raises_an_item_most_for_the_users_whom_it_suits():
    random = np.random.default_rng(0)
    users = random.integers(200, size=6000)
    events = [f"u{user}" for user in users], [f"{'ab'[user % 2]}{random.zipf(1.3) % 300}" for user in users]
    model = Recommender({"campaigns": {"a": {"where": {"item": [f"a{k}" for k in range(200, 300)]}, "boost": 8}}})
    model.learn(*events)
    lists = model.recommend_many([f"u{k}" for k in range(200)])
    boosted = [sum(item[0] == "a" and int(item[1:]) >= 200 for item in ids(each)) for each in lists]
    assert sum(boosted[::2]) > 100 + 3 * sum(boosted[1::2])


def test_a_boost_below_one_buries_without_barring(plain):
    favourite = {"category": plain[1][ids(plain[0].recommend("u1"))[0]]["category"][0]}
    model, items = under({"a": {"where": favourite, "boost": 1e-4}})
    assert not any(passes(items[item], favourite) for item in ids(model.recommend("u1")))
    assert set(ids(model.recommend("u1", 400))) == set(ids(plain[0].recommend("u1", 400)))


def test_boosts_follow_the_catalogue_and_events_as_if_they_were_made_anew():
    campaigns = {"a": {"where": SUB3, "boost": 30}, "b": {"where": {"created_at": {"within_days": 9}}, "boost": 0.1}}
    asked, never_asked = (under(campaigns, items=2000)[0] for _ in range(2))
    for step in range(6):
        asked.recommend_many(USERS, now=NOW + step * DAY)
        for model in asked, never_asked:
            model.update_items([item | {"category": ["sub3"] if step % 2 else []} for item in catalogue(50, step)])
            model.learn(*stream(300, users=100, items=1500, seed=step))
    assert asked.recommend_many(USERS, now=NOW + 7 * DAY) == never_asked.recommend_many(USERS, now=NOW + 7 * DAY)


@pytest.mark.parametrize("kind", ["context", "mf"])
def test_a_pin_gives_its_slot_to_the_users_best_such_item(kind):
    model, _ = under({"a": {"where": SUB3, "pin": 2}}, kind=kind)
    before, _ = shop(kind=kind)
    for user in [*USERS[:10], None]:
        (best,) = ids(before.recommend(user, 1, where=SUB3))
        first, *others = [item for item in ids(before.recommend(user)) if item != best]
        assert ids(model.recommend(user)) == [first, best, *others][:10]


def test_a_slot_goes_to_the_lists_reserve_and_then_to_the_first_pin_by_name():
    pins = {name: {"where": {"item": item}, "pin": slot} for name, item, slot in PINS}
    model, _ = under(pins, {"reserve": [{"slots": 1, "where": {"item": "i390"}}]})
    listed = ids(model.recommend("u1"))
    assert listed[:2] == ["i390", "i392"]
    assert not {"i391", "i393"} & set(listed)


PINS = [("c", "i393", 2), ("b", "i392", 2), ("a", "i391", 1)]


@pytest.mark.parametrize("action", [{"boost": 1e6}, {"pin": 1}, {"only": True}])
def test_no_campaign_overrides_a_hide_or_a_lists_rules(action):
    rules = {"where": {"in_stock": True}, "max_per": {"family": 1}}
    model, items = under({"a": {"where": SUB3} | action}, rules)
    hidden = ids(model.recommend("u1"))[0]
    model.hide(hidden)
    had = {item for user, item in zip(*stream(4000, users=100, items=300), strict=True) if user == "u1"}
    listed = ids(model.recommend("u1"))
    assert passes(items[listed[0]], SUB3)
    assert not {hidden, *had} & set(listed)
    assert all(items[item]["in_stock"] for item in listed)
    assert within_caps([items[item] for item in listed], rules["max_per"])


def test_exclude_bars_only_the_items_that_pass_every_condition():
    where = SUB3 | {"price": {"min": 50}}
    model, items = under({"a": {"where": where, "exclude": True}})
    assert set(ids(model.recommend(None, 400))) == {item for item in items if not passes(items[item], where)}


def test_a_campaign_holds_from_its_start_until_its_end_and_only_where_it_is_meant(plain):
    campaign = {"where": {"item": "i399"}, "pin": 1, "from": NOW, "until": NOW + 60, "lists": ["home"], "for": "user"}
    model, _ = under({"a": campaign}, {"named": {"home": {}, "other": {}}})

    def is_pinned(user, name, now):
        return ids(model.recommend(user, list=name, now=now))[0] == "i399"

    assert [is_pinned("u1", "home", NOW + seconds) for seconds in (-1, 0, 59, 60)] == [False, True, True, False]
    assert not is_pinned("u1", None, NOW)
    assert not is_pinned("u1", "other", NOW)
    assert not is_pinned(None, "home", NOW)
    assert model.similar("i1", list="home", now=NOW) == plain[0].similar("i1")


def test_when_is_about_the_viewed_item_even_if_that_is_hidden(plain):
    campaign = {"for": "similar", "when": {"category": "top0"}, "where": SUB3, "only": True, "lists": "main"}
    model, items = under({"a": campaign})
    assert model.similar("i1") == plain[0].similar("i1")
    model.hide("i0")
    assert [passes(items[item], SUB3) for item in ids(model.similar("i0"))] == [True] * 10


@pytest.mark.parametrize("action", [{"only": True}, {"pin": 1}, {"boost": 1e6}])
def test_a_campaign_for_together_holds_if_one_item_of_the_cart_passes(action):
    campaign = {"for": "together", "when": {"item": "phone1"}, "where": {"item": "strap"}} | action
    of_trending = {"where": {"item": "case4"}, "pin": 2}
    model = Recommender({"lists": {"together": "purchase"}, "campaigns": {"a": campaign, "b": of_trending}})
    users, items, types, baskets = orders(300)
    model.learn(users, items, types=types, baskets=baskets)
    model.update_items([{"item": "strap"}])
    assert ids(model.together(["snack1", "phone1"]))[0] == "strap"
    assert ids(model.together(["phone2"]))[0] == "case2"
    assert ids(model.together(["phone2"]))[1] != "case4"


def test_a_campaign_that_does_not_suit_the_catalogue_waits_for_its_field(plain):
    model, _ = under({"a": {"where": {"label": "sale"}, "only": True}})
    assert model.recommend("u1") == plain[0].recommend("u1")
    model.update_items([{"item": "i399", "label": "sale"}])
    assert ids(model.recommend("u1")) == ["i399"]


@pytest.mark.parametrize(
    ("campaign", "cause"),
    [
        ({"where": SUB3}, "this one has none"),
        ({"where": SUB3, "boost": 2, "pin": 1}, "has boost and pin"),
        ({"boost": 2}, "campaigns.a.where"),
        ({"where": SUB3, "boost": 0}, "campaigns.a.boost"),
        ({"where": SUB3, "pin": 0}, "campaigns.a.pin"),
        ({"where": SUB3, "pin": 1, "when": SUB3}, "about the viewed item"),
        ({"where": SUB3, "pin": 1, "from": "2027-01-02", "until": "2027-01-01"}, "must end after it starts"),
        ({"where": SUB3, "pin": 1, "from": "soon"}, "campaigns.a.from"),
        ({"where": SUB3, "pin": 1, "to": "2027-01-01"}, "Unknown setting campaigns.a.to"),
    ],
)
def test_a_bad_campaign_is_refused_with_its_cause(campaign, cause):
    with pytest.raises(BprError, match=cause):
        Settings.parse({"campaigns": {"a": campaign}})
