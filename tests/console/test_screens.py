"""The screens over HTTP, on a model in real Redis."""

import html
import json
import re

import pytest

from bpr_stream import Recommender
from bpr_stream.commands.config_edits import apply_file
from bpr_stream.commands.console.app import ROUTES
from bpr_stream.records import ControlOp
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.model_settings import StoredSettings
from tests.support.browser import MARKUP
from tests.support.console import console_of
from tests.support.models import stream
from tests.support.processes import wait_for
from tests.support.published import learn, publish, stock
from tests.support.shop import ids
from tests.support.stored import Stored

ODD_BRAND = "Tea\u00a0& <b>Co</b>"
PICTURES = {
    "i1": "https://pictures.example/a,b.jpg, https://pictures.example/c.jpg",
    "i2": "javascript:alert(1)",
    "i3": "//pictures.example/a.jpg",
    "i4": "data:image/png;base64,AAAA",
}
BRAND = {"where_field": "brand", "where_test": "any", "where_value": "b1"}


def items():
    for k in range(90):
        item = {"item": f"i{k}", "title": f"{['Red', 'Blue', 'Grüne'][k % 3]} mug {k}", "brand": f"b{k % 4}"}
        yield item | {"price": k + 0.5, "sale": k % 2 == 0, "image": PICTURES.get(item["item"])}
    yield {"item": "i0-small", "product": "i0", "title": "Espresso cup"}
    yield {"item": MARKUP, "title": MARKUP, "brand": ODD_BRAND}


@pytest.fixture
def stored(redis_url):
    stored = Stored(redis_url, {"catalogue": {"parent": "product"}, "lists": {"named": {"few": {"size": 3}}}})
    stored.store_settings()
    stock(stored, items())
    learn(stored, *stream(1500, users=40, items=90))
    publish(stored, ["bpr:user:u1", "bpr:list:few:user:u1", "bpr:similar:i5"])
    return stored


@pytest.fixture
def visitor(stored, redis_url):
    with console_of(redis_url) as visitor:
        yield visitor


def key(stored, name):
    return json.loads(stored.client.get(name))["items"]


def campaigns(stored):
    values = StoredSettings(stored.client, Given.of(stored.settings)).values()
    return {name.removeprefix("campaigns."): value for name, value in values.items() if name.startswith("campaigns.")}


def apply(stored, **tables):
    apply_file(StoredSettings(stored.client, Given.of(stored.settings)), Given.parse(tables), "a file")


def form_fields(page):
    """What a browser would send for the campaign's form."""
    fields = {}
    for tag in re.findall(r"<input[^>]*>|<select.*?</select>", page.body, re.DOTALL):
        if not re.search(r'type="(radio|checkbox)"', tag) or " checked" in tag:
            value = re.search(r'value="([^"]*)" selected' if tag.startswith("<select") else r'value="([^"]*)"', tag)
            fields.setdefault(re.search(r'name="(\w+)"', tag)[1], []).append(html.unescape(value[1]))
    return fields


def save(visitor, **fields):
    preview = visitor.get("/campaigns/preview", **fields)
    assert preview.status == 200, preview.text
    return visitor.post(preview.address("/campaigns/apply"))


def test_a_search_finds_every_word_in_any_case_and_follows_the_catalogue(stored, visitor):
    assert set(visitor.get("/products", q="mug GRÜNE 1").items) == {"i11", "i14", "i17", "i41", "i71"}
    assert visitor.get("/products", q="i8").items[0] == "i8"
    assert visitor.get("/products", q="espresso").items == visitor.get("/products", q="i0-small").items == ["i0"]
    paged = [item for start in range(0, 96, 24) for item in visitor.get("/products", start=start).items]
    assert sorted(paged) == sorted(each["item"] for each in items() if "product" not in each)
    stock(stored, [{"item": "i7", "title": "Teapot"}, {"item": "new", "title": "Small teapot"}])
    wait_for(lambda: visitor.get("/products", q="teapot").items == ["i7", "new"])
    assert "No product matches" in visitor.get("/products", q="mug teapot").text


def test_a_product_and_a_shopper_show_what_the_keys_hold(stored, visitor):
    assert visitor.get("/products/one", id="i5").items == key(stored, "bpr:similar:i5")
    holders = sum("i5" in key(stored, each) for each in stored.client.scan_iter("bpr:*user:*"))
    wait_for(lambda: f"It is in {holders} of" in visitor.get("/products/one", id="i5").text)
    for name, start in ("", "bpr:user:"), ("few", "bpr:list:few:user:"):
        page = visitor.get("/shoppers/one", id="u1", list=name)
        listed = key(stored, f"{start}u1")
        assert page.items[-len(listed) :] == listed
        assert page.body.count('class="why"') == len(listed)
    assert "what a newcomer gets" in visitor.get("/shoppers/one", id="stranger").text
    assert visitor.get(visitor.get("/shoppers/random").headers["Location"]).status == 200
    assert visitor.get("/products/one", id="nothing").status == 404


