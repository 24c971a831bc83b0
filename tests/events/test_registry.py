import sys
import time
from datetime import date
from decimal import Decimal
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpr_stream.errors import RegistryError, SettingsError
from bpr_stream.events.decoding import MAX_MESSAGE_BYTES
from bpr_stream.events.mapper import Mapper
from bpr_stream.records import Record
from bpr_stream.settings import Settings
from tests.support.registry import SchemaRegistry, avro


def record_type(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


CLICK = record_type("Click", user=["null", "string"], item="long")
VALUE = avro(CLICK, {"user": "u", "item": 7})


@pytest.fixture
def registry():
    with SchemaRegistry() as server:
        yield server


def new_mapper(url, options=None, **events):
    return Mapper(Settings.parse({"registry": {"url": url, "options": options or {}}, "events": events}))


def outcome(mapper, *values, headers=None):
    """The pairs learned, and the reasons for rejections."""
    result = mapper.map([Record(0, 0, offset, value, "t", headers) for offset, value in enumerate(values)])
    return list(zip(result.events.users, result.events.items, strict=True)), [e.reason for _, e in result.rejected]


def test_avro_json_schema_and_plain_json_share_a_topic_and_each_schema_is_fetched_once(registry):
    plain, old, described = b'{"user":"v","item":"j"}', registry.register(CLICK), registry.register({}, "JSON")
    evolved = record_type("Click", page="string", item="string", user="long")
    new = registry.register(evolved) + avro(evolved, {"page": "/", "item": "007", "user": 2**53 + 1})
    pairs = [("u", "7"), ("v", "j"), ("v", "j"), (str(2**53 + 1), "007")]
    assert outcome(new_mapper(registry.url), *[old + VALUE, described + plain, plain, None, new] * 3) == (pairs * 3, [])
    assert registry.requests == 3


def test_the_id_may_be_a_guid_and_may_be_in_a_header(registry):
    prefix, mapper = registry.register(CLICK), new_mapper(registry.url)
    guid = b"\1" + UUID(int=prefix[-1]).bytes
    assert outcome(mapper, guid + VALUE) == ([("u", "7")], [])
    for name in prefix, guid:
        assert outcome(mapper, VALUE, headers=[("trace", None), ("__value_schema_id", name)]) == ([("u", "7")], [])


def test_logical_types_become_ids_and_times(registry):
    moment = {"type": "long", "logicalType": "timestamp-millis"}
    schema = record_type(
        "Row",
        user={"type": "string", "logicalType": "uuid"},
        item={"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 0},
        timestamp=["null", moment],
        day={"type": "int", "logicalType": "date"},
        expires=moment,
    )
    row = {"user": UUID(int=5), "item": Decimal(420), "day": date(2026, 3, 1), "expires": 2**63 - 1}
    prefix = registry.register(schema)
    records = [Record(0, 0, 0, prefix + avro(schema, row | {"timestamp": ms})) for ms in (1772366400001, None)]
    events = new_mapper(registry.url, timestamp=["timestamp", "day"]).map(records).events
    assert (events.users[0], events.items[0]) == (str(UUID(int=5)), "420")
    assert events.times_us.tolist() == [1772366400001000, 1772323200000000]


def test_a_union_of_referenced_types_that_share_another(registry):
    line = record_type("shop.Line", sku="string")
    view = record_type("shop.View", user="string", line="shop.Line")
    order = record_type("shop.Order", user="string", lines={"type": "array", "items": "shop.Line"})
    registry.register(line, subject="shop.Line")
    for schema in view, order:
        registry.register(schema, subject=schema["name"], needs=["shop.Line"])
    prefix = registry.register(["shop.View", "shop.Order"], needs=["shop.View", "shop.Order"])
    mapper = new_mapper(registry.url, item=["line.sku", "lines[*].sku"])
    values = prefix + b"\0\2u\2a", prefix + b"\2\2v\4\2b\2c\0"
    assert outcome(mapper, *values) == ([("u", "a"), ("v", "b"), ("v", "c")], [])


@pytest.mark.parametrize(
    ("schema", "kind", "value", "reason"),
    [
        (CLICK, None, VALUE[:-1], "not_avro"),
        (CLICK, None, VALUE + b"\0", "not_avro"),
        (CLICK, None, b"\2" + b"\xfe" * 8 + b"\x7f", "not_avro"),
        pytest.param(CLICK, None, bytes(MAX_MESSAGE_BYTES + 1), "too_large", id="too large"),
        ("string", None, b"\2a", "not_an_object"),
        ({}, "JSON", b"{", "not_json"),
        ("message Click {}", "PROTOBUF", b"\0", "bad_schema"),
        (record_type("A", x="Missing"), None, b"", "bad_schema"),
        pytest.param(record_type("A", next=["null", "A"]), None, b"\2" * 500_000, "bad_schema", id="recursive"),
        (record_type("A", x={"type": "array", "items": "null"}), None, b"\xfe" * 8 + b"\x7f", "bad_schema"),
    ],
)
def test_a_bad_message_is_rejected_between_good_ones(registry, schema, kind, value, reason):
    good, bad = registry.register(CLICK) + VALUE, registry.register(schema, kind) + value
    assert outcome(new_mapper(registry.url), good, bad, good) == ([("u", "7")] * 2, [reason])


@pytest.mark.parametrize(
    ("record_seconds", "wait_seconds"), [(1000.2, 1), (0, 60)], ids=["newer record", "older record"]
)
def test_an_id_that_the_registry_denies_is_asked_for_again_later(registry, monkeypatch, record_seconds, wait_seconds):
    mapper, value = new_mapper(registry.url), b"\0\0\0\0\1" + VALUE
    record = Record(int(record_seconds * 1000), 0, 0, value, "t")
    monkeypatch.setattr(time, "time", lambda: 1000.0)
    assert outcome(mapper, value, b"\0\0") == ([], ["unknown_schema"] * 2)
    registry.register(CLICK)

    monkeypatch.setattr(time, "time", lambda: 1000.0 + wait_seconds / 2)
    assert [error.reason for _, error in mapper.map([record]).rejected] == ["unknown_schema"]
    assert registry.requests == 1
    monkeypatch.setattr(time, "time", lambda: 1000.0 + wait_seconds)
    assert mapper.map([record]).events.users == ["u"]


def test_any_bytes_after_a_known_id_have_one_outcome(registry):
    schema = record_type("A", user=["null", "string"], item={"type": "array", "items": "double"}, x="bytes")
    prefix, mapper = registry.register(schema), new_mapper(registry.url)

    @given(st.binary(max_size=40))
    def check(value):
        assert sum(map(len, outcome(mapper, prefix + value))) == 1

    check()


@pytest.mark.parametrize(
    "fault",
    [
        "hang up",
        (500, '{"error_code": 50001, "message": "Error in the backend data store"}'),
        (429, ""),
        (404, "<html>A proxy has no such route</html>"),
        (200, "<html>Down for maintenance</html>"),
        (200, "{}"),
        (403, '{"error_code": 40301, "message": "Denied"}'),
    ],
)
def test_an_outage_rejects_nothing_and_spares_known_schemas(registry, fault):
    known, new = (registry.register(CLICK) + VALUE for _ in range(2))
    mapper = new_mapper(registry.url)
    outcome(mapper, known)
    registry.fault = fault
    assert outcome(mapper, known) == ([("u", "7")], [])
    with pytest.raises(RegistryError, match=f"schema registry at 127.0.0.1:{registry.server_port} "):
        outcome(mapper, known, new)
    registry.fault = None
    assert outcome(mapper, known, new) == ([("u", "7")] * 2, [])


@pytest.mark.parametrize("in_url", [True, False])
def test_a_wrong_password_is_named_but_not_shown(in_url):
    def log_in(password):
        if in_url:
            return new_mapper(registry.url.replace("//", f"//shop:{password}@"))
        return new_mapper(registry.url, {"basic.auth.user.info": f"shop:{password}", "timeout": 30})

    with SchemaRegistry(login=b"shop:s3cret-right") as registry:
        value = registry.register(CLICK) + VALUE
        assert outcome(log_in("s3cret-right"), value) == ([("u", "7")], [])
        with pytest.raises(RegistryError, match="refused the login") as caught:
            outcome(log_in("s3cret-wrong"), value)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "options", "complaint"),
    [
        ("shop:s3cret@{}", {}, "must begin with http"),
        ("http://{},ftp://shop:s3cret@{}", {}, "must begin with http"),
        ("http://{},http://shop:s3cret/a,b@{}", {}, "percent-encode"),
        ("http://{}", {"basic.auth": "shop:s3cret"}, "Unrecognized properties: basic.auth"),
        ("http://{}", {"basic.auth.user.info": "s3cret"}, "must be in the form"),
        ("http://{}", {"timeout": "soon"}, "soon"),
        ("http://{}", {"basic.auth.user.info": ["s3cret"]}, "Bad value for registry.options"),
    ],
)
def test_bad_settings_are_refused_at_once(registry, url, options, complaint):
    with pytest.raises(SettingsError, match=complaint) as caught:
        new_mapper(url.replace("{}", registry.url.removeprefix("http://")), options)
    assert "s3cret" not in str(caught.value)


def test_without_the_extra_or_the_setting_the_way_out_is_named(registry, monkeypatch):
    [(_, error)] = Mapper(Settings()).map([Record(0, 0, 0, registry.register(CLICK) + VALUE)]).rejected
    assert "registry.url" in str(error)
    monkeypatch.setitem(sys.modules, "bpr_stream.events.registry", None)
    with pytest.raises(SettingsError, match=r"bpr-stream\[registry\]"):
        new_mapper(registry.url)
