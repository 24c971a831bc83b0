"""`evaluate` with campaigns, and its whole page in a browser."""

import json

import pytest

from tests.commands.test_evaluate import evaluate, write
from tests.commands.test_evaluate_rules import ITEMS, PAIRS, START, summary
from tests.support.browser import MARKUP, scrolling_tables

pytestmark = pytest.mark.long

CAMPAIGNS = """
[campaigns.next-year]
where = { brand = "b0" }
only = true
from = 2099-01-01T00:00:00Z

[campaigns.over]
where = { brand = "b1" }
boost = 1000
until = 2001-01-01T00:00:00Z

[campaigns.unmatched]
where = { brand = "nobody" }
pin = 1
"""
LONG_TITLE = "A\xa0hand-painted stone\xadware teapot with a bamboo handle,\nand four cups"


@pytest.fixture
def files(tmp_path):
    types = "view", MARKUP, "w" * 150
    events = [(user + MARKUP, item, START + 3600 * k, types[k % 3]) for k, (user, item) in enumerate(PAIRS)]
    titles = MARKUP, LONG_TITLE, "W" * 500
    items = [(item, titles[k % 3], f"b{k % 4}", k % 5 > 0) for k, item in enumerate(ITEMS)]
    (tmp_path / "campaigns.toml").write_text(CAMPAIGNS)
    return [
        write(tmp_path / "log.csv", [("user", "item", "timestamp", "event"), *events]),
        f"--catalogue={write(tmp_path / 'items.csv', [('item', 'title', 'brand', 'in_stock'), *items])}",
        f"--config={tmp_path / 'campaigns.toml'}",
    ]


@pytest.mark.parametrize("rules", [[], ["--set=lists.where.in_stock=true"]])
def test_each_campaign_is_priced_alone_whatever_its_dates(files, rules):
    found = summary(*files, *rules)
    costs = found.pop("campaigns")
    assert found == summary(*files[:2], *rules)
    without = found["methods"]["with rules" if rules else "bpr-stream"]["recall@10"]
    assert {(cost["recall@10_without_campaign"], cost["trials"]) for cost in costs.values()} == {
        (without, found["trials"])
    }
    as_a_rule = summary(*files[:2], *rules, "--set=lists.where.brand=b0")["rules"]
    assert costs["next-year"]["recall@10"] == as_a_rule["recall@10"]
    assert costs["next-year"]["interval"][1] < 0
    assert costs["over"]["difference"] < 0 < 0.9 < costs["over"]["changed_share"]
    assert (costs["unmatched"]["difference"], costs["unmatched"]["changed_share"]) == (0, 0)


def test_many_campaigns_share_a_bounded_number_of_lists(files, monkeypatch):
    monkeypatch.setattr("bpr_stream.evaluate.campaign_lists.MOST_LISTS", 1000)
    copies = [f"--set=campaigns.c{k}.{part}" for k in range(9) for part in ("where.brand=b1", "boost=1000")]
    costs = summary(*files, *copies)["campaigns"]
    assert 700 < sum(cost["trials"] for cost in costs.values()) <= 1000 + len(costs)
    assert len({(costs[name]["recall@10"], costs[name]["changed_share"]) for name in ("c0", "c8", "over")}) == 1
    assert (costs["unmatched"]["difference"], costs["unmatched"]["changed_share"]) == (0, 0)


def test_a_campaign_that_cannot_be_scored_is_named_with_the_cause(files):
    causes = {
        "elsewhere": (["where.brand=b0", "lists=sale"], "It is for other lists"),
        "alike": (["where.brand=b0", "for=similar"], "It is for lists about an item"),
        "typo": (["where.brnad=b0"], "Did you mean 'brand'"),
    }
    settings = [f"--set=campaigns.{name}.{each}" for name, (own, _) in causes.items() for each in ["boost=2", *own]]
    result = evaluate(*files, *settings, "--set=lists.named.sale.size=5", "--json")
    assert list(json.loads(result.stdout)["campaigns"]) == ["next-year", "over", "unmatched"]
    for name, (_, cause) in causes.items():
        assert any(f"campaign {name} is not scored" in line and cause in line for line in result.stderr.splitlines())

    result = evaluate(files[0], files[2], f"--set=campaigns.one.where.item={ITEMS[0]}", "--set=campaigns.one.pin=1")
    assert "The campaign over is not scored. It needs a catalogue" in result.stderr
    assert result.stdout.splitlines()[-1].startswith("With the campaign one,")


def test_the_page_in_a_browser(files, browser, tmp_path):
    evaluate(*files, "--set=lists.where.in_stock=true", "--set=lists.repeats=true", "--report", tmp_path / "page.html")
    page = browser.check(tmp_path / "page.html")
    assert scrolling_tables(page) == []
    assert page.title() == "bpr-stream on your data"
    assert "As served from Redis" in page.locator(".verdict").inner_text()
    assert "points" in page.get_by_role("row").filter(has_text="next-year").inner_text()
    assert page.get_by_role("rowheader").filter(has_text=MARKUP).count() == 1
    titles = page.locator(".items li > bdi").all_inner_texts()
    assert {MARKUP, "A hand-painted stoneware teapot with a bamboo handle, and four cups"} < set(titles)
    assert max(map(len, titles)) == 100
    for each in page, browser.open(tmp_path / "page.html"):
        assert min(box.bounding_box()["width"] for box in each.locator(".items").all()) > 280


@pytest.mark.parametrize("events", [[("a", "x"), ("a", "x")], [("a", "x"), ("b", "x"), ("c", "y")]])
def test_a_log_with_next_to_nothing_to_score_has_a_page(tmp_path, events):
    log = write(tmp_path / "log.csv", [("user", "item"), *events[:1] * 5, *events])
    evaluate(log, "--set=campaigns.one.where.item=x", "--set=campaigns.one.pin=1", "--report", tmp_path / "page.html")
    assert "No verdict" in (tmp_path / "page.html").read_text("utf-8")
