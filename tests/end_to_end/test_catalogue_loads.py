"""`catalogue load` and a real trainer: a load takes effect or fails, and what leaves the topic leaves the model."""

import json
import time

import pytest
from click.testing import CliRunner

from bpr_stream.commands.main import cli
from bpr_stream.errors import InputError
from bpr_stream.kafka.catalogue_topic import CatalogueTopic
from bpr_stream.settings import Settings
from tests.end_to_end.test_catalogue import COMPACT, stepped_trainer, stored
from tests.support.processes import Deployment, wait_for

pytestmark = pytest.mark.long

MONDAY = "item,title,stock,size\nboot,Boot,4,38\nclog,Clog,3,42\nsock,Sock,2,40\n"
TUESDAY = "item,title,stock,size\nboot,Boot,4,38\nclog,Clog,0,XL\nsock,Sock,2,M\ncap,Cap,5,S\n"
HUNDRED = "item,title,price,stock\n" + "".join(f"s{n},Item {n},{n}.5,3\n" for n in range(100))


class Shop(Deployment):
    def __init__(self, broker, topic, redis_url, folder):
        super().__init__(broker.brokers, topic, redis_url)
        self.items_topic = f"{topic}.catalogue"
        self.folder = folder

    def invoke(self, *arguments):
        return CliRunner().invoke(cli, [*map(str, arguments), *self._flags], catch_exceptions=False).stdout

    def write(self, text, name="items.csv"):
        (self.folder / name).write_text(text)
        return self.folder / name

    def load(self, text, *options, name="items.csv"):
        return self.invoke("catalogue", "load", self.write(text, name), *options)

    def show(self, item):
        return json.loads(self.invoke("catalogue", "show", item))

    def records(self):
        settings = Settings.parse({"kafka": {"brokers": self.brokers}})
        return list(CatalogueTopic(settings, self.items_topic).records(lambda _: None))

    def train(self, catalogue=None, watch=lambda manifest: None, **sections):
        """A new trainer reads the catalogue's topic to its end. Returns the stored catalogue."""
        end = self.records()[-1].offset + 1

        def has_read_all(manifest):
            place = manifest and manifest.catalogue.topics.get(self.items_topic)
            watch(manifest)
            is_settled = place and not (manifest.catalogue.is_rereading or manifest.catalogue.stale_parts)
            return is_settled and place.offsets.get(0) == end

        with stepped_trainer(self, catalogue or {}, **sections) as trainer:
            trainer.until(has_read_all)
        return stored(self)[1]()


@pytest.fixture
def shop(real_broker, topic, redis_url, tmp_path):
    real_broker.create_topic(topic, 1)
    with Shop(real_broker, topic, redis_url, tmp_path) as deployment:
        yield deployment


def test_a_column_of_numbers_becomes_tags_also_for_a_trainer_that_reads_it_all_again(shop):
    shop.load(MONDAY)
    assert shop.train().fields["size"].type == "number"
    assert "The field 'size' changes its type to tags." in shop.load(TUESDAY, "--dry-run")
    shop.load(TUESDAY)
    for limit in 1000, 2000:  # a new limit has the topic read again
        catalogue = shop.train(limits={"max_items": limit})
        assert catalogue.item("clog") == {"item": "clog", "title": "Clog", "stock": 0, "size": "XL"}
        assert (catalogue.item("boot")["size"], catalogue.fields["size"].type) == ("38", "tags")
    assert stored(shop)[0].counts.rejected == 0
    assert "0 changed, 0 removed, 4 unchanged" in shop.load(TUESDAY)
    shop.load(MONDAY)
    assert shop.train(limits={"max_items": 2000}).item("clog")["size"] == "42"


def test_a_load_mends_what_was_sent_without_types(shop, real_broker):
    real_broker.create_topic(shop.items_topic, 1, COMPACT)
    shop.produce_items([("boot", {"item": "boot", "size": 38}), ("clog", {"item": "clog", "size": "XL"})])
    assert shop.train().item("clog") == {"item": "clog"}
    shop.load("item,size\nboot,38\nclog,XL\n")
    assert shop.train().item("clog") == {"item": "clog", "size": "XL"}


