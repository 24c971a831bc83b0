"""Decides whether an item may be listed. Scopes, queries, `evaluate` and `explain` all ask here."""

from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np

from bpr_stream.config.rules import Rules
from bpr_stream.lists.columns import Columns
from bpr_stream.lists.conditions import DAY_SECONDS, Filter, any_of
from bpr_stream.model.markets import NO_MARKET
from bpr_stream.model.model import Model
from bpr_stream.records import NO_ROW, Flags, Rows

Test = Literal["hide", "catalogue.complete"] | Filter


class Eligibility:
    """An item is eligible if it is not hidden, is in a catalogue that is complete, and passes every filter."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.columns = Columns(model.catalogue)

    def passes(self, rows: Rows, filters: Iterable[Filter], now: float) -> Flags:
        passes = np.ones(len(rows), np.bool_)
        for _, outcomes in self._tests(rows, filters, now):
            passes &= outcomes
        return passes

    def failed_tests(self, item_id: str, filters: Iterable[Filter], now: float) -> list[Test]:
        """An item that the model has not met is in no catalogue and has no field, but it may be hidden."""
        model = self._model
        row = model.item_ids.row(item_id)
        if row != NO_ROW:
            return [test for test, passes in self._tests(np.array([row], np.int32), filters, now) if not passes[0]]
        failed: list[Test] = ["hide"] if item_id in model.hidden else []
        if model.settings.catalogue.complete:
            failed.append("catalogue.complete")
        return failed + [each for each in filters if each.operator != "not"]

    def market_filters(self, rules: Rules, market: int) -> tuple[Filter, ...]:
        """A user with no market may have any item, and one whose market no item names may have none."""
        if not rules.match or market == NO_MARKET:
            return ()
        text = self.columns.tags(rules.match).text_of_market(market)
        return (any_of(rules.match, [text] if text else []),)

    def same_filters(self, rules: Rules, item: int) -> tuple[Filter, ...]:
        """The filters that `same` gives for lists about this item. A field that the item lacks gives none."""
        values = {field: self.columns.tags(field).of(item) for field in rules.same}
        return tuple(any_of(field, texts) for field, texts in values.items() if texts)

    def _tests(self, rows: Rows, filters: Iterable[Filter], now: float) -> Iterator[tuple[Test, Flags]]:
        model = self._model
        yield "hide", ~model.hidden.flags[rows]
        if model.settings.catalogue.complete:
            yield "catalogue.complete", model.catalogue.flags[rows]
        for each in filters:
            yield each, self._passes_filter(each, rows, now)

    def _passes_filter(self, condition: Filter, rows: Rows, now: float) -> Flags:
        """An item that lacks the field fails every condition but `not`."""
        field, operator, texts, number = condition
        if operator in ("any", "not"):
            found = self.columns.tags(field).has_any(rows, texts)
            return found if operator == "any" else ~found
        values = self.columns.numbers(field)[rows]
        if operator == "within_days":
            return (values <= now) & (now <= values + number * DAY_SECONDS)
        return values >= number if operator == "min" else values <= number
