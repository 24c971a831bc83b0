"""What a check finds, and the guard that turns its error into a finding, so that the next check still runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from redis import RedisError

from bpr_stream.errors import BprError

Status = Literal["ok", "warning", "failed", "skipped"]
Verdict = tuple[Status, str]


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    status: Status
    text: str  # for a warning or a failure, it ends with the way out
    examples: tuple[str, ...] = ()


def attempt(check: str, judge: Callable[[], Verdict]) -> Finding:
    try:
        return Finding(check, *judge())
    except BprError as error:
        return Finding(check, "failed", str(error))
    except RedisError as error:
        return Finding(check, "failed", f"Redis failed: {error}. Check the server, and what its user may do.")
