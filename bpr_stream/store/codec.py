"""Turns named arrays into bytes and back: a CRC-32, then MessagePack of {name: [dtype, shape, data]}."""

import zlib
from collections.abc import Iterator

import msgspec
import numpy as np

from bpr_stream.errors import StoredModelError
from bpr_stream.records import Arrays

_CHECKSUM_BYTES = 4
_DECODER = msgspec.msgpack.Decoder(dict[str, tuple[str, list[int], memoryview]])


class WrongChecksumError(StoredModelError):
    """Stored bytes do not match their checksum."""


def seal(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES, "little") + body


def unseal(sealed: bytes) -> memoryview:
    (whole,) = checked(iter([sealed]))
    return memoryview(whole)[_CHECKSUM_BYTES:]


def checked(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Passes on the pieces of sealed bytes, and then checks them. The first must hold the whole checksum."""
    first = next(pieces)
    yield first
    stored = first[:_CHECKSUM_BYTES]
    checksum = zlib.crc32(memoryview(first)[_CHECKSUM_BYTES:])
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
        yield piece
    if stored != checksum.to_bytes(_CHECKSUM_BYTES, "little"):
        raise WrongChecksumError("its checksum is wrong")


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
