"""A shard that leaves a process."""

from contextlib import nullcontext
from threading import Event
from types import SimpleNamespace

from bpr_stream.records import Shard
from bpr_stream.services.supervisor import ShardSupervisor


def test_the_error_of_a_departing_shard_is_logged(caplog):
    stop, plans = Event(), [set(), {Shard(1, 2)}]

    def fail_at_the_stop(own_stop):
        own_stop.wait()
        raise RuntimeError("the last checkpoint failed")

    def shards(wait_seconds):
        return plans.pop() if plans else stop.set() or set()

    service = SimpleNamespace(NAME="trainer", problem=None, stepped_at=0.0, run=fail_at_the_stop)
    ShardSupervisor("trainer", SimpleNamespace(problem=None, shards=shards), lambda shard: nullcontext(service)).run(
        stop
    )
    assert "The trainer of shard 1 failed as it stopped: the last checkpoint failed" in caplog.text
