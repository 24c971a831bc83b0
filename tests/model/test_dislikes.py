"""A dislike keeps its item out of the user's lists after it has left their latest events."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpr_stream import Recommender
from bpr_stream.compiled.jit import kernel
from bpr_stream.explain.history import account_of, exclusions_of, history_of
from bpr_stream.lists import exact
from bpr_stream.lists.all_shards import AllShards
from bpr_stream.lists.query import Query
from bpr_stream.model import history as kernels
from bpr_stream.model.history import DISLIKED, FLAG_BITS, MAX_OLD_DISLIKES, USER, History
from bpr_stream.model.table import Since
from bpr_stream.records import REPEAT_ALL

append = kernel(kernels.append)
is_excluded = kernel(exact.is_excluded)

CAPACITY = 20


def twin(entries, capacity):
    """What a history keeps of these entries: the last dislike of each item among the older ones, and the latest."""
    newest_first = dict.fromkeys(entry for entry in reversed(entries[:-capacity]) if entry & DISLIKED)
    return list(newest_first)[:MAX_OLD_DISLIKES][::-1] + entries[-capacity:]


def add(history, user, entries):
    history.users.grow(2)
    history.reserve(np.full(len(entries), user, np.int32))
    for entry in entries:
        append(history.view, user, entry)


def kept(history, user):
    return history.read(np.array([user], np.int32))[1].tolist()


ENTRIES = st.lists(st.builds(lambda item, flag: item << FLAG_BITS | flag, st.integers(0, 29), st.integers(0, 1)))


@given(st.integers(1, 12), ENTRIES, ENTRIES, ENTRIES)
def test_a_history_agrees_with_its_twin_through_a_snapshot_a_delta_and_a_merge(capacity, first, second, others):
    history = History(capacity)
    copy = History(capacity)
    add(history, 0, first)
    add(history, 1, others)
    copy.restore(history.dump(Since.START))
    add(history, 0, second)
    copy.restore(history.dump(Since.CHECKPOINT))
    assert kept(history, 0) == kept(copy, 0) == twin(first + second, capacity)
    for each in history, copy:
        each.join(0, np.array([0, 1], np.int32))
        add(each, 0, first)
        everything = first + second + others + first
        assert kept(each, 0) == twin(everything, capacity)
        excluded = {item for item in range(30) if is_excluded(each.view, 0, item, REPEAT_ALL)}
        assert excluded == {entry >> FLAG_BITS for entry in everything if entry & DISLIKED}


def test_past_the_bound_the_oldest_dislikes_go_and_memory_stays_flat():
    history = History(CAPACITY)
    entries = [item << FLAG_BITS | DISLIKED for item in range(5 * MAX_OLD_DISLIKES)]
    add(history, 0, entries)
    assert kept(history, 0) == entries[-MAX_OLD_DISLIKES - CAPACITY :]
    assert history.view.free[0] <= 4 * (MAX_OLD_DISLIKES + CAPACITY)
    history.write(np.array([1]), np.array([len(entries)]), np.array(entries))
    assert kept(history, 1) == kept(history, 0)


def test_a_model_without_dislikes_stores_nothing_for_them():
    history = History(CAPACITY)
    add(history, 0, [item << FLAG_BITS for item in range(100)])
    arrays = history.dump(Since.START)
    assert set(arrays) == {"total", "last_seen", "load", "rows", "size", "lengths", "entries"}  # as in formats 1 to 5
    assert len(arrays["entries"]) == CAPACITY
    assert USER.itemsize == 40


def shop(kind="context", capacity=CAPACITY, **settings):
    """Everyone likes `hit`. Ann disliked it, and has since had more events than her history holds."""
    weights = {"view": 1, "no": -1}
    model = Recommender(
        {"model": {"kind": kind}, "events": {"weights": weights}, "history": {"capacity": capacity}} | settings
    )
    model.learn(["ann"], ["hit"], ["no"])
    browse(model, "ann", capacity + 5)
    for user in range(30):
        model.learn([f"u{user}"] * 3, [f"i{user % 8}", "hit", f"other{user % 5}"], ["view"] * 3)
    return model


def browse(model, user, count):
    model.learn([user] * count, [f"i{k % 8}" for k in range(count)], ["view"] * count)


def listed(model, user, **options):
    return [item for item, _ in model.recommend(user, 100, **options)]


@pytest.mark.parametrize("kind", ["context", "mf"])
@pytest.mark.parametrize("repeats", [False, True])
def test_the_item_stays_out_of_every_kind_of_list_and_of_a_saved_model(kind, repeats, tmp_path):
    model = shop(kind, lists={"repeats": repeats})
    model.save(tmp_path / "shop.bpr")
    for each in model, Recommender.load(tmp_path / "shop.bpr"):
        assert "other1" in listed(each, "ann")
        assert "hit" not in listed(each, "ann")
        assert "hit" not in listed(each, "ann", items=["other0"] * 2 * CAPACITY)
        assert listed(each, "ann", among=["hit", "other1", "other2"])[-1] == "hit"
        assert "hit" in listed(each, None)
        assert "hit" in listed(each, "stranger", items=["i0"])


def test_the_item_stays_out_after_a_thousand_events_under_the_default_capacity():
    assert "hit" not in listed(shop(capacity=1000), "ann")


def test_explain_and_the_export_of_personal_data_show_an_old_dislike():
    model = shop()._model
    ann = account_of(model, "ann")
    assert exclusions_of(model, ann, REPEAT_ALL) == {"hit": "disliked"}
    oldest = history_of(model, ann)[-1]
    assert (oldest.item, oldest.disliked) == ("hit", True)


@pytest.mark.parametrize(("account", "alias"), [("ann", "bob"), ("bob", "ann")])
def test_a_merge_keeps_old_dislikes_and_those_that_it_pushes_out_of_the_latest_events(account, alias):
    model = shop()
    model.learn(["ann"], ["other0"], ["no"])
    browse(model, "bob", CAPACITY)
    model.merge(account, alias)
    assert "other1" in listed(model, account)
    assert not {"hit", "other0"} & set(listed(model, account))


def test_a_merged_user_keeps_the_dislike_that_another_shard_holds():
    settings = {"scale": {"shards": 2}}
    first = shop(**settings)
    second = Recommender(first.settings)
    second.learn(["u1", "u1"], ["hit", "other1"], ["view"] * 2)
    browse(second, "bob", 2 * CAPACITY)
    second._model.consumed_at.data[:] = first._model.consumed_at.data.max() + 1
    for each in first, second:
        each.merge("bob", "ann")
    shards = AllShards({0: first._lists, 1: second._lists})
    answer = shards.answer(Query(["bob"], n=100))[0]
    assert (answer.shard, answer.items) == (1, ["other1"])


def test_the_next_owner_of_an_erased_users_row_has_no_dislikes():
    model = shop()
    row = account_of(model._model, "ann")
    model.erase("ann")
    browse(model, "newcomer", 1)
    assert account_of(model._model, "newcomer") == row
    assert "hit" in listed(model, "newcomer")


def test_the_next_owner_of_an_evicted_items_row_is_not_disliked():
    model = shop()
    model.learn(["ann"], ["other0"], ["no"])
    browse(model, "ann", CAPACITY)
    row = model._model.item_ids.find(["hit"])
    model._model.evict(row[:0], row)
    model.learn(["u1"], ["new"], ["view"])
    assert model._model.item_ids.find(["new"]) == row
    assert "new" in listed(model, "ann")
    assert "other0" not in listed(model, "ann")
