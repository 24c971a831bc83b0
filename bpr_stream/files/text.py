"""Reads a local file, gzipped or not, as bytes or as text."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from bpr_stream.errors import InputError

MAX_LINE_BYTES = 2**20
# In characters. It is small enough that only a block's last line can exceed the limit.
_BLOCK = MAX_LINE_BYTES // 4
_BOM = "\ufeff"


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


def read_text(path: Path, encoding: str, most: int = -1) -> str:
    """The file's first characters, or all of them, with no byte-order mark."""
    with _open_text(path, encoding) as text:
        return text.read(most).removeprefix(_BOM)


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """Each line with its own ending."""
    return chain.from_iterable(_lines_of_blocks(path, encoding))


def read_blocks(path: Path, encoding: str) -> Iterator[str]:
    """The text in pieces that end where a line does, unless that line is over the limit."""
    with _open_text(path, encoding) as text:
        start = text.read(1).removeprefix(_BOM)
        while block := start + text.read(_BLOCK) + text.readline(MAX_LINE_BYTES + 2):
            yield block
            start = ""


def not_text(path: Path, encoding: str, found: bytes) -> InputError:
    return InputError(
        f"{path} has the bytes {found!r}, which are not text in {encoding}. If it is text, name its encoding, as in "
        "--set files.encoding=cp1252 or utf-16. Otherwise unpack it, or save it as CSV, JSON, Parquet or .xlsx: the "
        "only compression that is read is gzip."
    )


@contextmanager
def _open_text(path: Path, encoding: str) -> Iterator[io.TextIOWrapper]:
    with open_bytes(path) as stream:
        try:
            text = io.TextIOWrapper(stream, encoding, newline="")
        except LookupError:
            raise InputError(f"files.encoding is {encoding!r}, which is unknown. Try utf-8 or cp1252.") from None
        try:
            yield text
        except UnicodeDecodeError as error:
            raise not_text(path, encoding, error.object[max(0, error.start - 20) : error.end + 10]) from None
        except UnicodeError as error:
            raise InputError(f"{path} is not text in {encoding}: {error}. Check files.encoding.") from None


def _lines_of_blocks(path: Path, encoding: str) -> Iterator[list[str]]:
    count = 0
    for block in read_blocks(path, encoding):
        lines = io.StringIO(block, newline="").readlines()
        count += len(lines)
        if len(lines[-1].rstrip("\r\n").encode()) > MAX_LINE_BYTES:
            raise InputError(
                f"{path}, line {count}: the line is over the limit of {MAX_LINE_BYTES:,} bytes. "
                "Export it without the large columns."
            )
        yield lines
