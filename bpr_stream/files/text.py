"""Reads a local file, gzipped or not, as bytes, as checked lines of UTF-8, or as a list of ids."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Literal

from bpr_stream.errors import InputError
from bpr_stream.events.values import to_id

MAX_LINE_BYTES = 2**20
# In characters. It is small enough that only a block's last line can exceed the limit.
_BLOCK = MAX_LINE_BYTES // 4
_AS_CSV = "Save the sheet as CSV UTF-8."
_EXPORT = "Export it as Parquet, CSV or JSON lines."
_UNPACK = "Unpack it, and name the files or their folder."
# Files that are not read, by their first bytes. The first match counts.
_OTHER_KINDS = (
    (rb"PK\x03\x04.{26}(\[Content_Types]|_rels/|docProps/|xl/|mimetype)", "a workbook", _AS_CSV),
    (rb"\xd0\xcf\x11\xe0", "a workbook", _AS_CSV),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive", _UNPACK),
    (rb"7z\xbc\xaf", "a 7z archive", _UNPACK),
    (rb".{257}ustar( {2})?\0", "a tar archive", _UNPACK),
    (rb"BZh[1-9]1AY&SY", "compressed with bzip2", "Unpack it with `bzip2 -d`; only gzip is read as it is."),
    (rb"\xfd7zXZ", "compressed with xz", "Unpack it with `xz -d`; only gzip is read as it is."),
    (rb"\x28\xb5\x2f\xfd", "compressed with zstd", "Unpack it with `zstd -d`; only gzip is read as it is."),
    (rb"\x04\x22\x4d\x18", "compressed with lz4", "Unpack it with `lz4 -d`; only gzip is read as it is."),
    (rb"Obj\x01", "an Avro file", _EXPORT),
    (rb"ARROW1\0", "an Arrow file", _EXPORT),
    (rb"SQLite format 3\0", "an SQLite database", _EXPORT),
)
_ONE_CELL = re.compile(r'"(?:[^"]|"")*"|[^",;\t][^,;\t]*')


def is_gzip(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(2) == b"\x1f\x8b"


@contextmanager
def open_bytes(path: Path) -> Iterator[gzip.GzipFile | io.BufferedReader]:
    """Open a file, and turn whatever goes wrong while it is read into a message."""
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file in it.")
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a pipe or a device, which cannot be read twice. Save it to a file.")
        with gzip.open(path) if is_gzip(path) else path.open("rb") as stream:
            yield stream
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the name; only local files are read.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the gzip data is truncated or damaged ({error}). Copy it again.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None


def read_start(path: Path) -> bytes:
    """The first bytes of a file. A known but unsupported kind of file is refused by name."""
    with open_bytes(path) as stream:
        start = stream.read(4096)
    for pattern, kind, way in _OTHER_KINDS:
        if re.match(pattern, start, re.DOTALL):
            raise InputError(f"{path} is {kind}. {way}")
    return start


def format_of(path: Path, row: str = "event") -> Literal["parquet", "json", "csv"]:
    """Tell the format by the first bytes, since exports are named anything."""
    start = read_start(path)
    if start.startswith(b"PAR1") and not start[4:5].isalnum():
        return "parquet"
    if b"\0" in start[:8]:
        raise not_text(str(path))
    start = start.removeprefix(b"\xef\xbb\xbf").lstrip()
    if re.match(rb"\[\s*[{\]]", start):
        raise InputError(f"{path} is one JSON array. Write one {row} a line, as `jq -c '.[]'` does.")
    is_json = re.match(rb'\{\s*["}]', start) or (start and {".jsonl", ".ndjson"} & set(path.suffixes[-2:]))
    return "json" if is_json else "csv"


def read_lines(path: Path) -> Iterator[str]:
    """Each line with its own ending, and no byte-order mark."""
    read_start(path)
    return chain.from_iterable(_blocks(path))


def _blocks(path: Path) -> Iterator[list[str]]:
    # Bad bytes are let through and found afterwards, because the decoder does not know their line.
    with (
        open_bytes(path) as stream,
        io.TextIOWrapper(stream, "utf-8-sig", errors="surrogateescape", newline="") as text,
    ):
        before = 0
        while block := text.read(_BLOCK) + text.readline(MAX_LINE_BYTES + 2):
            lines = io.StringIO(block, newline="").readlines()
            try:
                block.encode()
            except UnicodeEncodeError as error:
                line = before + len(io.StringIO(block[: error.start + 1], newline="").readlines())
                raise not_text(f"{path}, line {line}") from None
            before += len(lines)
            if len(lines[-1].rstrip("\r\n").encode()) > MAX_LINE_BYTES:
                raise InputError(
                    f"{path}, line {before}: the line is over the limit of {MAX_LINE_BYTES:,} bytes. "
                    "Export it without the large columns."
                )
            yield lines


def not_text(location: str) -> InputError:
    return InputError(
        f"{location}: this is not UTF-8 text. Save it as CSV UTF-8, JSON lines or Parquet, plain or gzipped, "
        "or convert it with `iconv -f ENCODING -t UTF-8`."
    )


def read_ids(path: Path, role: str) -> list[str]:
    """One id a line. Outer spaces and trailing empty cells are dropped; quotes keep spaces and allow separators."""
    ids = []
    for number, line in enumerate(read_lines(path), 1):
        text = line.strip().rstrip(",;\t ")
        if not text:
            continue
        try:
            if not _ONE_CELL.fullmatch(text):
                raise InputError(
                    "It has several columns. Keep only the ids, one a line, in double quotes where an id holds a "
                    "comma, a semicolon or a tab."
                )
            ids.append(to_id(next(csv.reader([text]))[0], role))
        except (InputError, csv.Error) as error:
            raise InputError(f"{path}, line {number}: {error} No control message was sent.") from None
    return ids
