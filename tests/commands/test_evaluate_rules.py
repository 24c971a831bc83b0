"""`evaluate` with a catalogue and rules."""

import html
import json

import pytest

from bpr_stream.errors import BprError
from tests.commands.test_evaluate import evaluate, write
from tests.support.models import stream

START, DAY = 1_700_000_000, 86_400
PAIRS = list(zip(*stream(900), strict=True))
ITEMS = sorted({item for _, item in PAIRS})
COUNTRY = {user: "DE" if k % 2 else "FR" for k, user in enumerate(sorted({user for user, _ in PAIRS}))}
TITLE = "<script>alert(1)</script>"


@pytest.fixture
def files(tmp_path):
    """An event an hour, and items of which every second is in stock and sold in Germany."""
    events = [(user, item, START + 3600 * k, COUNTRY[user]) for k, (user, item) in enumerate(PAIRS)]
    items = [(item, TITLE, k % 2 == 0, "FR" if k % 2 else "DE|FR", START) for k, item in enumerate([*ITEMS, "unsold"])]
    return [
        write(tmp_path / "log.csv", [("user", "item", "timestamp", "geo.country"), *events]),
        "--catalogue",
        write(tmp_path / "items.csv", [("item", "title", "in_stock", "countries", "created_at"), *items]),
    ]


def summary(*arguments):
    return json.loads(evaluate(*arguments, "--json").stdout)


def share(is_excluded):
    """Of the events that are scored where repeats are allowed."""
    scored = list(enumerate(PAIRS))[len(PAIRS) // 5 :]
    return pytest.approx(sum(is_excluded(k, *pair) for k, pair in scored) / len(scored), abs=1e-5)


def test_a_rule_is_priced_beside_a_comparison_that_it_leaves_alone(files, tmp_path):
    common = *files, "--set=lists.repeats=true"
    free, ruled = summary(*common), summary(*common, "--set=lists.where.in_stock=true")
    cost, method = ruled.pop("rules"), ruled["methods"].pop("with rules")
    assert ruled == free
    assert cost["excluded_share"] == share(lambda k, user, item: ITEMS.index(item) % 2)
    assert 0 < cost["recall@10"] == method["recall@10"] <= 1 - cost["excluded_share"]
    assert cost["recall@10_without_rules"] == free["methods"]["bpr-stream"]["recall@10"] != cost["recall@10"]

    table = evaluate(*common, "--set=lists.where.in_stock=true", "--report", tmp_path / "report.html").stdout
    page = (tmp_path / "report.html").read_text()
    assert cost["sentence"] in table
    assert cost["sentence"] in page
    assert html.escape(TITLE) in page
    assert TITLE not in page


def test_days_count_back_from_each_event_and_markets_come_from_a_column(files):
    common = *files, "--set=lists.repeats=true"
    new = summary(*common, "--list=new", "--set=lists.named.new.where.created_at.within_days=20")["rules"]
    assert (new["list"], new["excluded_share"]) == ("new", share(lambda k, *_: 3600 * k > 20 * DAY))
    assert new["recall@10"] > 0

    firsts = {user: k for k, (user, _) in reversed(list(enumerate(PAIRS)))}
    local = summary(*common, "--set=lists.match.countries=geo.country")["rules"]
    assert local["excluded_share"] == share(
        lambda k, user, item: k > firsts[user] and COUNTRY[user] == "DE" and ITEMS.index(item) % 2
    )


@pytest.mark.long
def test_had_decides_the_trials_and_binds_the_baselines(tmp_path):
    """Each user has three items of their own, so any method that keeps to those finds them all."""
    events = [(f"u{k % 30}", f"i{k % 90}") for k in range(400)] + [("u0", "new")]
    path = write(tmp_path / "log.csv", [("user", "item"), *events])
    again = summary(path, "--list=again", "--set=lists.named.again.had=only")
    assert again["trials"] == 400 - 90
    assert {method["recall@10"] for method in again["methods"].values()} == {1}
    assert "rules" not in again
    assert summary(path, "--set=lists.repeats=true", "--set=lists.had=never")["trials"] == 90 - 80 + 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set=lists.where.instock=true"], "Did you mean 'in_stock'"),
        (["--set=lists.where.in_stock.min=1"], "whose type is boolean"),
        (["--set=lists.where.created_at.within_days=1", "--set=events.timestamp=[]"], "the files have no times"),
        (["--list=new"], "no list 'new'"),
        (["--list=alike", "--set=lists.named.alike.for=similar"], 'lacks "user"'),
    ],
)
def test_a_rule_that_cannot_be_applied_stops_it_before_the_replay(files, arguments, message, monkeypatch):
    monkeypatch.setattr("bpr_stream.evaluate.log.read_log", None)
    with pytest.raises(BprError, match=message):
        evaluate(*files, *arguments)


def test_a_rule_asks_for_a_catalogue(files):
    with pytest.raises(BprError, match="--catalogue FILE"):
        evaluate(files[0], "--set=lists.where.in_stock=true")


@pytest.fixture
def skus(tmp_path):
    """The same events twice, by product and with every second by SKU, and a catalogue of the SKUs."""
    by_sku = [(user, f"{item}-{k % 3}" if k % 2 else item) for k, (user, item) in enumerate(PAIRS)]
    items = [(f"{item}-{size}", item, f"Title of {item}", size > 0) for item in ITEMS for size in range(3)]
    return (
        write(tmp_path / "products.csv", [("user", "item"), *PAIRS]),
        write(tmp_path / "skus.csv", [("user", "item"), *by_sku]),
        write(tmp_path / "items.csv", [("sku", "style", "title", "in_stock"), *items]),
    )


@pytest.mark.long
def test_events_on_variants_are_scored_as_their_products(skus, tmp_path):
    by_product, by_sku, items = skus
    common = "--catalogue", items, "--set=catalogue.parent=style", "--set=lists.where.in_stock=true"
    found = summary(by_sku, *common, "--report", tmp_path / "report.html")
    assert found == summary(by_product, *common)
    assert (found["items"], found["catalogue_share"], found["rules"]["excluded_share"]) == (len(ITEMS), 1, 0)
    assert "Title of" in (tmp_path / "report.html").read_text()


def test_a_catalogue_that_covers_few_events_is_warned_of(skus, tmp_path):
    _, by_sku, items = skus
    result = evaluate(by_sku, "--catalogue", items)
    assert "The catalogue covers 50.0% of the events" in result.stdout
    assert f"Its ids are like '{ITEMS[0]}-0'" in result.stderr
    assert "--set catalogue.parent=style" in result.stderr
    result = evaluate(by_sku, "--catalogue", write(tmp_path / "other.csv", [("id", "brand"), ("post_1", "acme")]))
    assert "100.0% of the events are on items that" in result.stderr
    assert "catalogue.parent" not in result.stderr
