"""A pickled or copied Recommender goes on exactly as the original."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from bpr_stream import Recommender
from bpr_stream.model.table import Table
from tests.support.models import KINDS, parts, state_bytes, stream

pytestmark = pytest.mark.parametrize("kind", KINDS)

SMALL = {
    "limits": {"max_users": 50, "max_items": 90},
    "reservoir": {"capacity": 200},
    "history": {"capacity": 16},
    "lists": {"repeats": True},
}
COPIERS = {"pickle": lambda model: pickle.loads(pickle.dumps(model)), "deepcopy": copy.deepcopy, "copy": copy.copy}


def new(kind):
    return Recommender({"model": {"kind": kind}, **SMALL})


def live(model, seed):
    """Events with evictions, every control message and every kind of list. Returns the lists."""
    model.learn(["walker"] * 3, ["i0", "i1", "i2"])
    model.learn(*stream(400, users=70, seed=seed))
    model.hide(f"i{seed}", f"i{seed + 4}", "unmet")
    model.show(f"i{seed - 1}")
    model.merge(f"u{seed}", f"u{seed + 10}")
    model.erase(f"u{seed + 20}")
    model.replay(50)
    model.learn(*stream(100, users=70, seed=seed + 100))
    model.learn(["walker", "u0", "walker"], ["i3", "i3", "i4"])
    return model.recommend_many([f"u{user}" for user in range(70)], 100), model.similar("i8")


@pytest.mark.parametrize("copier", COPIERS)
def test_a_copy_goes_on_as_the_original_and_does_not_disturb_it(kind, copier):
    original, untouched, open_examples = new(kind), new(kind), 0
    for seed in range(5):
        open_examples += kind == "mf" or bool(parts(original)["lesson"].data["candidates"][0])
        twin = COPIERS[copier](original)
        assert live(twin, seed) == live(original, seed) == live(untouched, seed)
        assert state_bytes(twin) == state_bytes(original)
    assert state_bytes(original) == state_bytes(untouched)
    assert open_examples
    assert all(original._model.totals.data[["user_left_at", "item_left_at"]].item())
    assert all(part.data.ctypes.data % 64 == 0 for part in parts(twin).values() if isinstance(part, Table))


def test_a_pickle_goes_on_in_another_process(kind):
    original = new(kind)
    live(original, 0)
    program = (
        "import pickle, sys; from tests.test_copies import live; model = pickle.load(sys.stdin.buffer); "
        "pickle.dump((live(model, 1), model), sys.stdout.buffer)"
    )
    root, pickled = Path(__file__).parents[1], pickle.dumps(original)
    output = subprocess.check_output([sys.executable, "-c", program], input=pickled, cwd=root)
    lists, twin = pickle.loads(output)
    assert lists == live(original, 1)
    assert state_bytes(twin) == state_bytes(original)
