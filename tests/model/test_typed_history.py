"""What the model records for `had` with event types, against a plain twin and under the model's laws."""

import numpy as np
import pytest

from bpr_stream.model.control import apply_ops
from bpr_stream.model.facts import observe_all
from bpr_stream.model.feed_entry import FeedEntry
from bpr_stream.model.model import Model
from bpr_stream.model.table import Since, dump_parts, restore_parts
from bpr_stream.model.typed_history import MOST_ITEMS, TYPED_EVENT, Typed, TypedHistory
from bpr_stream.model.variants import Variants
from bpr_stream.records import ControlOp, Events, Impressions, TypedEvents
from bpr_stream.settings import Settings

NAMES = ("add", "buy", "remove")


def add_to_twin(entries, item, name, time):
    own = [each for each in entries if each[1] == name]
    replaced = next((each for each in own if each[0] == item), own[0] if len(own) == MOST_ITEMS else None)
    if replaced and replaced[2] > time:
        return
    if replaced:
        entries.remove(replaced)
    entries.append((item, name, time))
    entries.sort(key=lambda each: each[2])


def test_it_agrees_with_its_twin_when_events_come_late_and_blocks_are_full():
    random = np.random.default_rng(0)
    history = TypedHistory(Variants())
    twins = [[], []]
    for start in range(0, 4000, 500):
        events = np.zeros(500, TYPED_EVENT)
        events["user"] = random.random(500) < 0.05
        events["item"] = random.integers(0, 900, 500)
        events["type"] = random.choice(3, 500, p=[0.8, 0.1, 0.1])
        events["time"] = 1 + start // 10 + random.integers(0, 200, 500)
        history.add(Typed(NAMES, events), 0)
        for user, item, number, time, _ in events.tolist():
            add_to_twin(twins[user], item, NAMES[number], time)
        assert [history.of(0), history.of(1)] == twins
    assert sum(name == "add" for _, name, _ in history.of(0)) == MOST_ITEMS


def test_a_type_keeps_its_entries_when_the_settings_name_others():
    history = TypedHistory(Variants())
    history.add(Typed(("buy",), np.array([(0, 7, 0, 1, 0)], TYPED_EVENT)), 0)
    restored = TypedHistory(Variants())
    restored.restore(history.dump(Since.START))
    restored.add(Typed(("add", "buy"), np.array([(0, 8, 0, 2, 0), (0, 9, 1, 3, 0)], TYPED_EVENT)), 0)
    assert restored.of(0) == [(7, "buy", 1), (8, "add", 2), (9, "buy", 3)]


def test_nothing_is_stored_while_no_type_is_recorded():
    assert TypedHistory(Variants()).dump(Since.START) == {}


def small_model():
    return Model(Settings.parse({"limits": {"max_users": 32, "max_items": 32}, "lists": {"fatigue": {"after": 2}}}))


def teach(model, rows, replica=None):
    """Each row is a user, an item and a type. `add` is learned and recorded, `view` learned, `remove` recorded."""
    users, items, types = np.array(rows, object).T
    is_learned = np.isin(types, ["add", "view"])
    ones = np.ones(is_learned.sum(), np.float32)
    events = Events(list(users[is_learned]), list(items[is_learned]), ones, ones < 0, ones.astype(np.int64))
    own = np.isin(types, NAMES)
    numbers = np.array([NAMES.index(name) for name in types[own]], np.int64)
    typed = TypedEvents(NAMES, list(users[own]), list(items[own]), numbers, 0 * numbers, is_learned.cumsum()[own])
    own = types == "shown"
    shown = Impressions(list(users[own]), list(items[own]), np.ones(own.sum(), np.int64), is_learned.cumsum()[own])
    for batch in model.admit(events, 5, shown, typed):
        observe_all(model.facts, batch.events)
        if replica:
            replica.follow(FeedEntry.from_arrays(model.describe(batch, 5, np.zeros(0, np.int64), {}).to_arrays()))


def facts_of(model):
    return {name: array.tobytes() for name, array in dump_parts(model.fact_parts, Since.START).items()}


@pytest.mark.parametrize("types", [("add", "view", "remove"), ("add", "view", "shown")])
def test_batches_the_feed_and_a_checkpoint_make_no_difference_under_eviction(types):
    random = np.random.default_rng(0)
    rows = [(f"u{random.integers(50)}", f"i{random.integers(50)}", random.choice(types)) for _ in range(300)]
    whole, replica, piecemeal, restored = (small_model() for _ in range(4))
    teach(whole, rows, replica)
    for start in range(0, len(rows), 7):
        teach(piecemeal, rows[start : start + 7])
    restore_parts(restored.fact_parts, dump_parts(whole.fact_parts, Since.START))
    assert facts_of(whole) == facts_of(replica) == facts_of(piecemeal) == facts_of(restored)
    for user, user_id in enumerate(whole.user_ids.texts):
        assert {(user_id, whole.item_ids.texts[item], name) for item, name, _ in whole.typed.of(user)} <= set(rows)


def test_a_merge_interleaves_two_pasts_and_an_erasure_leaves_none():
    model = small_model()
    teach(model, [("cookie", "mug", "add"), ("ann", "tea", "add"), ("cookie", "tea", "remove"), ("ann", "pot", "add")])
    list(apply_ops(model, [ControlOp("merge", "ann", "cookie")]))
    found = [(model.item_ids.texts[item], name) for item, name, _ in model.typed.of(model.user_ids.row("ann"))]
    assert found == [("mug", "add"), ("tea", "add"), ("tea", "remove"), ("pot", "add")]
    list(apply_ops(model, [ControlOp("erase", "cookie")]))
    assert not len(model.typed.users)
