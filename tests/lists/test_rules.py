"""Lists under rules, through the Python interface, against a plain twin of the rules."""

import copy
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpr_stream import BprError, Recommender
from tests.support.models import KINDS, state_bytes, stream
from tests.support.shop import COUNTRIES, DAY, NOW, catalogue, ids, passes, shop, values, within_caps

USERS = ["u0", "u1", "u7", "stranger"]
CAPS = {"none": {}, "family": {"family": 2}, "tags": {"category": 3}, "both": {"family": 1, "countries": 6}}

for_kinds = pytest.mark.parametrize("kind", KINDS)
wheres = st.fixed_dictionaries(
    {},
    optional={
        "in_stock": st.booleans(),
        "category": st.sampled_from(["top1", ["sub2", "sub7"], {"not": "top0"}, "absent"]),
        "family": st.sampled_from([["f1", "f40"], {"not": ["f0", "f1"]}]),
        "price": st.sampled_from([{"max": 3}, {"min": 20, "max": 60}]),
        "created_at": st.sampled_from([{"within_days": 14}, {"min": NOW - 50 * DAY}]),
    },
)


def had(model, user):
    users, items = stream(4000, users=100, items=len(model._model.catalogue) * 3 // 4)
    return {item for who, item in zip(users, items, strict=True) if who == user}


def assert_obeys(scored, eligible, n, max_per):
    """Every item is eligible, and the list is short only if no other would fit."""
    listed, scores = ids(scored), [score for _, score in scored]
    assert len(set(listed)) == len(listed) <= n
    assert set(listed) <= eligible.keys()
    assert scores == sorted(scores, reverse=True)
    assert np.isfinite(scores).all()
    items = [eligible[item] for item in listed]
    assert within_caps(items, max_per)
    if len(listed) < n:
        assert not [item for item in eligible.keys() - set(listed) if within_caps([*items, eligible[item]], max_per)]


@for_kinds
@pytest.mark.parametrize("items", [400, 6000], ids=["small", "large"])
def test_any_list_obeys_its_rules_and_is_as_long_as_they_allow(kind, items):
    named = {name: {"max_per": caps} for name, caps in CAPS.items()}
    model, fields = shop({"named": named}, kind, items)
    model.hide("i0", "i5")
    own = {user: had(model, user) | {"i0", "i5"} for user in USERS}

    @given(wheres, st.sampled_from([*CAPS]), st.sampled_from([1, 10, 200]), st.sampled_from(USERS))
    def check(where, name, n, user):
        eligible = {key: item for key, item in fields.items() if passes(item, where) and key not in own[user]}
        assert_obeys(model.recommend(user, n, list=name, where=where, now=NOW), eligible, n, CAPS[name])
        eligible = {key: item for key, item in fields.items() if passes(item, where) and key not in ("i0", "i5", "i9")}
        assert_obeys(model.similar("i9", n, list=name, where=where, now=NOW), eligible, n, CAPS[name])

    check()


@for_kinds
def test_a_condition_keeps_the_order_and_the_scores_of_the_items_that_pass(kind):
    model, fields = shop(kind=kind)
    plain = [pair for pair in model.recommend("u1", 15) if fields[pair[0]]["in_stock"]]
    narrowed = [pair for pair in model.recommend("u1", 30, where={"in_stock": True}) if pair[0] in ids(plain)]
    assert narrowed == plain != []


def test_caps_pass_over_items_and_keep_the_order_of_the_rest():
    model, fields = shop({"named": {"varied": {"max_per": {"family": 1}}}})
    expected = []
    for item in ids(model.recommend("u1", 40)):
        expected += [item] * within_caps([fields[each] for each in [*expected, item]], {"family": 1})
    assert ids(model.recommend("u1", 10, list="varied")) == expected[:10] != ids(model.recommend("u1", 10))


def test_a_rare_rule_still_gives_personal_lists():
    """Each user of `stream` prefers the items of one top category."""
    model, fields = shop(items=6000, events=20_000)
    rare = [f"i{k}" for k in range(200, 4500, 87)]
    for user in range(8):
        listed = ids(model.recommend(f"u{user}", 5, where={"item": rare}))
        assert sum(f"top{user % 4}" in fields[item]["category"] for item in listed) >= 3


def test_hidden_items_hold_no_place_on_the_leader_boards():
    model, _ = shop(items=6000, events=20_000)
    boards = model._model.leaders.data["members"][0]
    model.hide(*model._model.item_ids.at(np.unique(boards[boards > 0] - 1)))
    own = model._lists.scopes.get((), 0).boards()["members"][0]
    assert np.count_nonzero(own) == np.count_nonzero(boards)
    assert not np.intersect1d(own[own > 0], boards).size


@for_kinds
def test_lists_that_follow_every_change_equal_those_of_a_fresh_copy_and_change_no_state(kind):
    lists = {"where": {"in_stock": True, "created_at": {"within_days": 60}}, "max_per": {"family": 2}}
    model, fields = shop(lists, kind, items=3000, limits={"max_items": 3000})
    random = np.random.default_rng(0)
    for turn in range(25):
        chosen = [f"i{k}" for k in (random.random(20) ** 3 * 3000).astype(int)]
        model.update_items(
            fields[k] | {"in_stock": random.random() < 0.5, "family": f"g{turn % 3}"} for k in chosen[:16]
        )
        model.remove_items(chosen[16])
        model.hide(chosen[17])
        model.show(*chosen[18:])
        model.learn(*stream(200, users=100, items=4000, seed=turn))
        before, now = state_bytes(model), NOW + (turn % 7 - 2) * DAY
        assert model.recommend_many(USERS, 30, now=now) == copy.deepcopy(model).recommend_many(USERS, 30, now=now)
        assert state_bytes(model) == before


@for_kinds
def test_a_named_list_adds_its_conditions_and_replaces_other_rules(kind):
    named = {"cheap": {"where": {"price": {"max": 30}}, "max_per": {}}}
    model, fields = shop({"where": {"price": {"min": 10}}, "max_per": {"category": 1}, "named": named}, kind)
    assert len(model.recommend("u1", 20)) == 4
    listed = ids(model.recommend("u1", 20, list="cheap"))
    assert len(listed) == 20
    assert all(10 <= fields[item]["price"] <= 30 for item in listed)


@for_kinds
def test_reserved_slots_get_the_best_such_items(kind):
    reserve = [{"slots": [3, 1], "where": {"promoted": True}}, {"slots": [6, 99], "where": {"price": {"max": 5}}}]
    model, fields = shop(
        {"named": {"deals": {"reserve": reserve, "max_per": {"family": 1}}, "one": {"max_per": {"family": 1}}}}, kind
    )
    for user in USERS:
        scored = model.recommend(user, 10, list="deals")
        listed, promoted = ids(scored), ids(model.recommend(user, 2, list="one", where={"promoted": True}))
        assert [listed[0], listed[2]] == promoted
        assert fields[listed[5]]["price"] <= 5
        assert_obeys(scored, fields, 10, {"family": 1})
        assert len(listed) == 10


def test_a_reserved_slot_is_filled_as_usual_or_moves_up_when_there_are_too_few_items():
    model, _ = shop({"named": {"deals": {"reserve": [{"slots": [5], "where": {"promoted": True}}]}}})
    assert ids(model.recommend("stranger", list="deals", where={"item": ["i36", "i8"]})) == ["i8", "i36"]
    assert model.recommend("stranger", list="deals", where={"item": "i36"}) == [("i36", 0.0)]
    where = {"promoted": {"not": True}}
    assert model.recommend("u1", list="deals", where=where) == model.recommend("u1", where=where)


@for_kinds
def test_had_chooses_among_a_users_own_items(kind):
    named = {had: {"had": had} for had in ("only", "allowed")} | {"few": {"had": "only", "max_per": {"family": 1}}}
    model, fields = shop({"named": named}, kind, events=4000)
    own = {item: fields[item] for item in had(model, "u1")}
    assert set(ids(model.recommend("u1", 500, list="only"))) == own.keys()
    assert_obeys(model.recommend("u1", 500, list="few"), own, 500, {"family": 1})
    assert set(ids(model.recommend("u1", 500, list="allowed"))) == fields.keys()
    assert set(ids(model.recommend("u1", 500))) == fields.keys() - own.keys()
    assert model.recommend("stranger", list="only") == []


def test_a_disliked_item_is_not_bought_again():
    model = Recommender({"lists": {"had": "only"}, "events": {"weights": {"buy": 1, "return": -1}}})
    model.learn(["ann"] * 3, ["mug", "tent", "tent"], ["buy", "buy", "return"])
    assert ids(model.recommend("ann")) == ["mug"]


def test_one_model_gives_each_list_as_a_model_that_was_trained_for_it_alone():
    together, _ = shop({"named": {had: {"had": had} for had in ("only", "allowed")}})
    for name, lists in (None, {}), ("only", {"had": "only"}), ("allowed", {"repeats": True}):
        assert together.recommend_many(USERS, list=name) == shop(lists)[0].recommend_many(USERS)


@for_kinds
def test_novelty_takes_popularity_out(kind):
    """What is left at a novelty of 1 varies much with the stream, so it takes two."""
    users, popularity = [f"u{k}" for k in range(100)], np.zeros(3)
    for seed in range(2):
        model = Recommender(
            {"model": {"kind": kind}, "lists": {"named": {str(k): {"novelty": k / 2} for k in range(3)}}}
        )
        model.learn(*stream(30_000, users=2000, items=1000, seed=seed))  # nobody has had all the popular items
        lists = [model.recommend_many(users, list=str(k)) for k in range(3)]
        rows = [model._model.item_ids.find([i for each in some for i in ids(each)]) for some in lists]
        popularity += [model._model.items.data["count"][each].mean() for each in rows]
        assert lists[0] == model.recommend_many(users)
    assert popularity[0] > popularity[1] > popularity[2] < popularity[0] / 2


@for_kinds
def test_match_follows_the_users_latest_market_through_a_merge_and_an_erasure(kind):
    model, fields = shop({"match": {"countries": "country"}}, kind)

    def markets_served(user):
        listed = ids(model.recommend(user, 30))
        return listed and [each for each in COUNTRIES if all(each in fields[item]["countries"] for item in listed)]

    model.learn(["u1", "u1", "u1", "u2", "u3", "u4"], ["i1"] * 6, markets=["FR", "DE", None, "US", "Atlantis", "FR"])
    assert [markets_served(user) for user in ("u1", "u2", "u3", "u5")] == [["DE"], ["US"], [], []]
    assert len(model.recommend("u3")) == 0 < len(model.recommend("u5"))
    assert model.recommend_many(USERS) == [model.recommend(user) for user in USERS]
    model.merge("u2", "u4")
    assert markets_served("u2") == markets_served("u4") == ["FR"]
    model.erase("u3")
    model.learn(["someone else"], ["i1"])
    assert len(model.recommend("someone else")) == 10


@for_kinds
def test_same_keeps_similar_items_to_a_shared_value(kind):
    model, fields = shop({"named": {"alike": {"for": ["similar"], "same": ["family"]}}}, kind)
    assert set(ids(model.similar("i9", list="alike"))) == {"i8", "i11", "i12", "i13", "i14"}
    assert not values(fields["i10"], "family")
    assert model.similar("i10", list="alike") == model.similar("i10")


def test_days_count_back_from_the_wall_clock_or_from_now():
    model = Recommender({"lists": {"where": {"created_at": {"within_days": 2}}}})
    model.update_items(
        [{"item": "today", "created_at": datetime.now(UTC)}, {"item": "old", "created_at": "2020-03-01"}]
    )
    assert ids(model.recommend("ann")) == ["today"]
    for now, expected in ("2020-03-03", ["old"]), (datetime(2020, 3, 3, 0, 0, 1), []), ("2020-02-29", []):
        assert ids(model.recommend("ann", now=now)) == expected


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"in_stok": True}, "'in_stok', which no item has. Did you mean 'in_stock'"),
        ({"zzz": {"not": 1}}, "The catalogue has 'category'"),
        ({"in_stock": "yes"}, "'yes' for the field 'in_stock', whose type is boolean"),
        ({"in_stock": 2}, "whose type is boolean"),
        ({"price": "8"}, "whose type is number"),
        ({"category": True}, "whose type is tags"),
        ({"category": {"min": 3}}, "min = 3 for the field 'category'"),
        ({"price": {"within_days": 3}}, "whose type is number"),
        ({"created_at": {"min": "soon"}}, "whose type is time"),
        ({"price": {"below": 3}}, "takes not, min, max, within_days"),
        ({"price": {}}, "takes not, min"),
        ({"price": None}, "no text, number, boolean or time"),
        ({"price": {"max": float("nan")}}, "no text, number, boolean or time"),
        ({"price": {"max": [1]}}, "no text, number, boolean or time"),
        ({"created_at": {"within_days": 0}}, "a number above 0"),
        ({"category": ["a"] * 10_001}, "the limit is 10,000"),
        ("price < 3", "a table of conditions"),
    ],
)
def test_a_bad_condition_is_named(where, message):
    model = Recommender()
    model.update_items(catalogue(10))
    for ask in model.recommend, model.similar:
        with pytest.raises(BprError, match=message):
            ask("anyone", where=where)


