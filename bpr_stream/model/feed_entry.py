"""One entry of the feed: all that a replica needs in order to follow one batch of the trainer's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bpr_stream.model.attributes import ITEM_ATTRIBUTES
from bpr_stream.model.batch import AttributeChange, Batch, ControlEffects, no_rows
from bpr_stream.model.catalogue import CatalogueChange
from bpr_stream.model.enrolment import Joined
from bpr_stream.model.exposure import Shown
from bpr_stream.model.facts import EVENT
from bpr_stream.model.table import named, packed, unpacked, within
from bpr_stream.model.tally import IMPRESSION
from bpr_stream.model.typed_history import TYPED_EVENT, Typed
from bpr_stream.records import HAD_RULES, Arrays, Fatigue, Longs, Records

_FACTOR_TABLES = (
    "item_factors",
    "user_factors",
    "network",
    *("blend_weights", "blend_layer"),
    *(f"{had}.{table}" for had in HAD_RULES for table in ("blend_weights", "blend_layer")),
)


@dataclass(frozen=True, slots=True)
class FeedEntry:
    """A batch, with the ids of its new rows and the factors that changed."""

    batch: Batch
    new_user_ids: Sequence[str]  # of the batch's new rows
    new_item_ids: Sequence[str]
    consumed_at: int  # in Unix seconds
    record_times_ms: Longs  # of each event's record in Kafka; 0 if unknown
    factors: Mapping[str, Arrays]  # some changed rows, by table

    def to_arrays(self) -> Arrays:
        """The names are part of the stored format."""
        batch = self.batch
        arrays = {
            **named("events", _columns(batch.events)),
            "gone_users": batch.gone_users,
            "gone_items": batch.gone_items,
            "user_ids.rows": np.array(batch.new_users, np.int32),
            "user_ids.texts": packed(self.new_user_ids),
            "item_ids.rows": np.array(batch.new_items, np.int32),
            "item_ids.texts": packed(self.new_item_ids),
            "consumed_at": np.array(self.consumed_at),
            "record_times_ms": self.record_times_ms,
        }
        if batch.effects:
            arrays["steering"] = packed(batch.effects)
        if len(batch.markets):
            arrays["markets"] = batch.markets
        if len(batch.baskets):
            arrays["baskets"] = batch.baskets
        if batch.catalogue:
            arrays["catalogue"] = packed(batch.catalogue)
        if batch.attributes:
            arrays |= named("attributes", {"rows": batch.attributes.rows} | _columns(batch.attributes.attributes))
        if batch.joined:
            arrays |= named("joined", batch.joined._asdict())
        if batch.shown:
            arrays |= named("shown", {"rules": packed(batch.shown.rules)} | _columns(batch.shown.impressions))
        if batch.typed:
            arrays |= named("typed", {"names": packed(batch.typed.names)} | _columns(batch.typed.events))
        if len(batch.woken):
            arrays["woken"] = batch.woken
        for table, rows in self.factors.items():
            arrays |= named(table, rows)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        altered, joined, shown, typed = (within(name, arrays) for name in ("attributes", "joined", "shown", "typed"))
        batch = Batch(
            _records(within("events", arrays), EVENT),
            attributes=AttributeChange(altered["rows"].copy(), _records(altered, ITEM_ATTRIBUTES)) if altered else None,
            new_users=arrays["user_ids.rows"].tolist(),
            new_items=arrays["item_ids.rows"].tolist(),
            gone_users=arrays["gone_users"].copy(),
            gone_items=arrays["gone_items"].copy(),
            effects=unpacked(arrays["steering"], ControlEffects) if "steering" in arrays else None,
            markets=arrays.get("markets", np.empty(0, np.uint64)),
            baskets=arrays["baskets"].copy() if "baskets" in arrays else np.empty(0, np.int64),
            catalogue=unpacked(arrays["catalogue"], CatalogueChange) if "catalogue" in arrays else None,
            joined=Joined(**joined) if joined else None,
            shown=Shown(unpacked(shown["rules"], tuple[Fatigue, ...]), _records(shown, IMPRESSION)) if shown else None,
            typed=Typed(unpacked(typed["names"], tuple[str, ...]), _records(typed, TYPED_EVENT)) if typed else None,
            woken=arrays.get("woken", no_rows()),
        )
        return cls(
            batch,
            new_user_ids=unpacked(arrays["user_ids.texts"], list[str]),
            new_item_ids=unpacked(arrays["item_ids.texts"], list[str]),
            consumed_at=int(arrays["consumed_at"]),
            record_times_ms=arrays["record_times_ms"],
            factors={table: rows for table in _FACTOR_TABLES if (rows := within(table, arrays))},
        )


def _columns(records: Records) -> Arrays:
    return {name: records[name] for name in records.dtype.names or ()}


def _records(columns: Arrays, dtype: np.dtype[Any]) -> Records:
    names = dtype.names or ()
    records = np.empty(len(columns[names[0]]), dtype)
    for name in names:
        records[name] = columns[name]
    return records
