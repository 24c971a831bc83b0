"""Reads the ids of a `--file`: one a line, or a column of a table in any format."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from bpr_stream.errors import InputError
from bpr_stream.events.values import to_id
from bpr_stream.files.csv_cells import without_mark
from bpr_stream.files.formats import format_of, open_table
from bpr_stream.files.layouts import IdLayout
from bpr_stream.files.text import read_lines
from bpr_stream.files.whole_ids import WholeIds
from bpr_stream.files.workspace import Workspace
from bpr_stream.settings import Settings

# No bar divides it, as some services' user ids hold one.
_ONE_CELL = re.compile(r'"(?:[^"]|"")*"|[^",;\t][^,;\t]*')
_SEVERAL = (
    "It has several columns. Keep only the ids, one a line, in double quotes where an id holds a comma, a semicolon "
    "or a tab."
)


def read_ids(path: Path, role: str, settings: Settings) -> list[str]:
    """Raises InputError at the first row that cannot be read."""

    def refuse(line: int, reason: str, detail: str) -> NoReturn:
        raise InputError(f"{path}, line {line}: {detail}")

    encoding = settings.files.encoding
    is_csv = format_of(path, encoding) == "csv"
    first = next(_filled_lines(path, encoding), (0, "-"))[1] if is_csv else ""
    rows = []
    if _ONE_CELL.fullmatch(first) and (settings.files.separator or "\n") not in first:
        for line, text in _filled_lines(path, encoding):
            if not _ONE_CELL.fullmatch(text):
                refuse(line, "bad_row", _SEVERAL)
            rows.append((line, text[1:-1].replace('""', '"') if text.startswith('"') else text))
    else:
        with Workspace() as workspace:
            table = open_table(path, IdLayout(settings, role), workspace)
            for lines, (cells,) in table.chunks(table.choice["id"][:1], refuse):
                rows += zip(lines, [cell.strip() for cell in cells] if table.separator else cells, strict=True)
        if not rows:
            raise InputError(f"{path} has one row of several columns, and nothing below it. Write one id a line.")
    ids = []
    for (line, _), cell in zip(rows, WholeIds(lambda: rows).restore([cell for _, cell in rows]), strict=True):
        try:
            ids.append(to_id(without_mark(cell) if is_csv else cell, role))
        except InputError as error:
            refuse(line, "bad_row", str(error))
    return ids


def _filled_lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """Without outer spaces and trailing empty cells."""
    texts = (line.strip().rstrip(",;\t ") for line in read_lines(path, encoding))
    return ((line, text) for line, text in enumerate(texts, 1) if text)
