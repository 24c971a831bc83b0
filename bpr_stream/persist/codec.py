"""Turns named arrays into bytes and back: a CRC-32, then MessagePack of {name: [dtype, shape, data]}."""

import zlib
from collections.abc import Iterator

import msgspec
import numpy as np

from bpr_stream.errors import StoredModelError
from bpr_stream.records import Arrays

WRONG_CHECKSUM = "its checksum is wrong"
_CHECKSUM_BYTES = 4
_DECODER = msgspec.msgpack.Decoder(dict[str, tuple[str, list[int], memoryview]])


def seal(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES, "little") + body


def unseal(sealed: bytes) -> memoryview:
    if not is_intact(iter([sealed])):
        raise StoredModelError(WRONG_CHECKSUM)
    return memoryview(sealed)[_CHECKSUM_BYTES:]


def is_intact(pieces: Iterator[bytes]) -> bool:
    """Whether sealed bytes match their checksum, which the first piece must hold. One piece is in memory at a time."""
    first = memoryview(next(pieces))
    checksum = zlib.crc32(first[_CHECKSUM_BYTES:])
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return first[:_CHECKSUM_BYTES] == checksum.to_bytes(_CHECKSUM_BYTES, "little")


def pack(arrays: Arrays) -> bytes:
    fields = {name: (array.dtype.str, array.shape, array.ravel().data) for name, array in arrays.items()}
    return seal(msgspec.msgpack.encode(fields))


def unpack(sealed: bytes) -> Arrays:
    """The arrays are read-only views of `sealed`."""
    try:
        fields = _DECODER.decode(unseal(sealed))
        return {name: np.frombuffer(data, dtype).reshape(shape) for name, (dtype, shape, data) in fields.items()}
    except (msgspec.DecodeError, TypeError, ValueError) as error:
        raise StoredModelError(f"it cannot be decoded ({error})") from None
