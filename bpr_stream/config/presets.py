"""Defines each `events.preset`: defaults for the `events` settings, and rules of that message format."""

from collections.abc import Mapping
from typing import NamedTuple


class Identity(NamedTuple):
    """A message with one of `names` at the path `when` says that the ids at two paths are one person."""

    when: str
    names: tuple[str, ...]
    user: str
    former: str


class Lines(NamedTuple):
    """Where a line of an order has its revenue or, failing that, the two factors of it."""

    price: tuple[str, ...]
    quantity: tuple[str, ...]
    revenue: tuple[str, ...] = ()


class Preset(NamedTuple):
    """Says where one message format keeps each part of an event."""

    user: tuple[str, ...] = ("user",)
    item: tuple[str, ...] = ("item",)
    type: tuple[str, ...] = ("event",)
    timestamp: tuple[str, ...] = ("timestamp",)
    weights: Mapping[str, float] = {}
    id: tuple[str, ...] = ()
    value: tuple[str, ...] = ()
    sales: tuple[str, ...] = ()
    refunds: tuple[str, ...] = ()
    order_id: str | None = None  # the path in `id` that is read only for a sale, as other messages name the order too
    refund_values: Mapping[str, str] = {}  # where a refund has the amount that a sale has at this path
    lines: Mapping[str, Lines] = {}  # in the currency of the order's total at this path
    list: tuple[str, ...] = ()
    list_views: tuple[str, ...] = ()  # these two count for `report`, whatever the weights and the impressions are
    list_clicks: tuple[str, ...] = ()
    placeholders: tuple[str, ...] = ()  # what the format itself writes in place of an id, which is no producer's fault
    not_events: Mapping[str, tuple[str, ...]] = {}  # a message with one of these values at the path is ignored
    identities: tuple[Identity, ...] = ()

    def message_ids(self, paths: tuple[str, ...]) -> tuple[str, ...]:
        """Those of these paths of `events.id` that apply to a message that is no sale. A user's own all do."""
        return tuple(path for path in paths if path != self.order_id) if paths == self.id else paths


def _wrapped(*paths: str) -> tuple[str, ...]:
    """The paths, both as they are and inside Kafka Connect's envelope of `schema` and `payload`."""
    return tuple(prefix + path for path in paths for prefix in ("", "payload."))


def _columns(*names: str) -> tuple[str, ...]:
    """The paths to these columns in a change event, or in a row that ExtractNewRecordState has flattened."""
    return _wrapped(*(prefix + name for prefix in ("after.", "") for name in names))


PRESETS = {
    None: Preset(),
    "segment": Preset(
        user=("userId", "anonymousId"),
        item=(
            "properties.product_id",
            "properties.products[*].product_id",
            "properties.products[*].sku",
            "properties.sku",
        ),
        timestamp=("timestamp", "originalTimestamp"),
        weights=dict.fromkeys(
            ("Product Clicked", "Product Viewed", "Product Added", "Product Added to Wishlist", "Order Completed"), 1.0
        ),
        id=("properties.order_id", "messageId"),
        value=("properties.revenue", "properties.total"),
        sales=("Order Completed",),
        refunds=("Order Refunded",),
        order_id="properties.order_id",
        lines=dict.fromkeys(
            ("properties.revenue", "properties.total", "properties.subtotal"),
            Lines(("properties.products[*].price",), ("properties.products[*].quantity",)),
        ),
        list=("properties.list_id",),
        list_views=("Product List Viewed",),
        list_clicks=("Product Clicked",),
        not_events={"type": ("identify", "alias", "group")},
        identities=(
            Identity("type", ("identify",), "userId", "anonymousId"),
            Identity("type", ("alias",), "userId", "previousId"),
        ),
    ),
    "ga4": Preset(
        user=("user_id", "user_pseudo_id"),
        item=("items[*].item_id",),
        type=("event_name",),
        timestamp=("event_timestamp",),
        weights=dict.fromkeys(("select_item", "view_item", "add_to_cart", "add_to_wishlist", "purchase"), 1.0),
        id=("ecommerce.transaction_id",),  # the export's rows have no id of their own
        value=("ecommerce.purchase_revenue",),
        sales=("purchase",),
        refunds=("refund",),
        order_id="ecommerce.transaction_id",
        refund_values={
            "ecommerce.purchase_revenue": "ecommerce.refund_value",
            "ecommerce.purchase_revenue_in_usd": "ecommerce.refund_value_in_usd",
            "items[*].item_revenue": "items[*].item_refund",
            "items[*].item_revenue_in_usd": "items[*].item_refund_in_usd",
        },
        lines={
            f"ecommerce.purchase_revenue{unit}": Lines(
                (f"items[*].price{unit}",), ("items[*].quantity",), (f"items[*].item_revenue{unit}",)
            )
            for unit in ("", "_in_usd")
        },
        list=("items[*].item_list_id", "item_list_id"),  # an item's own comes before its event's
        list_views=("view_item_list",),
        list_clicks=("select_item",),
        placeholders=("(not set)",),
        not_events={"event_name": ("login", "sign_up")},
        identities=(Identity("event_name", ("login", "sign_up"), "user_id", "user_pseudo_id"),),
    ),
    "debezium": Preset(
        user=_columns("user_id", "customer_id"),
        item=_columns("item_id", "product_id", "sku"),
        type=_wrapped("op", "__op"),
        timestamp=_columns("created_at") + _wrapped("source.ts_ms"),
        # Updates, deletes, truncations and logical messages; inserts and snapshot rows remain.
        not_events=dict.fromkeys(_wrapped("op", "__op"), ("u", "d", "t", "m"))
        | dict.fromkeys(_wrapped("__deleted"), ("true",)),
    ),
}
