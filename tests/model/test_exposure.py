"""The counts of impressions agree with a plain twin, and obey the laws of all state."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bpr_stream import Recommender
from bpr_stream.model.facts import EVENT
from bpr_stream.model.feed_entry import FeedEntry
from bpr_stream.model.model import Model
from bpr_stream.model.table import Since, dump_parts, restore_parts
from bpr_stream.model.tally import IMPRESSION, MOST_COUNTS, Tally
from bpr_stream.records import Events, Fatigue, Impressions
from tests.support.models import KINDS, parts, state_bytes, stream, trained
from tests.support.shop import DAY, NOW

FATIGUE = {"fatigue": {"after": 3, "rest_days": 2}}
STEPS = 3000


class PlainTally:
    """One user's rows of an item, its count and its time."""

    def __init__(self, rule):
        self.rule, self.rows = rule, []

    def show(self, item, time):
        def rests(row):
            return row[1] >= self.rule.after and time < row[2] + self.rule.rest_seconds

        if row := self._row(item):
            if rests(row):
                return 0
            row[1:] = row[1] % self.rule.after + 1, max(time, row[2])
            return row[1]
        if len(self.rows) < MOST_COUNTS:
            self.rows.append([item, 1, time])
        else:
            is_crowded = sum(map(rests, self.rows)) > 0.75 * MOST_COUNTS
            min((row for row in self.rows if rests(row) == is_crowded), key=lambda row: row[2])[:] = item, 1, time
        return 1

    def click(self, item):
        if row := self._row(item):
            row[:] = self.rows[-1]
            self.rows.pop()
        return bool(row)

    def _row(self, item):
        return next((row for row in self.rows if row[0] == item), None)


def counts_of(recommender, user):
    model = recommender._model
    found = model.exposure.impression_counts(model.user_ids.find([user])).tolist()
    return {model.item_ids.texts[item]: (count, time) for _, _, item, count, time in found}


@pytest.mark.parametrize(
    ("rule", "users", "items"), [(Fatigue(3, 100), 30, 6), (Fatigue(2, 2000), 2, 400), (Fatigue(1, 10**6), 2, 400)]
)
def test_the_tally_agrees_with_its_twin(rule, users, items):
    random, tally, twins = np.random.default_rng(0), Tally(), [PlainTally(rule) for _ in range(users)]
    for start, stop in pairwise([0, *sorted(random.integers(STEPS, size=40)), STEPS]):
        events, shown, counts, taken = [], [], [], []
        for step in range(start, stop):
            user, item, time = random.integers([users, items, 50]).tolist()
            if random.random() < 0.1:
                events.append((user, item))
                taken.append(twins[user].click(item))
            else:
                shown.append((user, item, step + time, len(events)))  # so some times run backwards
                counts.append(twins[user].show(item, step + time))
        rows = np.zeros(len(events), EVENT)
        rows["user"], rows["item"] = np.array(events, np.int32).reshape(-1, 2).T
        assert [each.tolist() for each in tally.add(rule, rows, np.array(shown, IMPRESSION))] == [counts, taken]
        for user, twin in enumerate(twins):
            assert np.column_stack(tally.read(np.array([user], np.int32))[1]).tolist() == twin.rows
    assert max(len(twin.rows) for twin in twins) >= min(items, MOST_COUNTS) - 2


def new(kind):
    """So small that users and items are evicted all the time."""
    lists = FATIGUE | {"explore": 1, "named": {"soon": {"fatigue": {"after": 1, "rest_days": 0.1}}}}
    limits = {"max_users": 30, "max_items": 50}
    return Recommender({"model": {"kind": kind}, "lists": lists, "limits": limits, "reservoir": {"capacity": 100}})


def traffic(start, stop):
    """A part of one log, in which four rows in five are impressions."""
    users, items = (np.array(each[start:stop], object) for each in stream(STEPS, items=60))
    is_click, times_us = (
        (np.random.default_rng(1).random(STEPS) < 0.2)[start:stop],
        np.arange(start, stop) * 200 * 10**6,
    )
    count, is_shown = is_click.sum(), ~is_click
    weights, repeatable = np.ones(count, np.float32), np.zeros(count, bool)
    events = Events([*users[is_click]], [*items[is_click]], weights, repeatable, times_us[is_click])
    return events, Impressions([*users[is_shown]], [*items[is_shown]], times_us[is_shown], is_click.cumsum()[is_shown])


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=8)
@given(cuts=st.lists(st.integers(0, STEPS), max_size=12))
def test_the_bytes_depend_neither_on_batches_nor_on_restarts(kind, cuts):
    calm, model, layers = new(kind), new(kind), []
    calm.learn_events(*traffic(0, STEPS))
    for start, stop in pairwise([0, *sorted(cuts), STEPS]):
        model.learn_events(*traffic(start, stop))
        layers.append(dump_parts(parts(model), Since.CHECKPOINT if layers else Since.START))
        model = new(kind)
        for layer in layers:
            restore_parts(parts(model), layer)
    assert state_bytes(model) == state_bytes(calm)
    assert len(calm._model.exposure.users) > 20


