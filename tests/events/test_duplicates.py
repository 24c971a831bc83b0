"""Which messages are duplicates, and the window that remembers them."""

import json
from collections import OrderedDict

import numpy as np
import pandas as pd
import pytest

from bpr_stream import Recommender
from bpr_stream.events.duplicates import RecentMessages
from bpr_stream.files.event_files import EventFiles
from bpr_stream.model.table import Since
from bpr_stream.records import RawEvents
from bpr_stream.settings import Settings
from tests.support.orders import mapped, order, refund, track, view


def admit(recent, ids, is_order=False):
    count = len(ids)
    raw = RawEvents(["ann"] * count, ["mug"] * count, [None] * count, np.zeros(count, np.int64), ids=ids)
    return recent.admit(raw, np.arange(count), np.full(count, is_order)).tolist()


def twin(ids, size):
    window = OrderedDict()
    for id_ in ids:
        yield id_ not in window
        window.setdefault(id_)
        if len(window) > size:
            window.popitem(last=False)


@pytest.mark.parametrize("batch", [1, 7, 64, 600])
def test_the_window_agrees_with_its_twin_however_it_is_batched_and_saved(batch):
    ids = np.random.default_rng(0).integers(120, size=600).astype(str).tolist()
    recent = RecentMessages(50)
    layers = [recent.dump(Since.START)]
    found = []
    for start in range(0, len(ids), batch):
        found += admit(recent, ids[start : start + batch])
        layers.append(recent.dump(Since.CHECKPOINT))
        if len(layers) % 50 == 2:
            recent = RecentMessages(50)
            for layer in layers:
                recent.restore(layer)
    assert found == list(twin(ids, 50))
    admit(whole := RecentMessages(50), ids)
    np.testing.assert_equal(recent.dump(Since.START), whole.dump(Since.START))
    assert len(whole.dump(Since.START)["others.ring.values"]) == 50


def test_a_restored_window_that_is_far_from_full_takes_a_large_batch():
    first, second = RecentMessages(), RecentMessages()
    admit(first, ["0"])
    second.restore(first.dump(Since.START))
    assert admit(second, list(map(str, range(1000)))) == [False] + [True] * 999


def test_clicks_do_not_push_an_order_out_of_its_window():
    recent = RecentMessages(10)
    admit(recent, ["order"], is_order=True)
    admit(recent, list(map(str, range(100))))
    assert admit(recent, ["order"], is_order=True) == [False]


def test_ids_that_are_much_alike_are_told_apart():
    ids = [form.format(number) for number in range(100_000) for form in ("{}", "ajs-next-{:020}", "{}\0")]
    assert all(admit(RecentMessages(), ids))


FIRST = order("ann", "o1", 5, "mug", "jam", message_id="m1")


@pytest.mark.parametrize(
    ("first", "second", "duplicates"),
    [
        (FIRST, order("ann", "o1", 5, "jam", "mug", message_id="m2"), 1),
        (FIRST, order("ann", "o2", 5, "mug", "jam", message_id="m1"), 0),
        (FIRST, order("bob", "o1", 5, "mug", "jam"), 0),
        (FIRST, order("ann", "o1", 5, "mug"), 0),
        (FIRST, refund("ann", "o1", 5, "mug", "jam", message_id="o1"), 0),
        (order("ann", 17, 5), order("ann", "17", 5), 1),
        (order("ann", None, 5, message_id="m"), order("ann", "undefined", 5, message_id="m"), 1),
        (order("ann", "undefined", 5), order("ann", "undefined", 5), 0),
        (order("ann", {"no": "id"}, 5), order("ann", {"no": "id"}, 5), 0),
        (view("ann"), view("ann"), 0),
        (view("ann", message_id="m"), view("ann", message_id="m"), 1),
        (view("ann", order_id="o1", message_id="m1"), view("ann", order_id="o1", message_id="m2"), 0),
        (refund("ann", "o1", 5, message_id="m"), refund("ann", "o1", 5, message_id="m"), 1),
        (refund("ann", "o1", 5, message_id="m1"), refund("ann", "o1", 5, message_id="m2"), 0),
    ],
)
def test_a_duplicate_has_the_user_type_id_and_items_of_an_earlier_message(first, second, duplicates):
    result = mapped(first, second)
    assert (result.ignored_reasons.get("duplicate", 0), result.rejected) == (duplicates, [])


def test_a_list_view_that_is_sent_again_is_shown_once():
    seen = track("ann", "Product List Viewed", "mug", "jam", message_id="m")
    assert mapped(seen, seen, impressions="Product List Viewed").shown.items == ["mug", "jam"]


def test_in_ga4_only_a_purchase_has_an_id():
    row = {"user_id": "ann", "items": [{"item_id": "mug"}], "ecommerce": {"transaction_id": "t1"}}
    purchase = row | {"event_name": "purchase"}
    unset = purchase | {"ecommerce": {"transaction_id": "(not set)"}}
    messages = [purchase, row | {"event_name": "view_item"}, unset] * 2
    assert mapped(*messages, preset="ga4").ignored_reasons == {"duplicate": 1}


def test_a_message_of_an_ignored_period_may_be_sent_again():
    messages = [order("ann", "o1", 5) | {"timestamp": time} for time in ("2026-01-01T10:00:00Z", "2026-01-02")]
    result = mapped(*messages, ignore_periods=[["2026-01-01", "2026-01-02"]])
    assert (len(result.events), result.ignored_reasons) == (1, {"ignored_period": 1})


def test_files_and_tables_lose_their_duplicates_too(tmp_path):
    messages = tmp_path / "orders.jsonl"
    messages.write_text("".join(json.dumps(each) + "\n" for each in [FIRST, view("ann"), FIRST, view("ann")]))
    with EventFiles([messages], Settings.parse({"events": {"preset": "segment"}})) as files:
        assert (next(files.batches()).items, files.duplicates) == (["mug", "jam", "mug", "mug"], 2)

    table = pd.DataFrame({"user": "ann", "item": ["mug", "jam", "mug", "mug", "mug"], "ref": ["a", "a", "a", "", ""]})
    table.to_csv(tmp_path / "orders.csv", index=False)
    settings = Settings.parse({"events": {"id": "ref"}})
    with EventFiles([tmp_path / "orders.csv"], settings) as files:
        assert (files.rows, files.ignored) == (4, 1)
    model = Recommender(settings)
    model.learn(table)
    assert model._model.clock == 4
