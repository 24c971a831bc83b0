import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

from bpr_stream.errors import StoredModelError
from bpr_stream.store.codec import checked, pack, seal, unpack

DTYPES = st.sampled_from(["f4", "f8", "i4", "i8", "u1", "u8", "?"])
SHAPES = numpy_strategies.array_shapes(min_dims=0, min_side=0)
ARRAYS = st.dictionaries(st.text(max_size=8), numpy_strategies.arrays(DTYPES, SHAPES), max_size=4)


def described(arrays):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}


@given(ARRAYS)
def test_unpack_undoes_pack(arrays):
    assert described(unpack(pack(arrays))) == described(arrays)


@given(ARRAYS, st.integers(0, 10**6), st.integers(1, 255))
def test_a_changed_or_missing_byte_is_noticed(arrays, place, flip):
    sealed = bytearray(pack(arrays))
    place %= len(sealed)
    with pytest.raises(StoredModelError):
        unpack(bytes(sealed[:place]))
    sealed[place] ^= flip
    with pytest.raises(StoredModelError):
        unpack(bytes(sealed))


@given(st.binary(max_size=40).filter(lambda body: body != b"\x80"))
def test_other_bytes_are_refused_even_with_a_right_checksum(body):
    with pytest.raises(StoredModelError):
        unpack(seal(body))


@given(ARRAYS, st.integers(4, 60), st.integers(0, 10**6))
def test_a_checksum_can_be_checked_page_by_page(arrays, page_bytes, place):
    sealed = bytearray(pack(arrays))
    starts = range(0, len(sealed), page_bytes)
    assert b"".join(checked(sealed[start : start + page_bytes] for start in starts)) == sealed
    sealed[place % len(sealed)] ^= 1
    with pytest.raises(StoredModelError, match="checksum"):
        list(checked(sealed[start : start + page_bytes] for start in starts))
