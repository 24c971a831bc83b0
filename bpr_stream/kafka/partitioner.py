"""Computes the partition to which a Kafka producer sends a user's events."""

import struct
import zlib
from collections.abc import Callable

_MULTIPLIER, _SEED, _WORD = 0x5BD1E995, 0x9747B28C, 0xFFFFFFFF


def _murmur2(key: bytes) -> int:
    """MurmurHash2 with Kafka's seed, and without the sign bit."""
    whole = len(key) // 4
    state = _SEED ^ len(key)
    for word in struct.unpack_from(f"<{whole}I", key):
        word = word * _MULTIPLIER & _WORD
        state = (state * _MULTIPLIER ^ (word ^ word >> 24) * _MULTIPLIER) & _WORD
    if tail := key[4 * whole :]:
        state = (state ^ int.from_bytes(tail, "little")) * _MULTIPLIER & _WORD
    state = (state ^ state >> 13) * _MULTIPLIER & _WORD
    return int(state ^ state >> 15) & 0x7FFFFFFF


_HASHES: dict[str, Callable[[bytes], int]] = {"murmur2": _murmur2, "crc32": zlib.crc32}


def partition_of(user_id: str, partitions: int, partitioner: str = "murmur2") -> int:
    """`murmur2` is the default of Java's client and of `send`; `crc32` is librdkafka's."""
    return _HASHES[partitioner](user_id.encode()) % partitions
