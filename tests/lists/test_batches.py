"""A list is the same whether it is made alone, in a batch with a packed head, or beside the user's other lists."""

import numpy as np
import pytest

from bpr_stream import Recommender
from bpr_stream.errors import RuleError
from bpr_stream.lists.blends import BlendRanker
from bpr_stream.lists.make import Lists
from bpr_stream.lists.query import Query
from bpr_stream.records import NO_ROW
from tests.support.models import KINDS, stream
from tests.support.shop import NOW, catalogue

NAMED = {
    "cheap": {"where": {"price": {"max": 10}}},
    "again": {"had": "only"},
    "any": {"had": "allowed", "size": 200},
    "varied": {"max_per": {"family": 1}},
    "novel": {"novelty": 0.5},
    "local": {"match": {"countries": "country"}},
    "promoting": {"reserve": [{"slots": [2], "where": {"promoted": True}}]},
    "nothing": {"where": {"price": {"min": 1000}}},
    "broken": {"where": {"colour": "red"}},
}
SOUND = ["", *(name for name in NAMED if name != "broken")]
USERS = np.arange(60, dtype=np.int32)


def lists_of(kind="context"):
    """Some users dislike an item, also one that their short history has dropped."""
    sections = {"history": {"capacity": 40}, "events": {"weights": {"view": 1.0, "hide": -1.0}}}
    recommender = Recommender({"model": {"kind": kind}, "lists": {"named": NAMED}, **sections})
    recommender.update_items(catalogue(2000))
    users, items = stream(6000, users=100, items=1500)
    recommender.learn(users, items, ["view" if k % 15 else "hide" for k in range(len(users))])
    return recommender, Lists(recommender._model)


def made(lists, users, name, **fields):
    ranked = lists.make(Query(users, list_name=name, now=NOW, **fields))
    return ranked.top.items.tolist(), ranked.top.scores.tolist(), ranked.placements.tolist()


def one_by_one(lists, users, name, **fields):
    alone = [made(lists, users[k : k + 1], name, **fields) for k in range(len(users))]
    return tuple([each[part][0] for each in alone] for part in range(3))


@pytest.mark.parametrize("factors", ["learned", "alike", "uneven", "zero"])
def test_a_packed_head_gives_the_same_candidates(factors):
    """Vectors that are alike differ by less than 16 bits can tell."""
    _, lists = lists_of()
    v = lists.model.item_factors.data["values"]
    random = np.random.default_rng(0)
    if factors == "alike":
        v[:] = random.normal(0, 2, v.shape[1]) * random.normal(1, 0.003, v.shape)
    elif factors == "uneven":
        v[:] = random.normal(0, 1, v.shape) * 10 ** random.uniform(-3, 1, (len(v), 1))
    elif factors == "zero":
        v[:] = 0
    for name in "", "cheap", "novel":
        assert made(lists, USERS, name, n=100) == one_by_one(lists, USERS, name, n=100)


@pytest.mark.parametrize("kind", KINDS)
def test_lists_that_share_a_history_are_those_that_are_made_apart(kind):
    _, lists = lists_of(kind)
    asked = [(USERS[::-1], 0.5), (USERS[3:9], 0.5), (USERS, 1.0), (np.array([5, 70, NO_ROW], np.int32), 0.5)]

    def all_lists():
        return [made(lists, users, name, session=session) for name in SOUND for users, session in asked]

    apart = all_lists()
    with lists.sharing_histories(Query(USERS, now=NOW, session=0.5), ["", *NAMED]):
        assert all_lists() == apart
        with pytest.raises(RuleError):
            made(lists, USERS, "broken")
    assert all_lists() == apart


def test_histories_are_read_once_and_nothing_is_kept_afterwards(monkeypatch):
    recommender, lists = lists_of()
    names = ["", "cheap", "again", "varied", "novel"]
    calls = []
    rank = BlendRanker.rank
    monkeypatch.setattr(BlendRanker, "rank", lambda *given: (calls.append(len(given[1])), rank(*given)))
    with lists.sharing_histories(Query(USERS, now=NOW), names):
        before = [made(lists, USERS, name) for name in names]
    assert calls == [4]  # a cap does not change the candidates
    best = before[0][0][0][0]
    recommender.hide(lists.model.item_ids.texts[best])
    assert best not in made(lists, USERS, "")[0][0]
