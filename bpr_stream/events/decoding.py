"""Parses messages as JSON objects, within limits on size and depth."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypedDict

import msgspec
import numpy as np

from bpr_stream.errors import RejectedError
from bpr_stream.events.paths import Steps
from bpr_stream.events.values import Failures, each

Parser = Callable[[bytes], Any]

MAX_MESSAGE_BYTES = 2**20
MAX_NESTING = 64
_SHALLOW_BYTES = 2 * MAX_NESTING
_BRACE_BIT = ord("{") - ord("[")

_NOT_A_NUMBER = re.compile(rb"[:,\[]\s*(NaN|-?Infinity)\s*[,}\]]")

_decode_json = msgspec.json.Decoder().decode


def parser_of(routes: Iterable[Steps]) -> Parser:
    """A parser that builds only what lies along these routes. Most of a tracker's message is of no use here."""
    return msgspec.json.Decoder(_shape(list(routes))).decode


def decode_all(values: Sequence[Any], failures: Failures, parse: Parser = _decode_json) -> list[Any]:
    """Decode a batch, with None for each tombstone or failure. Small, valid messages are decoded wholly in C."""
    with suppress(ValueError, TypeError, RecursionError, RejectedError):
        largest = max(map(len, values), default=0)
        if largest <= MAX_MESSAGE_BYTES:
            joined = b"\n".join(values)
            joined.decode()  # a parser does not check the text that it skips
            messages = list(map(parse, values))
            for position in _with_many_brackets(values, joined) if largest > _SHALLOW_BYTES else ():
                messages[position] = decode(values[position])
            if set(map(type, messages)) == {dict}:
                return messages
    return each(values, partial(decode, parse=parse), failures)


def decode(value: bytes, parse: Parser = _decode_json) -> dict[str, Any]:
    size = len(value)
    if size > MAX_MESSAGE_BYTES:
        raise too_large(size)
    may_be_deep = size > _SHALLOW_BYTES and value.count(b"{") + value.count(b"[") > MAX_NESTING
    try:
        value.decode()
        message = _decode_json(value) if may_be_deep else parse(value)
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        raise RejectedError("not_json", f"The message is not JSON in UTF-8: {error}{json_hint(value)}") from None
    if may_be_deep and _is_too_deep(message):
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


def _shape(routes: list[Steps]) -> Any:
    """The type of any JSON value, whose objects keep only the names on these routes. A route's end is kept whole."""
    if () in routes:
        return Any
    by_name = defaultdict[str, list[Steps]](list)
    in_arrays = list[Steps]()
    for step, *rest in routes:
        (by_name[step] if isinstance(step, str) else in_arrays).append(tuple(rest))
    kept = TypedDict("kept", {name: _shape(rests) for name, rests in by_name.items()}, total=False)  # type: ignore[misc]
    element = _shape(in_arrays) if in_arrays else Any
    return kept | list[element] | str | int | float | bool | None  # type: ignore[valid-type]


def _with_many_brackets(values: Sequence[bytes], joined: bytes) -> list[int]:
    """The positions of the messages that have enough brackets to be too deep. `joined` has one byte between them."""
    codes = np.frombuffer(joined, np.uint8)
    openings = np.flatnonzero(codes | _BRACE_BIT == ord("{"))
    ends = (np.fromiter(map(len, values), np.int64, len(values)) + 1).cumsum()
    positions: list[int] = np.flatnonzero(np.diff(openings.searchsorted(ends), prepend=0) > MAX_NESTING).tolist()
    return positions


def _is_too_deep(message: Any) -> bool:
    level = [message]
    for _ in range(MAX_NESTING):
        level = [child for node in level for child in _children(node)]
    return any(isinstance(node, dict | list) for node in level)


def _children(node: Any) -> Any:
    return node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
