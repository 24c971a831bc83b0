"""The baskets' counts and a cart's scores, beside plain twins."""

from collections import Counter, defaultdict

import numpy as np
import pytest

from bpr_stream import Recommender
from bpr_stream.events.mapper import Mapper
from bpr_stream.lists.together import scored_candidates
from bpr_stream.records import Record
from bpr_stream.settings import Settings
from tests.model.twins import HALF_LIVES, link
from tests.support.models import KINDS, state_bytes
from tests.support.shop import orders

BOUGHT = {"lists": {"together": "purchase"}}


def mixed_lines(count):
    """A few users' baskets that overlap in time, with repeated items."""
    random = np.random.default_rng(0)
    users, items = random.integers(5, size=count), (random.random(count) ** 2 * 50).astype(int)
    return users.tolist(), items.tolist(), (np.arange(count) // 60 + random.integers(2, size=count)).tolist()


def plain_baskets(users, items, baskets):
    """Each item's partners, and its lines as pairs of a clock and an influence."""
    partners, lines, own, clock = defaultdict(dict), defaultdict(list), defaultdict(list), 0
    for user, item, basket in zip(users, items, baskets, strict=True):
        latest = own[user][:-65:-1]
        if (basket, item) in latest:
            continue
        cart, influence = [i for b, i in latest if b == basket], 1 / (1 + (sum(i == item for _, i in latest) / 3) ** 2)
        own[user].append((basket, item))
        lines[item].append((clock := clock + 1, influence))
        for k, other in enumerate(cart, 1):
            link(partners[other], item, influence / len(cart) ** 0.5 / k**0.25, 1 / 1000)
            link(partners[item], other, influence / len(cart) ** 0.5 / k**0.25, 1 / 1000)
    return partners, {i: sum(share * 0.5 ** ((clock - at) / HALF_LIVES) for at, share in lines[i]) for i in lines}


def partners_of(model, item):
    row, texts = model._model.baskets.partners.data[model._model.item_ids.row(item)], model._model.item_ids.texts
    return {texts[member - 1]: weight for member, weight in zip(row["members"], row["weights"], strict=True) if member}


@pytest.mark.parametrize("novelty", [0, 0.7])
def test_partners_and_scores_agree_with_their_twins(novelty):
    columns, model = mixed_lines(1500), Recommender()
    model.learn(*columns[:2], baskets=columns[2])
    partners, trends = plain_baskets(*columns)
    for item, row in partners.items():
        assert partners_of(model, str(item)) == pytest.approx({str(j): w for j, w in row.items()}, rel=1e-3)

    cart, ids, v = [3, 20, 41], model._model.item_ids, model._model.item_factors.data["values"]
    rows = ids.find(list(map(str, cart)))
    candidates = scored_candidates(model._model, rows, novelty)
    items, scores = candidates["item"], candidates["score"]
    found = dict(zip(map(int, ids.at(items.tolist())), scores.tolist(), strict=True))
    assert len(found) == len(items)
    assert found.keys().isdisjoint(cart)
    assert found.keys() | set(cart) >= {j for i in cart for j in partners[i]}
    for j, score in found.items():
        w = np.array([partners[i].get(j, 0) for i in cart])
        share = sum(w / [sum(partners[i].values()) + 3 for i in cart])
        closest = max(w / np.sqrt([(trends[i][4] + 3) * (trends[j][4] + 3) for i in cart]))
        terms = np.log1p([2 * trends[j][2], 2 * trends[j][4], 100 * share, 100 * closest])
        terms[:3] *= 1 - novelty
        context = w.any() * v[rows].sum(axis=0) @ v[ids.row(str(j))] / 3**0.75
        assert score == pytest.approx(terms @ [0.45, 0.3, 0.4, 1.1] + 0.95 * context, abs=2e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_baskets_do_not_depend_on_batches_and_leave_the_rest_of_the_model_alone(kind):
    *events, baskets = orders(200)
    whole, parted, without = (Recommender(BOUGHT | {"model": {"kind": kind}}) for _ in range(3))
    whole.learn(*events, baskets=baskets)
    without.learn(*events)
    for start in range(0, len(baskets), 7):
        parted.learn(*(column[start : start + 7] for column in events), baskets=baskets[start : start + 7])
    ours, others = state_bytes(whole), state_bytes(without)
    assert state_bytes(parted) == ours
    differing = {name.partition(".")[0] for name in ours if ours[name] != others[name]}
    assert differing == {"baskets"}


def test_a_basket_is_one_message_or_one_users_moment_and_has_only_the_named_types():
    events = {"item": ["lines[*].item", "item"], "timestamp": ["lines[*].at", "at"], "type": "type"}
    messages = [
        '{"user": "ann", "type": "purchase", "lines": [{"item": "a", "at": 5}, {"item": "b", "at": 6}]}',
        '{"user": "bob", "type": "purchase", "item": "c", "at": 7}',
        '{"user": "cat", "type": "purchase", "item": "d", "at": 7}',
        '{"user": "bob", "type": "view", "item": "e", "at": 7}',
        '{"user": "bob", "type": "purchase", "item": "f", "at": 7}',
        '{"user": "bob", "type": "purchase", "item": "g", "at": 8}',
    ]
    model = Recommender(Settings.parse(BOUGHT | {"events": events}))
    records = [Record(1, 0, k, message.encode()) for k, message in enumerate(messages)]
    model.learn_events(Mapper(model.settings).map(records).events)
    assert {item: "".join(partners_of(model, item)) for item in "abcdefg"} == dict(
        zip("abcdefg", ["b", "a", "f", "", "", "c", ""], strict=True)
    )


def test_a_huge_basket_pairs_each_line_with_a_few_and_the_ring_forgets_old_lines():
    model, items = Recommender({"model": {"kind": "mf"}}), list(map(str, range(70_000)))
    model.learn(["ann", *["bob"] * len(items), "ann"], ["first", *items, "last"], baskets=[1] * (len(items) + 2))
    assert set(map(int, partners_of(model, "5000"))) <= set(range(5000 - 64, 5000 + 65))
    assert len(partners_of(model, "5000")) == 64
    assert partners_of(model, "first") == partners_of(model, "last") == {}


def test_an_erased_users_lines_go_and_the_next_owner_of_their_row_does_not_join_them():
    model = Recommender()
    model.learn(["ann", "ann", "bob"], ["a", "b", "c"], baskets=[1, 1, 1])
    model.erase("ann")
    lines = model._model.baskets._lines.data
    assert lines[lines["basket"] != 0]["user"].tolist() == [model._model.user_ids.row("bob")]
    model.learn(["cat", "bob"], ["d", "e"], baskets=[1, 1])
    assert (partners_of(model, "d"), list(partners_of(model, "e"))) == ({}, ["c"])


def test_an_evicted_item_leaves_no_partner_behind_for_the_item_that_takes_its_row():
    model, bought = Recommender({"limits": {"max_items": 32}}), Counter()
    for order in range(300):
        items = [f"i{order}", f"i{order + 1}", "bag"]
        model.learn(["ann"] * 3, items, baskets=[order] * 3)
        bought.update((a, b) for a in items for b in items)
    known = list(filter(None, model._model.item_ids.texts))
    assert len(known) <= 32
    assert all(bought[item, other] for item in known for other in partners_of(model, item))
    assert len(partners_of(model, "bag")) == len(known) - 1
