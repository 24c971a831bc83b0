import numpy as np
import pytest

from bpr_stream import BprError, Recommender
from bpr_stream.lists.ranker import Ranker
from bpr_stream.model.control import apply_ops
from bpr_stream.model.feed_entry import FeedEntry
from bpr_stream.model.model import Model
from bpr_stream.model.table import Since, dump_parts, restore_parts
from bpr_stream.records import ControlOp, RawEvents
from tests.support.models import KINDS, main_request, parts, state_bytes, stream, trained

for_kinds = pytest.mark.parametrize("kind", KINDS)


def listed(recommender, user, n=1000):
    return [item for item, _ in recommender.recommend(user, n)]


@for_kinds
@pytest.mark.parametrize("n", [10, 1000])
def test_hidden_items_leave_every_list_which_is_filled_up_until_they_are_shown(kind, n):
    recommender = trained(kind)
    users = [*recommender._model.user_ids.texts, "stranger"]
    before, hidden = recommender.recommend_many(users, n), set(listed(recommender, "stranger", 30))
    eligible = [set(listed(recommender, user)) - hidden for user in users]
    recommender.hide(*hidden)
    recommender.hide(*hidden)
    for user, left in zip(users, eligible, strict=True):
        items = listed(recommender, user, n)
        assert set(items) <= left
        assert len(items) == min(n, len(left))
    assert not hidden & {item for item, _ in recommender.similar(min(hidden), n)}
    recommender.show(*hidden, "never hidden")
    assert recommender.recommend_many(users, n) == before


@for_kinds
def test_a_hide_holds_for_an_unseen_item_and_outlives_its_eviction(kind):
    recommender = Recommender({"model": {"kind": kind}, "limits": {"max_items": 4}})
    recommender.hide("gone")
    for wave in range(3):
        recommender.learn(["a", "a"], ["gone", f"first-{wave}"])
        assert "gone" not in listed(recommender, "stranger")
        recommender.learn(["a"] * 16, [f"{wave}-{number // 2}" for number in range(16)])
        assert "gone" not in recommender._model.item_ids.texts
        assert len(listed(recommender, "stranger")) == 4  # the item that took its row is not hidden


@for_kinds
def test_a_merge_joins_both_histories_and_lasts(kind):
    recommender = trained(kind)
    everything = set(listed(recommender, "stranger"))
    recommender.learn(["account", "cookie", "cookie"], ["i1", "i2", "i3"])
    recommender.merge("account", "cookie")
    once = dump_parts({"history": recommender._model.history}, Since.START)["history.entries"]
    recommender.merge("account", "cookie")
    recommender.merge("cookie", "account")
    recommender.merge("account", "account")
    assert np.array_equal(dump_parts({"history": recommender._model.history}, Since.START)["history.entries"], once)
    recommender.learn(["cookie"], ["i4"])
    recommender.replay(2000)
    assert set(listed(recommender, "account")) == everything - {"i1", "i2", "i3", "i4"}
    assert recommender.recommend("cookie") == recommender.recommend("account")


@pytest.mark.parametrize("last", ["account", "cookie"])
def test_a_merged_list_is_that_of_one_user_with_both_histories(last):
    recommender, first = trained(), "cookie" if last == "account" else "account"
    recommender.learn(["one"] * 3 + [first, last, last], ["i1", "i2", "i3"] * 2)
    recommender.merge("account", "cookie")
    recommender._model.totals.data["median_wait"] = 0  # so that the guest, too, has only just had an event
    history, rows = recommender._model.history, recommender._model.user_ids.find(["one", "account"])
    assert np.array_equal(history.read(rows[:1])[1], history.read(rows[1:])[1])
    as_guest = recommender._lists.ranker.for_guests(
        *history.read(rows[:1]), request := main_request(recommender._model, 10)
    )
    assert np.array_equal(as_guest.top.scores, recommender._lists.ranker.personal(rows[1:], request).top.scores)


