"""Lists that are encoded in bulk have the bytes that msgspec gives."""

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bpr_stream.compiled.top import Top
from bpr_stream.model.model import Model
from bpr_stream.records import NO_ROW
from bpr_stream.settings import Settings
from bpr_stream.store.list_encoder import ListEncoder
from bpr_stream.store.lists import PublishedList

SHARED = PublishedList((), (), "personal", "default", 1.5)
TEXTS = st.text(min_size=1) | st.text('[]",\\\n\r\0\x7f\u2028é😀', min_size=1)
SCORES = st.floats(-(2.0**29), 2.0**29, width=32) | st.floats(-(2.0**-10), 2.0**-10, width=32)


def model_of(ids):
    model = Model(Settings())
    model.item_ids.put(range(len(ids)), ids)
    return model


def by_msgspec(top, ids, shared):
    values = []
    for rows, scores in zip(top.items, top.scores, strict=True):
        items = [ids[row] for row in rows[rows != NO_ROW]]
        rounded = scores[rows != NO_ROW].astype(float).round(4).tolist()
        value = msgspec.structs.replace(shared, items=items, scores=rounded)
        values.append(msgspec.json.encode(value).decode() if items else "")
    return values


@settings(deadline=None, derandomize=True, max_examples=60)
@given(st.lists(TEXTS, min_size=1, max_size=8, unique=True), TEXTS, st.none() | TEXTS, st.integers(0, 2), st.data())
def test_any_ids_and_scores_give_msgspecs_bytes(ids, name, arm, shard, data):
    shared = PublishedList((), (), name, name, 1_800_000_000.123, shard, arm, arm)
    encoder = ListEncoder(model_of(ids))
    for shape in (3, 4), (1, 2), (2, 0), (0, 2):
        size = shape[0] * shape[1]
        items = data.draw(st.lists(st.integers(NO_ROW, len(ids) - 1), min_size=size, max_size=size))
        scores = data.draw(st.lists(SCORES, min_size=size, max_size=size))
        top = Top(np.array(items, np.int32).reshape(shape), np.array(scores, np.float32).reshape(shape))
        top.scores[top.items == NO_ROW] = -np.inf
        assert encoder.encode_in_bulk(top, shared) == encoder.encode(top, shared) == by_msgspec(top, ids, shared)


def test_scores_of_every_size_and_halves_are_rounded_alike():
    random = np.random.default_rng(0)
    sizes = random.choice([-1, 1], 40_000) * 10 ** random.uniform(-7, 8.99, 40_000)
    scores = np.concatenate([sizes, np.arange(-500, 500) / 32, [0.0, -0.0, 9.99996, -999_999_936.0] * 5])
    scores = scores.astype(np.float32).reshape(-1, 20)
    top = Top(np.zeros(scores.shape, np.int32), scores)
    assert ListEncoder(model_of(["a"])).encode_in_bulk(top, SHARED) == by_msgspec(top, ["a"], SHARED)


@pytest.mark.parametrize("score", [1e9, -3e38, np.inf, -np.inf, np.nan])
def test_the_scores_of_a_diverged_model_give_msgspecs_bytes(score):
    top = Top(np.zeros((20, 1), np.int32), np.full((20, 1), score, np.float32))
    assert ListEncoder(model_of(["a"])).encode(top, SHARED) == by_msgspec(top, ["a"], SHARED)


def test_a_reused_row_and_a_new_one_have_their_present_ids():
    model = model_of(["old", "kept"])
    encoder = ListEncoder(model)
    top = Top(np.tile(np.arange(3, dtype=np.int32), (20, 1)), np.ones((20, 3), np.float32))
    encoder.encode(Top(top.items[:, :2], top.scores[:, :2]), SHARED)
    model.item_ids.release(np.array([0], np.int32))
    model.item_ids.admit(["new", "last"], model.item_ids.find(["new", "last"]))
    assert encoder.encode(top, SHARED) == by_msgspec(top, ["new", "kept", "last"], SHARED)
