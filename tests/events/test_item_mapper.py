"""What the catalogue's messages, and the events' markets, are read as."""

import json
import random
from decimal import Decimal

import pytest

from bpr_stream.errors import RegistryError, SettingsError
from bpr_stream.events.fields import conversions, converted
from bpr_stream.events.item_mapper import TYPES_HEADER, ItemMapper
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
        return [error.reason for _, error in (*self.mapped.rejected, *self.mapped.bad_fields)]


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
    bad = [("a", b""), ("a", b"[]"), (None, None), (None, {"price": 1}), (b"\xff", None)]
    reasons = ["not_json", "not_an_object", "missing_item", "missing_item", "bad_item"]
    assert shop.send(*bad, ("7", None), ("never seen", None), part=0) == reasons
    assert shop.mapped.outcomes == {"applied": 0, "removed": 2, "ignored": 0, "rejected": 5}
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
    assert shop.send((None, wrap(change("m"))), (None, wrap(change("t"))), ({"id": 1}, None)) == []
    assert shop.mapped.outcomes == {"applied": 0, "removed": 1, "ignored": 1, "rejected": 0}
    assert (shop.mapped.records, shop.mapped.truncated_part) == (2, 0)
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


@pytest.mark.parametrize(
    "bad",
    [{"price": "N/A"}, {"made_at": "0000-00-00"}, {"made_at": "infinity"}, {"description": "word " * 6800}],
    ids=["price", "zero date", "infinity", "long"],
)
def test_a_bad_field_has_no_value_and_the_others_apply(bad):
    shop = Shop()
    good = {"in_stock": True, "price": 5, "made_at": 1772323200, "description": "Enamel"}
    assert shop.send(("a", good), ("a", good | {"in_stock": False} | bad), ("b", good)) == ["bad_field"]
    assert shop.item("a") == {name: value for name, value in good.items() if name not in bad} | {"in_stock": False}
    assert (shop.item("b"), shop.mapped.outcomes["applied"]) == (good, 3)
    assert f"The field {next(iter(bad))!r} of the item 'a'" in str(shop.mapped.bad_fields[0][1])


def test_a_text_for_no_value_does_not_give_a_new_field_its_type():
    shop = Shop()
    assert shop.send(("a", {"price": "N/A"}), ("b", {"price": 5})) == []
    assert (shop.item("a"), shop.item("b")) == ({}, {"price": 5})


def test_booleans_agree_with_numbers_and_paragraphs_are_text():
    shop = Shop()
    first = {"in_stock": 1, "new": True, "description": ["Enamel.", "A pint."]}
    assert shop.send(("a", first), ("b", {"in_stock": False, "new": 0, "description": []})) == []
    assert json.dumps(shop.item("b")) == '{"in_stock": 0, "new": false}'
    assert shop.item("a")["description"] == "Enamel.\nA pint."


@pytest.mark.parametrize("kind", ["tags", "text", "number", "boolean", "time"])
def test_a_column_is_converted_as_its_cells_are(kind):
    cells = [None, "", "a", "8.5", "yes", "2026-03-01T00:00:00Z", "2026-03-01", "9999-12-31T23:59:59.999999Z", 0, 1]
    cells += [1772323200, 2**53, 10**400, 2.0, 2.5, float("nan"), float("inf"), True, {}, Decimal(3)]
    cells += [[], ["a"], ["a", "b"], ["a", "a"], ["a", ""], [1], [["a"]], [str(k) for k in range(501)]]
    chance = random.Random(0)
    for _ in range(1000):
        column = chance.choices(chance.sample(cells, 2), k=3)
        changed = conversions(kind, column)
        found = [changed.get(place, cell) for place, cell in enumerate(column)]
        assert repr(found) == repr([converted(kind, cell) for cell in column])


def test_a_header_changes_a_type_unless_a_setting_or_a_rule_needs_it():
    shop = Shop({"fields": {"size": {}, "stock": {}, "sold": {}, "price": {"type": "number"}}})
    shop.mapper = ItemMapper(shop.settings, shop.model.catalogue, lambda name, kind: (name, kind) != ("stock", "tags"))
    shop.send(("a", {"size": 38, "stock": 1, "price": 1}))
    types = {"size": "tags", "stock": "tags", "price": "tags", "sold": "time"}
    message = {"size": "XL", "stock": "none", "price": "ask", "sold": "2026-03-01T00:00:00Z"}
    assert shop.send(("b", message), headers=[(TYPES_HEADER, encoded(types))]) == ["bad_field"]
    assert shop.item("b") == {"size": "XL", "sold": 1772323200}
    assert shop.send(("c", {"size": 40}), headers=[(TYPES_HEADER, b"[")]) == []
    assert shop.item("c") == {"size": "40"}


@pytest.mark.parametrize("odd", [None, ("b", None), ("b", b"{"), ("b", {"item": "c"}), ("b", {"item": "b", "n": "x"})])
@pytest.mark.parametrize("mapping", [{}, DEBEZIUM, {"fields": {"n": {}}}])
def test_a_loads_messages_give_the_same_in_one_batch_as_one_at_a_time(mapping, odd):
    pairs = [(item, {"item": item, "n": 2.0, "tags": ["x", "x"]}) for item in "ab"] + ([odd] if odd else [])
    headers = [(TYPES_HEADER, b'{"n": "number"}')]
    together = Shop(mapping)
    apart = Shop(mapping)
    reasons = [reason for pair in pairs for reason in apart.send(pair, ("z", None), headers=headers)]
    assert together.send(*pairs, headers=headers) == reasons
    assert repr([together.item(item) for item in "abc"]) == repr([apart.item(item) for item in "abc"])


