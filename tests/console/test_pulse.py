"""The overview's figures, from the services' vitals; and the results that are kept of slow reads."""

import math
from threading import Event

import pytest

from bpr_stream.commands.console.pulse import Pulse, ratios
from bpr_stream.commands.console.slow import Slow
from bpr_stream.store.vitals import Vitals
from tests.support.processes import wait_for


def test_shards_add_up_and_a_restart_or_a_stop_gives_no_false_figure():
    pulse = Pulse()

    def add(now, a, b, reader):
        pulse.add({"a": a, "b": b, "reader": reader}, ["a", "b"], now)
        return pulse.samples[-1]

    assert math.isnan(add(0, Vitals(50, 1000), Vitals(7, 0), Vitals(1)).events_per_second)
    b, reader = Vitals(9, 20, 1, 10, 1, 1), Vitals(3, fresh_lists=10, fresh_seconds=0.5)
    assert add(2, Vitals(54, 1400, 5, 10, 7, 3), b, reader)[1:] == (110, 6, 20, 8, 4, 10, 0.5)
    restarted = add(4, Vitals(60, 3), b, reader)
    assert math.isnan(restarted.events_per_second)
    assert restarted.trials == 0
    assert add(20, Vitals(62, 7), b, reader)[1:3] == (2, 0)  # b is silent
    assert ratios(pulse.samples, "served_hits", "trials", 4) == pytest.approx(
        [math.nan, 0.4, 0.4, math.nan], nan_ok=True
    )


def test_a_page_does_not_wait_for_a_slow_read_and_never_gets_another_keys_result():
    slow, go_on = Slow(fresh_seconds=60), Event()
    assert slow.get("a", lambda: go_on.wait() and 1).value is None
    go_on.set()
    assert wait_for(lambda: slow.get("a", lambda: 2).value) == 1
    reading = wait_for(lambda: (found := slow.get("b", lambda: 1 / 0)).error and found)
    assert reading[:2] == (None, "division by zero")
