import numpy as np
import pytest

from bpr_stream.compiled.jit import kernel
from bpr_stream.learn.reservoir import Reservoir, offer_uniform, push_latest, slot_of_age
from bpr_stream.model.facts import EVENT
from bpr_stream.model.table import Since


@kernel
def offer_all(reservoir, generator, events):
    for k in range(len(events)):
        offer_uniform(reservoir, generator, events[k])


def numbered(first, stop):
    events = np.zeros(stop - first, EVENT)
    events["item"] = np.arange(first, stop)
    return events


@kernel
def push_all(ring, events):
    for k in range(len(events)):
        push_latest(ring, events[k], 0)


@kernel
def item_of_age(ring, age):
    return ring.entries[slot_of_age(ring, age)].item


def latest(ring):
    return [item_of_age(ring.view(), age) for age in range(ring.view().counts["filled"][0])]


def test_every_event_is_kept_with_the_same_chance():
    kept, generator, rounds = np.zeros(100), np.zeros(1, np.uint64), 3000
    for _ in range(rounds):
        reservoir = Reservoir(10)
        offer_all(reservoir.view(100), generator, numbered(0, 100))
        kept[reservoir.entries.data["item"]] += 1
    assert kept.sum() == 10 * rounds
    chi_squared = ((kept - rounds * 0.1) ** 2 / (rounds * 0.1 * 0.9)).sum()
    assert 60 < chi_squared < 150  # 99 degrees of freedom: about 0.1% in each tail


@pytest.mark.parametrize("capacity", [4, 10, 15])
def test_a_stored_ring_keeps_its_latest_events_under_any_capacity(capacity):
    ring = Reservoir(10)
    push_all(ring.view(23), numbered(0, 23))
    loaded = Reservoir(capacity)
    loaded.restore(ring.dump(Since.START))
    assert latest(loaded) == list(range(22, 12, -1))[:capacity]
    push_all(loaded.view(7), numbered(23, 30))
    assert latest(loaded) == list(range(29, 12, -1))[:capacity]
