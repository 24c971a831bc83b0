"""What the commands make of impressions."""

import json
import time

import pytest
from click.testing import CliRunner

from bpr_stream.commands.main import cli
from bpr_stream.errors import InputError
from tests.support.models import stream
from tests.support.published import publish
from tests.support.shop import DAY
from tests.support.stored import Stored

FLAGS = ["--set=events.impressions=seen", "--set=lists.fatigue.after=2"]


def run(*arguments):
    return CliRunner().invoke(cli, [*map(str, arguments), *FLAGS], catch_exceptions=False).stdout


def log(path, clicks=True, impressions=True):
    """After each click, its user is shown the item of the click before."""
    (users, items), start, rows = stream(1500), int(time.time()) - DAY, []
    for number, user in enumerate(users):
        rows += [f"{user},{items[number]},click,{start + number}\n"] * clicks
        rows += [f"{user},{items[number - 1]},seen,{start + number}\n"] * impressions
    path.write_text("user,item,event,timestamp\n" + "".join(rows))
    return path


def test_evaluate_scores_the_same_with_and_without_them(tmp_path):
    both, clicks = (
        json.loads(run("evaluate", log(tmp_path / "log.csv", True, each), "--json")) for each in (True, False)
    )
    assert both == clicks | {"ignored": 1500}
    with pytest.raises(InputError, match="Every event is an impression"):
        run("evaluate", log(tmp_path / "log.csv", clicks=False))


def test_a_backfill_counts_them_apart_and_its_rests_go_by_their_times(tmp_path, redis_url):
    said = run("backfill", log(tmp_path / "log.csv"), "--redis", redis_url, "--set=scale.shards=2")
    assert "1,500 events of 40 users" in said
    assert "(0 ignored, 0 rejected).\nThe files also had 1,500 impressions." in said
    assert "impressions 1,500" in " ".join(run("status", "--redis", redis_url).split())
    told = json.loads(run("explain", "u1", "--json", "--redis", redis_url))["impressions"]
    ends = [each["rests_until"] for each in told if each["count"] == 2]
    assert ends
    assert ends == pytest.approx([time.time() + 6 * DAY] * len(ends), abs=2000)


def test_explain_says_which_items_rest_and_until_when(redis_url):
    shop, now = Stored(redis_url, {"events": {"impressions": "seen"}, "lists": {"fatigue": {"after": 2}}}), time.time()
    shop.learn(*stream(1500))
    publish(shop, [key := shop.keys.user("u1")])
    first, second, third = json.loads(shop.client.get(key))["items"][:3]
    shop.show("u1", [third, third], now - 8 * DAY)
    shop.show("u1", [second], now - 1)
    shop.show("u1", [first, first], now)
    assert "breaks a rule now: fatigue" in run("explain", "u1", "--redis", redis_url)

    shop.client.delete(key, shop.keys.reader)
    publish(shop, [key])
    told = json.loads(run("explain", "u1", "--json", "--redis", redis_url))
    assert [(each["item"], each["count"], each["rests_until"]) for each in told["impressions"]] == [
        *((first, 2, int(now) + 7 * DAY), (second, 1, None), (third, 2, None))
    ]
    assert [(each["item"], each["place_now"]) for each in told["list"]["items"][:2]] == [(second, 1), (third, 2)]
    text = " ".join(run("explain", "u1", "--item", first, "--redis", redis_url).split())
    assert f"resting: {first}" in text
    assert f"shown 2 times with no click, and rests until {time.strftime('%F', time.gmtime(now + 7 * DAY))}" in text
