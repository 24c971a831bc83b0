"""Applies control messages and catalogue updates, and describes each change as a batch. All are safe to repeat."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import groupby

import numpy as np

from bpr_stream.model.attributes import ATTRIBUTE_TYPES, ITEM_ATTRIBUTES, attributes_of
from bpr_stream.model.batch import AttributeChange, Batch, ControlEffects, no_rows
from bpr_stream.model.enrolment import plans_after
from bpr_stream.model.model import Model
from bpr_stream.model.variants import product_id
from bpr_stream.records import NO_ROW, ControlOp, FieldType, ItemUpdate, Rows

_BATCH_OPS = 4096


def apply_ops(model: Model, ops: Sequence[ControlOp]) -> Iterator[Batch]:
    """The learner must get each batch before the next is taken."""
    for start in range(0, len(ops), _BATCH_OPS):
        for action, run in groupby(ops[start : start + _BATCH_OPS], lambda op: op.action):
            yield _ACTIONS[action](model, list(run))


def update_items(model: Model, updates: Sequence[ItemUpdate], types: Mapping[str, FieldType]) -> Iterator[Batch]:
    """`types` has every field's, old and new. The learner must get each batch before the next is taken."""
    for start in range(0, len(updates), _BATCH_OPS):
        some = updates[start : start + _BATCH_OPS]
        _, gone = model.make_room(for_user=False, for_item=len(model.item_ids) > model.item_limit)
        parent = model.settings.catalogue.parent
        ids = [update.id for update in some if update.fields is not None]
        if parent:
            ids += filter(None, (product_id(update.fields, parent) for update in some if update.fields))
        new = model.item_ids.admit(ids, model.item_ids.find(ids))
        model.grow()
        model.hidden.note_new(new)
        rows = model.item_ids.find(list(dict.fromkeys(update.id for update in some)))
        rows = rows[rows != NO_ROW]
        earlier_products = model.catalogue.variants.products(rows)
        change = model.catalogue.change_for(some, types, parent)
        model.change_catalogue(change, new)
        if model.catalogue.variants.is_used:
            rows = np.unique(np.concatenate([rows, earlier_products, model.catalogue.variants.products(rows)]))
        has_attributes = model.tables.blend or model.settings.lists.explores
        altered = _change_attributes(model, rows) if has_attributes else None
        batch = Batch(new_items=new, gone_items=gone, catalogue=change, attributes=altered, shown=model.nothing_shown())
        model.note_shown(batch)
        yield batch


def _change_attributes(model: Model, rows: Rows) -> AttributeChange:
    """Also of an item whose fields are as they were, as the settings may now let the model learn from others.

    A variant has no attributes, as its product has them.
    """
    catalogue = model.catalogue
    settings = model.settings.catalogue
    learned = [name for name in catalogue.fields if name not in ("item", *settings.item) and settings.field(name).learn]
    types = {name: catalogue.fields[name].type for name in learned if catalogue.fields[name].type in ATTRIBUTE_TYPES}
    is_product = catalogue.variants.links(rows) == NO_ROW
    products = rows[is_product].tolist()
    attributes = np.zeros(len(rows), ITEM_ATTRIBUTES)
    attributes[is_product] = attributes_of(catalogue.values(types, products), types, len(products))
    is_altered = model.attributes.differ(rows, attributes)
    altered = AttributeChange(rows[is_altered], attributes[is_altered])
    model.attributes.put(*altered, model.items.data, model.clock)
    return altered


def rows_of_person(model: Model, user_id: str) -> Rows:
    """The account that this id is or stands for, and all its aliases."""
    rows = model.aliases.accounts(model.user_ids.find([user_id]))
    return model.aliases.with_aliases(rows[rows != NO_ROW])


def rows_of_id(model: Model, user_id: str) -> Rows:
    """This id's own row and, if it is an account, those of its aliases."""
    rows = model.user_ids.find([user_id])
    return model.aliases.with_aliases(rows[rows != NO_ROW])


def ids_of_person(model: Model, user_id: str) -> list[str]:
    """This id, also if the model lacks it, and those of `rows_of_person`."""
    return [user_id, *model.user_ids.at(rows_of_person(model, user_id).tolist())]


def removal_of(model: Model, user_id: str, is_whole_person: bool) -> ControlOp:
    """The op that frees the rows of `rows_of_person`, or else of `rows_of_id`."""
    keeps_account = not is_whole_person and model.aliases.is_alias(model.user_ids.row(user_id))
    return ControlOp("unmerge" if keeps_account else "erase", user_id)


def is_merged(model: Model, op: ControlOp) -> bool:
    account, alias = model.aliases.accounts(model.user_ids.find([op.id, op.alias])).tolist()
    return op.id == op.alias or bool(account == alias != NO_ROW)


def _hide(model: Model, ops: list[ControlOp]) -> Batch:
    return _apply_effects(
        model, ControlEffects(len(ops), hidden=[o.id for o in ops if not model.hidden.ids.has_any([o.id])])
    )


def _show(model: Model, ops: list[ControlOp]) -> Batch:
    return _apply_effects(
        model, ControlEffects(len(ops), shown=[o.id for o in ops if model.hidden.ids.has_any([o.id])])
    )


def _change_plans(model: Model, ops: list[ControlOp]) -> Batch:
    plans = reduce(plans_after, ops, model.enrolment.plans)
    return _apply_effects(model, ControlEffects(len(ops), plans=None if plans == model.enrolment.plans else plans))


def _apply_effects(model: Model, effects: ControlEffects) -> Batch:
    model.apply_effects(effects)
    return Batch(effects=effects)


def _erase(model: Model, ops: list[ControlOp]) -> Batch:
    """A merged history cannot be taken apart, so the whole person goes, under all their ids."""
    gone = np.unique(np.concatenate([rows_of_person(model, op.id) for op in ops]))
    effects = ControlEffects(len(ops), strangers=[op.id for op in ops if op.id not in model.user_ids])
    model.evict(gone, no_rows())
    model.apply_effects(effects)
    return Batch(gone_users=gone, effects=effects)


def _unmerge(model: Model, ops: list[ControlOp]) -> Batch:
    """These aliases go, and their accounts stay."""
    rows = {model.user_ids.row(op.id) for op in ops}
    gone = np.array(sorted(filter(model.aliases.is_alias, rows)), np.int32)
    effects = ControlEffects(len(ops))
    model.evict(gone, no_rows())
    model.apply_effects(effects)
    return Batch(gone_users=gone, effects=effects)


def _merge(model: Model, ops: list[ControlOp]) -> Batch:
    """These ids may pass the limit on users, until the next batch makes room."""
    gone, _ = model.make_room(for_user=model.is_full, for_item=False)
    new = []
    merged = []
    joins = []
    for op in ops:
        if not is_merged(model, op):
            rows = model.user_ids.find([op.id, op.alias])
            new += model.user_ids.admit([op.id, op.alias], rows)
            merged.append((int(model.aliases.accounts(rows)[0]), int(rows[1])))
            joins += model.apply_effects(ControlEffects(merged=merged[-1:]))
    model.apply_effects(ControlEffects(len(ops)))
    return Batch(new_users=new, gone_users=gone, effects=ControlEffects(len(ops), merged=merged), joins=joins)


_ACTIONS = {"hide": _hide, "show": _show, "erase": _erase, "merge": _merge, "unmerge": _unmerge}
_ACTIONS |= dict.fromkeys(("start_experiment", "stop_experiment", "delete_experiment"), _change_plans)
