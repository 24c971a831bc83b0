"""Reads the sheet of a workbook, with the cells that it would have in a CSV file."""

from collections.abc import Iterator
from datetime import date
from functools import partial
from io import BytesIO
from itertools import count, islice
from pathlib import Path
from typing import Any

from bpr_stream.errors import InputError
from bpr_stream.events.fields import to_text
from bpr_stream.files.columns import NoColumnError, listing
from bpr_stream.files.layouts import Layout
from bpr_stream.files.sheets import Rows, sheet_table
from bpr_stream.files.table import CHUNK_ROWS, Table
from bpr_stream.files.text import open_bytes


def workbook_table(path: Path, layout: Layout) -> Table:
    """The one visible sheet that has the layout's columns."""
    tables = {}
    failures = []
    for sheet in _sheets(path):
        try:
            tables[sheet.name] = sheet_table(path, partial(_rows, sheet), layout)
        except NoColumnError as error:
            failures.append((sheet.height, NoColumnError(f"{error} {layout.advice}".strip())))
    if len(tables) > 1:
        raise InputError(
            f"{path} has {layout.row}s in several sheets: {listing(list(tables))}. Hide all but one, or save each as "
            "a file of its own."
        )
    if failures and not tables:
        raise max(failures, key=lambda failure: failure[0])[1]
    if not tables:
        raise InputError(f"{path} is empty. Check the export, or leave the file out.")
    return tables.popitem()[1]


def _sheets(path: Path) -> list[Any]:
    try:
        import python_calamine as calamine
    except ImportError:
        raise InputError(
            f"{path} is a workbook or a zip archive. To read workbooks, run: pip install 'bpr-stream[xlsx]'. "
            "Unpack an archive, and name its files."
        ) from None
    with open_bytes(path) as stream:
        content = BytesIO(stream.read())
    try:
        workbook = calamine.CalamineWorkbook.from_filelike(content)
        visible = [each for each in workbook.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible]
        sheets = [workbook.get_sheet_by_name(each.name, load_merged_cells=False) for each in visible]
    except calamine.CalamineError as error:
        raise InputError(
            f"{path} is a zip archive or a damaged workbook ({error}). Unpack it, and name the files or their folder; "
            "or save it again."
        ) from None
    return [sheet for sheet in sheets if sheet.height]


def _rows(sheet: Any) -> Iterator[Rows]:
    rows = sheet.iter_rows()
    for first in count(1, CHUNK_ROWS):
        texts = [[cell if type(cell) is str else _text(cell) for cell in row] for row in islice(rows, CHUNK_ROWS)]
        if not texts:
            return
        yield range(first, first + len(texts)), texts


def _text(cell: object) -> str:
    if isinstance(cell, date):
        return cell.isoformat()
    if isinstance(cell, float):
        return to_text(float(f"{cell:.15g}") if cell % 1 else cell)  # a sheet shows 0.1 + 0.2 as 0.3
    return to_text(cell) if isinstance(cell, int) else str(cell)