def test_explaining_leaves_the_copy_fit_to_follow_the_trainer(stored, visitor, redis_url):
    for number in range(3):
        visitor.get("/shoppers/one", id="u1")
        stored.feed(["u2", "u3"] * 3, [f"new{number}", "i1", "i2"] * 2)
        wait_for(lambda: visitor.get("/products/one", id=f"new{number}").status == 200)  # noqa: B023
    clicks = ["i1", "new2"]
    expected = ids(Recommender.from_redis(redis_url).recommend(None, 20, items=clicks))
    assert visitor.get("/shoppers/test", click=clicks).items == clicks + expected


def test_a_shops_text_stays_text_and_a_picture_needs_http(stored, visitor):
    stored.feed([MARKUP], [MARKUP])
    stored.apply(ControlOp("hide", MARKUP))
    wait_for(lambda: visitor.get("/products/hidden").items == [MARKUP])
    assert save(visitor, name="odd", **BRAND | {"where_value": [ODD_BRAND]}).status == 303
    assert campaigns(stored)["odd"]["where"] == {"brand": ODD_BRAND}
    fields = dict.fromkeys(["id", "q", "click", "name", "done", "where_field", "where_test", "where_value"], MARKUP)
    for path in ROUTES["GET"]:
        for page in visitor.get(path, **fields), visitor.get(path, list=MARKUP, start=MARKUP, days=MARKUP, id="i1"):
            assert page.status != 500, path
            assert not re.search("<marquee|<b>Co|<img src=x", page.body), path
    pictures = [re.findall(r'<img src="([^"]*)"', visitor.get("/products", q=item).body) for item in PICTURES]
    assert pictures == [["https://pictures.example/a,b.jpg"], [], [], []]


def test_the_form_offers_the_catalogues_values_and_counts_the_products(visitor):
    page = visitor.get(
        "/campaigns/edit", where_field=["brand", "price"], where_test=["any", "max"], where_value=["b1", "10"]
    )
    assert "3 products match" in page.text
    assert set(page.items) == {"i1", "i5", "i9"}
    offered = visitor.get("/campaigns/edit", **BRAND | {"where_value": "b"}).body
    assert re.findall(r'<option value="(b\d)">(\d+) items', offered)[:2] == [("b0", "24"), ("b1", "23")]


def test_a_preview_stores_nothing_and_shows_the_lists_that_python_would_make(stored, visitor, redis_url):
    preview = visitor.get("/campaigns/preview", name="a", action="exclude", lists="main", **BRAND)
    assert campaigns(stored) == {}
    before = Recommender.from_redis(redis_url)
    assert visitor.post(preview.address("/campaigns/apply")).status == 303
    assert campaigns(stored) == {"a": {"where": {"brand": "b1"}, "exclude": True, "lists": ["main"]}}
    after = Recommender.from_redis(redis_url)
    changed = sum(ids(before.recommend(f"u{k}", 20)) != ids(after.recommend(f"u{k}", 20)) for k in range(40))
    assert f"{changed} of 40 that were compared" in preview.text
    user = re.search(r"The shopper (u\d+)", preview.text)[1]
    assert preview.items[:12] == ids(before.recommend(user, 20))[:6] + ids(after.recommend(user, 20))[:6]


