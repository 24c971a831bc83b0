"""Decodes Avro values into the plain objects that JSON would give."""

import json
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from io import BytesIO
from typing import Any

import fastavro
import msgspec
from fastavro.read import LOGICAL_READERS

from bpr_stream.errors import RejectedError
from bpr_stream.events.decoding import MAX_MESSAGE_BYTES, too_large

_LENIENT = "bpr-stream-"  # the prefix of logical types that are read through `_convert`


def avro_reader(texts: Sequence[str], keeps_decimals: bool = False) -> Callable[[bytes], Any]:
    """A decoder for the last schema in `texts`, which may use types from the earlier ones. Raises ValueError.

    Decimals become text, unless they are kept.
    """
    named: dict[str, Any] = {}
    try:
        *references, root = (json.loads(text, object_hook=_lenient) for text in texts)
        for reference in references:
            fastavro.parse_schema(reference, named)
        # A record of one field has the field's own encoding. Unlike a union, it remembers the named types.
        wrapper = {"type": "record", "name": "bpr_stream_", "fields": [{"name": "message", "type": root}]}
        schema = fastavro.parse_schema(wrapper, named)
        _takes_bytes(schema, named, {})
    except Exception as error:  # fastavro raises many types for a bad schema
        raise ValueError(str(error)) from None
    return partial(_read, schema, (Decimal,) if keeps_decimals else None)


def _read(schema: Any, kept: tuple[type, ...] | None, value: bytes) -> Any:
    if len(value) > MAX_MESSAGE_BYTES:
        raise too_large(len(value))
    stream = BytesIO(value)
    try:
        message = msgspec.to_builtins(fastavro.schemaless_reader(stream, schema), builtin_types=kept)["message"]
    except Exception as error:  # fastavro raises many types for bad bytes
        raise RejectedError("not_avro", f"The message does not fit its Avro schema: {error!r:.200}.") from None
    if stream.tell() < len(value):
        raise RejectedError("not_avro", "The message goes on past the end of its Avro schema.")
    return message


def _lenient(node: dict[str, Any]) -> dict[str, Any]:
    """Rewrite a schema node so that a bad value in an unused field does not fail the whole message.

    Defaults are dropped, since a message that is read by its writer's schema needs none. Times stay numbers.
    """
    node.pop("default", None)
    logical = node.pop("logicalType", None)
    if "time" not in str(logical) and (reader := LOGICAL_READERS.get(f"{node.get('type')}-{logical}")):
        node["logicalType"] = f"{_LENIENT}{logical}"
        LOGICAL_READERS[f"{node['type']}-{node['logicalType']}"] = partial(_convert, reader, logical)
    return node


def _convert(reader: Callable[..., Any], logical: str, value: Any, *schemas: Any) -> Any:
    """A bad value becomes an object, which is rejected where a path takes it for an id, a type or a time."""
    try:
        return reader(value, *schemas)
    except Exception:  # each logical type fails in its own way
        return {f"bad {logical}": value}


def _takes_bytes(kind: Any, named: dict[str, Any], known: dict[str, bool | None]) -> bool:
    """Whether every value of this type takes at least one byte.

    Raises ValueError for types with which a few bytes could exhaust the stack or memory.
    """
    if isinstance(kind, list):
        for branch in kind:
            _takes_bytes(branch, named, known)
        return True
    if isinstance(kind, str):
        return _takes_bytes(named[kind], named, known) if kind in named else kind != "null"
    if kind["type"] in ("record", "error"):
        name = kind["name"]
        if name not in known:
            known[name] = None
            known[name] = sum(_takes_bytes(field["type"], named, known) for field in kind["fields"]) > 0
        if known[name] is None:
            raise ValueError(f"the type {name} contains itself")
        return bool(known[name])
    if kind["type"] == "array" and not _takes_bytes(kind["items"], named, known):
        raise ValueError("it has an array of values that take no bytes")
    if kind["type"] == "map":
        _takes_bytes(kind["values"], named, known)
    return bool(kind["type"] != "null" and kind.get("size") != 0)
