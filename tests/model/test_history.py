import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpr_stream.compiled.jit import kernel
from bpr_stream.compiled.scan import SCAN_OVERRUN
from bpr_stream.model import history as kernels
from bpr_stream.model.history import FLAG_BITS, History
from bpr_stream.model.table import Since

append, has_had, recent_items = map(kernel, (kernels.append, kernels.has_had, kernels.recent_items))
drop_had = kernel(kernels.drop_had)


def fill(history, plain, events):
    history.users.grow(4)
    history.reserve(np.array([user for user, _ in events], np.int32))
    for user, item in events:
        append(history.view, user, item << FLAG_BITS)
        plain[user].append(item)


def assert_same(history, plain, capacity):
    out = np.zeros(200, np.int32)
    for user, items in enumerate(plain):
        count = recent_items(history.view, user, len(items), out)
        assert out[:count].tolist() == items[::-1][:capacity]
        assert {item for item in range(30) if has_had(history.view, user, item)} == set(items[-capacity:])


EVENTS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 29)), max_size=100)


@given(st.integers(1, 40), EVENTS, EVENTS)
def test_history_is_each_users_latest_items_also_through_a_snapshot_and_a_delta(capacity, first, second):
    history, copy, plain = History(capacity), History(capacity), [[] for _ in range(4)]
    for events, since in (first, Since.START), (second, Since.CHECKPOINT):
        fill(history, plain, events)
        assert_same(history, plain, capacity)
        copy.restore(history.dump(since))
        assert_same(copy, plain, capacity)


@pytest.mark.parametrize("events", [0, 1, 64, 65, 300])
def test_the_items_that_a_user_has_had_are_dropped_whatever_the_length_of_the_history(events):
    random, history, plain = np.random.default_rng(events), History(100), [[]]
    fill(history, plain, [(0, item) for item in random.integers(150, size=events).tolist()])
    for items in random.integers(150, size=(20, SCAN_OVERRUN), dtype=np.int32):
        other = int(items[5])
        expected = [item for item in items.tolist() if item not in (other, *plain[0][-100:])]
        assert items[: drop_had(history.view, 0, other, items)].tolist() == expected


def test_memory_follows_the_capacity_and_not_the_events():
    history, plain = History(100), [[] for _ in range(4)]
    for _ in range(50):
        fill(history, plain, [(0, item % 30) for item in range(200)])
    assert history.view.free[0] <= 2 * 128
    assert_same(history, plain, 100)


def test_a_smaller_capacity_keeps_the_latest_of_a_stored_history():
    history, smaller, plain = History(50), History(5), [[] for _ in range(4)]
    fill(history, plain, [(1, item) for item in range(30)])
    smaller.restore(history.dump(Since.START))
    assert_same(smaller, plain, 5)
