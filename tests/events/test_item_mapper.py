"""What the catalogue's messages, and the events' markets, are read as."""

import json
from decimal import Decimal

import pytest

from bpr_stream.errors import RegistryError, SettingsError
from bpr_stream.events.item_mapper import ItemMapper
from bpr_stream.events.mapper import Mapper
from bpr_stream.model.control import update_items
from bpr_stream.model.model import Model
from bpr_stream.records import Record
from bpr_stream.settings import Settings
from tests.support.registry import SchemaRegistry, avro

DEBEZIUM = {"preset": "debezium"}
UNCHANGED = "__debezium_unavailable_value"


class Shop:
    def __init__(self, catalogue=None, **sections):
        self.settings = Settings.parse({"catalogue": catalogue or {}} | sections)
        self.model = Model(self.settings)
        self.mapper, self.item = ItemMapper(self.settings, self.model.catalogue), self.model.catalogue.item

    def send(self, *pairs, part=0, headers=None):
        """Returns the reasons of the rejects."""
        topic = self.settings.catalogue_topics[part]
        records = [Record(0, 0, 0, encoded(value), topic, headers, encoded(key)) for key, value in pairs]
        self.mapped = self.mapper.map(records)
        list(update_items(self.model, self.mapped.updates, self.mapped.types))
        return [error.reason for _, error in self.mapped.rejected]


def encoded(value):
    return json.dumps(value).encode() if type(value) is dict else value.encode() if type(value) is str else value


def change(op, before=None, after=None):
    return {"before": before, "after": after, "source": {"table": "products"}, "op": op, "ts_ms": 1772366400000}


def flattened(op, before=None, after=None):
    return (after or before) | {"__op": op, "__deleted": str(op == "d").lower(), "__table": "products"}


def enveloped(payload, *fields):
    return {"schema": {"type": "struct", "fields": list(fields)}, "payload": payload}


def test_each_topic_has_its_own_part_and_a_bad_message_changes_nothing():
    shop = Shop({"topic": "products,stock"})
    assert shop.send(("a", {"item": "a", "price": 8.5}), ("007", {"price": 1}), (None, {"item": 7})) == []
    assert shop.send(("a", {"in_stock": True, "price": 7}), part=1) == []
    assert (shop.item("a"), shop.item("007")) == ({"item": "a", "price": 7, "in_stock": True}, {"price": 1})
    bad = [("a", {"price": "dear"}), ("a", b""), ("a", b"[]"), (None, None), (None, {"price": 1}), (b"\xff", None)]
    reasons = ["bad_field", "not_json", "not_an_object", "missing_item", "missing_item", "bad_item"]
    assert shop.send(*bad, ("7", None), ("never seen", None), part=0) == reasons
    assert shop.mapped.outcomes == {"applied": 0, "removed": 2, "ignored": 0, "rejected": 6}
    assert shop.send(("a", None), part=1) == []
    assert (shop.item("a"), len(shop.model.catalogue)) == ({"item": "a", "price": 8.5}, 2)


@pytest.mark.parametrize("wrap", [lambda each: each, enveloped], ids=["bare", "enveloped"])
@pytest.mark.parametrize("shape", [change, flattened])
def test_a_table_is_followed_in_each_of_debeziums_shapes(shape, wrap):
    shop = Shop(DEBEZIUM)

    def send(op, number, **columns):
        rows = {"before" if op == "d" else "after": {"id": number} | columns}
        assert shop.send((wrap({"id": number}), wrap(shape(op, **rows)))) == []

    for op, number in ("r", 1), ("c", 2), ("c", 3), ("c", 4):
        send(op, number, name="Mug", stock=5)
    send("u", 1, name="Cup", stock=None)
    send("d", 2, name="", stock=0)
    assert shop.send((wrap({"id": 3}), None), (wrap({"id": 4}), {"schema": None, "payload": None})) == []
    assert shop.send((None, wrap(change("t")))) == []
    assert shop.mapped.outcomes["ignored"] == 1
    assert (shop.item("1"), len(shop.model.catalogue)) == ({"id": "1", "name": "Cup"}, 1)


@pytest.mark.parametrize("key", ["9", '"9"', {"sku": 9}, {"sku": "9", "shop": 1}, "Struct{sku=9}", enveloped("9")])
@pytest.mark.parametrize("path", ["sku", "after.sku", "payload.after.sku"])
def test_a_tombstone_finds_its_item_by_any_converters_key(path, key):
    shop = Shop(DEBEZIUM | {"item": path})
    shop.send((key, change("c", after={"id": 1, "sku": "9"})))
    assert shop.send(({"id": 9}, None)) == ["missing_item"]  # some other column, whose value only looks like the id
    assert shop.item("9")
    assert (shop.send((key, None)), shop.item("9")) == ([], {})


