"""Finds the rows of a JSON file: one a line, or those of an array, which an object may wrap.

They are decoded as Kafka's messages are, so that a value means the same in both.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import msgspec

from bpr_stream.errors import InputError
from bpr_stream.events.decoding import json_hint
from bpr_stream.files.columns import NoColumnError, listing
from bpr_stream.files.layouts import IdLayout, ItemLayout, Layout
from bpr_stream.files.objects import Objects, find_fields
from bpr_stream.files.table import Reject
from bpr_stream.files.text import MAX_LINE_BYTES, read_lines, read_text

# An object that has an id of its own, such as an export's, is still a wrapper of an array with one of these names.
_WRAPPED = ("products", "items", "data", "results", "records", "rows", "events")
_WRAPPER_DEPTH = 4
_SAMPLE_ROWS = 100
_UNREADABLE = (msgspec.DecodeError, RecursionError)

_decode = msgspec.json.Decoder().decode
_decode_outer = msgspec.json.Decoder(list[msgspec.Raw] | dict[str, msgspec.Raw]).decode

# Gives the text of each row with its line, from the first at every call.
Texts = Callable[[], Iterator[tuple[int, str]]]
# Says whether some decoded values are the rows that are wanted.
AreRows = Callable[[list[Any]], bool]


def json_objects(path: Path, layout: Layout) -> Objects:
    def as_object(value: Any) -> Any:
        return {"id": value} if isinstance(layout, IdLayout) and not isinstance(value, dict) else value

    def are_rows(values: list[Any]) -> bool:
        fields = find_fields(value for value in map(as_object, values) if isinstance(value, dict))
        try:
            layout.choose([".".join(keys) for keys in fields], str(path))
        except InputError as error:
            return not isinstance(error, NoColumnError)
        return True

    texts = json_texts(path, layout.settings.files.encoding, layout.row, are_rows)

    decode = _decode_item if isinstance(layout, ItemLayout) else _decode

    def objects(reject: Reject) -> Iterator[tuple[int, dict[str, Any]]]:
        for line, text in texts():
            try:
                value = decode(text)
            except _UNREADABLE as error:
                if text.strip():
                    reject(line, "not_json", f"The line is not JSON: {error}{json_hint(text.encode()) or '.'}")
                continue
            if isinstance(value, dict) or isinstance(value := as_object(value), dict):
                yield line, value
            else:
                reject(line, "not_an_object", "The line is JSON, but not an object.")

    return objects


def json_texts(path: Path, encoding: str, row: str, are_rows: AreRows) -> Texts:
    """JSON lines are streamed. Any other document is held in memory while it is read."""
    if _has_lines(path, encoding):
        return lambda: enumerate(read_lines(path, encoding), 1)

    def texts() -> Iterator[tuple[int, str]]:
        document = read_text(path, encoding).encode()
        try:
            rows = _rows_of(msgspec.Raw(document), path, are_rows)
        except _UNREADABLE as error:
            raise InputError(
                f"{path}: the JSON is truncated or damaged: {error}{json_hint(document) or '.'} Write one {row} a "
                "line, or one array of them. `jq -c .` does the first for indented objects."
            ) from None
        return enumerate((str(each, "utf-8") for each in rows), 1)

    return texts


def _decode_item(text: str) -> Any:
    """Python writes NaN and Infinity, which JSON lacks. They must not cost an item its other fields."""
    if "NaN" in text or "Infinity" in text:
        with suppress(ValueError):
            return json.loads(text, parse_constant=lambda word: None if word == "NaN" else word)
    return _decode(text)


def _has_lines(path: Path, encoding: str) -> bool:
    """JSON lines have a second line, and the first opens nothing for it to continue."""
    start = read_text(path, encoding, MAX_LINE_BYTES + 4).replace("\r", "\n")
    first, second, third = islice(chain(filter(None, map(str.strip, start.split("\n"))), repeat("")), 3)
    if not second:
        return False
    if _is_json(first) or (_is_json(second) and _is_json(third)):
        return True
    is_open = first.startswith("[") or first.endswith(("[", "{", ",", ":"))
    return not is_open and not second.startswith(('"', ",", "]", "}"))


def _is_json(text: str) -> bool:
    with suppress(*_UNREADABLE):
        _decode(text)
        return True
    return False


def _rows_of(document: msgspec.Raw, path: Path, are_rows: AreRows) -> list[msgspec.Raw]:
    arrays = dict(_arrays(document, ()))
    if () in arrays:
        return arrays[()]
    wanted = [keys for keys, rows in arrays.items() if rows and are_rows(list(map(_decode, rows[:_SAMPLE_ROWS])))]
    usual = [keys for keys in wanted if keys[-1].lower() in _WRAPPED]
    if usual or (wanted and are_rows([_decode(document)])):
        wanted = usual
    if len(wanted) > 1:
        names = listing([".".join(keys) for keys in wanted])
        raise InputError(f"{path} has several arrays that could be its rows: {names}. Keep one, as `jq .NAME` does.")
    return arrays[wanted[0]] if wanted else [document]


def _arrays(value: msgspec.Raw, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], list[msgspec.Raw]]]:
    """Each array that is reached through objects alone, with the keys that lead to it."""
    outer = _decode_outer(value)
    if isinstance(outer, list):
        yield keys, outer
    elif len(keys) < _WRAPPER_DEPTH:
        for key, child in outer.items():
            if memoryview(child)[0] in b"[{":
                yield from _arrays(child, (*keys, key))
