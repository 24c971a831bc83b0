"""`recommend` and `explain` with a catalogue and rules, in process, on lists that a real reader has published."""

import json
import tomllib

import pytest
from click.testing import CliRunner

from bpr_stream.commands import recommend as recommend_command
from bpr_stream.commands.main import cli
from bpr_stream.errors import BprError
from tests.support.models import stream
from tests.support.published import learn, publish, stock
from tests.support.shop import catalogue
from tests.support.stored import Stored

NASTY = "\x1b[2JMug\n\u202eé"
TOML = """
[lists]
where = { in_stock = true }
match = { countries = "country" }
[lists.named.cheap]
where = { price = { max = 30 } }
[lists.named.again]
had = "only"
"""
KEYS = ["bpr:user:u1", "bpr:list:cheap:user:u1", "bpr:list:again:user:u1", "bpr:trending", "bpr:market:FR:trending"]


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "shop.toml").write_text(TOML)
    return ["--config", str(path)]


@pytest.fixture
def run(redis_url):
    return lambda *arguments: CliRunner().invoke(cli, [*arguments, "--redis", redis_url], catch_exceptions=False)


@pytest.fixture
def shop(redis_url):
    stored = Stored(redis_url, tomllib.loads(TOML))
    stored.items = {item["item"]: item | {"title": f"{NASTY} {item['item']}"} for item in catalogue()}
    stock(stored, stored.items.values())
    learn(stored, *stream(1500, items=300))
    learn(stored, ["u1", "far"], ["i0", "i0"], ["FR", "NZ"])
    publish(stored, KEYS)
    return stored


def listed(shop, key):
    return json.loads(shop.client.get(key))


def test_recommend_adds_titles_and_changes_nothing_else(shop, run):
    for options, key in ([], KEYS[0]), (["--list", "cheap"], KEYS[1]):
        printed, stored = run("recommend", "u1", *options), listed(shop, key)
        titles = {item: shop.items[item]["title"] for item in stored["items"]}
        assert (json.loads(printed.stdout), printed.stderr) == (stored | {"titles": titles}, "")
        assert printed.stdout.removesuffix("\n").isprintable()
    assert run("recommend", "u1", "--no-titles").stdout_bytes == shop.client.get(KEYS[0]) + b"\n"


def test_recommend_gives_the_list_when_titles_are_dear_or_unreadable(shop, run, monkeypatch):
    plain = shop.client.get(KEYS[0]) + b"\n"
    with monkeypatch.context() as patch:
        patch.setattr(recommend_command, "_QUICK_TITLES_BYTES", 1000)
        printed = run("recommend", "u1")
        assert (printed.stdout_bytes, "Add --titles" in printed.stderr) == (plain, True)
        assert json.loads(run("recommend", "u1", "--titles").stdout)["titles"]
    (page,) = shop.client.keys("*:page:*:catalogue:0")
    whole = shop.client.get(page)
    in_catalogue = whole[: whole.rindex(b"entries") + 100]
    for damaged in in_catalogue, whole[:100], whole.replace(b"entries", b"\xc1ntries"), b"text":
        shop.client.set(page, damaged)
        assert run("recommend", "u1").stdout_bytes == plain
    shop.client.delete(page)
    assert "Titles are left out" in run("recommend", "u1", "--titles").stderr
    shop.client.set(shop.keys.head, "text")
    assert run("recommend", "u1").stdout_bytes == plain


def test_recommend_falls_back_as_an_application_does(shop, run, config):
    def items(*arguments):
        printed = run("recommend", *arguments, *config)
        return json.loads(printed.stdout)["items"], printed.stderr

    assert items("stranger", "--market", "FR") == (listed(shop, KEYS[4])["items"], "")
    assert items("u1", "--market", "DE") == (listed(shop, KEYS[0])["items"], "")
    for options, words in ([], "--market chooses"), (["--market", "NZ"], "no list for the market 'NZ'"):
        found, remark = items("stranger", *options)
        assert (found, words in remark) == (listed(shop, KEYS[3])["items"], True)
    with pytest.raises(BprError, match="There are: again, cheap"):
        items("u1", "--list", "chaep")
    with pytest.raises(BprError, match="nothing for this user"):
        items("stranger", "--list", "again")
    assert run("recommend", "u1", "--list", "cheap:user:u1").exit_code == 2


def test_explain_tells_titles_market_phrases_and_rules(shop, run, config):
    arguments = ["explain", "u1", "--list", "cheap", "--item", "typo", "--item", "i0", *config]
    told, stored = json.loads(run(*arguments, "--json").stdout), listed(shop, KEYS[1])
    assert (told["market"], told["list_name"], told["list"]["key"], told["notes"]) == ("FR", "cheap", KEYS[1], [])
    assert [each["score_now"] for each in told["list"]["items"]] == pytest.approx(stored["scores"], abs=2e-4)
    assert {each["rule"] for verdict in told["kept_out"] for each in verdict["obstacles"]} == {"where", "match"}
    assert [each["obstacles"][0]["rule"] for each in told["asked"]] == ["unknown", "had"]
    assert told["titles"].keys() >= {*stored["items"], *told["excluded"], *(each["item"] for each in told["kept_out"])}
    text = run(*arguments).stdout
    assert text.replace("\n", "").isprintable()
    assert all(rf"\x1b[2JMug\n\u202eé {item} [{item}]" in text for item in stored["items"])
    assert "where price = { max = 30 }, but it has " in text


def test_explain_follows_the_fallbacks(shop, run, config):
    def told(*arguments):
        return json.loads(run("explain", *arguments, "--json", *config).stdout)

    shop.client.delete(KEYS[0])
    for found in told("u1"), told("stranger", "--market", "FR"):
        scores = [each["score_now"] for each in found["list"]["items"]]
        assert (found["list"]["key"], scores) == (KEYS[4], pytest.approx(listed(shop, KEYS[4])["scores"], abs=2e-4))
    far = told("far")
    assert (far["list"]["key"], "No item has this user's market" in far["notes"][0]) == (KEYS[3], True)
    assert "No market is recorded" in told("u2")["notes"][0]
    nothing = told("stranger", "--list", "again", "--item", "i1")
    assert (nothing["list"], nothing["asked"][0]["obstacles"][0]["rule"]) == (None, "had")


def test_explain_says_where_its_rules_are_not_the_readers(shop, run, config):
    assert "The settings have no list 'cheap'" in run("explain", "u1", "--list", "cheap").stdout
    assert "breaks these rules" in run("explain", "u1", *config, "--set", "lists.max_per.category=1").stdout
    assert "Did you mean 'price'?" in run("explain", "u1", "--set", "lists.where.prise=3", "--item", "i1").stdout
    assert "whose type is number" in run("explain", "u1", "--set", "lists.where.price=dear").stdout
    first = listed(shop, KEYS[0])["items"][0]
    stock(shop, [shop.items[first] | {"in_stock": False}])
    text = run("explain", "u1", *config).stdout
    assert "breaks a rule now: where in_stock = true, but it has false" in text
    assert f"breaks these rules at 1 of its items, first at {first}" in text
