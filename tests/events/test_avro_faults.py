"""A fault in an Avro field matters only if a path takes that field."""

import json
from io import BytesIO

import fastavro
import pytest

from bpr_stream.errors import RejectedError
from bpr_stream.events.avro import avro_reader
from bpr_stream.events.values import to_id
from bpr_stream.text.times import to_time_us


def read(field, written_as, value):
    def schema(other):
        return {"type": "record", "name": "Row", "fields": [{"name": "user", "type": "string"}, {"name": "x"} | other]}

    fastavro.schemaless_writer(stream := BytesIO(), schema({"type": written_as}), {"user": "ann", "x": value})
    return avro_reader([json.dumps(schema(field))])(stream.getvalue())


@pytest.mark.parametrize(
    ("field", "written_as", "value"),
    [
        ({"type": "string", "default": None}, "string", "a"),
        ({"type": "int", "default": "0"}, "int", 1),
        ({"type": ["null", "long"], "default": "null"}, ["null", "long"], 1),
        ({"type": {"type": "enum", "name": "E", "symbols": ["A"], "default": "B"}}, "int", 0),
    ],
)
def test_a_default_that_does_not_fit_is_passed_over(field, written_as, value):
    assert read(field, written_as, value) == {"user": "ann", "x": value or "A"}


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ({"type": "string", "logicalType": "uuid"}, ""),
        ({"type": "string", "logicalType": "uuid"}, "n/a"),
        ({"type": "int", "logicalType": "date"}, 2**31 - 1),
        ({"type": "int", "logicalType": "date"}, -(10**6)),
        ({"type": "bytes", "logicalType": "decimal"}, b"\1"),
        ({"type": "bytes", "logicalType": "decimal", "precision": -1, "scale": "2"}, b"\1"),
    ],
)
def test_a_bad_logical_value_is_rejected_only_where_it_is_used(kind, value):
    message = read({"type": kind}, kind["type"], value)
    assert message["user"] == "ann"
    for use in to_time_us, lambda value: to_id(value, "item"):
        with pytest.raises(RejectedError, match=f"bad {kind['logicalType']}"):
            use(message["x"])


def test_a_uuid_has_one_spelling():
    found = read({"type": {"type": "string", "logicalType": "uuid"}}, "string", "AB" * 16)
    assert found["x"] == "abababab-abab-abab-abab-abababababab"
