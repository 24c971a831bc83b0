"""The reader writes a list again when an item tires and when it wakes, with no sweep and no event to prompt it."""

import json
import time

import pytest

from bpr_stream.records import ControlOp
from bpr_stream.services.settings_follower import SettingsFollower
from bpr_stream.store.config.model_settings import TRAIN
from tests.support.published import publish
from tests.support.shop import DAY
from tests.support.site import Site
from tests.support.stored import Stored

FATIGUE = {"fatigue": {"after": 2, "rest_days": 1}, "repeats": True}


def listed(site, user="u1", name=""):
    return json.loads(site.client.get(site.stored.keys.user(user, name)))["items"]


def show(site, items, user="u1", times=2):
    site.stored.show(user, items * times, site.time())
    site.settle()


def wait(site, seconds):
    site.seconds += seconds
    site.settle()


def written(site):
    return site.registry.get_sample_value("bpr_ranked_lists_total", {"list": ""})


@pytest.mark.parametrize("kind", ["context", "mf"])
@pytest.mark.long
def test_a_list_is_written_only_when_an_item_tires_and_when_each_rest_ends(redis_url, kind):
    site = Site(redis_url, FATIGUE, with_catalogue=False, model={"kind": kind})
    before, count = listed(site), written(site)
    show(site, before[:1], times=1)
    assert written(site) == count
    show(site, before[:1], times=1)
    assert (listed(site)[:-1], written(site)) == (before[1:], count + 1)
    wait(site, DAY / 2)
    show(site, before[1:2])
    assert listed(site)[:-2] == before[2:]
    wait(site, DAY / 2 - 60)
    assert written(site) == count + 2
    wait(site, 60)
    assert listed(site)[:-1] == before[:1] + before[2:]
    wait(site, DAY / 2)
    wait(site, DAY)
    assert (listed(site), written(site)) == (before, count + 4)


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_new_reader_knows_what_began_and_ended_while_none_ran(redis_url, is_saved):
    site = Site(redis_url, FATIGUE, with_catalogue=False)
    before = {user: listed(site, user) for user in ("u1", "u2")}
    show(site, before["u1"][:1])
    site.reader.finish()
    site.seconds += DAY
    site.stored.show("u2", before["u2"][:1] * 2, site.time())
    if is_saved:
        site.stored.commit()
    site.start_reader()
    assert (listed(site), listed(site, "u2")[:-1]) == (before["u1"], before["u2"][1:])
    wait(site, DAY)
    assert listed(site, "u2") == before["u2"]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_click_elsewhere_brings_the_item_back_at_once(redis_url, restarts):
    site = Site(redis_url, FATIGUE | {"size": 100}, with_catalogue=False)
    first, second = listed(site)[:2]
    show(site, [first, second])
    assert {first, second}.isdisjoint(listed(site))
    site.stored.feed(["u1"], [first])
    if restarts:
        site.stored.commit()
        site.start_reader()
    site.settle()
    assert {first, second} & set(listed(site)) == {first}


def test_each_named_list_keeps_its_own_time_and_a_hide_brings_no_resting_item_back(redis_url):
    site = Site(redis_url, FATIGUE | {"named": {"short": {"fatigue": {"after": 1, "rest_days": 0.5}}}})
    site.stored.apply(ControlOp("hide", listed(site)[-1]))  # from now on the reader keeps spare items
    site.settle()
    before = listed(site)
    show(site, before[:1])
    site.stored.apply(ControlOp("hide", before[1]))
    site.settle()
    assert listed(site)[:-2] == listed(site, name="short")[:-2] == before[2:]
    wait(site, DAY / 2)
    assert (listed(site)[0], listed(site, name="short")[0]) == (before[2], before[0])


def test_a_rest_passes_to_the_account_at_a_merge_and_ends_there(redis_url):
    site = Site(redis_url, FATIGUE | {"size": 100}, with_catalogue=False)
    item = listed(site, "u5")[0]
    show(site, [item], "u5")
    site.stored.apply(ControlOp("merge", "u1", "u5"))
    site.settle()
    assert item not in listed(site) + listed(site, "u5")
    wait(site, DAY)
    assert item in set(listed(site)) & set(listed(site, "u5"))


def test_a_reader_warns_when_nothing_would_rest(redis_url, caplog):
    stored = Stored(redis_url, {"lists": FATIGUE})
    SettingsFollower(stored.settings, TRAIN, time).refresh(stored.client)
    stored.learn(["u1", "u2"], ["a", "b"])
    publish(stored, ["bpr:user:u1"])
    assert "`fatigue` needs events.impressions" in caplog.text
