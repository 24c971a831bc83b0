"""A file with one id a line in, the ids out."""

import csv
import re
from pathlib import Path

from bpr_stream.errors import InputError
from bpr_stream.ingest.file_bytes import read_lines
from bpr_stream.ingest.values import to_id

_ONE_CELL = re.compile(r'"(?:[^"]|"")*"|[^",;\t][^,;\t]*')


def read_ids(path: Path, role: str) -> list[str]:
    """Spaces around an id, and empty cells after it, do not count. Quotes keep them, and allow separators."""
    ids = []
    for number, line in enumerate(read_lines(path), 1):
        if not (text := line.strip().rstrip(",;\t ")):
            continue
        try:
            if not _ONE_CELL.fullmatch(text):
                raise InputError(
                    "It has several columns. Keep only the ids, one a line, in double quotes where an id holds a "
                    "comma, a semicolon or a tab."
                )
            ids.append(to_id(next(csv.reader([text]))[0], role))
        except (InputError, csv.Error) as error:
            raise InputError(f"{path}, line {number}: {error} No order was sent.") from None
    return ids