def test_a_removal_makes_room_in_the_same_batch():
    shop = Shop(limits={"max_items": 2})
    shop.send(("a", {}), ("b", {}))
    assert shop.send(("a", None), ("c", {}), ("d", {})) == ["catalogue_full"]
    assert [item in shop.model.catalogue for item in "abcd"] == [False, True, True, False]


def typed_row(row, **names):
    columns = [{"field": column, "name": name, "parameters": {"scale": "0"}} for column, name in names.items()]
    return enveloped(change("c", after=row), {"field": "after", "fields": columns})


def test_numeric_ids_are_the_same_in_the_catalogue_and_in_events():
    decimal = "org.apache.kafka.connect.data.Decimal"
    shop = Shop(DEBEZIUM | {"parent": "family"})
    assert shop.send((None, typed_row({"id": "ACAAAAAAAAE=", "family": "Bw=="}, id=decimal, family=decimal))) == []
    assert shop.model.catalogue.part("9007199254740993", 0) == {"id": "9007199254740993", "family": "7"}
    event = typed_row({"user_id": {"scale": 0, "value": "Ag=="}, "product_id": "Bw=="}, product_id=decimal)
    mapped = Mapper(Settings.parse({"events": DEBEZIUM})).map([Record(1, 0, 0, encoded(event))])
    assert (list(mapped.events.users), list(mapped.events.items)) == (["2"], ["7"])


def test_decimals_with_no_schema_are_refused_with_the_connectors_setting():
    shop = Shop(DEBEZIUM)
    rows = [{"id": "Blue", "price": "AYag", "cost": "A1I=", "colour": "Blue"}, {"id": "AQ=="}, {"id": "AYag"}]
    assert shop.send(*((None, change("c", after=row)) for row in rows)) == ["bad_item", "bad_item", "bad_field"]
    assert all("decimal.handling.mode" in str(error) for _, error in (*shop.mapped.rejected, *shop.mapped.bad_fields))
    assert (shop.item("Blue"), len(shop.model.catalogue)) == ({"id": "Blue", "colour": "Blue"}, 1)
    assert shop.send((None, change("u", after={"id": 1, "price": 8.5}))) == []
    assert shop.item("1")["price"] == 8.5


def test_debeziums_times_reach_the_year_9999():
    shop = Shop(DEBEZIUM)
    last_day = 253402214400
    row = {"id": 1, "a_at": last_day * 1000, "b_at": last_day * 10**6, "c_at": last_day // 86400}
    assert shop.send((None, change("c", after=row | {"d_at": 9223372036825200000}))) == ["bad_field"]
    assert shop.item("1") == {"id": "1", "a_at": last_day, "b_at": last_day, "c_at": last_day}
    row = {"id": 2, "until": last_day * 1000, "since": last_day * 1000, "born": 1}
    units = {"until": "Timestamp", "since": "MicroTimestamp", "born": "Date"}
    assert shop.send((None, typed_row(row, **{name: f"io.debezium.time.{unit}" for name, unit in units.items()}))) == []
    assert shop.item("2") == {"id": "2", "until": last_day, "since": last_day / 1000, "born": 86400}


@pytest.mark.parametrize(
    "placeholder",
    [
        list(UNCHANGED.encode()),
        "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
        ["X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="],
        UNCHANGED.encode().hex(),
        ["b68a35a7-17ad-35b3-af2a-ae46edb4545a"],
        json.dumps({UNCHANGED: UNCHANGED}),
    ],
)
def test_an_unchanged_column_of_any_type_keeps_its_value(placeholder):
    shop = Shop(DEBEZIUM)
    for tags in [1, 2], placeholder:
        assert shop.send((None, change("u", after={"id": 1, "tags": tags}))) == []
        assert shop.item("1")["tags"] == ["1", "2"]


@pytest.mark.parametrize("has_schema", [False, True])
def test_a_json_column_is_read_as_what_it_holds(has_schema):
    shop = Shop(DEBEZIUM | {"fields": {"category": {}, "empty": {}, "title": {}, "colour": {"path": "more.colour"}}})
    row = {"id": 1, "category": '["mugs", "gifts"]', "empty": "[]", "title": "[2026]", "more": '{"colour": "red"}'}
    for each in row, row | {"more": UNCHANGED}:
        typed = typed_row(each, **dict.fromkeys(["category", "empty", "more"], "io.debezium.data.Json"))
        assert shop.send((None, typed if has_schema else typed["payload"])) == []
        assert shop.item("1") == {"category": ["mugs", "gifts"], "title": "[2026]", "colour": "red"}


@pytest.mark.parametrize("fields", [{}, {"stock": {}}, {"stock": {}, "product": {"path": "after.product_id"}}])
def test_the_parents_column_is_never_the_items_id(fields):
    parent = "product" if "product" in fields else "product_id"
    shop = Shop(DEBEZIUM | {"parent": parent, "fields": fields})
    assert shop.send(({"sku": "s"}, change("c", after={"product_id": 7, "sku": "s", "stock": 1}))) == []
    assert shop.model.catalogue.part("s", 0)[parent] == "7"
    assert shop.send(({"product_id": 7}, None)) == ["missing_item"]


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
