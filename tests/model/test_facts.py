"""Trend counts, influence, leader boards and neighbour rows, against their twins."""

import numpy as np
import pytest

from tests.model.twins import T30K, T300, Event, drift, learned, mixed_events


def flood():
    """One user sends most of the events, far past the budget."""
    others = mixed_events(300, 40, 60, seed=2)
    return [*others, *(Event(99, 100 + k % 400, "view") for k in range(1600)), *others]


def change_of_habits():
    """Users walk round a small ring of items, and then go where no row foresees."""
    ring = [Event(k % 7, k // 7 % 30, "view") for k in range(4000)]
    places = np.random.default_rng(3).integers(3000, size=4000).tolist()
    return ring + [Event(k % 7, item, "view") for k, item in enumerate(places)]


STREAMS = {
    "long tail": lambda: learned(mixed_events(5000, 300, 2500, seed=0)),
    "short histories": lambda: learned(mixed_events(1500, 30, 50, seed=1), capacity=4),
    "flood": lambda: learned(flood()),
    "upheaval": lambda: learned(change_of_habits(), capacity=8),
}


@pytest.fixture(scope="module")
def streams():
    return {name: (model._model, past) for name, make in STREAMS.items() for model, past in [make()]}


@pytest.fixture(params=STREAMS)
def both(request, streams):
    return streams[request.param]


def test_the_streams_reach_the_limits(streams):
    past = streams["long tail"][1]
    assert len(past.clicks) > 1024
    assert sum(len(row) == 64 for row in past.neighbours.values()) > 10
    past = streams["upheaval"][1]
    assert drift(past.known_recently, past.known_usually) > 0.1


def test_an_items_counts_are_sums_over_its_positive_events(both):
    model, past = both
    items, rows = list(past.clicks), model.items.data[list(past.clicks)]
    assert sorted(items) == np.flatnonzero(model.items.data["count"]).tolist()
    assert rows["count"].tolist() == [len(past.clicks[item]) for item in items]
    assert rows["last_seen"].tolist() == [past.clicks[item][-1].clock for item in items]
    trends = [past.trend_counts(item, past.clicks[item][-1].clock) for item in items]
    np.testing.assert_allclose(rows["trends"], trends, rtol=2e-4)
    for name in "firsts", "repeats", "stage", "age":
        np.testing.assert_allclose(rows[name], list(map(getattr(past, name), items)), rtol=2e-4, atol=1e-6)


def test_loads_and_their_median(both):
    model, past = both
    loads = [past.load(user, clocks[-1]) for user, clocks in past.clocks.items()]
    np.testing.assert_allclose(model.history.users.data["load"][list(past.clocks)], loads, rtol=1e-4)
    assert model.totals.data["median_load"][0] == pytest.approx(past.median_load, rel=0.005)


def test_the_median_wait_between_a_users_events():
    users = np.random.default_rng(0).integers(400, size=8000).tolist()
    model, past = learned([Event(user, 0, "view") for user in users])
    waits = np.concatenate([np.diff(clocks) - 1 for clocks in past.clocks.values()])
    assert model._model.totals.data["median_wait"][0] == pytest.approx(past.median_wait)
    assert past.median_wait == pytest.approx(np.median(waits), rel=0.15)


def test_a_flood_of_one_item_counts_as_a_few_events():
    model, _ = learned([Event(0, 0, "view")] * 900)
    assert model._model.items.data["trends"][0, -1] == pytest.approx(5.2, abs=0.1)  # the sum of 1 / (1 + (n / 3)^2)


def test_many_new_ids_on_one_item_count_as_a_few_events_until_a_known_user_chooses_it():
    usual = mixed_events(3000, 300, 100, seed=5)
    flood = [Event(1000 + k, 999, "view") for k in range(50)]
    counts = []
    for more in [], [Event(0, 999, "view"), Event(2000, 999, "view")]:
        model = learned([*usual, *flood, *more])[0]._model
        counts.append(model.items.data["firsts"][model.item_ids.row("999")])
    assert counts[0] < 2
    assert counts[1] == pytest.approx(counts[0] + 2, abs=0.1)


def test_where_every_user_is_new_each_counts_in_full():
    model, _ = learned([Event(user, 0, "view") for user in range(300)])
    assert model._model.items.data["firsts"][0] == pytest.approx(300)


def test_a_flood_of_new_items_fades_past_the_budget():
    model, _ = learned(
        [Event(user % 500, 0, "view") for user in range(500)] + [Event(999, k, "view") for k in range(2000)]
    )
    firsts = model._model.items.data["firsts"]
    assert firsts[1:500].min() > 0.99
    assert firsts[999] == pytest.approx(0.5, abs=0.01)
    assert firsts[1999] < 0.01


@pytest.mark.parametrize(("trend", "start", "stop"), [(T300, 0, 16), (T30K, 16, 32), (T30K, 32, 1056)])
def test_a_board_holds_the_items_with_the_highest_counts(both, trend, start, stop):
    model, past = both
    members = model.leaders.data["members"][0, start:stop]
    assert sorted(members[members > 0] - 1) == sorted(past.leaders(trend, stop - start))


def test_neighbour_rows(both):
    model, past = both
    for item, row in enumerate(model.neighbours.data):
        slots = [slot for slot in zip(*row.tolist(), strict=True) if slot[0]]
        found = {member - 1: weight for member, weight, _ in slots}
        assert found == pytest.approx(past.neighbours[item], rel=1e-3, abs=1e-4), item
        steps = {member - 1: weight * share / 65535 for member, weight, share in slots}
        assert steps == pytest.approx(dict(past.steps[item]), rel=2e-3, abs=2e-3), item
    totals = model.totals.data[0]
    assert totals["known_recently"] == pytest.approx(past.known_recently, rel=1e-4)
    assert totals["known_usually"] == pytest.approx(past.known_usually, rel=1e-4)
