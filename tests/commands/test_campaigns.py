"""How campaigns are stored, checked and followed, on a real Redis."""

import json
import time

import pytest

from bpr_stream import Recommender
from bpr_stream.commands.doctor.campaign_checks import check_campaigns
from bpr_stream.errors import BprError
from bpr_stream.settings import Settings
from bpr_stream.store.config.given import Given
from bpr_stream.store.stored_model import StoredModel
from tests.support.configured import SHOP, Shop
from tests.support.shop import shop as trained_shop

LAUNCH = {"where": {"item": "i58"}, "pin": 1}
SALE = {"where": {"in_stock": True}, "boost": 2}
LAUNCH_FILE = '[campaigns.launch]\nwhere = {item = "i58"}\npin = 1\n'


@pytest.fixture
def shop(redis_url, tmp_path):
    shop = Shop(redis_url, tmp_path)
    shop.start_trainer()
    return shop


def campaigns_of(shop, name):
    return set(StoredModel.open(Settings.parse({"model": {"name": name}}), shop.client).settings.campaigns)


def test_a_campaign_reaches_the_keys_and_python_and_goes_with_unset_or_undo(shop):
    def first_items():
        shop.settle()
        model = Recommender.from_redis(shop.url)
        return json.loads(shop.client.get("bpr:trending"))["items"][0], model.recommend(None)[0][0]

    shop.start_reader()
    before = first_items()
    assert "Stored version 2" in shop.apply(LAUNCH_FILE + "until = 2999-01-01T00:00:00+01:00").stdout
    assert first_items() == ("i58", "i58") != before
    assert shop.registry.get_sample_value("bpr_config_version", {"role": "reader"}) == 2
    assert "Nothing differs" in shop.apply(shop.run("config", "show").stdout).stdout
    shop.run("config", "unset", "campaigns.launch")
    assert first_items() == before
    shop.run("config", "undo")
    assert shop.shown()["campaigns"] == {"launch": LAUNCH | {"until": "2998-12-31T23:00:00Z"}}
    assert "which took back version 3" in shop.run("config", "show", "--history").stdout
    with pytest.raises(BprError, match="no campaign 'lunch'"):
        shop.run("config", "unset", "campaigns.lunch")


def test_no_file_deletes_a_campaign_that_it_lacks_or_undoes_a_later_edit(shop):
    shop.start_trainer(SHOP | {"campaigns": {"sale": SALE}})
    shop.apply(LAUNCH_FILE)
    shop.apply("[campaigns.sale]\nwhere = {in_stock = true}\nboost = 3")
    shop.apply("[campaigns]\n[limits]\nmax_users = 99")
    shop.start_trainer(SHOP | {"campaigns": {}})
    shop.start_trainer(SHOP | {"campaigns": {"sale": SALE}, "model": {"name": "v2"}})
    assert shop.shown()["campaigns"] == {"launch": LAUNCH, "sale": SALE | {"boost": 3}}


def test_every_model_of_a_prefix_has_the_same_campaigns_which_outlive_a_drop(shop):
    shop.start_trainer(SHOP | {"model": {"name": "v2"}})
    shop.apply(LAUNCH_FILE)
    assert campaigns_of(shop, "v2") == {"launch"}
    shop.run("drop", "default", "--yes")
    assert campaigns_of(shop, "v2") == campaigns_of(shop, "v3") == {"launch"}
    assert not StoredModel.open(Given.parse({"redis": {"prefix": "other"}}), shop.client).settings.campaigns


def test_a_backup_has_the_campaigns_and_restores_them_only_where_there_are_none(shop, tmp_path):
    shop.apply(LAUNCH_FILE)
    shop.run("backup", path := tmp_path / "shop.bpr")
    shop.run("config", "unset", "campaigns.launch")
    shop.apply("[campaigns.sale]\nwhere = {in_stock = true}\nboost = 2")
    shop.run("restore", path, "--as", "copy")
    assert campaigns_of(shop, "copy") == {"sale"}
    shop.client.flushall()
    shop.run("restore", path)
    assert campaigns_of(shop, "default") == {"launch"}


def test_a_reader_gives_an_emptied_redis_the_campaigns_back(shop):
    shop.apply(LAUNCH_FILE)
    shop.start_reader()
    shop.client.delete("bpr:settings")
    shop.settle()
    assert shop.shown()["campaigns"] == {"launch": LAUNCH}


@pytest.mark.parametrize(
    ("lines", "cause"),
    [("where = {instock = true}", "Did you mean 'in_stock'"), ('where = {item = 1}\nlists = "hom"', "the list 'hom'")],
)
def test_a_mistyped_campaign_is_not_stored(shop, lines, cause):
    with pytest.raises(BprError, match=f"{cause}.*Nothing was stored"):
        shop.apply(f"[campaigns.a]\nboost = 2\n{lines}")
    assert "campaigns" not in shop.shown()


@pytest.mark.parametrize(
    ("campaign", "text"),
    [
        ({"where": {"category": "none"}, "boost": 2}, "'b' matches no item, so it has no effect"),
        ({"where": {"category": "none"}, "only": True}, "'b' matches no item, so its lists are empty"),
        ({"where": {"in_stock": False}, "boost": 2}, "'b' matches only items that are hidden or that its lists' rules"),
        ({"where": {"colour": "red"}, "boost": 2}, "'b' has no effect. A rule names the field 'colour'"),
        (SALE | {"for": "similar", "when": {"category": "none"}}, "no item passes `when`"),
        (SALE | {"for": "together"}, "lists.together is not set"),
        ({"where": {"in_stock": True}, "pin": 1}, "and so does 'a', which wins"),
        ({"where": {"in_stock": True}, "pin": 2}, "which `reserve` of [lists] keeps"),
        ({"where": {"in_stock": True}, "pin": 21}, "its lists are shorter"),
        ({"where": {"category": "none"}, "pin": 1, "until": "2020-01-01"}, "Live: a. Ended: b."),
        (SALE | {"from": time.time() + 3600}, "Live: a. Scheduled: b."),
    ],
)
def test_doctor_names_a_campaign_that_will_not_do_what_was_meant(campaign, text):
    lists = {"where": {"in_stock": True}, "reserve": [{"slots": 2, "where": {"promoted": True}}]}
    model, _ = trained_shop(lists, events=10, campaigns={"a": {"where": {"in_stock": True}, "pin": 1}, "b": campaign})
    finding = check_campaigns(model.settings, model._model)
    assert text in finding.text
    assert finding.status == ("ok" if text.startswith("Live") else "warning")
