"""The plan of an experiment: its arms, its goal, and when it runs. It is plain data."""

import hashlib
import math
import re
from collections.abc import Sequence
from itertools import accumulate

import msgspec

from bpr_stream.records import Arm

MOST_ARMS = 8
VALUE = "value"  # the goal that stands for `events.value`

_NAME = re.compile(r"[A-Za-z0-9_.-]{1,100}")
_ARM = re.compile(r"model|trending|popular|none|list:[A-Za-z0-9_-]{1,100}|model:[^{}\s]{1,200}")
_LEAST_SHARE = 0.001


class Plan(msgspec.Struct, frozen=True):
    """One experiment, as it was started."""

    name: str
    arms: tuple[Arm, ...]  # the first is the control
    goal: str | None = None  # an event type or VALUE; None is every positive event
    started_ms: int = 0  # it counts the records from this time on
    stopped_ms: int | None = None  # and before this one

    @property
    def shares(self) -> list[float]:
        total = sum(arm.weight for arm in self.arms)
        return [arm.weight / total for arm in self.arms]

    def arm_of(self, user_id: str) -> int:
        """The position of the arm that a hash of the name and this id picks."""
        digest = hashlib.blake2b(f"{self.name}:{user_id}".encode(), digest_size=8).digest()
        point = int.from_bytes(digest) / 2**64
        return sum(point >= bound for bound in accumulate(self.shares[:-1]))


def check_name(name: object) -> str:
    """Raises ValueError, with a message for the user."""
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise ValueError(f"An experiment's name has up to 100 letters, digits, `-`, `_` and `.`, unlike {name!r:.120}.")
    return name


def check_arms(arms: Sequence[Arm]) -> tuple[Arm, ...]:
    """Raises ValueError, with a message for the user."""
    if not 2 <= len(arms) <= MOST_ARMS:
        raise ValueError(f"An experiment has 2 to {MOST_ARMS} arms, not {len(arms):,}.")
    names = [arm.name for arm in arms]
    for name, weight in arms:
        if not (_ARM.fullmatch(name) and name.isprintable()):
            kinds = "`model`, `trending`, `popular`, `none`, `list:NAME` and `model:NAME`"
            raise ValueError(f"The arm {name!r:.120} is none of {kinds}.")
        if names.count(name) > 1:
            raise ValueError(f"The arm {name} is given twice. To compare a list with itself, add a list:NAME arm.")
        if isinstance(weight, bool) or not isinstance(weight, int | float) or not 0 < weight < 1e9:
            raise ValueError(f"The weight of the arm {name} is {weight!r:.60}; it must be above 0 and below a billion.")
    if min(arm.weight for arm in arms) < _LEAST_SHARE * math.fsum(arm.weight for arm in arms):
        raise ValueError("Every arm needs at least a thousandth of the users.")
    return tuple(arms)