@pytest.mark.parametrize(
    "campaign",
    [
        {"where": {"brand": ["b1", ODD_BRAND], "price": {"min": 2, "max": 9.5}, "sale": True}, "boost": 0.25},
        {"where": {"item": "i3"}, "pin": 3, "from": "2037-01-02T10:00:00Z", "until": "2037-01-02T10:30:15Z"},
        {"where": {"brand": {"all": ["b1"], "not": "b2"}}, "only": True, "for": ["similar"], "when": {"brand": "b0"}},
    ],
)
def test_a_files_campaign_passes_through_the_form_unchanged(stored, visitor, campaign):
    apply(stored, campaigns={"a": campaign})
    before = campaigns(stored)
    assert save(visitor, **form_fields(visitor.get("/campaigns/edit", open="a"))).status == 303
    assert campaigns(stored) == before


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"name": "a.b"}, "letters, digits"),
        ({"where_value": ""}, "at least one condition"),
        ({"where_field": "brnd"}, "Did you mean 'brand'"),
        ({"where_field": "price", "where_value": "nan"}, "price takes a number"),
        ({"boost": "0"}, "1 or more"),
        ({"start": "2037-01-02T00:00", "until": "2037-01-01T00:00"}, "must end after it starts"),
        ({"seen": ""}, "at least one kind of list"),
    ],
)
def test_a_mistake_returns_to_the_form_with_its_cause(stored, visitor, fields, cause):
    fields = {"name": "a"} | BRAND | fields
    for page in visitor.get("/campaigns/preview", **fields), visitor.post("/campaigns/apply", **fields):
        assert (page.status, cause in page.text) == (422, True), page.text
        assert form_fields(page)["name"] == [fields["name"]]
    assert campaigns(stored) == {}


def test_of_two_edits_neither_silently_overwrites_the_other(stored, visitor):
    previews = [visitor.get("/campaigns/preview", name="a", boost=boost, **BRAND) for boost in (2, 3)]
    assert [visitor.post(each.address("/campaigns/apply")).status for each in previews] == [303, 409]
    listing = visitor.get("/campaigns")
    fields = form_fields(visitor.get("/campaigns/edit", open="a"))
    late = visitor.get("/campaigns/preview", **fields | {"boost": 5})
    assert save(visitor, **fields | {"boost": 4}).status == 303
    assert save(visitor, name="b", **BRAND).status == 303

    refused = visitor.post(late.address("/campaigns/apply"))
    assert (refused.status, "4 times as likely" in refused.text) == (409, True)
    for start in "/campaigns/end", "/campaigns/undo":
        assert "Someone else" in visitor.post(listing.address(start)).text
    assert campaigns(stored)["a"] == {"where": {"brand": "b1"}, "boost": 4}
    assert save(visitor, **form_fields(refused)).status == 303
    assert {name: each["boost"] for name, each in campaigns(stored).items()} == {"a": 5, "b": 2}


def test_undo_takes_back_a_campaigns_change_and_never_an_engineers(stored, visitor):
    save(visitor, name="a", **BRAND)
    visitor.post(visitor.get("/campaigns").address("/campaigns/end"))
    assert "a Ended" in visitor.get("/campaigns").text
    visitor.post(visitor.get("/campaigns").address("/campaigns/delete"))
    apply(stored, history={"capacity": 500})
    states = []
    for _ in range(3):
        visitor.post(visitor.get("/campaigns").address("/campaigns/undo"))
        states.append([sorted(each) for each in campaigns(stored).values()])
    assert states == [[["boost", "until", "where"]], [["boost", "where"]], []]
    assert "/campaigns/undo" not in visitor.get("/campaigns").body
    assert StoredSettings(stored.client, Given.of(stored.settings)).values()["history.capacity"] == 500


def test_read_only_offers_no_change_and_takes_none(stored, redis_url):
    apply(stored, campaigns={"a": {"where": {"brand": "b1"}, "pin": 1}})
    with console_of(redis_url, read_only=True) as visitor:
        for path in ROUTES["GET"]:
            page = visitor.get(path, id="i1" if "products" in path else "u1", name="b", **BRAND)
            assert 'method="post"' not in page.body, path
        assert {visitor.post(path, id="i1", name="b", **BRAND).status for path in ROUTES["POST"]} == {403}
    assert list(campaigns(stored)) == ["a"]


def test_with_shards_a_shopper_is_explained_by_their_own(redis_url):
    users, listed = stream(1200, users=20, items=60)
    for shard in range(2):
        stored = Stored(redis_url, {"scale": {"shards": 2}}, shard=shard)
        learn(
            stored,
            *zip(*(pair for pair in zip(users, listed, strict=True) if int(pair[0][1:]) % 2 == shard), strict=True),
        )
        stored.commit()
    with console_of(redis_url) as visitor:
        assert "knows 20 shoppers" in visitor.get("/shoppers").text
        for user in "u2", "u3":
            assert f"{users.count(user)} events" in visitor.get("/shoppers/one", id=user).text
        assert f"chosen {listed.count('i1')} times" in wait_for(
            lambda: "chosen" in (text := visitor.get("/products/one", id="i1").text.partition("Boost")[0]) and text
        )
        pin = {"where_field": "item", "where_test": "any", "where_value": "i1", "action": "pin"}
        assert " of 20 that were compared" in visitor.get("/campaigns/preview", name="a", **pin).text
