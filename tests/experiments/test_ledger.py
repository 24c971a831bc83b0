"""The ledger against a count by hand, through saves, merges and erasures."""

import random
from collections import Counter

import numpy as np
import pytest

from bpr_stream.events.control import as_message, read_control_ops
from bpr_stream.events.mapper import Mapper
from bpr_stream.experiments.ledger import Acts, Ledger, Ledgers, outcomes_of
from bpr_stream.model.enrolment import NOTICE_MS, plans_after
from bpr_stream.model.plans import Plan
from bpr_stream.model.table import Since, packed, unpacked
from bpr_stream.records import Arm, ControlOp, Record
from bpr_stream.settings import Settings

ARMS = Arm("model", 50), Arm("popular", 50)
PLAN = Plan("test", ARMS, "value", started_ms=100, stopped_ms=900)


def acts(rows):
    people, times, types, values = zip(*rows, strict=True)
    return Acts(
        people, np.array(times), np.array([name != "dislike" for name in types]), types, np.array(values, float)
    )


def random_rows(seed, count=1000):
    chance = random.Random(seed)
    names = "click", "buy", "dislike"
    return [(f"u{chance.randrange(60)}", time, chance.choice(names), chance.randrange(9)) for time in range(count)]


def figures(*ledgers):
    found = outcomes_of(ledgers)
    return sorted(
        zip(found.joined_ms, found.arms, found.positives, found.of_goal("buy"), found.of_goal("value"), strict=True)
    )


@pytest.mark.parametrize("seed", range(5))
def test_it_agrees_with_a_count_by_hand_however_it_is_batched_and_saved(seed):
    rows, by_hand = random_rows(seed), {}
    for user, time, name, value in rows:
        if 100 <= time < 900 and user in by_hand:
            by_hand[user] += np.array([0, 0, name != "dislike", name == "buy", value])
        elif 100 <= time < 900:
            by_hand[user] = np.array([time, PLAN.arm_of(user), 0, 0, 0])

    ledgers, layers, size = Ledgers(), [], 1 + 37 * seed
    ledgers.follow([PLAN])
    for start in range(0, len(rows), size):
        ledgers.by_name["test"].count(acts(rows[start : start + size]), 1000)
        layers.append(ledgers.dump(Since.CHECKPOINT if layers else Since.START))
    restored = Ledgers()
    for layer in layers:
        restored.restore(layer)
    assert figures(restored.by_name["test"]) == sorted(map(tuple, by_hand.values()))
    assert sorted(restored.by_name["test"].of_goal()[1]) == sorted(each[4] for each in by_hand.values())


def test_an_erased_person_is_as_if_never_there():
    rows, whole, without = random_rows(0), Ledger(PLAN), Ledger(PLAN)
    whole.count(acts(rows), 1000)
    whole.erase(["u17", "nobody"])
    without.count(acts([row for row in rows if row[0] != "u17"]), 1000)
    assert figures(whole) == figures(without)
    assert whole.of_goal()[1].sum() == without.of_goal()[1].sum()
    assert not any(b"u17" in array.tobytes() for array in whole.dump(Since.START).values())


def test_a_merged_person_counts_once_with_one_arm_also_across_shards():
    account, alias = (next(id_ for n in range(99) if PLAN.arm_of(id_ := f"u{n}") == arm) for arm in (0, 1))
    visits = {
        user: [(user, time, "buy", 5), (user, time + 1, "buy", 7)] for user, time in [(alias, 200), (account, 300)]
    }

    both = Ledger(PLAN)
    both.count(acts(visits[alias] + visits[account]), 10)
    both.merge(account, alias, keeps_arm=True)
    assert figures(both) == [(200, 0, 2, 2, 14)]

    logs_in = Ledger(PLAN)
    logs_in.count(acts(visits[alias]), 10)
    logs_in.merge(account, alias, keeps_arm=True)
    logs_in.count(acts(visits[account]), 10)
    assert figures(logs_in) == [(200, 1, 3, 3, 19)]

    shards = Ledger(PLAN), Ledger(PLAN)
    for ledger, rows in zip(shards, visits.values(), strict=True):
        ledger.count(acts(rows), 10)
        ledger.merge(account, alias, keeps_arm=False)
    assert figures(*shards) == [(200, 0, 2, 2, 14)]


@pytest.mark.parametrize("size", [1, 3, 100])
def test_lines_with_one_time_are_one_order_however_they_are_batched_and_saved(size):
    rows = [(user, 100, "click", 0) for user in ("ann", "bob", "cookie")]
    rows += [("ann", 200, "buy", 5), ("bob", 200, "buy", 5), ("ann", 200, "buy", 7), ("ann", 300, "buy", 1)]
    rows += [("bob", 400, "refund", -5), ("bob", 500, "buy", np.nan), ("cookie", 600, "buy", 2)]
    ledger = Ledger(PLAN)
    for start in range(0, len(rows), size):
        some = acts(rows[start : start + size])
        ledger.count(some._replace(line_times_us=1000 * some.times_ms), 10)
        arrays, ledger = ledger.dump(Since.START), Ledger(PLAN)
        ledger.restore(arrays)
    assert outcomes_of([ledger]).orders.tolist() == [2, 1, 1]
    assert outcomes_of([ledger, ledger]).orders.tolist() == [4, 2, 2]
    ledger.merge("ann", "cookie", keeps_arm=True)
    assert (ledger.participation("ann").orders, ledger.participation("ann").last_line_at) == (3, 0.6)
    ledger.erase(["ann"])
    ledger.count(acts([("cat", 700, "click", 0), ("dan", 700, "click", 0)]), 10)  # they take the free rows
    assert outcomes_of([ledger]).orders.tolist() == [1, 0, 0]