def test_merges_chain_and_a_shared_device_follows_its_latest_login():
    recommender = trained()
    everything = set(listed(recommender, "stranger"))
    recommender.merge("old", "device")
    assert recommender.recommend("old") == recommender.recommend("stranger")
    recommender.merge("new", "old")
    recommender.learn(["device"], ["i1"])
    recommender.merge("other", "device")
    recommender.learn(["device"], ["i2"])
    assert set(listed(recommender, "new")) == set(listed(recommender, "old")) == everything - {"i1"}
    assert set(listed(recommender, "other")) == everything - {"i2"}


@for_kinds
@pytest.mark.parametrize("named", ["account", "cookie"])
def test_an_erase_removes_the_person_under_all_their_ids(kind, named):
    recommender = trained(kind)
    recommender.learn(["account", "cookie"], ["i1", "i2"])
    recommender.merge("account", "cookie")
    recommender.erase(named)
    recommender.erase(named)
    stored = b"".join(state_bytes(recommender).values())
    assert b"account" not in stored
    assert b"cookie" not in stored
    assert recommender.recommend("account") == recommender.recommend("stranger")
    recommender.learn(["next", "cookie"], ["i3", "i4"])
    assert set(listed(recommender, "stranger")) - set(listed(recommender, "next")) == {"i3"}


def test_an_alias_stays_as_long_as_its_account_and_merges_keep_to_the_limit():
    recommender = Recommender({"limits": {"max_users": 32}})
    recommender.merge("regular", "cookie")
    for number in range(200):
        recommender.learn(["regular", f"visitor-{number}"], [f"i{number % 7}"] * 2)
        recommender.merge(f"visitor-{number}", f"device-{number}")
        assert len(recommender._model.user_ids) <= 34
    assert listed(recommender, "cookie") == []


@for_kinds
def test_a_replica_and_a_restored_copy_give_the_same_lists_after_any_control_messages(kind):
    recommender = Recommender({"model": {"kind": kind}, "limits": {"max_users": 30, "max_items": 100}})
    model, settings, chance = recommender._model, recommender.settings, np.random.default_rng(0)
    replica, restored = Model(settings), Recommender(settings)
    rankers = recommender._lists.ranker, Ranker(replica)

    def pass_on(batches):
        for batch in batches:
            recommender._learner.learn(batch)
            entry = model.describe(batch, 0, np.zeros(len(batch.events), np.int64), {})
            replica.follow(FeedEntry.from_arrays(entry.to_arrays()))

    for turn in range(40):
        users, items = stream(50, seed=turn)
        pass_on(model.admit(recommender._selection.apply(_raw(users, items))[0], 0))
        ops = chance.choice(["hide", "show", "erase", "merge", "merge"], 6).tolist()
        subjects = [(items if op in ("hide", "show") else users)[k] for k, op in enumerate(ops)]
        pass_on(apply_ops(model, list(map(ControlOp, ops, subjects, users[-6:]))))
        restore_parts(parts(restored), dump_parts(parts(recommender), Since.CHECKPOINT))
        restore_parts(replica.factor_parts, dump_parts(model.factor_parts, Since.START))
        rows = model.user_ids.used_rows()
        ours, theirs = (
            ranker.personal(each.aliases.accounts(rows), main_request(model, 10)).top
            for ranker, each in zip(rankers, (model, replica), strict=True)
        )
        assert np.array_equal(ours.items, theirs.items)
        assert restored.recommend_many(users) == recommender.recommend_many(users)
    assert replica.ops == restored._model.ops == 240
    assert state_bytes(restored) == state_bytes(recommender)


def _raw(users, items):
    return RawEvents(users, items, [None] * len(users), np.zeros(len(users), np.int64))


def test_a_bad_id_changes_nothing():
    recommender = trained()
    before = state_bytes(recommender)
    with pytest.raises(BprError, match="item id"):
        recommender.hide("i1", "")
    assert state_bytes(recommender) == before
