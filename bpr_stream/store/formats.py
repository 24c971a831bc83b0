"""The stored formats, and the steps that bring what an older one stored up to date.

Whatever changes what is stored adds an entry to FORMATS. An entry is never edited once it is released, and uses nothing
of the present model, so that it goes on meaning the same.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bpr_stream.records import Arrays

_FIRST_NEWTON_STEP = 0.3
_LAYER_ROWS = 54
_LAYER_LEARNER = ("own_weights", "own_layer", "details", "traits", "layer_squares", "layer_centre", "layer_steps")
_HAD = ("never", "allowed", "only")  # each may have a blend of its own, whose arrays have the main one's last names


class Blend(NamedTuple):
    """The names of a blend's weights, in their stored order."""

    features: tuple[str, ...]
    gates: tuple[str, ...]
    trends: int = 8  # the feature `trends` has this many values, and every other has one

    def weights(self) -> list[tuple[str, str, int]]:
        """What each row and column of the Newton matrix stands for."""
        values = [(name, k) for name in self.features for k in range(self.trends if name == "trends" else 1)]
        return [(gate, *value) for gate in self.gates for value in values]

    def plus(self, *features: str) -> "Blend":
        return self._replace(features=(*self.features, *features))


class Format(NamedTuple):
    """What one format stores, beyond the format before it."""

    blend: Blend
    new_parts: tuple[str, ...] = ()  # the parts that earlier formats lack, and that start empty
    # Upgrades what the format before this one stored: one dump of a snapshot or a delta.
    step: Callable[[Arrays], Arrays] = lambda arrays: arrays
    stores_settings: bool = False  # before, a backup had only the settings that its command was given


_FIRST_BLEND = Blend(
    features=(
        *("trends", "context", "lasting", "lifelong", "latest", "near", "far", "stage", "arrival"),
        *("had", "often", "lately", "repeatability"),
    ),
    gates=("always", "newcomer", "experience", "session", "focus"),
)
_SECOND_BLEND = _FIRST_BLEND.plus("likeness", "unseen", "recently", "regularly")


def _add_sixteen_candidates(arrays: Arrays) -> Arrays:
    """Each blend's open example has a place for every candidate."""
    names = [name for name in arrays if name.endswith(("lesson.is_chosen", "lesson.scores"))]
    return arrays | {name: np.pad(arrays[name], [(0, 0), (0, 16)]) for name in names}


def _add_hidden_layer(arrays: Arrays) -> Arrays:
    """Each blend gains a layer that adds nothing yet, and takes examples for it as often as a new model does.

    The open example lacks the layer's inputs, so it is left out. The counts of steps and of strangers start at zero.
    """
    arrays = dict(arrays)
    for table in _tables(arrays, "neighbours"):
        arrays[f"{table}.step_shares"] = np.zeros((len(arrays[f"{table}.rows"]), 64), np.uint16)
    for table in _tables(arrays, "totals"):
        arrays |= {f"{table}.{name}": np.zeros(1) for name in ("usual_strangers", "usual_events")}
    for table in _tables(arrays, "blend_weights"):
        arrays |= _unwritten(table.removesuffix("weights") + "layer", _LAYER_ROWS if arrays[f"{table}.size"] else 0)
    for table in _tables(arrays, "lesson"):
        for name in "lesson", *_LAYER_LEARNER:
            arrays |= _unwritten(table.removesuffix("lesson") + name, 0)
    return arrays


def _unwritten(table: str, size: int) -> Arrays:
    """A table of at least that size, whose rows stay as a new model has them."""
    return {f"{table}.rows": np.zeros(0, np.int32), f"{table}.size": np.array(size)}


# The first is format 1.
FORMATS = [
    Format(_FIRST_BLEND),
    Format(
        _FIRST_BLEND,
        new_parts=(
            "catalogue",
            "markets",
            "had_blends",
            *(f"{had}.blend_{part}" for had in _HAD for part in ("weights", "layer")),
        ),
    ),
    Format(
        _SECOND_BLEND,
        new_parts=("attributes", "network", "network_squares", "blocks", "is_in_blocks"),
        step=_add_sixteen_candidates,
    ),
    Format(_SECOND_BLEND, new_parts=("baskets",)),
    Format(_SECOND_BLEND, new_parts=("enrolment", "ledgers", "exposure")),
    Format(_SECOND_BLEND, new_parts=("recent_messages", "streaks"), step=_add_hidden_layer, stores_settings=True),
]


def newest_format() -> int:
    """The one that this version writes."""
    return len(FORMATS)


def is_newest(version: int) -> bool:
    return version == newest_format()


def stores_settings(version: int) -> bool:
    return any(each.stores_settings for each in FORMATS[:version])


def parts_added_after(version: int) -> set[str]:
    return {name for later in FORMATS[version:] for name in later.new_parts}


def upgrade(arrays: Arrays, version: int) -> Arrays:
    """Bring arrays of that format to the newest."""
    for earlier, later in zip(FORMATS[version - 1 :], FORMATS[version:], strict=False):
        arrays = later.step(arrays)
        if later.blend != earlier.blend:
            arrays = _match_blend(dict(arrays), earlier.blend, later.blend)
    return arrays


def _match_blend(arrays: Arrays, old: Blend, new: Blend) -> Arrays:
    """What was learned of a feature or a gate stays with its name. A new one starts at zero."""
    # The learner has its own copy of the weights, and the features and gates of its open example.
    for table in _tables(arrays, "blend_weights", "own_weights", "features"):
        for name in set(new.features) - set(old.features):
            arrays[f"{table}.{name}"] = np.zeros(len(arrays[f"{table}.rows"]), np.float32)
    for table in _tables(arrays, "blend_weights", "own_weights", "gates"):  # a row for each gate, or none
        rows = _positions([old.gates[row] for row in arrays[f"{table}.rows"]], new.gates)
        arrays[f"{table}.rows"] = rows
        size = len(new.gates) if arrays.pop(f"{table}.size") else 0
        arrays |= {name: array[rows >= 0] for name, array in arrays.items() if name.startswith(f"{table}.")}
        arrays[f"{table}.size"] = np.array(size)
    for table in _tables(arrays, "newton"):
        before = _positions(new.weights(), old.weights())
        kept = np.flatnonzero(before >= 0)
        size = len(before)
        matrix = _FIRST_NEWTON_STEP * np.eye(size, dtype=np.float32)
        matrix[np.ix_(kept, kept)] = arrays[f"{table}.values"][np.ix_(before[kept], before[kept])]
        arrays |= {f"{table}.values": matrix, f"{table}.rows": np.arange(size), f"{table}.size": np.array(size)}
    return arrays


def _tables(arrays: Arrays, *last_names: str) -> list[str]:
    tables = (name.removesuffix(".rows") for name in arrays if name.endswith(".rows"))
    return [table for table in tables if table.rpartition(".")[2] in last_names]


def _positions(names: Sequence[object], among: Sequence[object]) -> np.typing.NDArray[np.int32]:
    """Where each name stands among the others, or -1."""
    return np.array([among.index(name) if name in among else -1 for name in names], np.int32)