def test_an_experiment_from_before_orders_were_counted_has_none():
    ledger = Ledger(PLAN)
    ledger.count(acts(random_rows(0)[:500]), 1000)
    arrays = {name: each for name, each in ledger.dump(Since.START).items() if not name.startswith("orders")}
    header = unpacked(arrays["header"], dict)
    del header["counts_orders"]
    old = Ledger(PLAN)
    old.restore(arrays | {"header": packed(header)})
    for each in ledger, old:
        each.count(acts(random_rows(0)[500:]), 1000)
        each.merge("u1", "u2", keeps_arm=True)
    assert (outcomes_of([old]).orders, figures(old)) == (None, figures(ledger))


def test_people_and_types_are_bounded():
    ledger = Ledger(Plan("test", ARMS, "t99"))
    ledger.count(acts([(f"u{n % 10}", 1, f"t{n}", np.nan) for n in range(10, 100)]), 4)
    ledger.count(acts([("u0", 2, "t99", 1)]), 4)
    found = outcomes_of([ledger])
    assert (len(found.arms), found.is_full, found.unreadable_values) == (4, True, 32)
    assert len(found.events) == 18
    assert (sum(map(sum, found.events.values())), found.of_goal("t99").sum()) == (33, 1)


def test_the_hash_follows_the_weights_and_differs_between_experiments():
    plans = [Plan(name, (Arm("model", 7), Arm("popular", 2), Arm("trending", 1))) for name in "ab"]
    pairs = Counter(tuple(plan.arm_of(f"u{n}") for plan in plans) for n in range(20_000))
    shares = np.array([[pairs[a, b] for b in range(3)] for a in range(3)]) / 20_000
    assert shares == pytest.approx(np.outer([0.7, 0.2, 0.1], [0.7, 0.2, 0.1]), abs=0.012)


def test_messages_take_effect_by_their_time_and_are_safe_to_repeat():
    sent = [ControlOp("start_experiment", "a", arms=ARMS, goal="buy"), ControlOp("stop_experiment", "a")] * 2
    sent += [ControlOp("start_experiment", name, arms=ARMS) for name in "bc"]
    ops, rejected = read_control_ops(Record(1000 * n, 0, n, as_message(op)[1]) for n, op in enumerate(sent))
    plans = []
    for op in ops:
        plans = plans_after(plans, op)
    assert not rejected
    assert plans[0] == Plan("a", ARMS, "buy", NOTICE_MS, 1000 + NOTICE_MS)
    assert [(plan.name, plan.stopped_ms) for plan in plans[1:]] == [("b", 5000 + NOTICE_MS), ("c", None)]
    assert len({as_message(op)[0] for op in sent}) == 4, "compaction would drop a start or a stop"


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ('"experiment": "a b", "arms": {"model": 1, "popular": 1}', "name"),
        ('"experiment": "a"', "arms"),
        ('"experiment": "a", "arms": {"model": 1}', "2 to 8"),
        ('"experiment": "a", "arms": {"model": 1, "random": 1}', "none of"),
        (r'"experiment": "a", "arms": {"model": 1, "model:\u001b[2J": 1}', r"'model:\x1b[2J' is none of"),
        ('"experiment": "a", "arms": {"model": 1, "popular": "1"}', "weight"),
        ('"experiment": "a", "arms": {"model": 1, "popular": 0}', "weight"),
        ('"experiment": "a", "arms": {"model": 1, "popular": 1}, "goal": []', "goal"),
    ],
)
def test_a_bad_start_is_rejected_with_its_cause(rest, cause):
    ops, ((_, error),) = read_control_ops([Record(1, 0, 0, f'{{"op": "start_experiment", {rest}}}'.encode())])
    assert not ops
    assert cause in str(error)


@pytest.mark.parametrize(
    ("paths", "values"),
    [
        (["properties.revenue"], [30, 0, 0, 4.5]),
        (["properties.products[*].price"], [10, 20, np.nan, 0]),
        (["properties.revenue", "properties.products[*].price"], [30, 0, np.nan, 4.5]),
    ],
)
def test_the_total_of_an_order_counts_once(paths, values):
    messages = [
        '{"revenue": 30, "products": [{"sku": "a", "price": 10}, {"sku": "b", "price": 20}]}',
        '{"products": [{"sku": "a", "price": "free"}]}',
        '{"revenue": "4.50", "sku": "c"}',
    ]
    start = '{"userId": "u", "event": "Order Completed", "properties": '
    mapper = Mapper(Settings.parse({"events": {"preset": "segment", "value": paths}}))
    mapped = mapper.map([Record(1, 0, 0, f"{start}{each}}}".encode()) for each in messages])
    np.testing.assert_array_equal(mapped.values, values)
