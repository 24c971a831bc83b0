"""Gives the fields of JSON objects or XML elements as columns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from bpr_stream.errors import InputError
from bpr_stream.events.paths import follow
from bpr_stream.files.layouts import Layout
from bpr_stream.files.table import CHUNK_ROWS, Chunk, Progress, Reject, Table

MAX_DEPTH = 16
_MAX_COLUMNS = 10_000  # objects that are keyed by ids would add names without end

Keys = tuple[str, ...]
# Gives each object with its line, from the first at every call.
Objects = Callable[[Reject], Iterator[tuple[int, dict[str, Any]]]]


def object_table(path: Path, objects: Objects, layout: Layout, progress: Progress, *, is_text: bool = False) -> Table:
    """Every object is looked at, since an optional field may first appear in the last."""
    faults = list[str]()

    def note_fault(line: int, reason: str, detail: str) -> None:
        if not faults:
            faults.append(f" Line {line}: {detail}")

    def watched() -> Iterator[dict[str, Any]]:
        for line, each in objects(note_fault):
            if not line % CHUNK_ROWS:
                progress(f"Finding the fields of {path}: {line:,} lines")
            yield each

    fields = find_fields(watched())
    if not fields:
        raise InputError(
            f"{path} has no object with fields.{''.join(faults)} Write one {layout.row} a line, or one array of them."
        )

    def chunks(positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        rows = objects(reject)
        while some := list(islice(rows, CHUNK_ROWS)):
            nodes = [node for _, node in some]
            yield [line for line, _ in some], [follow(nodes, fields[position]) for position in positions]

    names = [".".join(keys) for keys in fields]
    nested = {position for position, keys in enumerate(fields) if len(keys) > 1}
    return Table(path, names, layout.choose(names, str(path)), chunks, is_text, nested=nested)


def find_fields(objects: Iterable[dict[str, Any]]) -> list[Keys]:
    fields: dict[Keys, None] = {}
    plain: set[str] = set()

    def visit(value: dict[str, Any], parents: Keys) -> None:
        for key, child in value.items():
            if isinstance(child, dict) and len(parents) < MAX_DEPTH:
                visit(child, (*parents, key))
            elif len(fields) < _MAX_COLUMNS or (not parents and len(plain) < _MAX_COLUMNS):
                fields[*parents, key] = None
                if not parents and child is not None:
                    plain.add(key)

    for each in objects:
        if not plain.issuperset(each):
            visit(each, ())
    # A null in place of an object does not make its name a column.
    parents = {keys[:depth] for keys in fields for depth in range(1, len(keys))}
    return [keys for keys in fields if keys not in parents or (len(keys) == 1 and keys[0] in plain)]
