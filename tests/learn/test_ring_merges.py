"""After merges, each entry of the ring still names its own event."""

import copy

import numpy as np
import pytest

from bpr_stream import Recommender
from bpr_stream.learn import ring_index
from bpr_stream.model.history import FLAG_BITS
from bpr_stream.model.table import Since
from bpr_stream.records import ControlOp
from tests.support.models import state_bytes, trained


def rounds(seed, count, events, users):
    """Events, each of an item of its own, and then merges, of accounts and of aliases alike."""
    random = np.random.default_rng(seed)
    for number in range(count):
        who = [f"u{user}" for user in random.integers(users, size=events)]
        merges = [ControlOp("merge", f"u{a}", f"u{b}") for a, b in random.integers(users, size=(random.integers(8), 2))]
        yield who, [f"i{number}-{k}" for k in range(events)], merges


def checked_entries(recommender):
    """How many entries name an event that their user's history still holds. Fails on one that names another's."""
    history, ring, count = recommender._model.history, recommender._learner.reservoir, 0
    kept = {
        user: (history.read(np.array([user], np.int32))[1] >> FLAG_BITS).tolist() for user in range(history.users.size)
    }
    held = {item for items in kept.values() for item in items}
    for user, item, _, position in ring.entries.data[: len(ring)].tolist():
        place = position - (history.users.data["total"][user] - len(kept[user]))
        if place >= 0 or item in held:
            assert 0 <= place < len(kept[user])
            assert kept[user][place] == item
            count += 1
    return count


@pytest.mark.parametrize("capacity", [4, 1000])
@pytest.mark.parametrize("seed", range(3))
def test_entries_name_their_own_events_after_any_chain_of_merges(seed, capacity):
    # Sixteen shards shorten the ring to under 1,000 entries, so that it wraps.
    settings = {"history": {"capacity": capacity}, "reservoir": {"capacity": 10}, "scale": {"shards": 16}}
    together, singly = Recommender(settings), Recommender(settings)
    for number, (users, items, merges) in enumerate(rounds(seed, 30, 100, users=150)):
        together.learn(users, items)
        together._apply_ops(merges)
        for half in slice(37), slice(37, None):
            singly.learn(users[half], items[half])
        for op in merges:
            singly.merge(op.id, op.alias)
        if number % 7 == 6:
            for each in together, singly:
                each.erase(users[0])
            singly = copy.copy(singly)
        assert checked_entries(together) > 20
    assert together._learner.reservoir.view().counts["offered"][0] > 2000
    assert state_bytes(together) == state_bytes(singly)


def test_a_merge_touches_only_its_users_entries_and_those_that_are_new(monkeypatch):
    model, linked, link = trained(), [], ring_index._link_latest
    ring = model._learner.reservoir
    model.merge("u0", "u1")
    monkeypatch.setattr(ring_index, "_link_latest", lambda *args: (linked.append(args[-1]), link(*args)))
    model.learn(["new"], ["i1"])
    model._learner.reservoir.dump(Since.CHECKPOINT)
    model.merge("u2", "u3")
    assert linked == [1]
    (account,) = model._model.user_ids.find(["u2"])
    theirs = np.flatnonzero(ring.entries.data["user"] == account)
    assert ring.dump(Since.CHECKPOINT)["rows"].tolist() == theirs.tolist() != []
