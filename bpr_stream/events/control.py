"""Encodes and decodes the control topic's messages: hide, show, erase, merge, and those of experiments."""

from collections.abc import Iterable
from typing import Annotated, Any

import msgspec

from bpr_stream.config.placeholders import ALL_PLACEHOLDERS, Placeholders
from bpr_stream.errors import RejectedError
from bpr_stream.events.decoding import decode
from bpr_stream.events.erasures import as_inherited, is_inherited
from bpr_stream.events.values import to_id
from bpr_stream.model.plans import check_arms, check_name
from bpr_stream.records import Arm, ControlOp, PartitionEnd, Record

_FIELDS = {"hide": ("item",), "show": ("item",), "erase": ("user",), "merge": ("user", "from")}
_FIELDS |= dict.fromkeys(("start_experiment", "stop_experiment", "delete_experiment"), ("experiment",))
ACTIONS = tuple(_FIELDS)
_LATEST_MS = 10**14
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class _Details(msgspec.Struct, omit_defaults=True):
    """What the commands and the trainers add to a message."""

    ends: tuple[tuple[str, str, _Count, _Count], ...] = ()
    inherited: bool = False
    login_us: _Count | None = None


def read_control_ops(
    records: Iterable[Record], placeholders: Placeholders = ALL_PLACEHOLDERS
) -> tuple[list[ControlOp], list[tuple[Record, RejectedError]]]:
    """Each message takes its record's time. Tombstones are skipped: they only make Kafka drop an earlier message."""
    ops = []
    rejected = []
    for record in records:
        try:
            if record.value is not None:
                time_us = 1000 * max(0, min(record.time_ms, _LATEST_MS))
                ops.append(checked(_read_op(record.value, time_us), placeholders))
        except RejectedError as error:
            rejected.append((record, RejectedError("bad_order", str(error))))
    return ops, rejected


def as_message(op: ControlOp) -> tuple[str, bytes]:
    """The key and the value. Only messages that replace one another share a key, so the topic may be compacted."""
    key = f"item:{op.id}" if op.action in ("hide", "show") else f"{op.action}:{op.alias or op.id}"
    if op.action == "merge":
        key += f":{op.id}"
    if op.action in ("merge", "erase") and op.time_us and not op.ends:  # a trainer may send these late
        key += f":{(op.login_us or op.time_us) // 1000}"
    fields: dict[str, object] = dict(zip(_FIELDS[op.action], (op.id, op.alias), strict=False))
    if op.arms:
        fields |= {"arms": dict(op.arms), "goal": op.goal}
    details = _Details(op.ends, op.action == "erase" and is_inherited(op.time_us), op.login_us)
    return key, msgspec.json.encode({"op": op.action} | fields | msgspec.to_builtins(details))


def checked(op: ControlOp, placeholders: Placeholders) -> ControlOp:
    """Raises RejectedError for a merge that would make one account of everyone who has no id."""
    for id_ in (op.id, op.alias) if op.action == "merge" else ():
        if id_ in placeholders:
            raise RejectedError("bad_order", f"{id_!r} stands for no id, and many people share it. It is never merged.")
    return op


def _read_op(value: bytes, time_us: int) -> ControlOp:
    message = decode(value)
    action = message.get("op")
    if not isinstance(action, str) or action not in _FIELDS:
        raise RejectedError("bad_order", f"The op {action!r:.60} is none of {', '.join(_FIELDS)}.")
    for name in _FIELDS[action]:
        if message.get(name) is None:
            raise RejectedError("bad_order", f"The control message {action} needs the field {name!r}.")
    if "experiment" in _FIELDS[action]:
        return _experiment_op(action, message)._replace(time_us=time_us)
    first, *others = (to_id(message[name], name) for name in _FIELDS[action])
    try:
        details = msgspec.convert(message, _Details)
    except msgspec.ValidationError as error:
        raise RejectedError("bad_order", f"The control message {action} is malformed: {error}.") from None
    if action == "erase" and details.inherited:
        time_us = as_inherited(time_us)
    ends = tuple(PartitionEnd(*end) for end in details.ends)
    return ControlOp(action, first, "".join(others), time_us, ends=ends, login_us=details.login_us)


def _experiment_op(action: str, message: dict[str, Any]) -> ControlOp:
    try:
        op = ControlOp(action, check_name(message["experiment"]))
        if action != "start_experiment":
            return op
        arms = message.get("arms")
        goal = message.get("goal")
        if not isinstance(arms, dict):
            raise ValueError('It needs the field \'arms\', such as {"model": 50, "popular": 50}.')
        return op._replace(
            arms=check_arms([*map(Arm._make, arms.items())]), goal=None if goal is None else to_id(goal, "goal")
        )
    except ValueError as error:
        raise RejectedError("bad_order", str(error)) from None