def test_debeziums_decimals_dates_and_unchanged_texts():
    shop = Shop(DEBEZIUM)
    decimal = {"field": "price", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    row = {"id": 1, "price": "A1I=", "margin": {"scale": 1, "value": "/w=="}, "description": "Long", "tags": ["a"]}
    row |= {"listed_at": 20513, "created_at": 1772323200_000_000, "updated_at": "2026-03-01T00:00:00Z"}

    def message(**columns):
        return {"id": 1}, enveloped(change("u", after=row | columns), {"field": "after", "fields": [decimal]})

    assert shop.send(message(), message(description=UNCHANGED)) == []
    times = dict.fromkeys(["listed_at", "created_at", "updated_at"], 1772323200)
    expected = {"id": "1", "price": 8.5, "margin": -0.1, "description": "Long", "tags": ["a"]} | times
    assert shop.item("1") == expected
    assert shop.send(message(description=UNCHANGED, tags=[UNCHANGED], price=9.5)) == []
    assert shop.item("1") == expected | {"price": 9.5}


@pytest.mark.parametrize("item_id", ["a", "007", '"a"', '{"id": 1}', "Struct{id=1}"])
@pytest.mark.parametrize("mapping", [{}, {"item": "id"}, {"item": "a.b[0]"}, DEBEZIUM, DEBEZIUM | {"item": "after.id"}])
def test_what_catalogue_load_sends_is_read_under_every_mapping(mapping, item_id):
    fields = {"id": {"path": "variants[*].id"}, "name": {"path": "title"}, "title": {"path": "seo.title"}, "op": {}}
    values = {"id": "v1", "name": "Mug", "title": "Buy a mug", "op": "d"}
    for shop in Shop(mapping), Shop(mapping | {"fields": fields}):
        assert shop.send((item_id, {"item": item_id} | values)) == []
        assert shop.item(item_id).items() >= values.items()
        assert (shop.send((item_id, None)), len(shop.model.catalogue)) == ([], 0)


def test_keys_and_values_come_through_the_registry():
    def record(name, **fields):
        return {"type": "record", "name": name, "fields": [{"name": k, "type": v} for k, v in fields.items()]}

    row = record("Value", id="long", price={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2})
    envelope, key = (
        record("Envelope", before=["null", row], after=["null", "Value"], op="string"),
        record("K", id="long"),
    )
    with SchemaRegistry() as registry:
        shop = Shop(DEBEZIUM, registry={"url": registry.url})
        values, keys, texts = map(registry.register, (envelope, key, "string"))
        described = registry.register({}, "JSON")
        for number in range(1, 7):
            message = {"before": None, "after": {"id": number, "price": Decimal("8.50")}, "op": "c"}
            assert shop.send((None, values + avro(envelope, message))) == []
        gone = [keys + avro(key, {"id": 1}), texts + avro("string", "2"), described + b'{"id": 3}', described + b'"4"']
        assert shop.send(*((each, None) for each in gone)) == []
        assert shop.send((avro(key, {"id": 5}), None), headers=[("__key_schema_id", keys)]) == []
        assert (shop.item("6"), len(shop.model.catalogue)) == ({"id": "6", "price": 8.5}, 1)
        registry.fault = 500, ""
        with pytest.raises(RegistryError):
            shop.send((registry.register(key) + avro(key, {"id": 6}), None))


def markets(path, messages, **events):
    settings = Settings.parse({"lists": {"match": {"countries": path}}, "events": events})
    mapped = Mapper(settings).map([Record(1, 0, 0, encoded(message)) for message in messages])
    return list(mapped.events.markets), len(mapped.rejected)


def test_each_event_has_its_market_or_none_and_is_never_rejected_for_it():
    values = ["DE", 7, "NA", None, "", "(not set)", True, 1.5, ["DE"], {"a": 1}, "x" * 257]
    messages = [{"user": "u", "item": "i", "geo": {"country": value}} for value in values]
    left_out = [{"item": "i", "geo": {"country": "FR"}}, {"user": "bot", "item": "i", "geo": {"country": "FR"}}]
    assert markets("geo.country", left_out + messages, ignore_users="bot") == (["DE", "7", "NA"] + [None] * 8, 1)


def test_a_basket_shares_its_market_unless_the_path_goes_through_its_lines():
    basket = {"user": "u", "shop": "DE", "lines": [{"id": "a", "shop": "FR"}, {"id": "b"}]}
    assert markets("shop", [basket], item="lines[*].id") == (["DE", "DE"], 0)
    assert markets("lines[*].shop", [basket], item="lines[*].id") == (["FR", None], 0)
    with pytest.raises(SettingsError, match=r"`match` under lists has 'lines\[\*\].shop'"):
        markets("lines[*].shop", [basket])
