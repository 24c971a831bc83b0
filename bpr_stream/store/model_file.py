"""Reads and writes a `.bpr` file, which holds a checkpoint for each shard exactly as Redis would.

The file is the line `bpr-stream model 1`, and then an uncompressed ZIP archive:

    shards/N/pages/LAYER/SECTION/K    the pages of shard N
    shards/N/manifest                 its manifest, which has the format number of those pages
    contents.json                     the numbers of the shards, and the settings

So one page at a time is in memory, and one shard can be read without the others. The number in the first line is that
of this layout alone.
"""

import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from bpr_stream.errors import InputError, StoredModelError
from bpr_stream.store.atomic import replacing
from bpr_stream.store.layers import LayerStore
from bpr_stream.store.manifest import Layer, Manifest, NewerFormatError

_LAYOUT = 1
_FIRST_LINE = re.compile(rb"bpr-stream model (\d+)\n")
_FIRST_LINE_BYTES = 32  # at most
_CONTENTS = "contents.json"
# What `zipfile` raises for the damage that it finds. It takes some for encryption, or for a newer kind of ZIP.
_ZIP_ERRORS = (zipfile.BadZipFile, EOFError, OSError, OverflowError, RuntimeError, ValueError)


class _Contents(msgspec.Struct):
    shards: list[int]
    settings: dict[str, Any]  # by `section.key`


class ModelFileWriter:
    """Adds shards to a `.bpr` file that is being written."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.shards: list[int] = []

    def add_pages(self, shard: int, layer: str, section: str, pages: Iterable[bytes], first: int = 0) -> None:
        for number, page in enumerate(pages, first):
            _put(self._archive, _page_name(shard, layer, section, number), page)

    def add_manifest(self, shard: int, sealed: bytes) -> None:
        """Add it after the shard's pages."""
        _put(self._archive, _manifest_name(shard), sealed)
        self.shards.append(shard)


@contextmanager
def write_model_file(path: Path, settings: dict[str, Any]) -> Iterator[ModelFileWriter]:
    """The file appears at the block's end. The same checkpoints and settings give the same bytes."""
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(b"bpr-stream model %d\n" % _LAYOUT)
        with zipfile.ZipFile(file, "w") as archive:
            writer = ModelFileWriter(archive)
            yield writer
            _put(archive, _CONTENTS, msgspec.json.encode(_Contents(sorted(writer.shards), settings)))


class ModelFile:
    """`shards` has the numbers of those that it holds."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.path = path
        self._archive = archive
        try:
            contents = msgspec.json.decode(self.read(_CONTENTS), type=_Contents)
        except msgspec.DecodeError as error:
            raise _damaged(path, f"{_CONTENTS} cannot be decoded ({error})") from None
        self.shards = contents.shards
        self.settings = contents.settings

    def read(self, name: str) -> bytes:
        try:
            member = self._archive.getinfo(name)
            if member.compress_type != zipfile.ZIP_STORED:  # so that no file takes more memory than its size
                raise zipfile.BadZipFile("it is compressed")
            return self._archive.read(member)
        except KeyError:
            raise _damaged(self.path, f"it lacks {name}") from None
        except _ZIP_ERRORS as error:
            raise _damaged(self.path, f"{name} cannot be read ({error!s:.100})") from None


class FileShard(LayerStore):
    """One shard's checkpoint in a file."""

    def __init__(self, file: ModelFile, number: int) -> None:
        self._file = file
        self._number = number
        self.sealed_manifest = file.read(_manifest_name(number))
        try:
            self.manifest = Manifest.decode(self.sealed_manifest, str(file.path), "use a file that this version wrote")
        except NewerFormatError:
            raise
        except StoredModelError as error:
            raise _damaged(file.path, f"in {_manifest_name(number)}, {error}") from None

    def pages(self, layer: Layer, section: str) -> Iterator[bytes]:
        for number in range(layer.pages[section]):
            yield self._file.read(_page_name(self._number, layer.name, section, number))

    def _damaged_section(self, layer: Layer, section: str, cause: str) -> StoredModelError:
        return _damaged(self._file.path, f"in {_page_name(self._number, layer.name, section, '*')}, {cause}")


@contextmanager
def read_model_file(path: Path) -> Iterator[ModelFile]:
    with ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("rb"))
            first_line = _FIRST_LINE.fullmatch(file.readline(_FIRST_LINE_BYTES))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
        if not first_line:
            raise StoredModelError(
                f"{path} is not a saved model, or its start is damaged. Name a backup, or a model saved from Python."
            )
        if int(first_line[1]) > _LAYOUT:
            raise NewerFormatError(f"{path} was written by a newer bpr-stream. Upgrade bpr-stream to read it.")
        try:
            archive = stack.enter_context(zipfile.ZipFile(file))
        except _ZIP_ERRORS:
            raise _damaged(path, "it is truncated, or the index at its end cannot be read") from None
        yield ModelFile(path, archive)


def _put(archive: zipfile.ZipFile, name: str, data: bytes | memoryview) -> None:
    archive.writestr(zipfile.ZipInfo(name), data)  # with a fixed date


def _manifest_name(shard: int) -> str:
    return f"shards/{shard}/manifest"


def _page_name(shard: int, layer: str, section: str, number: int | str) -> str:
    return f"shards/{shard}/pages/{layer}/{section}/{number}"


def _damaged(path: Path, cause: str) -> StoredModelError:
    return StoredModelError(f"{path} is damaged: {cause}. Use another copy, or save the model again.")
