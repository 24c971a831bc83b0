"""Reads single arrays of a checkpoint, without the pages of the others. So it cannot check a checksum."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpr_stream.errors import StoredModelError
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.manifest import Layer

# The MessagePack that `codec.pack` writes before an array's data: its name, its dtype, its shape and its size in bytes.
_HEADER = re.compile(
    rb"(?:[\xa0-\xbf]|\xd9.)(?P<name>[ -~]+)\x93[\xa0-\xbf](?P<dtype>[ -~]+)"
    rb"[\x90-\x9f](?:[\x00-\x7f]|\xcc.|\xcd..|\xce.{4})*(?P<size>\xc4.|\xc5..|\xc6.{4})",
    re.DOTALL,
)
_START = re.compile(rb".{4}(?:[\x80-\x8f]|\xde..)", re.DOTALL)  # the checksum, and how many arrays there are
_HEADER_BYTES = 256  # at most


class Extent(NamedTuple):
    """Where some bytes lie in one dump."""

    dump: int  # its position among the index's dumps
    start: int
    size: int
    dtype: str = "u1"


class ArrayIndex:
    """Where each array of one section lies, in each dump of these layers. It takes one round trip for each array."""

    def __init__(self, checkpoints: Checkpoints, layers: Sequence[Layer], section: str) -> None:
        self._client, self._pages = checkpoints.client, list[list[str]]()  # the keys of each dump
        for layer in layers:
            keys = [checkpoints.keys.page(layer.name, section, number) for number in range(layer.pages[section])]
            self._pages += [[key] for key in keys] if layer.has_whole_pages else [keys]
        pipeline = self._client.pipeline(transaction=False)
        dumps = range(len(self._pages))
        for keys in self._pages:
            pipeline.strlen(keys[0])
        self._page_bytes: list[int] = pipeline.execute()
        if not all(self._page_bytes):
            raise _changed()
        self.extents: list[dict[str, Extent]] = [{} for _ in dumps]
        starts = self._read([Extent(dump, 0, _HEADER_BYTES) for dump in dumps])
        waiting = [Extent(dump, _parse(_START, start).end(), _HEADER_BYTES) for dump, start in enumerate(starts)]
        while waiting:
            found = zip(waiting, self._read(waiting), strict=True)
            waiting = [self._note(place, _parse(_HEADER, header)) for place, header in found if header]

    def arrays(self, extents: Sequence[Extent]) -> list[NDArray[np.generic]]:
        """Each is flat."""
        pairs = list(zip(extents, self._read(extents), strict=True))
        if any(len(data) != extent.size for extent, data in pairs):
            raise _changed()
        return [np.frombuffer(data, extent.dtype) for extent, data in pairs]

    def _note(self, place: Extent, header: re.Match[bytes]) -> Extent:
        """Returns the place of the next header."""
        start = place.start + header.end()
        size = int.from_bytes(header["size"][1:])
        self.extents[place.dump][header["name"].decode()] = Extent(place.dump, start, size, header["dtype"].decode())
        return place._replace(start=start + size)

    def _read(self, extents: Sequence[Extent]) -> list[bytes]:
        """What lies past a dump's end is left out."""
        pipeline = self._client.pipeline(transaction=False)
        counts = []
        for position, start, size, _ in extents:
            keys = self._pages[position]
            page_bytes = self._page_bytes[position]
            numbers = range(start // page_bytes, min(-(-(start + size) // page_bytes), len(keys)))
            counts.append(len(numbers) if size else 0)
            for number in numbers[: counts[-1]]:
                offset = start - number * page_bytes
                pipeline.getrange(keys[number], max(0, offset), offset + size - 1)
        pieces = iter(pipeline.execute())
        return [b"".join(next(pieces) for _ in range(count)) for count in counts]


def _parse(pattern: re.Pattern[bytes], data: bytes) -> re.Match[bytes]:
    if found := pattern.match(data):
        return found
    raise _changed()


def _changed() -> StoredModelError:
    return StoredModelError("The checkpoint is damaged, or was replaced while it was being read.")
