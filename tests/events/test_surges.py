"""Which streams make a surge, and what `doctor` says of it."""

import re
import time

import msgspec
import numpy as np
import pytest

from bpr_stream.commands.doctor.surge_checks import check_surges
from bpr_stream.config.placeholders import Placeholders
from bpr_stream.events.surges import LIMITS, Surge, SurgeDetector, SurgeRecord, Traffic
from tests.support import CHECKOUT


def events_of(users, items):
    return Traffic(users, items, np.zeros(len(users), np.int64))


class Site:
    def __init__(self, a_minute=1200, items=300):
        self.record, self.now_ms, self.a_minute, self.items = SurgeRecord(), 10**12, a_minute, items
        self.detector, self.random = SurgeDetector(self.record, Placeholders()), np.random.default_rng(0)

    def run(self, minutes, share=0.0, user=None, item=None):
        """That share of the events has this user, this item or both. Returns the surges that began."""
        begun, count = [], self.a_minute // 2
        for _ in range(2 * minutes):
            is_odd = self.random.random(count) < share
            users, items = (
                np.where(is_odd & bool(odd), odd or "", self.random.integers(size, size=count).astype(str)).tolist()
                for odd, size in ((user, 500), (item, self.items))
            )
            begun += self.detector.add(Traffic(users, items, np.linspace(self.now_ms, self.now_ms + 30_000, count)))
            self.now_ms += 30_000
        return begun


@pytest.mark.parametrize("a_minute", [200, 20_000])
@pytest.mark.parametrize(
    ("kind", "share", "ids"),
    [
        ("item", 0.8, {"item": "sku"}),
        ("placeholder_item", 0.15, {"item": "undefined"}),
        ("placeholder_user", 0.15, {"user": "NULL"}),
    ],
)
def test_a_surge_is_reported_once_and_ends(kind, share, ids, a_minute):
    site, window = Site(a_minute), max(1, 1000 // a_minute)
    assert not site.run(6 * window)
    start_ms = site.now_ms
    [surge] = site.run(2 * window, share, **ids)
    assert (surge.kind, surge.id, surge.from_ms, surge.to_ms) == (kind, *ids.values(), start_ms, site.now_ms)
    assert surge.share == pytest.approx(share, abs=0.04)
    assert site.detector.rises[kind] > LIMITS[kind]
    assert not site.run(window)
    assert site.detector.rises[kind] < 0.03


def test_a_restart_does_not_take_a_surge_for_usual():
    site = Site()
    site.run(30)
    assert site.run(2, 0.8, item="sku")
    site.detector = SurgeDetector(
        msgspec.json.decode(msgspec.json.encode(site.record), type=SurgeRecord), Placeholders()
    )
    assert not site.run(1, 0.8, item="sku")
    assert site.detector.rises["item"] > 0.7


@pytest.mark.parametrize(
    ("items", "before", "after"),
    [
        pytest.param(300, {"share": 0.8, "item": "sku"}, {"share": 0.9, "item": "sku"}, id="a steady bestseller"),
        pytest.param(1, {}, {}, id="a site of one item"),
        pytest.param(300, {}, {"share": 0.4, "item": "sku"}, id="big news"),
        pytest.param(300, {}, {"share": 0.9, "user": "bot", "item": "sku"}, id="one visitor"),
    ],
)
def test_these_are_no_surge(items, before, after):
    site = Site(items=items)
    assert not site.run(10, **before) + site.run(10, **after)
    assert "bot" not in str(site.record)


def test_a_quiet_site_is_not_judged():
    site = Site(a_minute=10)
    assert not site.run(200) + site.run(200, 0.9, item="sku")
    assert site.record.watched_ms


def test_doctor_joins_the_shards_and_forgets_after_a_day():
    now_ms = int(1000 * time.time())
    surges = [Surge("item", "sku", share, 0.01, now_ms - 9000, now_ms) for share in (0.6, 0.7)]
    [finding] = check_surges([*surges, Surge("item", "old", 0.9, 0, 0, now_ms - 25 * 3600_000)], None, Placeholders())
    assert re.findall(r"'(\w+)' took up to (\d+)%", finding.text) == [("sku", "70")]


def test_doctor_finds_a_common_placeholder_with_no_trainer():
    [finding] = check_surges(
        [], events_of(["null"] * 20 + ["u"] * 180, ["undefined"] * 3 + ["sku"] * 197), Placeholders()
    )
    assert "the placeholder user 'null'. Such events are ignored." in finding.text
    assert "undefined" not in finding.text
    assert not [*check_surges([], events_of(["null"] * 3, ["sku"] * 3), Placeholders())]
    assert not [*check_surges([], events_of(["null"] * 20, ["sku"] * 20), Placeholders(["null"]))]


def test_the_alert_has_the_same_limits():
    rules = (CHECKOUT / "deploy" / "prometheus" / "alerts.yml").read_text()
    limits = dict(re.findall(r'bpr_surge_ratio{of(!?=)"item"} > ([\d.]+)', rules))
    assert {kind: float(limits["=" if kind == "item" else "!="]) for kind in LIMITS} == LIMITS
