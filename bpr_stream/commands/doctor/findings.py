"""Defines a check's result, and turns a check's error into one so that the next check still runs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVarTuple, get_args

from bpr_stream.errors import BprError
from bpr_stream.store.connection import REDIS_ERRORS

Status = Literal["failed", "warning", "skipped", "ok"]  # the worst first
Outcome = tuple[Status, str]
Arguments = TypeVarTuple("Arguments")


@dataclass(frozen=True, slots=True)
class Finding:
    """The result of one check, as `doctor` prints it."""

    check: str
    status: Status
    text: str  # for a warning or a failure, it ends with the way out
    examples: tuple[str, ...] = ()


def attempt(check: str, judge: Callable[[*Arguments], Outcome], *arguments: *Arguments) -> Finding:
    try:
        return Finding(check, *judge(*arguments))
    except BprError as error:
        return Finding(check, "failed", str(error))
    except REDIS_ERRORS as error:
        return Finding(check, "failed", f"Redis failed: {error}. Check the server, and what its user may do.")


def skipped(checks: Iterable[str], need: str) -> Iterator[Finding]:
    return (Finding(check, "skipped", f"It needs {need}.") for check in checks)


def worst_of(findings: Sequence[Finding]) -> Finding:
    """One finding for a check of several things: what each says, with the worst last."""
    ordered = sorted(findings, key=lambda each: -get_args(Status).index(each.status))
    examples = tuple(example for each in ordered for example in each.examples)
    return replace(ordered[-1], text=" ".join(each.text for each in ordered), examples=examples)


def worst(findings: Mapping[str, Finding], parts: str) -> Finding:
    """One finding for a check of several named parts, such as servers."""
    name, found = min(findings.items(), key=lambda pair: get_args(Status).index(pair[1].status))
    alike = sum(each.status == found.status for each in findings.values())
    return (
        replace(found, text=f"{alike} of {len(findings)} {parts}. {name}: {found.text}") if len(findings) > 1 else found
    )
