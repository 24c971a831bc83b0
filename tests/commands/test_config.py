"""The `config` commands, and what other commands inherit, on a real Redis. The reader is stepped by hand."""

import json

import pytest

from bpr_stream import Recommender
from bpr_stream.errors import BprError
from bpr_stream.settings import Settings
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.model_settings import StoredSettings
from bpr_stream.store.config.service_reports import Report, read_reports, send_report
from bpr_stream.store.formats import newest_format
from tests.support.configured import IN_STOCK, SHOP, Shop


@pytest.fixture
def old_shop(redis_url, tmp_path):
    """With no stored settings, as before format 6."""
    return Shop(redis_url, tmp_path)


@pytest.fixture
def shop(old_shop):
    old_shop.start_trainer()
    return old_shop


def test_what_show_prints_is_what_apply_takes(shop):
    before = shop.run("config", "show").stdout
    assert shop.shown() == SHOP | {"kafka": {"topic": ["clicks"]}}
    assert "Nothing differs" in shop.apply(before).stdout
    shop.apply('[events]\nweights = {"a.b c" = 2}\nignore_users = ["\\u001b\\"é"]\n[lists.named.home]\n')
    assert shop.shown()["events"] == {"weights": {"a.b c": 2}, "ignore_users": ['\x1b"é']}
    assert "Nothing differs" in shop.apply(shop.run("config", "show").stdout).stdout
    shop.apply(before)
    assert shop.shown() == SHOP | {"kafka": {"topic": ["clicks"]}}


def test_apply_replaces_the_files_sections_and_stores_no_secret(shop):
    text = '[lists]\nsize = 7\n[kafka.options]\n"sasl.password" = "hunter2"\n[model]\n'
    dry = shop.apply(text, "--dry-run").stdout
    assert dry.splitlines()[:2] == ["  lists.size: 5 -> 7", '  lists.where: {"in_stock": true} -> (default)']
    assert shop.shown()["lists"] == SHOP["lists"]
    assert "Stored version 2" in shop.apply(text).stdout
    assert shop.shown() == {"lists": {"size": 7}, "kafka": {"topic": ["clicks"]}, "model": {"factors": 60}}
    assert b"hunter2" not in b"".join(shop.client.hvals("bpr:settings"))


def test_a_file_goes_to_the_prefix_that_it_names(shop):
    shop.apply('[redis]\nprefix = "other"\n[lists]\nsize = 7\n')
    assert (shop.shown()["lists"]["size"], shop.shown("--prefix", "other")["lists"]["size"]) == (5, 7)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[lists]\nsize = 0", "lists.size"),
        ("[lists]\nsiez = 3", "Unknown setting lists.siez"),
        ("[lists]\nwhere = {in_stok = true}", "in_stok"),
        ("[model]\nfactors = 8", "model.factors=60"),
        ('[events]\nuser = "a[.b"', "not a path"),
        ("[logs]\nlevel = 'error'", "nothing to store"),
        ("size = ", "as TOML"),
    ],
)
def test_a_bad_file_is_refused_and_nothing_is_stored(shop, text, cause):
    before = shop.client.hgetall("bpr:settings")
    with pytest.raises(BprError, match=cause):
        shop.apply(text)
    assert shop.client.hgetall("bpr:settings") == before


def test_unset_and_undo_are_in_the_history(shop):
    shop.apply("[lists]\nsize = 7\nwhere = {in_stock = true}\n[lists.named.home]\nsize = 2")
    shop.run("config", "unset", "lists.named.home")
    shop.run("config", "unset", "lists.where.in_stock")
    assert shop.shown()["lists"] == {"size": 7, "where": {}}
    for _ in range(3):
        shop.run("config", "undo")
    assert shop.shown()["lists"] == SHOP["lists"]
    with pytest.raises(BprError, match="no change to undo"):
        shop.run("config", "undo")
    headings = [line for line in shop.run("config", "show", "--history").stdout.splitlines() if line[0] != " "]
    assert len(headings) == 7
    assert headings[0].endswith("which took back version 2")
    assert ("by config apply shop.toml on" in headings[-2], "by train on" in headings[-1]) == (True, True)


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("lists.siez", "no setting"),
        ("lists", "no setting"),
        ("lists.named.home.siez", "no setting"),
        ("redis.url", "not stored"),
        ("kafka.topic", "config apply"),
        ("model.factors", "another model"),
    ],
)
def test_unset_refuses_what_it_cannot_do(shop, key, cause):
    with pytest.raises(BprError, match=cause):
        shop.run("config", "unset", key)


