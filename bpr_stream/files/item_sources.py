"""Reads a catalogue file of any format as columns: the id, and then one for each field that is kept."""

import csv
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import duckdb

from bpr_stream.config.placeholders import ALL_PLACEHOLDERS
from bpr_stream.errors import InputError
from bpr_stream.events.items import OWN_ID, ItemExtractor
from bpr_stream.events.paths import follow, parse
from bpr_stream.files.columns import Choice, NoColumnError, choose_item_id, named_columns, number
from bpr_stream.files.csv_source import HEAD_ROWS, CsvSource, Record, filled
from bpr_stream.files.json_source import JsonSource, Keys
from bpr_stream.files.parquet_source import CASTS, ParquetSource
from bpr_stream.files.rows import Chunk, Column, Progress, Reject, chunked, first_cells
from bpr_stream.files.text import format_of, read_lines
from bpr_stream.settings import Settings

_SEPARATORS = ",\t;|"
_HEAD_LINES = 2000


class ItemSource(Protocol):
    """A catalogue file of any format."""

    names: list[str]  # of all the file's columns
    choice: Choice  # the id's, under `item`
    fields: list[str]

    def items(self, reject: Reject) -> Iterator[Chunk]:
        """From the file's start at every call."""


class CsvItems(CsvSource):
    """A catalogue in CSV or TSV."""

    _ROW = "item"

    def __init__(self, path: Path, settings: Settings, db: duckdb.DuckDBPyConnection, scratch: Path) -> None:
        super().__init__(path, settings, db, scratch)
        names = [name.strip() for name in self.names]
        self._columns = dict[str, list[int]]()
        for name, field in settings.catalogue.fields.items():
            by_path, by_name = (
                named_columns(keys, names, f"catalogue.fields.{name}.path", str(path))
                for keys in (field.path, () if number(name) else [name])
            )
            self._columns[name] = by_path or by_name
        if not self._columns:
            self._columns = {name: [at] for at, name in enumerate(names) if name and at not in self.choice["item"]}
            twice = [name for name, count in Counter(names).items() if name and count > 1]
            if twice:
                raise InputError(f"{path} has several columns named {twice[0]!r}. Rename all but one.")
        self.fields = list(self._columns)

    @property
    def may_have_decimal_commas(self) -> bool:
        """Spreadsheets separate by semicolons where they write 8,50."""
        return self._separator == ";"

    def items(self, reject: Reject) -> Iterator[Chunk]:
        groups = [self.choice["item"], *self._columns.values()]
        positions = [position for group in groups for position in group]
        for lines, cells in self.chunks(positions, reject):
            columns = dict(zip(positions, cells, strict=True))
            none = [[None] * len(lines)]
            ids, *fields = ([columns[position] for position in group] or none for group in groups)
            yield lines, [first_cells(ids, ALL_PLACEHOLDERS), *map(first_cells, fields)]

    def _likely_separators(self, db: duckdb.DuckDBPyConnection, scratch: Path) -> list[str]:
        """The one that leaves the fewest rows undivided. Tags and descriptions of many lines mislead DuckDB."""
        head = list(islice(read_lines(self.path), _HEAD_LINES))

        def score(separator: str) -> tuple[int, float]:
            widths: list[int] = []
            with suppress(csv.Error):
                widths.extend(map(len, islice(csv.reader(head, delimiter=separator), HEAD_ROWS)))
            return -widths.count(1), sum(widths) / max(1, len(widths))

        return [max(_SEPARATORS, key=score)]

    def _find_header(self, head: list[Record], settings: Settings) -> tuple[int, list[str], Choice]:
        """A header is wider than all above it. Else an item of the category "Book" could be taken for one."""
        catalogue = settings.catalogue
        keys = [*catalogue.item, *(key for field in catalogue.fields.values() for key in field.path or [""])]
        if catalogue.fields and all(map(number, keys)):
            widths = [len(cells) for _, cells in head]
            names = [f"column {nth + 1}" for nth in range(max(widths, key=widths.count))]
            return 0, names, {"item": choose_item_id(names, settings, str(self.path))}
        widest = int(any(filled(cells) > 1 for _, cells in head))
        failure = NoColumnError()
        for line, cells in head:
            if filled(cells) > widest:
                try:
                    return line, cells, {"item": choose_item_id(cells, settings, f"{self.path}, line {line}")}
                except NoColumnError as error:
                    widest = filled(cells)
                    failure = error
        raise failure

    def _note_possible_header(self, line: int, cells: list[str]) -> None:
        self.warnings["header"] = f"{self.path}, line {line} was taken as an item, as the columns are given by number."

    def _advice(self, head: list[Record]) -> str:
        return f"If the separator is not {self._separator!r}, give it with --set files.separator=TEXT."


