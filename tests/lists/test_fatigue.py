"""Items that are shown and not clicked rest, as Python users see it."""

import pandas as pd
import pytest

from bpr_stream import Recommender
from bpr_stream.errors import InputError, SettingsError
from tests.support.models import KINDS, state_bytes, stream, trained
from tests.support.shop import DAY, NOW, catalogue, ids, within_caps

FATIGUE = {"fatigue": {"after": 3, "rest_days": 2}}


def tire(model, user, items, now=NOW, times=3):
    for _ in range(times):
        model.shown(user, items, now=now)


def listed(model, user="u1", n=10, now=NOW, **options):
    return ids(model.recommend(user, n, now=now, **options))


@pytest.mark.parametrize("kind", KINDS)
def test_an_item_rests_from_the_impression_that_tires_it_and_then_gets_new_chances(kind):
    model = trained(kind, lists=FATIGUE)
    before, others = listed(model, n=12), listed(model, "u5")
    tire(model, "u1", before[:2], NOW - DAY, times=2)
    assert listed(model, n=12) == before
    model.shown("u1", before[:2], now=NOW)
    assert listed(model) == before[2:]
    assert listed(model, "u5") == others
    assert [ids(each) for each in model.recommend_many(["u5", "u1"], now=NOW)] == [others, before[2:]]
    model.shown("u1", before[:2], now=NOW + DAY)  # a page that was still open does not make the rest longer
    assert listed(model, now=NOW + 2 * DAY - 1) == before[2:]
    assert listed(model, now=NOW + 2 * DAY) == before[:10]
    tire(model, "u1", before[:1], NOW + 3 * DAY, times=2)
    assert listed(model, now=NOW + 3 * DAY) == before[:10]
    model.shown("u1", before[:1], now=NOW + 3 * DAY)
    assert listed(model, now=NOW + 3 * DAY) == before[1:11]


def test_a_click_ends_the_rest_and_the_count():
    model = trained(lists=FATIGUE | {"repeats": True})
    item = listed(model)[0]
    tire(model, "u1", [item])
    assert item not in listed(model, n=120)
    model.learn(["u1"], [item])
    tire(model, "u1", [item], times=2)
    assert item in listed(model, n=120)


@pytest.mark.parametrize("kind", KINDS)
def test_a_list_stays_full_and_obeys_its_rules_however_many_items_rest(kind):
    rules = {
        "where": {"in_stock": True},
        "max_per": {"family": 1},
        "reserve": [{"slots": [2], "where": {"promoted": True}}],
    }
    model, items = (
        Recommender({"model": {"kind": kind}, "lists": FATIGUE | rules}),
        {each["item"]: each for each in catalogue()},
    )
    model.update_items(items.values())
    model.learn(*stream(3000, items=300))
    seen = set()
    for _ in range(15):
        found = listed(model)
        assert len(set(found) - seen) == 10
        assert all(items[each]["in_stock"] for each in found)
        assert within_caps([items[each] for each in found], {"family": 1})
        tire(model, "u1", found)
        seen.update(found)


def test_each_list_rests_items_by_its_own_rule():
    named = {"soon": {"fatigue": {"after": 1, "rest_days": 0.5}}, "never": {"fatigue": {"after": 0}}, "same": {}}
    model = trained(lists=FATIGUE | {"named": named})
    item = listed(model)[0]

    def without(now):
        return {name for name in (None, *named) if item not in listed(model, list=name, now=now)}

    model.shown("u1", [item], now=NOW)
    assert (without(NOW), without(NOW + DAY)) == ({"soon"}, set())
    tire(model, "u1", [item], NOW + DAY, times=2)
    assert (without(NOW + DAY), without(NOW + 2 * DAY)) == ({None, "soon", "same"}, {None, "same"})


def test_a_visit_keeps_the_rests_and_among_puts_them_last_and_shared_lists_have_none():
    model = trained(lists=FATIGUE)
    best, trending, similar = listed(model), listed(model, None), model.similar("i1")
    tire(model, "u1", best[:1] + trending + ids(similar))
    assert best[0] not in listed(model, n=120, items=["i5"])
    assert listed(model, among=[best[0], "i119"]) == ["i119", best[0]]
    assert (listed(model, None), model.similar("i1")) == (trending, similar)


@pytest.mark.parametrize("lists", [{}, FATIGUE])
def test_impressions_teach_nothing_also_with_no_weights(lists):
    plain, model = (trained(lists=lists, events={"impressions": ["seen"]}) for _ in range(2))
    model.learn(["u1", "stranger", "u2"] * 3, ["i1", "i2", "unknown"] * 3, ["seen"] * 9)
    before, after = state_bytes(plain), state_bytes(model)
    assert {name.partition(".")[0] for name in after if before[name] != after[name]} == (
        {"exposure"} if lists else set()
    )


def test_a_tables_impressions_go_by_its_times():
    model = trained(lists=FATIGUE, events={"impressions": "seen"})
    item = listed(model)[0]
    model.learn(pd.DataFrame({"user": "u1", "item": item, "event": "seen", "timestamp": [1_700_000_000] * 3}))
    assert item not in listed(model, now=1_700_000_000 + DAY)
    assert item in listed(model, now=1_700_000_000 + 2 * DAY)


def test_rests_are_saved_and_go_by_the_wall_clock(tmp_path):
    model = trained(lists=FATIGUE)
    item = listed(model)[0]
    tire(model, "u1", [item], now=None)
    model.save(tmp_path / "model.bpr")
    loaded = Recommender.load(tmp_path / "model.bpr")
    assert state_bytes(loaded) == state_bytes(model)
    assert item not in listed(loaded, now=None)


def test_bad_impressions_are_refused_whole():
    model = trained(lists=FATIGUE)
    before = state_bytes(model)
    for user, items in ("u1", "i1"), ("u1", ["i1", ""]), (None, ["i1"]):
        with pytest.raises(InputError):
            model.shown(user, items)
    model.shown("u1", [])
    assert state_bytes(model) == before


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"lists": {"fatigue": {"rest_days": 0}}}, "lists.fatigue.rest_days"),
        ({"lists": {"fatigue": {"days": 7}}}, "Choose from: after, rest_days"),
        ({"lists": {"fatigue": 5}}, "lists.fatigue"),
        ({"lists": {"explore": -1}}, "lists.explore"),
        ({"lists": {"named": {"a": {"for": "similar", "explore": 1}}}}, 'has "user" in `for`'),
        ({"lists": {"named": {f"n{k}": {"fatigue": {"after": k}} for k in range(6)}}}, "at most 4"),
        ({"events": {"impressions": ["seen"], "weights": {"seen": 1}}}, "both impressions and weights"),
    ],
)
def test_a_bad_setting_is_named(settings, cause):
    with pytest.raises(SettingsError, match=cause):
        Recommender(settings)
