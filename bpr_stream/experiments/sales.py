"""Measures each arm's revenue, conversion and order value.

Each is the mean of one figure for each user, so all have the intervals of `sequence`, which hold under peeking.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpr_stream.experiments.cap import capped
from bpr_stream.experiments.measures import Measure, amount_text, figures_of, per_user
from bpr_stream.experiments.outcomes import Outcomes
from bpr_stream.model.plans import VALUE
from bpr_stream.records import Doubles, Flags, Rows
from bpr_stream.text.counts import counted


class Sales(NamedTuple):
    """A measure is None if the events do not tell it, and `missing` then says why."""

    revenue: Measure | None = None
    conversion: Measure | None = None
    order_value: Measure | None = None
    missing: str = ""


def sales_of(outcomes: Outcomes, goal: str | None, sale_types: Sequence[str]) -> Sales:
    """With no values, a user converts by an event of `sale_types` or, failing those, of the goal's type."""
    if not outcomes.values:
        return _without_values(outcomes, sale_types or ([] if goal in (None, VALUE) else [str(goal)]))
    revenue = per_user(outcomes, "Revenue", outcomes.of_goal(VALUE), outcomes.compared(VALUE), amount_text)
    revenue = revenue._replace(meaning="Revenue is sales less refunds, in the currency of your events.")
    spent = np.sum([each.clip(0) for each in outcomes.values.values()], axis=0)  # a type of refunds is below 0
    conversion = _conversion(outcomes, spent > 0, "who placed an order")
    if outcomes.orders is None:
        return Sales(revenue, conversion, None, "Order value is unknown: this experiment began before it was counted.")
    return Sales(revenue, conversion, order_value(outcomes.arms, spent, outcomes.orders, len(outcomes.plan.arms)))


def revenue_of_type(outcomes: Outcomes, name: str) -> Measure:
    """Refunds are below 0, so their lift is that of their size: +10% means that more was refunded."""
    values = outcomes.values[name]
    if (values > 0).any():
        return per_user(outcomes, f"Revenue from {name}", values, capped(values), amount_text)
    sizes = per_user(outcomes, f"Refunds from {name}", values, -capped(values), amount_text)
    return sizes._replace(figures=[each._replace(mean=0 - each.mean) for each in sizes.figures])


@np.errstate(all="ignore")
def order_value(arms: Rows, spent: Doubles, orders: Doubles, count_of_arms: int) -> Measure:
    """An arm's sales over its orders. One buyer's orders are alike, so the unit is the buyer and not the order.

    By the delta method, with R an arm's ratio, R + (spent - R * orders) / mean(orders) is a figure for each buyer whose
    mean is R, and has R's variance. Both a buyer's mean order and their number of orders are capped first.
    """
    is_buyer = orders > 0
    arms = arms[is_buyer]
    whole = orders[is_buyer]
    counts = capped(whole)
    means = spent[is_buyer] / whole
    capped_means = capped(means)
    amounts = counts * capped_means
    arms_counts = np.bincount(arms, counts)[arms]
    ratio = np.bincount(arms, amounts)[arms] / arms_counts
    compared = ratio + (amounts - ratio * counts) * np.bincount(arms)[arms] / arms_counts
    meaning = "Order value is the mean amount of an order, before refunds."
    extremes = int(np.count_nonzero((counts != whole) | (capped_means != means)))
    if extremes:
        meaning += f" It caps the orders of {counted(extremes, 'buyer')}, which were far larger or more than usual."
    figures = figures_of(arms, whole, compared, count_of_arms)
    return Measure("Order value", figures, amount_text, "Orders", "Per order", meaning)


def _without_values(outcomes: Outcomes, types: Sequence[str]) -> Sales:
    cause = "no counted event has had an amount at events.value"
    if not types:
        return Sales(missing=f"Revenue, conversion and order value are unknown: {cause}.")
    has_converted = np.any([outcomes.of_goal(name) > 0 for name in types], axis=0)
    conversion = _conversion(outcomes, has_converted, f"with any {' or '.join(types)} event")
    return Sales(conversion=conversion, missing=f"Revenue and order value are unknown: {cause}.")


def _conversion(outcomes: Outcomes, has_converted: Flags, who: str) -> Measure:
    ones = has_converted.astype(float)
    measure = per_user(outcomes, "Conversion", ones, ones, "{:.2%}".format)
    return measure._replace(
        total_name="Converted", mean_name="Rate", meaning=f"Conversion is the share of users {who}."
    )