def test_a_replica_that_follows_row_by_row_has_the_counts_of_one_batch():
    calm, trainer = new("context"), new("context")
    replica = Model(calm.settings)
    calm.learn_events(*traffic(0, 600))
    for row in range(600):
        events, shown = traffic(row, row + 1)
        for batch in trainer._model.admit(events, 0, shown):
            trainer._learner.learn(batch)
            entry = trainer._model.describe(batch, 0, np.zeros(len(batch.events), np.int64), {})
            replica.follow(FeedEntry.from_arrays(entry.to_arrays()))
    ours, theirs = (dump_parts(model.fact_parts, Since.START) for model in (replica, calm._model))
    assert [name for name in theirs if ours[name].tobytes() != theirs[name].tobytes()] == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_with_impressions_differs_from_one_with_none_only_in_their_counts(kind):
    shown, plain = new(kind), new(kind)
    shown.learn_events(*traffic(0, STEPS))
    plain.learn_events(traffic(0, STEPS)[0])
    ours, theirs = state_bytes(shown), state_bytes(plain)
    assert {name.partition(".")[0] for name in ours if ours[name] != theirs[name]} == {"exposure"}


def test_a_reused_row_has_no_count_of_its_last_id():
    model, seen = new("mf"), set()
    for row, (user, item) in enumerate(zip(*stream(1000, items=60), strict=True)):
        if row % 2:
            model.shown(user, [item], now=NOW)
            seen.add((user, item))
        else:
            model.learn([user], [item])
            users, items = set(model._model.user_ids.texts), set(model._model.item_ids.texts)
            seen = {pair for pair in seen if pair[0] in users and pair[1] in items} - {(user, item)}
            assert {(each, item) for each in users - {""} for item in counts_of(model, each)} <= seen
    assert len(seen) > 20


def test_a_user_who_sees_everything_keeps_their_rests_in_bounded_memory():
    items = [f"new{number}" for number in range(5000)]
    model = trained(lists=FATIGUE)
    model.learn(["other"] * len(items), items)
    model.shown("u1", ["i0"] * 3, now=NOW)
    for start in range(0, len(items), 100):
        model.shown("u1", items[start : start + 100], now=NOW + start)
    counts, (tally,) = counts_of(model, "u1"), model._model.exposure._tallies
    assert (len(counts), counts["i0"], counts[items[-1]]) == (MOST_COUNTS, (3, NOW), (1, NOW + 4900))
    assert sum(column.nbytes for column in tally._pool) < 2.2 * 10 * MOST_COUNTS


def test_the_room_of_users_who_have_left_is_used_again():
    tally, shown = Tally(), np.zeros(100, IMPRESSION)
    shown["item"] = range(100)
    for _ in range(200):
        tally.add(Fatigue(3, 100), np.empty(0, EVENT), shown)
        tally.forget_users(np.zeros(1, np.int32))
    assert len(tally._pool.items) < 400


def test_a_merge_adds_the_counts_and_an_erasure_leaves_none():
    model = trained(lists=FATIGUE)
    model.shown("u1", ["i1", "i1", "i2", "i3", "i3", "i3", "i4", "i4", "i4"], now=NOW)
    model.shown("u2", ["i1", "i1", "i3", "i5"], now=NOW + DAY)
    model.shown("u2", ["i4"], now=NOW + 3 * DAY)
    model.shown("u3", ["i1"], now=NOW)
    model.merge("u1", "u2")
    model.shown("u2", ["i2"], now=NOW + DAY)
    assert counts_of(model, "u1") == {
        "i1": (3, NOW + DAY),
        "i2": (2, NOW + DAY),
        "i3": (3, NOW),  # an impression during its rest does not count
        "i4": (1, NOW + 3 * DAY),  # one after its rest starts anew
        "i5": (1, NOW + DAY),
    }
    model.erase("u2")
    model.learn(["u1", "u2"], ["i9", "i9"])
    assert [counts_of(model, user) for user in ("u1", "u2", "u3")] == [{}, {}, {"i1": (1, NOW)}]
    assert len(model._model.exposure.dump(Since.START)["tally0.items"]) == 1