def test_a_column_of_times_needs_no_usual_name(shop):
    pandas = pytest.importorskip("pandas")
    pandas.DataFrame({"item": ["a"], "sold": pandas.to_datetime(["2026-03-01"])}).to_parquet(shop.folder / "a.parquet")
    shop.invoke("catalogue", "load", shop.folder / "a.parquet")
    assert shop.train().item("a")["sold"] == 1772323200


def test_what_cannot_take_effect_fails_before_anything_is_sent(shop):
    shop.load(MONDAY)
    shop.train(lists={"where": {"size": {"min": 40}}}, limits={"max_items": 4})
    wide = ",".join(f"c{n}" for n in range(97))
    for text, options, message in [
        (TUESDAY, ["--force"], "'clog' has 'XL' for 'size'. A rule has min = 40"),
        ("item,stock\na,1\nb,1\n", [], "would have 5 items, but limits.max_items is 4"),
        (f"item,{wide}\nboot,{wide}\n", ["--merge"], "would have 101 fields"),
        (f"item,description\nboot,{'x' * 32_730}\n", ["--merge"], "would pass the limit of 32,768 bytes"),
    ]:
        with pytest.raises(InputError, match=message):
            shop.load(text, *options)
    assert len(shop.records()) == 3
    shop.load("item,size\na,1\nb,1\nc,1\nd,1\n", "--replace", "--force")
    catalogue = shop.train(limits={"max_items": 4})
    assert [item in catalogue for item in ("boot", *"abcd")] == [False, True, True, True, True]


def test_a_file_that_looks_like_a_mistake_needs_force(shop):
    shop.load(HUNDRED)
    two_columns = "item,stock\n" + "".join(f"s{n},0\n" for n in range(100))
    clicks = "user,item,timestamp\n" + "".join(f"u{n},s{n % 60},{1772323200 + n}\n" for n in range(200))
    for text, options, message in [
        (HUNDRED[: HUNDRED.index("s3,")], ["--replace"], "remove 97 of 100 items"),
        (two_columns, [], "take the field 'price' from 100 of the 100 .* add --merge"),
        (clicks, ["--dry-run"], "take the field 'stock' from 60 of the 100"),
    ]:
        with pytest.raises(InputError, match=f"nothing was sent.*{message}.*--force"):
            shop.load(text, *options)
    said = shop.load(two_columns, "--dry-run", "--force")
    assert ("'price' is taken from 100 items" in said, "100 changed" in said, len(shop.records())) == (True, True, 100)
    shop.load(two_columns, "--force")
    assert shop.show("s1") == {"item": "s1", "stock": 0}


def test_a_merge_changes_only_the_files_columns(shop):
    shop.load(MONDAY)
    assert "1 added, 1 changed, 0 removed, 1 unchanged" in shop.load(
        "item,stock,size\nboot,0,\nclog,3,42\ncap,1,\n", "--merge"
    )
    catalogue = shop.train()
    assert catalogue.item("boot") == {"item": "boot", "title": "Boot", "stock": 0}
    assert (catalogue.item("cap"), catalogue.item("sock")["size"]) == ({"item": "cap", "stock": 1}, 40)


def backfill(shop, items):
    shop.invoke("backfill", shop.write("user,item\nu,boot\n", "events.csv"), "--catalogue", shop.write(items))


def test_a_backfills_items_are_merged_into_and_replaced(shop):
    backfill(shop, MONDAY)
    assert "2 changed, 1 removed" in shop.load("item,stock\nboot,4\nsock,0\n", "--merge", "--replace")
    catalogue = shop.train()
    assert "clog" not in catalogue
    assert catalogue.item("sock") == {"item": "sock", "title": "Sock", "stock": 0, "size": 40}


