"""Takes a table's row out of a Debezium message, with or without Kafka Connect's envelope or flattening."""

import base64
import hashlib
import re
from collections.abc import Container, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, Literal, NamedTuple
from uuid import UUID

import msgspec

from bpr_stream.errors import RejectedError
from bpr_stream.text.times import EPOCH

ID_COLUMNS = ("id", "product_id", "sku", "item_id")
BASE64_ADVICE = (
    "a decimal in Base64, with no schema to give its scale. Set the connector's decimal.handling.mode to double, or "
    "to string for long ids, and take a new snapshot."
)

_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_JSON = "io.debezium.data.Json"
_DAY_US = 24 * 3600 * 10**6
_TIME_UNITS_NS = {
    "io.debezium.time.Date": _DAY_US * 1000,
    "io.debezium.time.Timestamp": 10**6,
    "io.debezium.time.MicroTimestamp": 1000,
    "io.debezium.time.NanoTimestamp": 1,
    "org.apache.kafka.connect.data.Date": _DAY_US * 1000,
    "org.apache.kafka.connect.data.Timestamp": 10**6,
}
_MOST_DAYS = 3_000_000  # past the year 9999; as seconds, it is early in 1970
_SECONDS_OF_9999 = range(253_370_764_800, 253_402_300_800)
_INFINITY = 9_223_372_036_000_000_000  # PostgreSQL's two infinities come as numbers just beyond it

# Base64 of up to eight bytes. Only padding tells it from a word, and three bytes have none.
_PADDED = re.compile(r"(?:[A-Za-z0-9+/]{4}){0,2}(?:[A-Za-z0-9+/][AQgw]==|[A-Za-z0-9+/]{2}[AEIMQUYcgkosw048]=)")
_UNPADDED = re.compile(r"[A-Za-z0-9+/]{4}")

# What stands for a long (TOAST) value that an update did not change, in each type of column.
_PLACEHOLDER = b"__debezium_unavailable_value"
_UNCHANGED_TEXTS = frozenset(
    {
        _PLACEHOLDER.decode(),
        base64.b64encode(_PLACEHOLDER).decode(),  # bytea, under each binary.handling.mode
        base64.urlsafe_b64encode(_PLACEHOLDER).decode(),
        _PLACEHOLDER.hex(),
        str(UUID(bytes=hashlib.md5(_PLACEHOLDER, usedforsecurity=False).digest(), version=3)),  # in a uuid[]
    }
)
_UNCHANGED_NUMBERS = list(_PLACEHOLDER)  # an integer[] or a bigint[]


class Timestamp(int):
    """A column's number that its schema calls a time, with the length of its unit."""

    unit_ns: int


class RowChange(NamedTuple):
    """What a message does to its table."""

    action: Literal["put", "delete", "truncate", "none"]
    row: dict[str, Any]  # a deleted one may have only its key's columns, or none
    has_schema: bool = False


def row_change(message: dict[str, Any]) -> RowChange:
    payload, schema = _opened(message)
    if not isinstance(payload, dict):
        if payload is None:
            return RowChange("delete", {})
        raise RejectedError("not_an_object", "The message's payload is not an object.")
    if "op" not in payload or not ("after" in payload or isinstance(payload.get("source"), dict)):
        is_deleted = payload.get("__deleted") in (True, "true") or payload.get("__op") == "d"
        row: Any = {name: value for name, value in payload.items() if not name.startswith("__")}
    elif payload["op"] in ("t", "m"):  # a truncation, or a logical message
        return RowChange("truncate" if payload["op"] == "t" else "none", {})
    else:
        is_deleted = payload["op"] == "d"
        row = (payload.get("before") or {}) if is_deleted else payload.get("after")
        schema = _field_schemas(schema).get("after")
    if not isinstance(row, dict):
        raise RejectedError("not_an_object", "The change event has no row of a table in `before` or `after`.")
    return RowChange(
        "delete" if is_deleted else "put", _with_logical_types(_with_decimals(row, schema), schema), bool(schema)
    )


def key_columns(key: dict[str, Any]) -> Any:
    """A key's columns, or its one value."""
    payload, schema = _opened(key)
    return _with_decimals(payload, schema) if isinstance(payload, dict) else payload


