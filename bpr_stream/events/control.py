"""Encodes and decodes the control topic's messages: hide, show, erase and merge."""

from collections.abc import Iterable

import msgspec

from bpr_stream.errors import RejectedError
from bpr_stream.events.decoding import decode
from bpr_stream.events.values import is_placeholder, to_id
from bpr_stream.records import ControlOp, Record

_FIELDS = {"hide": ("item",), "show": ("item",), "erase": ("user",), "merge": ("user", "from")}
_LATEST_MS = 10**14


def read_control_ops(records: Iterable[Record]) -> tuple[list[ControlOp], list[tuple[Record, RejectedError]]]:
    """Each message takes its record's time. Tombstones are skipped: they only make Kafka drop an earlier message."""
    ops, rejected = [], []
    for record in records:
        try:
            if record.value is not None:
                ops.append(_read_op(record.value)._replace(time_us=1000 * max(0, min(record.time_ms, _LATEST_MS))))
        except RejectedError as error:
            rejected.append((record, RejectedError("bad_order", str(error))))
    return ops, rejected


def as_message(op: ControlOp) -> tuple[str, bytes]:
    """The key and the value. Messages that replace one another share a key, so the topic may be compacted."""
    key = {"erase": f"erase:{op.id}", "merge": f"merge:{op.alias}"}.get(op.action, f"item:{op.id}")
    fields = dict(zip(_FIELDS[op.action], (op.id, op.alias), strict=False))
    return key, msgspec.json.encode({"op": op.action} | fields)


def checked(op: ControlOp) -> ControlOp:
    """Raises RejectedError for a merge that would make one account of everyone who has no id."""
    for id_ in (op.id, op.alias) if op.action == "merge" else ():
        if is_placeholder(id_):
            raise RejectedError("bad_order", f"{id_!r} stands for no id, and many people share it. It is never merged.")
    return op


def _read_op(value: bytes) -> ControlOp:
    message = decode(value)
    action = message.get("op")
    if not isinstance(action, str) or action not in _FIELDS:
        raise RejectedError("bad_order", f"The op {action!r:.60} is none of {', '.join(_FIELDS)}.")
    for name in _FIELDS[action]:
        if message.get(name) is None:
            raise RejectedError("bad_order", f"The control message {action} needs the field {name!r}.")
    first, *others = (to_id(message[name], name) for name in _FIELDS[action])
    return checked(ControlOp(action, first, "".join(others)))
