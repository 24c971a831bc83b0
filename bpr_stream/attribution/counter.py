"""Counts views and clicks, and credits each item of a sale to the row of the person's last click on it."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from bpr_stream.attribution.figures import ALL_SALES, CLICKS, DAY_SECONDS, DROPPED, REVENUE, VIEWS, Figures, day_of
from bpr_stream.attribution.open_clicks import MOST_OWN_CLICKS, Click, Moment, OpenClicks, Order, Person, SoldLine
from bpr_stream.config.presets import PRESETS
from bpr_stream.events.accounts import account_ids
from bpr_stream.events.list_acts import ListAct
from bpr_stream.events.revenue import has_order_totals
from bpr_stream.model.model import Model

WINDOW_DAYS = 7
_LATE_DAYS = 1  # an act may reach Kafka until the end of the day after those that it belongs among
_WINDOW_US = WINDOW_DAYS * DAY_SECONDS * 10**6
_VISIT_US = 30 * 60 * 10**6


class RowCounter:
    """Keeps one shard's figures and open clicks in step with its events, merges and erasures."""

    def __init__(self, model: Model, figures: Figures, open_clicks: OpenClicks) -> None:
        self._model = model
        self._figures = figures
        self._open = open_clicks
        self._click_types = PRESETS[model.settings.events.preset].list_clicks
        self._has_order_totals = has_order_totals(model.settings.events)

    def count(self, acts: Sequence[ListAct], now: float) -> None:
        """An act that is dated after `now` counts as of then, so that a wrong clock cannot expire everything."""
        if not self._figures.is_used:  # sales count from the first view or click on
            acts = acts[next((k for k, act in enumerate(acts) if act.list_id), len(acts)) :]
        if not acts:
            return
        people = account_ids(self._model, [act.user for act in acts])
        numbered = zip(acts, people, self._open.take_numbers(len(acts)), strict=True)
        now_us = int(now * 10**6)
        today = self._open.today
        # One message may have thousands of clicks, so its person is decoded and encoded once for all of them.
        for (person_id, record_time_ms), run in groupby(numbered, lambda each: (each[1], each[0].record_time_ms)):
            arrival_day = max(1, day_of(min(record_time_ms / 1000, now)))
            if arrival_day > today:
                today = arrival_day
                self._open.begin_day(today)
                self._figures.make_room(today)
            self._count_run(person_id, [(act, (min(act.time_us, now_us), number)) for act, _, number in run], today)

    def merge(self, account_id: str, alias_id: str) -> None:
        """A click under either id may have led to an order under the other."""
        if alias_id not in self._open.ids:
            return
        account = self._open.get(account_id)
        alias = self._open.get(alias_id)
        self._open.erase([alias_id])
        clicks = sorted(account.clicks + alias.clicks, key=lambda click: click.at[1])
        orders = sorted(account.orders + alias.orders, key=lambda order: order.at[1])
        self._credit(orders, clicks)
        self._keep(account_id, Person(clicks, orders))

    def _count_run(self, person_id: str, acts: Sequence[tuple[ListAct, Moment]], today: int) -> None:
        person = None
        for act, at in acts:
            if act.kind == "view":
                self._figures.add(act.list_id, _day_at(at), VIEWS)
                continue
            person = person or self._open.get(person_id)
            if act.kind == "click":
                self._add_click(person, Click(at, today + WINDOW_DAYS + _LATE_DAYS, act.item, act.list_id, act.type))
            else:
                lines = [SoldLine(*line) for line in act.lines]
                self._add_order(person, Order(at, today + _LATE_DAYS, act.order_id, lines))
        if person:
            self._keep(person_id, person)

    def _add_click(self, person: Person, click: Click) -> None:
        for earlier in person.clicks[-MOST_OWN_CLICKS:]:
            if earlier.type != click.type and earlier.list_id == click.list_id and self._continues(click, earlier):
                return
        self._figures.add(click.list_id, _day_at(click.at), CLICKS)
        person.clicks.append(click)
        if person.orders:
            self._credit([order for order in person.orders if order.at > click.at], [click])

    def _continues(self, click: Click, earlier: Click) -> bool:
        """A site may pass the row's id on from the click to the item's page and to the cart. That is one click."""
        is_passed_on = earlier.type in self._click_types and click.type not in self._click_types
        if abs(click.at[0] - earlier.at[0]) > (_WINDOW_US if is_passed_on else _VISIT_US):
            return False
        return self._model.product_of(click.item) == self._model.product_of(earlier.item)

    def _add_order(self, person: Person, order: Order) -> None:
        """An order may come as a message for each line."""
        begun = next((each for each in person.orders if self._is_part(order, each)), None)
        if begun:
            begun.lines += order.lines
        else:
            person.orders.append(order)
        whole = begun or order
        self._figures.add(ALL_SALES, _day_at(whole.at), REVENUE, sum(line.revenue for line in order.lines))
        self._credit([whole], person.clicks[-MOST_OWN_CLICKS:])

    def _is_part(self, order: Order, earlier: Order) -> bool:
        """With no ids, lines of one time are one order, as they are in a basket and in an experiment."""
        if order.id or earlier.id:
            return order.id == earlier.id
        return not self._has_order_totals and order.at[0] == earlier.at[0]

    def _credit(self, orders: Sequence[Order], clicks: Sequence[Click]) -> None:
        """Give each line to the last of these clicks that led to it, unless a later one has it."""
        if not (orders and clicks):
            return
        product_of = self._model.product_of
        by_product = defaultdict(list)
        for click in clicks:
            by_product[product_of(click.item)].append(click)
        for order in orders:
            before = _revenues(order)
            for line in order.lines:
                for click in by_product.get(product_of(line.item), ()):
                    if line.clicked_at < click.at < order.at and order.at[0] - click.at[0] <= _WINDOW_US:
                        line.list_id = click.list_id
                        line.clicked_at = click.at
            after = _revenues(order)
            if after != before:
                for list_id, revenue in before.items():
                    self._figures.take_back_order(list_id, _day_at(order.at), revenue)
                for list_id, revenue in after.items():
                    self._figures.add_order(list_id, _day_at(order.at), revenue)

    def _keep(self, person_id: str, person: Person) -> None:
        dropped = self._open.put(person_id, person)
        if dropped:
            self._figures.add(DROPPED, self._open.today, CLICKS, dropped)


def _day_at(moment: Moment) -> int:
    return day_of(moment[0] // 10**6)


def _revenues(order: Order) -> dict[str, float]:
    """What the order has given each row."""
    revenues = defaultdict[str, float](float)
    for line in order.lines:
        if line.list_id:
            revenues[line.list_id] += line.revenue
    return revenues