def test_a_checkpoint_that_missed_tombstones_drops_their_items_through_crashes(shop, real_broker):
    quick = {"delete.retention.ms": "0", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    real_broker.create_topic(shop.items_topic, 1, COMPACT | quick)
    backfill(shop, "item,stock\nfiled,1\n0,1\n")
    count = 10_000
    shop.produce_items([*((str(n), {"stock": 1}) for n in range(count)), ("bad", b"broken")])
    assert len(shop.train()) == count + 1
    shop.produce_items([(str(n), None) for n in range(0, count, 2)])

    def is_compacted():
        time.sleep(0.5)
        shop.produce_items([("1", {"stock": 2})])  # it ends a segment
        return all(record.value for record in shop.records())

    wait_for(is_compacted)
    sizes = []
    with stepped_trainer(shop, {}) as trainer:
        trainer.until(lambda manifest: manifest.catalogue.is_rereading)
    with stepped_trainer(shop, {}) as trainer:
        assert trainer.until(lambda manifest: manifest.catalogue.items <= count).catalogue.is_rereading
    catalogue = shop.train(watch=lambda manifest: sizes.append(manifest.catalogue.items))
    assert len(catalogue) == min(sizes) == count // 2 + 1
    assert ("filed" in catalogue, "0" in catalogue, catalogue.item("1")) == (True, False, {"stock": 2})
    assert stored(shop)[0].counts.rejected == 1


def test_items_whose_records_have_expired_stay(shop, real_broker):
    real_broker.create_topic(shop.items_topic, 1)
    shop.produce_items((item, {"stock": 1}) for item in "ab")
    shop.train()
    shop.produce_items((item, {"stock": 1}) for item in "cd")
    real_broker.expire(shop.items_topic, 0, 3)
    for limit in 1000, 2000:
        catalogue = shop.train(limits={"max_items": limit})
        assert [item in catalogue for item in "abcd"] == [True, True, False, True]


def test_a_truncation_removes_the_rows_before_it(shop, real_broker):
    real_broker.create_topic(shop.items_topic, 1)
    rows = [({"id": n}, {"op": "c", "after": {"id": n}, "source": {}}) for n in range(6000)]
    shop.produce_items([*rows, (None, {"op": "t", "source": {}}), rows[7]])
    with stepped_trainer(shop, {"preset": "debezium", "item": "id"}) as trainer:
        trainer.until(lambda manifest: manifest.catalogue.stale_parts)
    catalogue = shop.train({"preset": "debezium", "item": "id"})
    assert (len(catalogue), "7" in catalogue) == (1, True)


def test_with_variants_a_backlog_waits_for_the_catalogue_but_not_for_a_missing_topic(shop, real_broker):
    real_broker.create_topic(shop.items_topic, 2, COMPACT)
    shop.produce_items((f"s{n}", {"product": f"p{n // 4}"}) for n in range(10_000))
    shop.produce([{"user": "u", "item": "s9999"}])
    with stepped_trainer(shop, {"topic": [shop.items_topic, f"{shop.topic}.absent"], "parent": "product"}) as trainer:
        assert trainer.until(lambda manifest: manifest and manifest.counts.events).catalogue.items == 10_000
        assert trainer._trainer_metrics.variants._value.get() == 10_000
    assert shop.show("p7") == {"item": "p7", "product": "p7"}


def test_doctor_names_the_field_that_events_match(shop):
    shop.load("item,product\n" + "".join(f"s{n},p{n // 2}\n" for n in range(6)))
    shop.produce({"user": "u", "item": f"p{n}"} for n in range(3))

    def doctor(*options):
        return CliRunner().invoke(cli, ["doctor", "--json", *options, *shop._flags]).stdout

    assert "values of the field 'product'. If it names each variant's product, set catalogue.parent" in doctor()
    assert "No item has the field 'group'" in doctor("--set=catalogue.parent=group")
    shop.train({"parent": "product"})
    assert "catalogue.parent" not in doctor()
