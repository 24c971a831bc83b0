import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bpr_stream.services.reader.user_queue import UserQueue


@given(st.lists(st.tuples(st.lists(st.integers(0, 20), max_size=10), st.integers(0, 6)), max_size=20))
def test_users_leave_in_the_order_of_their_first_waiting_event(rounds):
    queue, plain, clock = UserQueue(), {}, 0
    for users, limit in rounds:
        clocks = clock + 1 + np.arange(len(users))
        queue.add(np.array(users, np.int32), clocks, clocks)
        for user in users:
            clock += 1
            plain.setdefault(user, clock)
        assert queue.oldest_clock() == next(iter(plain.values()), None)
        if plain and limit:
            first = queue.peek(limit)
            assert first["user"].tolist() == list(plain)[:limit]
            queue.remove(first)
            plain = dict(list(plain.items())[limit:])
        assert len(queue) == len(plain)