def test_an_unknown_list_and_a_rule_with_no_catalogue_are_named():
    model = Recommender({"lists": {"named": {"varied": {"max_per": {"family": 1}}}}})
    with pytest.raises(BprError, match=r"no list 'new'.*have varied"):
        model.recommend("ann", list="new")
    with pytest.raises(BprError, match=r"list 'varied' names the field 'family'.*catalogue is empty"):
        model.recommend("ann", list="varied")


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({"named": {"a:b": {}}}, "lists.named.a:b"),
        ({"named": {"a": {"wher": {}}}}, r"Unknown setting lists.named.a.wher. Choose from: .*where.*for"),
        ({"named": {"a": {"where": {"x": {"above": 1}}}}}, r"lists.named.a.where .*takes not"),
        ({"named": {"a": {"same": ["x"]}}}, 'has "similar" or "together" in `for`'),
        ({"match": {"a": "x", "b": "y"}}, "lists.match"),
        ({"match": {"a": "x"}, "named": {"b": {"match": {"a": "y"}}}}, "the same path, not x and y"),
        ({"max_per": {"family": 0}}, "lists.max_per.family"),
        ({"reserve": [{"slots": [0], "where": {"a": 1}}]}, "lists.reserve"),
        ({"reserve": [{"slot": [1], "slots": 1, "where": {"a": 1}}]}, "Unknown setting lists.reserve.0.slot"),
        ({"reserve": [{"slots": [1], "where": {"a": 1}}] * 2}, "slot 1 twice"),
        ({"novelty": 2}, "lists.novelty"),
    ],
)
def test_a_bad_rule_in_the_settings_is_named(lists, message):
    with pytest.raises(BprError, match=message):
        Recommender({"lists": lists})