def decode_decimals(message: dict[str, Any]) -> None:
    """In an event's message, put each decimal's text in place of its Base64, as Avro would give it."""
    row, schema = _opened(message)
    if isinstance(row, dict) and isinstance(row.get("after"), dict):
        row = row["after"]
        schema = _field_schemas(schema).get("after")
    if isinstance(row, dict):
        _with_decimals(row, schema)
        row |= {name: str(value) for name, value in row.items() if type(value) is Decimal}


def open_json_columns(row: dict[str, Any], plain: Container[str]) -> None:
    """With no schema, a JSON column is a text that holds an array or an object. The `plain` columns stay text."""
    for name, value in row.items():
        if type(value) is str and value[:1] in ("[", "{") and name not in plain:
            row[name] = _from_json(value)


def is_base64_decimal(value: object, needs_padding: bool = True) -> bool:
    """Whether this is how JSON with no schema writes a decimal. Without padding, many a short word is too."""
    if type(value) is not str:
        return False
    if value[-1:] == "=":
        return bool(_PADDED.fullmatch(value))
    return not needs_padding and not value.isdigit() and bool(_UNPADDED.fullmatch(value))


def unchanged_columns(row: Mapping[str, Any]) -> list[str]:
    """The long (TOAST) values that PostgreSQL has left out, as the update did not change them."""
    return [name for name, value in row.items() if _is_unchanged(value)]


def as_time(value: int) -> datetime | int | str:
    """The time that a column's number stands for, in a form that a field of times reads or refuses."""
    if abs(value) > _INFINITY:
        return "infinity" if value > 0 else "-infinity"
    unit_ns = value.unit_ns if isinstance(value, Timestamp) else _unit_ns_by_size(value)
    if not unit_ns:
        return value
    try:
        return EPOCH + timedelta(microseconds=value * unit_ns // 1000)
    except OverflowError:
        return "a time outside the years 1 to 9999"


def _unit_ns_by_size(value: int) -> int | None:
    """None where the usual reading of Unix time is right. That would take the year 9999 for 11 January 1978."""
    if abs(value) < _MOST_DAYS:
        return _DAY_US * 1000
    return next((unit for unit in (10**9, 10**6, 1000) if value * unit // 10**9 in _SECONDS_OF_9999), None)


def _is_unchanged(value: Any) -> bool:
    if type(value) in (list, dict) and len(value) == 1:  # an array, or an hstore
        [value] = value
    return value in _UNCHANGED_TEXTS if type(value) is str else bool(value == _UNCHANGED_NUMBERS)


def _opened(message: dict[str, Any]) -> tuple[Any, Any]:
    return (message["payload"], message["schema"]) if message.keys() == {"schema", "payload"} else (message, None)


def _field_schemas(schema: Any) -> dict[Any, Any]:
    if schema:
        with suppress(TypeError, KeyError):
            return {field["field"]: field for field in schema["fields"]}
    return {}


def _with_decimals(row: dict[str, Any], schema: Any) -> dict[str, Any]:
    """A decimal is a whole number in Base64. Its scale is in the schema, or beside it where the column has none."""
    encoded = {name: value for name, value in row.items() if type(value) is dict and value.keys() == {"scale", "value"}}
    for name, field in _field_schemas(schema).items():
        if field.get("name") == _DECIMAL and isinstance(parameters := field.get("parameters"), dict):
            encoded[name] = {"scale": parameters.get("scale"), "value": row.get(name)}
    for name, each in encoded.items():
        with suppress(TypeError, ValueError, ArithmeticError):  # it is null, or a number already
            digits = int.from_bytes(base64.b64decode(each["value"], validate=True), signed=True)
            row[name] = Decimal(f"{digits}e{-int(each['scale'])}")
    return row


def _with_logical_types(row: dict[str, Any], schema: Any) -> dict[str, Any]:
    for name, field in _field_schemas(schema).items():
        value = row.get(name)
        logical_type = str(field.get("name"))
        if logical_type == _JSON and type(value) is str:
            row[name] = _from_json(value)
        elif logical_type in _TIME_UNITS_NS and type(value) is int:
            row[name] = Timestamp(value)
            row[name].unit_ns = _TIME_UNITS_NS[logical_type]
    return row


def _from_json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return text