def test_two_changes_at_once_both_count(shop):
    model, calls = StoredSettings(shop.client, Given.of(Settings())), []

    def edit(record):
        if not calls:
            calls.append(shop.apply("[limits]\nmax_users = 99"))
        return model.changed(record, record.values | {"lists.size": 7}, "test", 1)

    assert model.store.update(edit).version == 3
    assert (shop.shown()["lists"]["size"], shop.shown()["limits"]) == (7, {"max_users": 99})


def test_a_reader_inherits_and_rewrites_every_list_after_a_change_even_while_it_was_down(shop, caplog):
    caplog.set_level("INFO")
    shop.start_reader()
    assert shop.sizes() == {5}
    assert set(json.loads(shop.client.get("bpr:trending"))["items"]) <= IN_STOCK
    shop.apply("[lists]\nsize = 3")
    shop.settle()
    assert shop.sizes() == {3}
    assert shop.registry.get_sample_value("bpr_config_version", {"role": "reader"}) == 2
    assert "follows version 2 of the settings: lists.size: 5 -> 3" in caplog.text
    assert shop.registry.get_sample_value("bpr_reader_loads_total") == 1
    shop.reader.finish()
    shop.apply("[lists]\nsize = 4")
    shop.start_reader()
    assert shop.sizes() == {4}


def test_a_reader_goes_by_its_own_until_a_trainer_stores_and_then_loses_no_rule(old_shop):
    old_shop.start_reader({"lists": SHOP["lists"], "limits": {"max_users": 7}})
    assert (old_shop.sizes(), old_shop.client.exists("bpr:settings")) == ({5}, False)
    old_shop.start_trainer({"lists": {"size": 9}})
    old_shop.settle()
    assert old_shop.sizes() == {5}
    assert old_shop.shown() == {"lists": SHOP["lists"], "kafka": {"topic": ["events"]}, "model": {"factors": 60}}


def test_a_reader_writes_lost_settings_back_and_a_drop_ends_them(shop):
    shop.start_reader()
    before = shop.shown()
    shop.client.delete("bpr:settings")
    shop.settle()
    assert shop.shown() == before
    shop.client.delete("bpr:settings")
    shop.start_trainer({"kafka": {"topic": "clicks"}, "limits": {"max_users": 99}})
    shop.settle()
    assert shop.shown() == before | {"limits": {"max_users": 99}}
    shop.reader.finish()
    shop.run("drop", "default", "--yes")
    shop.settle()
    with pytest.raises(BprError, match="No settings are stored"):
        shop.shown()


@pytest.mark.long
def test_commands_inherit_and_what_they_are_given_holds_for_them_alone(shop):
    shop.start_reader()
    before = shop.client.hgetall("bpr:settings")
    shop.run("export-lists", out := shop.folder / "lists.jsonl")
    assert {json.loads(line)["item"] for line in out.read_text().splitlines()} <= IN_STOCK
    assert json.loads(shop.run("explain", "u1", "--json").stdout)["kept_out"]
    assert {item for item, _ in Recommender.from_redis(shop.url).recommend("u1")} <= IN_STOCK

    published = json.loads(shop.client.get("bpr:user:u1"))
    assert json.loads(shop.run("recommend", "u1", "--set", "lists.size=5").stdout) == published
    preview = shop.run("recommend", "u1", "--set", "lists.size=8")
    assert json.loads(preview.stdout)["items"][:5] == published["items"]
    assert (len(json.loads(preview.stdout)["items"]), "preview" in preview.stderr) == (8, True)
    sold_out = json.loads(shop.run("recommend", "u1", "--set", "lists.where.in_stock=false").stdout)["items"]
    assert (len(sold_out), IN_STOCK.isdisjoint(sold_out)) == (5, True)
    assert (shop.client.hgetall("bpr:settings"), shop.sizes()) == (before, {5})


