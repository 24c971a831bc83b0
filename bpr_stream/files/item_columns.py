"""Finds the columns of a table that hold an item's id and each of its fields, and reads their cells."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from math import inf
from typing import Any, NamedTuple

from bpr_stream.config.placeholders import ALL_PLACEHOLDERS
from bpr_stream.errors import InputError
from bpr_stream.events.fields import MAX_FIELDS
from bpr_stream.events.items import OWN_ID
from bpr_stream.events.paths import Path, follow, parse
from bpr_stream.files.columns import named_columns, number
from bpr_stream.files.csv_cells import without_mark
from bpr_stream.files.table import Chunk, Column, Reject, Table, first_cells, ignore
from bpr_stream.files.whole_ids import WholeIds
from bpr_stream.settings import Settings

_MOST_COLUMNS = 10 * MAX_FIELDS  # as those that are empty do not count towards the limit
_FIELD_NAME = re.compile(r'[^"\\\x00-\x1f\ud800-\udfff]{1,100}')
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_TOTAL = re.compile(r"((grand|sub) ?)?totals?( général)?:?|sum:?|summe:?|gesamt(summe|ergebnis)?:?", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d_]{4}")  # longer than a currency's code


class Source(NamedTuple):
    """A column, and the rest of a path that leads into its cells."""

    position: int
    rest: Path | None = None

    def values(self, cells: Column) -> Column:
        """A path through an array gives a list."""
        if self.rest is None:
            return cells
        if not self.rest.scope:
            return follow(list(cells), self.rest.steps)
        return [_through_arrays(cell, self.rest) for cell in cells]


class ItemColumns:
    """`fields` has the sources of each field that is kept, of which the first with a value counts in each row."""

    def __init__(self, table: Table, settings: Settings) -> None:
        self._table = table
        self._names = [name.strip() for name in table.names]
        self._has_plain_quotes = bool(table.separator) and settings.files.quote == "none"
        self.warnings = list[str]()
        catalogue = settings.catalogue
        self._ids = [Source(position) for position in table.choice["item"]]
        self._ids = self._ids or self._sources(catalogue.item, "catalogue.item")
        if not self._ids:
            raise InputError(f"{table.path} has nothing at {' or '.join(catalogue.item)}. Check catalogue.item.")
        self.fields = {} if catalogue.fields else self._all_columns()
        for name in [*catalogue.fields, *filter(None, [catalogue.parent])]:
            setting = f"catalogue.fields.{name}.path"
            by_path = self._sources(catalogue.field(name).path, setting)
            self.fields[name] = by_path or ([] if number(name) else self._sources([name], setting, is_path=False))
        self.fields.pop(OWN_ID, None)
        self._whole_ids = WholeIds(self._id_cells)

    def chunks(self, reject: Reject) -> Iterator[Chunk]:
        """The ids, and then a column for each field. A last row of totals is left out."""
        groups = [self._ids, *self.fields.values()]
        for chunk, following in pairwise(chain(self._read(groups, reject), [None])):
            assert chunk
            lines, columns = chunk if following else self._without_total(chunk)
            if lines:
                yield lines, [self._whole_ids.restore(columns[0]), *columns[1:]]

    def _read(self, groups: list[list[Source]], reject: Reject) -> Iterator[Chunk]:
        positions = list(dict.fromkeys(source.position for group in groups for source in group))
        for lines, cells in self._table.chunks(positions, reject):
            columns = dict(zip(positions, map(self._unescaped, cells), strict=True))
            none = [[None] * len(lines)]
            ids, *fields = ([source.values(columns[source.position]) for source in group] or none for group in groups)
            yield lines, [first_cells(ids, ALL_PLACEHOLDERS), *map(first_cells, fields)]

    def _id_cells(self) -> Iterator[tuple[int, Any]]:
        for lines, (ids,) in self._read([self._ids], ignore):
            yield from (pair for pair in zip(lines, ids, strict=True) if not _TOTAL.fullmatch(str(pair[1])))

    def _unescaped(self, cells: Column) -> Column:
        try:
            text = "".join(cells)
        except TypeError:
            text = "".join([cell for cell in cells if type(cell) is str])
            if inf in cells or -inf in cells:  # as text, since JSON would lose it and it would not be reported
                cells = [str(cell) if cell in (inf, -inf) else cell for cell in cells]
        if not self._table.is_text:
            return cells
        if self._has_plain_quotes and '"' in text:
            cells = list(map(_unquoted, cells))
        return [without_mark(cell) if type(cell) is str else cell for cell in cells] if "'" in text else cells

    def _without_total(self, chunk: Chunk) -> Chunk:
        """Such a row has one word, such as Total, and otherwise only numbers."""
        lines, columns = chunk
        item, *others = (str(column[-1] or "").strip() for column in columns)
        cells = [cell for cell in (item, *others) if cell]
        if not (self._table.is_text and cells and others and _TOTAL.fullmatch(cells[0])):
            return chunk
        if any(_WORD.search(cell) for cell in cells[1:] if cell != item):
            return chunk
        self.warnings.append(
            f"{self._table.path}, line {lines[-1]}: the row {cells[0]!r} holds totals, and is left out."
        )
        return lines[:-1], [column[:-1] for column in columns]

    def _all_columns(self) -> dict[str, list[Source]]:
        table = self._table
        taken = {source.position for source in self._ids if not source.rest}
        named = [(name, at) for at, name in enumerate(self._names) if name and at not in table.nested]
        if len(named) > _MOST_COLUMNS:
            raise too_many_fields(table)
        for name, count in Counter(name for name, _ in named).items():
            if count > 1:
                raise InputError(f"{table.path} has several columns named {name!r}. Rename all but one.")
        fields = {}
        for name, position in named:
            if position in taken:
                continue
            left_out = f"{table.path}: the column {name!r:.120} is left out, as"
            if name == OWN_ID:
                self.warnings.append(f"{left_out} that name is the id's. Rename it to keep it.")
            elif not _FIELD_NAME.fullmatch(name):
                self.warnings.append(f"{left_out} a field's name has up to 100 characters, and no quote or backslash.")
            else:
                fields[name] = [Source(position)]
        return fields

    def _sources(self, keys: Sequence[str], setting: str, *, is_path: bool = True) -> list[Source]:
        """A column's name may hold dots or brackets, so each key is first tried as a name."""
        find = partial(named_columns, names=self._names, setting=setting, location=str(self._table.path))
        sources = []
        for key in keys:
            positions = find([key]) if key in self._names or "[" not in key else []
            sources += list(map(Source, positions))
            if is_path and not positions and not self._table.separator:
                sources += self._sources_by_path(parse(key, setting))
        return sources

    def _sources_by_path(self, path: Path) -> list[Source]:
        """The column that the longest start of the path names."""
        steps = (*path.scope, path.steps)[0]
        for length in range(len(steps), 0, -1):
            name = ".".join(map(str, steps[:length]))
            if name in self._names:
                rest = steps[length:]
                inner = Path((rest, *path.scope[1:]), path.steps) if path.scope else Path((), rest)
                return [Source(self._names.index(name), inner)]
        return []


def too_many_fields(table: Table) -> InputError:
    return InputError(
        f"{table.path} has more than {MAX_FIELDS} fields, which is the limit. Name those that you need in "
        "catalogue.fields."
    )


def _unquoted(cell: str) -> str:
    """A feed's quotes are plain text, except where a spreadsheet has quoted a whole cell."""
    match = _QUOTED.fullmatch(cell)
    return match[1].replace('""', '"') if match else cell


def _through_arrays(cell: Any, path: Path) -> list[Any] | None:
    nodes = [cell]
    for steps in path.scope:
        nodes = [node for array in follow(nodes, steps) if type(array) is list for node in array]
    values = (value for value in follow(nodes, path.steps) if value not in (None, ""))
    return [each for value in values for each in (value if type(value) is list else [value])] or None
