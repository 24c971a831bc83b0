"""Takes a table's row out of a Debezium message, with or without Kafka Connect's envelope or flattening."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from bpr_stream.errors import RejectedError

ID_COLUMNS = ("id", "product_id", "sku", "item_id")
_UNCHANGED = ("__debezium_unavailable_value", ["__debezium_unavailable_value"])
_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_MOST_DAYS = 3_000_000  # past the year 9999; as seconds, it is early in 1970
_DAY_SECONDS = 24 * 3600


class RowChange(NamedTuple):
    """The row that a message describes, and whether it was deleted."""

    row: dict[str, Any]  # a deleted one may have only its key's columns, or none
    is_deleted: bool


def row_change(message: dict[str, Any]) -> RowChange | None:
    """None for a truncation or a logical message, which name no row."""
    payload, schema = _opened(message)
    if not isinstance(payload, dict):
        if payload is None:
            return RowChange({}, is_deleted=True)
        raise RejectedError("not_an_object", "The message's payload is not an object.")
    if "op" not in payload or not ("after" in payload or isinstance(payload.get("source"), dict)):
        is_deleted = payload.get("__deleted") in (True, "true") or payload.get("__op") == "d"
        columns = {name: value for name, value in payload.items() if not name.startswith("__")}
        return RowChange(_with_decimals(columns, schema), is_deleted)
    if payload["op"] in ("t", "m"):
        return None
    is_deleted = payload["op"] == "d"
    row = (payload.get("before") or {}) if is_deleted else payload.get("after")
    if not isinstance(row, dict):
        raise RejectedError("not_an_object", "The change event has no row of a table in `before` or `after`.")
    return RowChange(_with_decimals(row, _field_schemas(schema).get("after")), is_deleted)


def key_columns(key: dict[str, Any]) -> Any:
    """A key's columns, or its one value."""
    payload, schema = _opened(key)
    return _with_decimals(payload, schema) if isinstance(payload, dict) else payload


def unchanged_fields(fields: Mapping[str, Any]) -> list[str]:
    """The long (TOAST) texts and arrays that PostgreSQL has left out, as the update did not change them."""
    return [name for name, value in fields.items() if value in _UNCHANGED]


def as_time(value: int) -> int:
    """A DATE column comes as days since 1970. Other times are Unix time or ISO 8601 already."""
    return value * _DAY_SECONDS if abs(value) < _MOST_DAYS else value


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