class JsonItems(JsonSource):
    """A catalogue in JSON lines."""

    _ROW = "item"

    def __init__(self, path: Path, settings: Settings, progress: Progress) -> None:
        super().__init__(path, settings, progress)
        self._mapping = _ObjectMapping(self._fields, self.choice, settings)
        self.fields = self._mapping.fields

    def items(self, reject: Reject) -> Iterator[Chunk]:
        return self._mapping.chunks(self._objects(reject))

    def _choose(self, settings: Settings) -> Choice:
        return _id_choice(self.names, settings, self.path)


class ParquetItems(ParquetSource):
    """A catalogue in Parquet."""

    _casts = CASTS | dict.fromkeys(("list", "array", "map"), "to_json({0})")

    def __init__(self, path: Path, settings: Settings, db: duckdb.DuckDBPyConnection, scratch: Path) -> None:
        super().__init__(path, settings, db, scratch)
        self._mapping = _ObjectMapping([keys for keys, _ in self._leaves], self.choice, settings)
        self.fields = self._mapping.fields
        times = {".".join(keys) for keys, kind in self._leaves if kind.startswith(("timestamp", "date"))}
        paths = {name: field.path for name, field in settings.catalogue.fields.items()}
        self.time_fields = {name for name in self.fields if times.intersection(paths.get(name) or [name])}

    def items(self, reject: Reject) -> Iterator[Chunk]:
        return self._mapping.chunks(self._objects(reject))

    def _choose(self, settings: Settings) -> Choice:
        return _id_choice(self.names, settings, self.path)

    def _objects(self, reject: Reject) -> Iterator[tuple[int, dict[str, Any]]]:
        for lines, columns in self.chunks(range(len(self._leaves)), reject):
            rows: list[dict[str, Any]] = [{} for _ in lines]
            for ((*parents, name), kind), cells in zip(self._leaves, columns, strict=True):
                nodes = rows
                is_json = kind in ("list", "array", "map")
                for parent in parents:
                    nodes = [node.setdefault(parent, {}) for node in nodes]
                for node, cell in zip(nodes, cells, strict=True):
                    node[name] = json.loads(cell) if is_json and cell else cell  # unlike msgspec, it takes NaN
            yield from zip(lines, rows, strict=True)


class _ObjectMapping:
    """Finds the id and the fields in nested objects, by the same paths as on the topic."""

    def __init__(self, columns: Sequence[Keys], choice: Choice, settings: Settings) -> None:
        self._ids: list[tuple[Any, ...]] = [columns[position] for position in choice["item"]] or [
            parse(text, "catalogue.item").steps for text in settings.catalogue.item
        ]
        self._extractor = ItemExtractor(settings) if settings.catalogue.fields else None
        self.fields = list(settings.catalogue.fields) or [
            keys[0] for keys in columns if len(keys) == 1 and keys not in self._ids
        ]

    def chunks(self, objects: Iterable[tuple[int, dict[str, Any]]]) -> Iterator[Chunk]:
        for lines, (nodes,) in chunked((line, [node]) for line, node in objects):
            ids = first_cells([follow(list(nodes), steps) for steps in self._ids], ALL_PLACEHOLDERS)
            found = list(map(self._extractor.fields, nodes)) if self._extractor else list(nodes)
            columns: list[Column] = [follow(found, (name,)) for name in self.fields]
            yield lines, [ids, *columns]


def open_items(
    path: Path, settings: Settings, db: duckdb.DuckDBPyConnection, scratch: Path, progress: Progress
) -> ItemSource:
    kind = format_of(path, "item")
    if kind == "json":
        return JsonItems(path, settings, progress)
    return (ParquetItems if kind == "parquet" else CsvItems)(path, settings, db, scratch)


def _id_choice(names: list[str], settings: Settings, path: Path) -> Choice:
    """A path such as variants[0].sku is no column."""
    if OWN_ID not in names and any("[" in text for text in settings.catalogue.item):
        return {"item": []}
    return {"item": choose_item_id(names, settings, str(path))}
