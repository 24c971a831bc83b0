"""Real processes are killed, paused and replaced."""

import signal
from collections import Counter

import pytest

from tests.faults.rig import APPEND, COMMIT, LISTS, PAGE, PRUNE, open_rig

pytestmark = pytest.mark.long

# The write at which a trainer is killed, how many such pass first, and whether Redis has applied it.
KILLS = [(PAGE, 5, True), (COMMIT, 0, False), (COMMIT, 0, True), (APPEND, 0, True), (PAGE, 2, False), (PRUNE, 0, True)]


def kill_trainers(rig, kills):
    for kill in kills:
        rig.click(1500)
        trap, trainer = rig.proxy.trap(*kill), rig.serve("train")
        trainer.wait_for(trap.sprung.is_set)
        assert trainer.stop(signal.SIGKILL) == -signal.SIGKILL
        rig.checkpoints.verify(rig.checkpoints.manifest().layers)
    rig.click()
    trainer = rig.serve("train")
    trainer.wait_for(rig.is_saved)
    assert trainer.stop() == 0


def test_killed_trainers_end_in_the_bytes_of_a_calm_run(broker, topic):
    with open_rig(broker, topic) as rig:
        kill_trainers(rig, KILLS)
        rig.assert_as_calm()


def test_killed_trainers_count_each_event_of_several_partitions_once(broker, topic):
    with open_rig(broker, topic, partitions=3) as rig:
        kill_trainers(rig, KILLS[:3])
        state = rig.stored()
        totals = state.model.history.users.data["total"].tolist()
        assert dict(zip(state.model.user_ids.texts, totals, strict=True)) == Counter(rig.users)
        assert sum(state.manifest.topics[topic].offsets.values()) == len(rig.users)


def activity(process):
    return [process.metric(f"bpr_{service}_active") for service in ("trainer", "reader")]


def test_a_paused_and_replaced_process_wakes_writes_nothing_and_stands_by(broker, topic):
    with open_rig(broker, topic) as rig:
        first = rig.serve("run")
        first.wait_for(rig.is_saved)
        traps = [rig.proxy.trap(LISTS), rig.proxy.trap(COMMIT)]
        rig.click()
        first.wait_for(lambda: all(trap.sprung.is_set() for trap in traps))
        first.send_signal(signal.SIGSTOP)

        second = rig.serve("run")
        rig.click(1500)
        rig.settle(second)
        manifest = rig.checkpoints.manifest()
        for trap in traps:
            trap.released.set()
        first.send_signal(signal.SIGCONT)
        for service in "trainer", "reader":
            first.wait_for_log(f"Another {service} has taken over. This one writes nothing")
        first.wait_for(lambda: activity(first) == [0, 0])
        assert activity(second) == [1, 1]
        assert rig.checkpoints.manifest() == manifest
        assert rig.is_published()

        second.stop(signal.SIGKILL)
        rig.click()
        rig.settle(first)
        rig.assert_as_calm()


def test_a_killed_reader_and_a_gap_in_the_feed_lose_no_update(broker, topic):
    with open_rig(broker, topic) as rig:
        rig.click()
        trainer, reader = rig.serve("train"), rig.serve("publish")
        rig.settle(reader)
        lists, trap = rig.lists(), rig.proxy.trap(LISTS)
        rig.click()
        reader.wait_for(trap.sprung.is_set)
        reader.stop(signal.SIGKILL)
        rig.click()
        trainer.wait_for(rig.is_saved)
        assert rig.lists() == lists

        reader = rig.serve("publish")
        rig.settle(reader)

        # The reader is held while the feed goes on and is then deleted, so no later entry shows it the gap.
        trap = rig.proxy.trap("XREAD")
        reader.wait_for(trap.sprung.is_set)
        rig.click()
        trainer.wait_for(rig.is_saved)
        rig.redis.delete(rig.keys.feed)
        trap.released.set()
        rig.settle(reader)
        assert "the feed has a gap" in reader.stderr
