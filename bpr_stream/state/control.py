"""Orders in, a changed model and the batches that describe the change out. Each order is safe to repeat."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from bpr_stream.records import NO_ROW, ControlOp, Rows
from bpr_stream.state.batch import Batch, ControlEffects, no_rows
from bpr_stream.state.model import Model

_BATCH_ORDERS = 4096


def apply_ops(model: Model, orders: Sequence[ControlOp]) -> Iterator[Batch]:
    """The learner must get each batch before the next is taken."""
    for start in range(0, len(orders), _BATCH_ORDERS):
        for op, run in groupby(orders[start : start + _BATCH_ORDERS], lambda order: order.op):
            yield _OPS[op](model, list(run))


def rows_of_person(model: Model, user_id: str) -> Rows:
    """The account that this id is or stands for, and all its aliases."""
    rows = model.aliases.accounts(model.user_ids.find([user_id]))
    return model.aliases.with_aliases(rows[rows != NO_ROW])


def is_merged(model: Model, order: ControlOp) -> bool:
    account, alias = model.aliases.accounts(model.user_ids.find([order.id, order.alias])).tolist()
    return order.id == order.alias or bool(account == alias != NO_ROW)


def _hide(model: Model, orders: list[ControlOp]) -> Batch:
    return _steer(
        model, ControlEffects(len(orders), hidden=[o.id for o in orders if not model.hidden.ids.has_any([o.id])])
    )


def _show(model: Model, orders: list[ControlOp]) -> Batch:
    return _steer(model, ControlEffects(len(orders), shown=[o.id for o in orders if model.hidden.ids.has_any([o.id])]))


def _steer(model: Model, steering: ControlEffects) -> Batch:
    model.apply_effects(steering)
    return Batch(steering=steering)


def _erase(model: Model, orders: list[ControlOp]) -> Batch:
    """A merged history cannot be taken apart, so the whole person goes, under all their ids."""
    gone = np.unique(np.concatenate([rows_of_person(model, order.id) for order in orders]))
    model.evict(gone, no_rows())
    model.apply_effects(steering := ControlEffects(len(orders)))
    return Batch(gone_users=gone, steering=steering)


def _merge(model: Model, orders: list[ControlOp]) -> Batch:
    """These ids may pass the limit on users, until the next batch makes room."""
    gone, _ = model.make_room(for_user=model.is_full, for_item=False)
    new, merged, joins = [], [], []
    for order in orders:
        if not is_merged(model, order):
            rows = model.user_ids.find([order.id, order.alias])
            new += model.user_ids.admit([order.id, order.alias], rows)
            merged.append((int(model.aliases.accounts(rows)[0]), int(rows[1])))
            joins += model.apply_effects(ControlEffects(merged=merged[-1:]))
    model.apply_effects(ControlEffects(len(orders)))
    return Batch(new_users=new, gone_users=gone, steering=ControlEffects(len(orders), merged=merged), joins=joins)


_OPS = {"hide": _hide, "show": _show, "erase": _erase, "merge": _merge}
