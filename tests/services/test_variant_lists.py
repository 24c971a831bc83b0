"""The reader's keys and the commands, for a catalogue with variants."""

import json

import pytest
from click.testing import CliRunner
from prometheus_client import CollectorRegistry

from bpr_stream.commands.main import cli
from bpr_stream.records import ControlOp
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader
from tests.support.published import stock
from tests.support.site import Site
from tests.support.stored import Stored

LISTS = {"where": {"in_stock": True}}
PARENT = {"parent": "product"}
VARIANTS = [
    {"item": f"i{k}-{size}", "product": f"i{k}", "brand": f"b{k % 5}", "in_stock": True}
    for k in range(300)
    for size in "SL"
]


def shop(url, **sections):
    site = Site(url, LISTS, with_catalogue=False, catalogue=PARENT, **sections)
    site.update(*VARIANTS)
    site.settle()
    return site


def test_a_variant_has_its_products_key_and_is_in_no_list(redis_url):
    site = shop(redis_url)
    site.update({"item": "i1-XL", "product": "i1", "in_stock": True})
    site.settle()
    similar = site.lists("bpr:similar:")
    assert similar["i1-S"]["items"] == similar["i1-XL"]["items"] == similar["i1"]["items"]
    assert len(similar) == 3 * 300 + 1
    assert not any("-" in item for value in (similar | site.lists()).values() for item in value["items"])


@pytest.mark.parametrize("how", ["hide", "sell out"])
def test_a_product_leaves_the_keys_with_its_last_variant(redis_url, how):
    site = shop(redis_url)
    product = site.bestseller()
    holders = site.holders(product)
    for size, left in ("S", holders), ("L", set()):
        if how == "hide":
            site.stored.apply(ControlOp("hide", f"{product}-{size}"))
        else:
            site.change(f"{product}-{size}", in_stock=False)
        site.settle()
        assert site.holders(product) == left
    assert holders
    assert not site.everywhere(product)
    site.update({"item": "late", "product": product, "in_stock": True})
    site.settle()
    assert site.bestseller() == product


@pytest.mark.parametrize("with_reader", [True, False])
def test_a_sku_that_sold_before_its_catalogue_message_leaves_every_list(redis_url, with_reader):
    site = Site(redis_url, {}, with_catalogue=False, catalogue=PARENT)
    site.stored.feed([f"u{k}" for k in range(40, 100)] * 2, ["tee-S"] * 60 + ["i1"] * 60)
    site.stored.commit()
    site.start_reader()
    assert site.everywhere("tee-S")
    site.update({"item": "tee-S", "product": "tee"})
    if not with_reader:
        site.stored.commit()
        site.start_reader()
    site.settle()
    assert not site.everywhere("tee-S")
    assert "tee" in site.lists("bpr:trending")[""]["items"]
    assert site.holders("tee") <= {f"u{k}" for k in range(40)}


def test_shards_add_up_a_products_variants(redis_url):
    site = shop(redis_url, scale={"shards": 2})
    other = Stored(redis_url, {"lists": LISTS, "catalogue": PARENT, "scale": {"shards": 2}}, shard=1)
    stock(other, VARIANTS)
    other.learn([f"v{k}" for k in range(900)], ["i299-S", "i299-L"] * 450)
    other.commit()
    Reader(other.settings, other.client, ReaderMetrics(CollectorRegistry()), site, shard=1).step()
    site.settle()
    assert site.bestseller() == "i299"
    site.stored.apply(ControlOp("hide", "i299-S"), ControlOp("hide", "i299-L"))
    site.settle()
    assert not site.everywhere("i299")


def test_explain_says_why_a_product_is_not_listed(redis_url):
    site = shop(redis_url)
    site.stored.store_settings()
    site.stored.apply(ControlOp("hide", "i299-S"), ControlOp("hide", "i299-L"))
    site.stored.commit()
    result = CliRunner().invoke(cli, ["explain", "u1", "--item=i299-S", "--json", "--redis", redis_url])
    assert "each of its variants is hidden" in json.dumps(json.loads(result.stdout))
