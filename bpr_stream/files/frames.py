"""Reads a pandas, Polars or Arrow table, with the cells that the same rows in a file would have."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from pathlib import Path
from types import NoneType
from typing import Any
from uuid import UUID

import narwhals
import numpy as np
from narwhals.exceptions import DuplicateError

from bpr_stream.errors import InputError
from bpr_stream.files.layouts import Layout
from bpr_stream.files.table import Chunk, Column, Reject, Table

_PATH = Path("the table")
_CHUNK_ROWS = 20_000
_EXACT_FLOAT32 = 2**24
_JSON_TYPES = {str, int, bool, NoneType}
_SETTINGS_ADVICE = " In Python, --set SECTION.KEY=VALUE is Recommender({SECTION: {KEY: VALUE}})."

Series = narwhals.Series[Any]


def frame_table(source: object, layout: Layout) -> Table:
    """Its lines are the rows' positions, from 0. A named index is a column."""
    frame = _as_frame(source)
    leaves = [leaf for column in frame.iter_columns() for leaf in _leaves(str(column.name), column)]
    names = [name for name, _ in leaves]

    def chunks(positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        for start in range(0, len(frame), _CHUNK_ROWS):
            stop = min(start + _CHUNK_ROWS, len(frame))
            yield range(start, stop), [_cells(leaves[position][1][start:stop]) for position in positions]

    outer = set(map(str, frame.columns))
    nested = {position for position, name in enumerate(names) if name not in outer}
    times = {position for position, (_, column) in enumerate(leaves) if _has_times(column)}
    return Table(_PATH, names, layout.choose(names, str(_PATH)), chunks, is_text=True, nested=nested, times=times)


def cells_of(values: Any) -> Column:
    """The cells of a series, or of any other sequence."""
    series = narwhals.from_native(values, series_only=True, pass_through=True)
    return _cells(series) if isinstance(series, narwhals.Series) else list(map(_plain, values))


def for_python(message: str) -> str:
    """Adapt a message of the commands that read files."""
    message = message[0].upper() + message[1:] if message.startswith(str(_PATH)) else message
    return message + _SETTINGS_ADVICE if "--set " in message else message


def _has_times(column: Series) -> bool:
    if column.dtype == narwhals.Object:
        return any(isinstance(cell, date) for cell in column.drop_nulls().head(1).to_list())
    return column.dtype in (narwhals.Datetime, narwhals.Date)


def _as_frame(table: Any) -> narwhals.DataFrame[Any]:
    if narwhals.dependencies.is_pandas_dataframe(table):
        table = table.reset_index([name for name in table.index.names if name is not None and name not in table])
    try:
        frame = narwhals.from_native(table, pass_through=True)
    except DuplicateError:
        raise InputError("Two columns of the table have the same name. Rename or drop one.") from None
    if isinstance(frame, narwhals.LazyFrame):
        return frame.collect()
    if not isinstance(frame, narwhals.DataFrame):
        raise InputError(
            f"Expected users and items, or one pandas, Polars or Arrow table, but got one {type(table).__name__}."
        )
    return frame


def _leaves(name: str, column: Series) -> Iterator[tuple[str, Series]]:
    if isinstance(column.dtype, narwhals.Struct):
        for field in column.dtype.fields:
            yield from _leaves(f"{name}.{field.name}", column.struct.field(field.name))
    else:
        yield name, column


def _cells(column: Series) -> Column:
    """The values as a Parquet file gives them, with None for each library's markers of a missing one."""
    cells: list[Any]
    if column.dtype == narwhals.Datetime:  # as text, since a number near 1970 would be taken for another unit
        cells = column.to_numpy().astype("datetime64[us]").astype(str).tolist()
    elif column.dtype == narwhals.Float32:
        cells = list(column.to_numpy().astype(np.float32))
    else:
        cells = column.to_list()
    for row in np.flatnonzero(column.is_null().to_numpy()).tolist():
        cells[row] = None
    return cells if set(map(type, cells)) <= _JSON_TYPES else list(map(_plain, cells))


def _plain(cell: Any) -> Any:
    """What cannot be converted stays as it is, and is refused with its row."""
    if isinstance(cell, np.float32):  # by its text, 4.1 does not become 4.0999999; a larger one has lost digits
        return cell if abs(cell) >= _EXACT_FLOAT32 else _plain(float(str(cell)))
    if isinstance(cell, Decimal):
        return int(cell) if cell.is_finite() and cell == int(cell) else _plain(float(cell))
    if isinstance(cell, float):
        return None if cell != cell else float(cell)
    if isinstance(cell, date):
        return cell.isoformat()
    if isinstance(cell, set | frozenset):
        return sorted(map(_plain, cell), key=str)
    if isinstance(cell, list | tuple | np.ndarray):
        return list(map(_plain, cell))
    if isinstance(cell, UUID | np.datetime64):
        return str(cell)
    if isinstance(cell, bytes):
        with suppress(UnicodeDecodeError):
            return cell.decode()
    return cell.item() if isinstance(cell, np.generic) else cell
