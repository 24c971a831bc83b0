"""Decides whether an item may be listed. Scopes, queries, `evaluate` and `explain` all ask here."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

import numpy as np

from bpr_stream.config.rules import ITEM, Rules
from bpr_stream.lists.columns import Columns
from bpr_stream.lists.conditions import DAY_SECONDS, Filter, any_of
from bpr_stream.model.markets import NO_MARKET
from bpr_stream.model.model import Model
from bpr_stream.records import NO_ROW, Flags, Rows

_ROUNDING = 1e-9  # so that 13 is within 30% of 10

Test = Literal["hide", "catalogue.complete"] | Filter


class Eligibility:
    """An item is eligible if it is not hidden, is in a catalogue that is complete, and passes every filter.

    A product with variants is eligible if one of those is, and it is not hidden itself. A variant never is.
    """

    def __init__(self, model: Model, columns: Columns | None = None) -> None:
        self.model = model
        self.columns = columns or Columns(model.catalogue)

    def passes(self, rows: Rows, filters: Sequence[Filter], now: float) -> Flags:
        passes = self._through_variants(rows, lambda each: self._pass_alone(each, filters, now))
        variants = self.model.catalogue.variants
        if variants.is_used:
            passes &= ~self.model.hidden.flags[rows] & (variants.links(rows) == NO_ROW)
        return passes

    def matches(self, rows: Rows, filters: Sequence[Filter], now: float) -> Flags:
        """Which of these items pass the filters, hidden or not. A product does if one of its variants does."""
        return self._through_variants(rows, lambda each: self._passes_all(filters, each, now))

    def all_matching(self, filters: Sequence[Filter], now: float) -> Rows:
        """Every product that passes the filters, hidden or not."""
        model = self.model
        rows = np.flatnonzero(model.catalogue.flags | (model.items.data["count"] > 0)).astype(np.int32)
        if model.catalogue.variants.is_used:
            rows = rows[model.catalogue.variants.links(rows) == NO_ROW]
        matching: Rows = rows[self.matches(rows, filters, now)]
        return matching

    def failed_tests(self, item_id: str, filters: Sequence[Filter], now: float) -> list[Test]:
        """For a product, those of the variant that fails fewest. For a variant, its own.

        An item that the model has not met is in no catalogue and has no field, but it may be hidden.
        """
        model = self.model
        row = model.item_ids.row(item_id)
        failed: list[Test] = ["hide"] if item_id in model.hidden else []
        if row == NO_ROW:
            failed += ["catalogue.complete"] if model.settings.catalogue.complete else []
            return failed + [each for each in filters if not _unmet_item_passes(item_id, each)]
        tests = list(self._tests(np.array(model.catalogue.variants.of(row) or [row], np.int32), filters, now))
        best = np.sum([passes for _, passes in tests], axis=0).argmax()
        return failed + [test for test, passes in tests if not passes[best] and test not in failed]

    def is_hidden(self, item_id: str) -> bool:
        """Whether it is hidden itself, or is a product of which every variant is."""
        model = self.model
        variants = model.catalogue.variants.of(model.item_ids.row(item_id))
        return item_id in model.hidden or bool(variants and model.hidden.flags[variants].all())

    def holders(self, condition: Filter) -> Rows:
        """Every item or variant that has one of the condition's values, and perhaps some more."""
        if condition.field != ITEM:
            return self.columns.tags(condition.field).holders(condition.texts)
        rows = self.model.item_ids.find(list(condition.texts))
        known: Rows = rows[rows != NO_ROW]
        return known

    def market_filters(self, rules: Rules, market: int) -> tuple[Filter, ...]:
        """A user with no market may have any item, and one whose market no item names may have none."""
        if not rules.match or market == NO_MARKET:
            return ()
        text = self.columns.tags(rules.match).text_of_market(market)
        return (any_of(rules.match, [text] if text else []),)

    def same_filters(self, rules: Rules, item: int) -> tuple[Filter, ...]:
        """What `same`, `differ` and `within` ask of lists about this item. A field that it lacks gives no filter."""
        filters = []
        for operator, fields in ("any", rules.same), ("not", rules.differ):
            for field in fields:
                texts = self.columns.tags(field).of(item)
                if texts:
                    filters.append(Filter(field, operator, frozenset(texts)))
        for field, share in rules.within:
            number = float(self.columns.numbers(field)[item])
            if not math.isnan(number):
                filters.append(Filter(field, "within", number=number, share=share))
        return tuple(filters)

    def _through_variants(self, rows: Rows, test: Callable[[Rows], Flags]) -> Flags:
        """A product with variants passes the test if one of those does."""
        passes = test(rows)
        if self.model.catalogue.variants.is_used:
            variants, places = self.model.catalogue.variants.of_all(rows)
            passes[places] = False
            passes[places[test(variants)]] = True
        return passes

    def _pass_alone(self, rows: Rows, filters: Iterable[Filter], now: float) -> Flags:
        passes = np.ones(len(rows), np.bool_)
        for _, outcomes in self._tests(rows, filters, now):
            passes &= outcomes
        return passes

    def _tests(self, rows: Rows, filters: Iterable[Filter], now: float) -> Iterator[tuple[Test, Flags]]:
        model = self.model
        yield "hide", ~model.hidden.flags[rows]
        if model.settings.catalogue.complete:
            yield "catalogue.complete", model.catalogue.flags[rows]
        for each in filters:
            yield each, self._passes_filter(each, rows, now)

    def _passes_all(self, filters: Iterable[Filter], rows: Rows, now: float) -> Flags:
        passes = np.ones(len(rows), np.bool_)
        for each in filters:
            passes &= self._passes_filter(each, rows, now)
        return passes

    def _passes_filter(self, condition: Filter, rows: Rows, now: float) -> Flags:
        """An item that lacks the field fails every condition but `not`."""
        field, operator, texts, number, parts, share = condition
        if parts:
            matches = self._passes_all(parts, rows, now)
            return matches if operator == "only" else ~matches
        if operator in ("any", "not"):
            found = self._is_named(rows, condition) if field == ITEM else self.columns.tags(field).has_any(rows, texts)
            return found if operator == "any" else ~found
        values = self.columns.numbers(field)[rows]
        if operator == "within":
            return np.abs(values - number) <= (share + _ROUNDING) * abs(number)
        if operator == "within_days":
            return (values <= now) & (now <= values + number * DAY_SECONDS)
        return values >= number if operator == "min" else values <= number

    def _is_named(self, rows: Rows, condition: Filter) -> Flags:
        """A variant goes by its own id and by its product's."""
        named = self.holders(condition)
        variants = self.model.catalogue.variants
        found = np.isin(rows, named)
        if variants.is_used:
            found |= np.isin(variants.links(rows), named)
        return found


def _unmet_item_passes(item_id: str, condition: Filter) -> bool:
    if condition.parts:
        return all(_unmet_item_passes(item_id, each) for each in condition.parts) == (condition.operator == "only")
    is_named = condition.field == ITEM and item_id in condition.texts
    return not is_named if condition.operator == "not" else is_named
