"""A file of JSON lines in; its fields, named `a.b` where nested, and its numbered rows out.

Lines are decoded as Kafka's messages are, so that a value means the same in both.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from bpr_stream.errors import InputError
from bpr_stream.ingest.columns import choose
from bpr_stream.ingest.decoding import json_hint
from bpr_stream.ingest.file_bytes import read_lines
from bpr_stream.ingest.file_folders import folder_columns
from bpr_stream.ingest.file_messages import preset_advice
from bpr_stream.ingest.file_rows import CHUNK_ROWS, Chunk, Progress, Reject, chunked
from bpr_stream.settings import Settings

_MAX_FIELDS = 10_000  # objects that are keyed by ids would add names without end
_MAX_DEPTH = 16
_DECODER = msgspec.json.Decoder()

Keys = tuple[str, ...]


class JsonSource:
    def __init__(self, path: Path, settings: Settings, progress: Progress) -> None:
        self.path = path
        self._fields = self._find_fields(progress)
        self.names = [".".join(keys) for keys in self._fields]
        try:
            self.choice = choose(self.names, settings, str(path), folder_columns(path))
        except InputError as error:
            if advice := preset_advice(path, settings):
                raise InputError(f"{path}: the events are not in plain fields. {advice}") from None
            raise InputError(f"{error} A path such as items[*].item_id reaches into an array.") from None

    def chunks(self, positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        fields = [self._fields[position] for position in positions]
        return chunked(
            (line, [event.get(keys[0]) if len(keys) == 1 else _follow(event, keys) for keys in fields])
            for line, event in self._objects(reject)
        )

    def _objects(self, reject: Reject) -> Iterator[tuple[int, dict[str, Any]]]:
        for line, text in enumerate(read_lines(self.path), 1):
            try:
                event = _DECODER.decode(text)
            except (msgspec.DecodeError, RecursionError) as error:
                if text.strip():
                    reject(line, "not_json", f"The line is not JSON: {error}{json_hint(text.encode()) or '.'}")
                continue
            if isinstance(event, dict):
                yield line, event
            else:
                reject(line, "not_an_object", "The line is JSON, but not an object.")

    def _find_fields(self, progress: Progress) -> list[Keys]:
        """Look at every line, since an optional field may first appear on the last."""
        fields: dict[Keys, None] = {}
        plain: set[str] = set()

        def visit(value: dict[str, Any], parents: Keys) -> None:
            for key, child in value.items():
                if isinstance(child, dict) and len(parents) < _MAX_DEPTH:
                    visit(child, (*parents, key))
                elif len(fields) < _MAX_FIELDS or (not parents and len(plain) < _MAX_FIELDS):
                    fields[*parents, key] = None
                    if not parents and child is not None:
                        plain.add(key)

        for line, event in self._objects(lambda *_: None):
            if not line % CHUNK_ROWS:
                progress(f"Finding the fields of {self.path}: {line:,} lines")
            if not plain.issuperset(event):
                visit(event, ())
        if not fields:
            hint = json_hint(next(filter(str.strip, read_lines(self.path)), "").encode()) or "."
            raise InputError(
                f"{self.path}: no line is a JSON object with fields{hint} Write one event a line: "
                "`jq -c '.[]'` does so for an array, and `jq -c .` for indented objects."
            )
        # A null in place of an object does not make its name a column.
        parents = {keys[:depth] for keys in fields for depth in range(1, len(keys))}
        return [keys for keys in fields if keys not in parents or (len(keys) == 1 and keys[0] in plain)]


def _follow(value: Any, keys: Keys) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
