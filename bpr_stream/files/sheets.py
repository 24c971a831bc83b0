"""Finds the header among the rows of a CSV file or a worksheet, and gives the rows below it as columns."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from bpr_stream.errors import InputError
from bpr_stream.files.columns import Choice, NoColumnError, unnamed_column
from bpr_stream.files.layouts import Layout, Record
from bpr_stream.files.table import Chunk, Reject, Table, chunked

HEAD_ROWS = 50  # the header is among these

# Some rows' lines, and their cells row by row.
Rows = tuple[Sequence[int], list[list[str]]]


class Header(NamedTuple):
    """The names of a sheet's columns, and those chosen."""

    line: int  # 0 where there is none
    names: list[str]
    choice: Choice


def sheet_table(path: Path, read_rows: Callable[[], Iterator[Rows]], layout: Layout) -> Table:
    """`read_rows` starts from the first row at every call."""
    records = (record for rows in read_rows() for record in zip(*rows, strict=True))
    head = list(islice((record for record in records if _filled(record[1])), HEAD_ROWS))
    if not head:
        raise InputError(f"{path} is empty. Check the export, or leave the file out.")
    header = _find_header(path, head, layout) if layout.has_header(head, str(path)) else _no_header(path, head, layout)
    doubt = None if header.line else layout.doubt(head[0], header.choice, str(path))

    def chunks(positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        for lines, rows in read_rows():
            if lines[0] > header.line and set(map(len, rows)) == {len(header.names)}:
                columns = list(zip(*rows, strict=True))
                chosen = [columns[position] for position in positions]
                # Neither a blank row nor a second header is among them, so none needs a closer look.
                if all(map(str.strip, chosen[0])) and header.names[positions[0]] not in chosen[0]:
                    yield lines, chosen
                    continue
            tidy = _data_rows(zip(lines, rows, strict=True), header, reject)
            yield from chunked((line, [cells[position] for position in positions]) for line, cells in tidy)

    return Table(path, header.names, header.choice, chunks, is_text=True, warnings={"header": doubt} if doubt else {})


def _find_header(path: Path, head: list[Record], layout: Layout) -> Header:
    """The first row that has the layout's columns. A row of one cell is a title, unless no row has more."""
    title_width = int(any(_filled(cells) > 1 for _, cells in head))
    failures = []
    for line, cells in head:
        if _filled(cells) > title_width:
            try:
                return Header(line, cells, layout.choose(cells, f"{path}, line {line}"))
            except NoColumnError as error:
                failures.append((_width(cells), error))
            if layout.is_header_widest:
                title_width = _width(cells)
    raise max(failures, key=itemgetter(0))[1]


def _no_header(path: Path, head: list[Record], layout: Layout) -> Header:
    """The commonest width that has the layout's columns, so that one row with a stray separator adds no column."""
    widths = [len(cells) for _, cells in head]
    width = max(widths, key=widths.count)
    while True:
        names = [unnamed_column(nth) for nth in range(1, width + 1)]
        try:
            return Header(0, names, layout.choose(names, str(path)))
        except NoColumnError:
            if width == max(widths):
                raise
        width = min(each for each in widths if each > width)


def _data_rows(records: Iterator[Record], header: Header, reject: Reject) -> Iterator[Record]:
    """The rows that hold data, each at least as wide as the header."""
    width = len(header.names)
    for line, cells in records:
        if line == header.line or "".join(cells).strip() in ("", "```"):  # the end of a pasted block of code
            continue
        if line < header.line:
            if _filled(cells) >= _filled(header.names):  # anything narrower is a title
                reject(line, "bad_row", f"The row is above the header, which is on line {header.line}.")
        elif cells == header.names:
            reject(line, "bad_row", "The row repeats the header.")
        elif _filled(cells[width:]):
            # An unquoted separator has moved the cells, so none of them can be trusted.
            reject(line, "bad_row", f"The row has {len(cells)} cells, but the file has {width} columns.")
        else:
            yield line, cells + [""] * (width - len(cells))


def _filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _width(cells: Sequence[str]) -> int:
    """Up to the last cell that is filled, as pandas leaves the first name of a header empty."""
    return max(nth for nth, cell in enumerate(cells, 1) if cell.strip())
