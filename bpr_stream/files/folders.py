"""Finds the event files in folders, and the columns that folders such as `event=view` hold in their names."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from bpr_stream.errors import InputError
from bpr_stream.files.text import open_bytes

# What Spark and Hadoop write beside the data. A shell's `*` brings these along.
_MARKER = re.compile(r"_(SUCCESS|temporary|(started|committed)_.*|(common_|spark_)?metadata)|\..*\.crc")
_TABLES = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class Found(NamedTuple):
    """The files that were found under some paths."""

    files: list[Path]
    empty: list[Path]  # left out; the empty part files that Spark routinely writes are not listed


def find_files(paths: Sequence[Path]) -> Found:
    """Replace each folder by the files in it and below it, in the order of their names."""
    found = Found([], [])
    seen = set[Path]()
    for given in paths:
        if _MARKER.fullmatch(given.name):
            continue
        for path in _walk(given):
            target = Path(os.path.realpath(path))
            if target in seen and path != given:  # a link such as latest.csv
                continue
            seen.add(target)
            is_part = path.name.startswith("part-")
            if (path == given and not is_part) or not _is_empty(path):
                found.files.append(path)
            elif not is_part:
                found.empty.append(path)
    if not found.files:
        raise InputError(
            f"{paths[0]} holds no events: it has only empty files, or names that begin with _ or a dot. "
            "Check the export, or name the files."
        )
    return found


def folder_columns(path: Path) -> dict[str, str | None]:
    """The columns that a partitioned export has moved out of the file, into folders named `column=value`."""
    pairs = (os.fsencode(name).decode(errors="replace").partition("=") for name in path.parent.parts)
    return {unquote(key): None if value == _NO_VALUE else unquote(value) for key, mark, value in pairs if key and mark}


def _walk(path: Path) -> Iterator[Path]:
    if path.name in _TABLES:
        raise InputError(
            f"{path.parent} is a {_TABLES[path.name]} table, whose files also hold deleted and replaced rows. "
            "Export it as plain Parquet."
        )
    try:
        children = sorted(path.iterdir(), key=_natural_order) if path.is_dir() else None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    if children is None:
        yield path
    for child in children or ():
        if not child.name.startswith((".", "_")) or child.name in _TABLES or re.match("_[^=]+=", child.name):
            yield from _walk(child)


def _natural_order(path: Path) -> tuple[str, str]:
    """day-2 comes before day-10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), path.name), path.name


def _is_empty(path: Path) -> bool:
    with open_bytes(path) as stream:
        return not stream.read(1)
