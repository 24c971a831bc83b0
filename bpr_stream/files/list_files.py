"""Writes lists as rows of user, rank, item and score, in bounded memory.

The lists are spooled as JSON, one a line. DuckDB then makes the rows, a column at a time.
"""

import glob
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, NamedTuple

import duckdb
import msgspec

from bpr_stream.errors import InputError
from bpr_stream.files.event_files import connect

_COPY = """
COPY (
    SELECT "user", unnest(range(1, len(items) + 1))::INTEGER AS rank, unnest(items) AS item, unnest(scores) AS score
    FROM read_ndjson($spool, hive_partitioning = false, columns = {{
        'user': 'TEXT', items: 'TEXT[]', scores: 'DOUBLE[]'
    }})
) TO $out ({options}, USE_TMP_FILE false)
"""

_MONTH = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t(?:ember)?)?|oct(?:ober)?"
    "|nov(?:ember)?|dec(?:ember)?"
)
_CHANGED_BY_SPREADSHEETS = re.compile(
    rf"""
    [-=+@'\#\s\x00-\x1f\uff0b\uff0d\uff1d\uff20].*  # a formula, also in full width; an error value; our own mark
    | true | false
    | (?! (?:0|[1-9][0-9]{{0,10}}) \Z )  # a whole number of up to 11 digits is shown and saved as it was
      (?=\D*\d)  # else a number, a date or a time: digits, punctuation, and the few letters that those may have
      (?: [\W\d] | {_MONTH} | [ap]m | (?<=\s)[ap] | (?<=[\d.,])[et](?=[-+]?\d) | (?<=:\d\d)z )++
    """,
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
_NEEDS_QUOTES = re.compile(r'[,;\t"\r\n]')  # some spreadsheets also split at a semicolon or a tab


def csv_cell(id_: str) -> str:
    """An id that a spreadsheet would change or run gets an apostrophe in front, and so stays text."""
    text = f"'{id_}" if _CHANGED_BY_SPREADSHEETS.fullmatch(id_) else id_
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


class ListFormat(NamedTuple):
    options: str  # of DuckDB's COPY
    spell: Callable[[str], str] = str  # an id as the file has it


_FORMATS = {
    ".parquet": ListFormat("FORMAT parquet"),
    ".csv": ListFormat("FORMAT csv, HEADER, QUOTE '', ESCAPE ''", csv_cell),
    ".jsonl": ListFormat("FORMAT json"),
    ".ndjson": ListFormat("FORMAT json"),
}


def list_format_of(path: Path) -> ListFormat:
    if found := _FORMATS.get(path.suffix.lower()):
        return found
    raise InputError(f"The ending of {path} names no format. Choose from {', '.join(_FORMATS)}.")


class _List(msgspec.Struct, gc=False):
    user: str
    items: Sequence[str]
    scores: Sequence[float]


class ListWriter:
    """Ids must be as the format spells them."""

    def __init__(self, spool: BinaryIO) -> None:
        self._spool, self._encoder = spool, msgspec.json.Encoder()

    def add(self, users: Iterable[str], lists: Iterable[tuple[Sequence[str], Sequence[float]]]) -> None:
        lines = self._encoder.encode_lines([_List(user, *pair) for user, pair in zip(users, lists, strict=True)])
        try:
            self._spool.write(lines)
            self._spool.flush()
        except OSError as error:
            raise InputError(f"The lists cannot be kept: {error.strerror}. Point TMPDIR at a disk with room.") from None


@contextmanager
def write_lists(path: Path, list_format: ListFormat) -> Iterator[ListWriter]:
    """The file is written at the block's end. Raises OSError if that fails."""
    with TemporaryDirectory(prefix="bpr-stream-") as folder:
        spool = Path(folder, "spool")
        with spool.open("wb") as file:
            yield ListWriter(file)
        with connect(Path(folder)) as db:
            db.execute("SET threads = 1")  # with more, rows wait in memory for their turn
            try:
                paths = {"spool": glob.escape(str(spool)), "out": str(path.absolute())}
                db.execute(_COPY.format(options=list_format.options), paths)
            except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
                raise OSError(str(error).partition("\n")[0]) from None