def test_a_new_model_starts_from_the_published_ones_settings(shop):
    shop.start_reader()
    shop.start_trainer({"model": {"name": "v2", "kind": "mf"}})
    assert shop.shown("--set", "model.name=v2") == shop.shown() | {"model": {"kind": "mf"}}


def test_a_backfill_stores_all_but_its_files_columns(shop):
    shop.start_reader()
    shop.apply('[events]\nuser = "visitor.id"')
    (path := shop.folder / "past.csv").write_text("user,thing\nann,i1\nbob,i2\n")
    shop.run("backfill", path, "--set=model.name=v2", "--set=events.item=thing", "--set=lists.size=4", "--topic=x")
    stored = shop.shown("--set", "model.name=v2")
    assert (stored["events"], stored["kafka"]) == ({"user": ["visitor.id"]}, {"topic": ["clicks"]})
    assert stored["lists"] == SHOP["lists"] | {"size": 4}


def test_a_backup_holds_the_settings(shop):
    shop.apply("[lists.named.home]\nsize = 2\n[checkpoint]\ninterval_seconds = 3")
    shop.run("backup", path := shop.folder / "shop.bpr")
    shop.run("restore", path, "--prefix", "other")
    restored = shop.shown("--prefix", "other")
    assert all(table.items() <= restored[section].items() for section, table in shop.shown().items())
    assert len(Recommender.load(path).recommend("u1", list="home")) == 10


def test_a_backup_from_before_stored_settings_gets_the_published_models(old_shop):
    old_shop.stored.stamp_format(5)
    old_shop.run("backup", path := old_shop.folder / "old.bpr")
    assert old_shop.shown() == {}
    old_shop.stored.stamp_format(newest_format())
    old_shop.start_trainer()
    old_shop.start_reader()
    old_shop.run("restore", path, "--as", "v2")
    old_shop.start_trainer({"model": {"name": "v2"}})
    assert old_shop.shown("--set", "model.name=v2") == old_shop.shown()


def test_a_trainer_of_another_topic_is_refused_and_stores_nothing(shop):
    before = shop.client.hgetall("bpr:settings")
    with pytest.raises(BprError, match="reads the topic clicks, but this process has clciks"):
        shop.start_trainer({"lists": {"size": 9}}, [("kafka.topic", "clciks")])
    assert shop.client.hgetall("bpr:settings") == before
    shop.start_trainer(flags=[("kafka.topic", "clicks,orders")])
    assert shop.shown()["kafka"] == {"topic": ["clicks", "orders"]}
    assert "views.control" in shop.apply('[kafka]\ntopic = "views"').stderr
    shop.start_trainer({})
    assert shop.shown()["kafka"] == {"topic": ["views"]}


def test_roles_that_share_a_connection_each_keep_their_report(shop):
    for role, version in ("publish", 1), ("publish", 2), ("train", 2):
        send_report(shop.client, Report("shared", "default", role, version, []))
    assert {each.role: each.version for each in read_reports(shop.client, "shared")} == {"publish": 2, "train": 2}


def test_none_is_stored_as_the_default(shop):
    shop.start_trainer(flags=[("catalogue.preset", None), ("lists.had", None)])
    assert "Nothing differs" in shop.apply(shop.run("config", "show").stdout).stdout


def test_damaged_settings_are_named(shop):
    shop.client.hset("bpr:settings", "default", "{")
    with pytest.raises(BprError, match=r"damaged.*Delete the key bpr:settings"):
        shop.run("status")
    shop.run("drop", "default", "--yes")
    assert not shop.client.keys()
