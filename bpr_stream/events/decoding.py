"""Parses messages as JSON objects, within limits on size and depth."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any

import msgspec

from bpr_stream.errors import RejectedError
from bpr_stream.events.values import Failures, each

MAX_MESSAGE_BYTES = 2**20
MAX_NESTING = 64
_SHALLOW_BYTES = 2 * MAX_NESTING

_NOT_A_NUMBER = re.compile(rb"[:,\[]\s*(NaN|-?Infinity)\s*[,}\]]")

_decode_json = msgspec.json.Decoder().decode


def decode_all(values: Sequence[Any], failures: Failures) -> list[Any]:
    """Decode a batch, with None for each tombstone or failure. Small, valid messages are decoded wholly in C."""
    with suppress(ValueError, TypeError, RecursionError):
        largest = max(map(len, values), default=0)
        if largest <= MAX_MESSAGE_BYTES:
            messages = list(map(_decode_json, values))
            is_deep = largest > _SHALLOW_BYTES and _may_be_deep(values) and any(map(_is_too_deep, values, messages))
            if not is_deep and set(map(type, messages)) == {dict}:
                return messages
    return each(values, decode, failures)


def decode(value: bytes) -> dict[str, Any]:
    size = len(value)
    if size > MAX_MESSAGE_BYTES:
        raise too_large(size)
    try:
        message = _decode_json(value)
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        raise RejectedError("not_json", f"The message is not JSON in UTF-8: {error}{json_hint(value)}") from None
    if size > _SHALLOW_BYTES and _is_too_deep(value, message):
        raise too_deep()
    if type(message) is not dict:
        raise RejectedError("not_an_object", "The message is JSON, but not an object.")
    return message


def too_large(size: int) -> RejectedError:
    return RejectedError("too_large", f"The message has {size} bytes; the limit is {MAX_MESSAGE_BYTES}.")


def too_deep() -> RejectedError:
    return RejectedError("too_deep", f"The message is nested more than {MAX_NESTING} deep.")


def json_hint(value: bytes) -> str:
    """A likely reason why this is not JSON, to append to the decoder's error."""
    if value[:2] == b"\0\0":
        return ". It begins as a schema registry's messages do; is registry.url set?"
    match = _NOT_A_NUMBER.search(value)
    if match:
        return f". It holds {match[1].decode()}, which JSON does not allow: have the producer write null there."
    return ""


def _may_be_deep(values: Sequence[bytes]) -> bool:
    return sum(max(map(bytes.count, values, repeat(bracket))) for bracket in b"{[") > MAX_NESTING


def _is_too_deep(value: bytes, message: Any) -> bool:
    if value.count(b"{") + value.count(b"[") <= MAX_NESTING:
        return False
    level = [message]
    for _ in range(MAX_NESTING):
        level = [child for node in level for child in _children(node)]
    return any(isinstance(node, dict | list) for node in level)


def _children(node: Any) -> Any:
    return node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
