import json
from collections import Counter

import pytest

from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.services.trainer.state import TrainerState
from tests.faults.simulation import faults
from tests.faults.simulation.scenarios import ERASED, EVENTS, ITEMS, SOLD_OUT, STARTED_AT, STOPPED_AT
from tests.faults.simulation.schedules import Simulation


@pytest.fixture(scope="module")
def simulation():
    with EmbeddedRedis() as server:
        yield Simulation(server.url)


def events_of(records):
    return [json.loads(record.value) for record in records if b"user" in (record.value or b"")]


@pytest.mark.parametrize(
    "variant", ["context", "mf", "catalogue", "experiment", "promotion", "promotion of parts", "drop"]
)
def test_the_calm_run_is_what_the_log_says(simulation, variant):
    events = events_of(EVENTS)
    left = {event["user"]: set(ITEMS) for event in events}
    for event in events:
        left[event["user"]].remove(event["item"])
    calm, _ = simulation.calm(variant)
    barred = SOLD_OUT if variant == "catalogue" else set()
    assert calm.lists == {user: items - barred for user, items in left.items() if items - barred}
    assert (calm.counts.events, calm.counts.ignored, calm.counts.rejected) == (len(events), 2, 3)
    assert calm.makers == {"v2" if "promotion" in variant else "default"}
    assert (len(calm.dead_letters), calm.has_trending, calm.stray_pages) == (3, True, set())


@pytest.mark.parametrize(("variant", "end"), [("experiment", None), ("stopped experiment", STOPPED_AT)])
def test_the_calm_run_counts_an_experiment_as_the_log_says(simulation, variant, end):
    during = Counter(event["user"] for event in events_of(EVENTS[STARTED_AT:end]))
    calm, _ = simulation.calm(variant)
    counted = [sum(each.events.values()) for each in calm.participations if each]
    assert counted == [during[user] - 1 for user in sorted(during)]
    assert calm.arms.keys() == (set() if end else during.keys())


def test_the_calm_run_in_turns_learns_during_checkpoints_and_leaves_no_trace_of_the_erased(simulation, monkeypatch):
    passes, save_some = set(), TrainerState.save_some
    monkeypatch.setattr(
        TrainerState, "save_some", lambda state, *rest: (passes.add(state._cutter.passes), save_some(state, *rest))
    )
    calm, _ = simulation.calm("erasures in turns")
    assert max(passes) > 1
    assert (calm.traces, calm.stray_pages) == (set(), set())
    assert calm.histories.keys() == {event["user"] for event in events_of(EVENTS)} - set(ERASED)


def test_the_calm_run_drops_a_model_whose_trainers_then_stand_by(simulation, caplog):
    simulation.check("drop", 0, {})
    assert "The model 'old' was dropped" in caplog.text


@pytest.mark.long
@pytest.mark.parametrize("fault", faults.AT_EVERY_CALL)
def test_a_fault_at_each_call_in_turn_changes_nothing(simulation, fault):
    _, calls = simulation.calm("context")
    before = simulation.injected[fault.__name__]
    for call in range(1, calls + 1):
        simulation.check("context", 0, {call: fault})
    assert simulation.injected[fault.__name__] - before == calls


@pytest.mark.parametrize("seed", [322, 5264])
def test_a_standby_that_was_paused_still_waits_for_a_lost_model(simulation, seed):
    simulation.check_random(seed)
    assert simulation.injected["flush"]


@pytest.mark.parametrize("seed", [8302, 8403])
def test_a_pause_of_the_reader_does_not_keep_a_returned_item_out_for_minutes(simulation, seed):
    simulation.check_random(seed)
    assert simulation.injected["pause"]


@pytest.mark.long
def test_random_schedules_change_nothing(simulation):
    for seed in range(200):
        simulation.check_random(seed)
    assert all(simulation.injected[fault.__name__] for fault in faults.AT_RANDOM)
