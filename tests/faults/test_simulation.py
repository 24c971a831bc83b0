import json

import pytest

from bpr_stream.demo.embedded import EmbeddedRedis
from tests.faults.simulation import faults
from tests.faults.simulation.parts import ITEMS
from tests.faults.simulation.schedules import Simulation
from tests.faults.simulation.world import RECORDS


@pytest.fixture(scope="module")
def simulation():
    with EmbeddedRedis() as server:
        yield Simulation(server.url)


@pytest.mark.parametrize("variant", ["context", "mf"])
def test_the_calm_run_is_what_the_log_says(simulation, variant):
    events = [json.loads(record.value) for record in RECORDS if b"user" in (record.value or b"")]
    left = {event["user"]: set(ITEMS) for event in events}
    for event in events:
        left[event["user"]].remove(event["item"])
    calm, _ = simulation.calm(variant)
    assert calm.lists == {user: items for user, items in left.items() if items}
    assert (calm.counts.events, calm.counts.ignored, calm.counts.rejected) == (len(events), 2, 3)
    assert (len(calm.dead_letters), calm.has_trending, calm.stray_pages) == (3, True, set())


@pytest.mark.long
@pytest.mark.parametrize("fault", faults.AT_EVERY_CALL)
def test_a_fault_at_each_call_in_turn_changes_nothing(simulation, fault):
    _, calls = simulation.calm("context")
    before = simulation.injected[fault.__name__]
    for call in range(1, calls + 1):
        simulation.check("context", 0, {call: fault})
    assert simulation.injected[fault.__name__] - before == calls


@pytest.mark.long
def test_random_schedules_change_nothing(simulation):
    for seed in range(200):
        simulation.check_random(seed)
    assert all(simulation.injected[fault.__name__] for fault in faults.AT_RANDOM)
