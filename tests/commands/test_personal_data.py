"""`explain USER --json` holds all that is kept of a person."""

import inspect
import json
import time
from dataclasses import fields, replace

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner

from bpr_stream.commands.explain.personal_data import PersonalData
from bpr_stream.commands.explain.personal_parts import ShardData
from bpr_stream.commands.main import cli
from bpr_stream.errors import RejectedError
from bpr_stream.experiments.ledger import Acts
from bpr_stream.lists.shards import history_part
from bpr_stream.model.enrolment import Joined
from bpr_stream.records import Arm, ControlOp, Events, RawEvents, Record
from bpr_stream.settings import Settings
from bpr_stream.store.keys import Keys
from bpr_stream.store.manifest import Manifest
from tests.support.models import KINDS, stream
from tests.support.published import stock
from tests.support.stored import CONSUMED_AT, Stored, erase

# Each part of a checkpoint that is about single users, with the field that shows it.
PERSONAL_PARTS = {"user_ids": "ids", "aliases": "ids", "history": "history", "consumed_at": "last_event_at"}
PERSONAL_PARTS |= {"markets": "market", "baskets": "baskets", "enrolment": "arm", "exposure": "impressions"}
PERSONAL_PARTS |= {"user_factors": "vector", "reservoir": "reservoir", "ledgers": "experiments"}
PERSONAL_PARTS |= {"erasures": "erased_at", "merges": "merges", "overlap": "backfill_end_items"}
PERSONAL_PARTS |= {"open_clicks": "open_clicks", "typed": "events_by_type"}
PERSONAL_PARTS |= dict.fromkeys(("lesson", "candidates", "had_blends"), "example_candidates")
# These are about items, or everyone at once. The blend's inputs are computed from a history that is shown.
OTHER_PARTS = {
    *("item_ids", "items", "totals", "leaders", "neighbours", "hidden", "orders", "catalogue", "attributes"),
    *("item_factors", "network", "blend_weights", "never.blend_weights", "allowed.blend_weights", "only.blend_weights"),
    *("blend_layer", "never.blend_layer", "allowed.blend_layer", "only.blend_layer", "streaks"),
    *("generator", "adagrad", "plan", "newton", "is_in_blocks", "network_squares", "blocks", "features", "gates"),
    *("details", "traits", "own_weights", "own_layer", "layer_squares", "layer_centre", "layer_steps"),
    *("shows", "outside_items"),
    "recent_messages",  # digests of whole messages, which cannot be looked up by a user
}
PERSONAL_KEYS = {"user": "lists", "person": "shared_histories", "dead_letters": "dead_letters", "erased": "erased_at"}
PERSONAL_KEYS |= {"erased_log": "erased_at", "page": "shards", "feed": "shards"}
OTHER_KEYS = {
    *("prefix", "model", "shard", "part", "models", "private", "list_starts"),  # only parts of keys
    *("trending", "trending_of", "similar", "together", "reader", "reader_of", "list_names", "slices"),
    *("head", "pages", "trend_reports", "trend_news", "model_index", "experiment", "arrivals", "readers"),
    "settings",  # it holds only the ids that the shop itself has put there, as in `events.ignore_users`
}
# Of these, `user_sample` has hashes of a few ids, and nothing beside them.
MANIFEST = {
    *("format", "model_id", "settings", "counts", "topics", "catalogue", "layers", "saved_at", "settled_ops"),
    *(
        "is_backfilled",
        "ends_after_backfill",
        "is_restored",
        "user_sample",
        "trained_with",
        "surges",
        "erasures_digest",
    ),
    *("waiting_since_us", "ends_after_backfill", "has_stored_settings"),
}
ADVICE = "Show what it holds of a person in commands/explain/, or declare here that it holds nothing."


def told(redis_url, user):
    done = CliRunner().invoke(cli, ["explain", user, "--json", "--redis", redis_url], catch_exceptions=False)
    return json.loads(done.stdout)["stored"]


def test_every_part_and_key_is_shown_or_declared_impersonal(redis_url):
    states = [Stored(redis_url, {"model": {"kind": kind, "name": kind}}).state for kind in KINDS]
    parts = {name for state in states for section in state._sections.values() for name in section}
    assert parts == PERSONAL_PARTS.keys() | OTHER_PARTS, ADVICE
    keys = {name for name, _ in inspect.getmembers(Keys(Settings())) if not name.startswith("_")}
    assert keys == PERSONAL_KEYS.keys() | OTHER_KEYS, ADVICE
    assert set(Manifest.__struct_fields__) == MANIFEST, ADVICE
    assert set(PERSONAL_PARTS.values()) <= {each.name for each in fields(ShardData)}
    assert set(PERSONAL_KEYS.values()) <= {each.name for each in fields(PersonalData)}


def test_it_has_every_part_of_every_shard_and_model(redis_url):
    settings = {"model": {"kind": "mf"}, "scale": {"shards": 2}, "lists": {"fatigue": {"after": 3}}}
    first, second = (Stored(redis_url, settings, shard=shard) for shard in range(2))
    state, model, client = first.state, first.state.model, first.client
    erase(first, "ann")  # and then she comes back
    stock(first, [{"item": "tea", "country": "DE"}])
    weights, flags = np.array([1, 3, -1], np.float32), np.array([False, True, False])
    events = Events(["ann"] * 3, ["tea", "cup", "jam"], weights, flags, np.zeros(3, np.int64), ["DE"] * 3)
    first.pass_on(model.admit(replace(events, baskets=np.array([7, 7, 0])), CONSUMED_AT))
    first.feed(["anna"], ["hat"])
    first.show("ann", ["hat"], 1000)
    second.feed(["cookie"], ["pot"])
    for shard in first, second:
        shard.apply(ControlOp("merge", "ann", "cookie"))
    first.apply(ControlOp("start_experiment", "test", arms=(Arm("model", 1), Arm("popular", 1))))
    state.ledgers.follow(model.enrolment.plans)
    acts = Acts(["ann"] * 2, np.full(2, 5000), np.ones(2, bool), ["buy"] * 2, np.full(2, 9.5))
    state.ledgers.by_name["test"].count(acts, 10)
    model.enrolment.join(Joined(model.user_ids.find(["ann"]), np.ones(1, np.int32)))
    state.overlap.extend(RawEvents(["ann"], ["jam"], [None], np.array([5])))
    for offset, user in enumerate(["cookie", "anna", "ann@example.com", "ann"]):
        record = Record(int(1000 * time.time()) + 1000, 0, offset, json.dumps({"user": user}).encode())
        state.reject(record, RejectedError("missing_item", "It has no item."))
    first.commit()
    second.commit()
    second.feed(["cookie"], ["lid"])  # in no checkpoint
    listed = {"items": ["tea"], "scores": [1.0], "source": "personal", "model": "gone", "updated_at": 1.0}
    client.hset(first.keys.list_names, "sale", 1)
    for key in "bpr:list:sale:user:cookie", "bpr:list:sale:user:anna":
        client.set(key, json.dumps(listed))
    client.hset(first.keys.person("ann"), "0", msgspec.msgpack.encode(history_part(model, model.user_ids.row("ann"))))
    other = Stored(redis_url, {"model": {"name": "v2"}})
    other.learn(["cookie"], ["rye"])
    other.commit()

    stored = told(redis_url, "ann")
    assert (stored["ids"], stored["notes"]) == (["ann", "cookie"], [])
    own, sharded, unmerged = (each for each in stored["shards"] if each["events"])
    history = [tuple(each.values()) for each in own["history"]]
    assert history == [("jam", True, False), ("cup", False, True), ("tea", False, False)]
    assert (own["market"]["text"], own["baskets"]) == ("DE", [{"basket": 7, "items": ["cup", "tea"]}])
    assert own["vector"] == model.user_factors.data["values"][model.user_ids.row("ann")].tolist()
    assert {each["item"]: each["weight"] for each in own["reservoir"]} == {"tea": 1, "cup": 3}
    assert own["impressions"] == [{"item": "hat", "count": 1, "last_counted_at": 1000, "rule": 0}]
    assert (own["arm"], own["experiments"][0]["values"]) == ("popular", {"buy": 9.5})
    assert own["backfill_end_items"] == ["jam"]
    assert own["erased_at"] == stored["erased_at"] == {"ann": pytest.approx(time.time(), abs=600)}
    assert (sharded["shard"], [each["item"] for each in sharded["history"]]) == (1, ["lid", "pot"])
    assert (unmerged["model"], unmerged["ids"], unmerged["reservoir"][0]["item"]) == ("v2", ["cookie"], "rye")
    assert stored["lists"] == {"bpr:list:sale:user:cookie": listed}
    assert [each["items"] for each in stored["shared_histories"]] == [["tea", "cup", "jam"]]
    assert [each["offset"] for each in stored["dead_letters"]] == [3, 0]
    assert "anna" not in json.dumps(stored)
    assert told(redis_url, "cookie")["shards"][:2] == stored["shards"][:2]


def test_it_has_the_example_that_the_blend_is_learning_from(redis_url):
    shop = Stored(redis_url)
    example = shop.state.learner.parts["lesson"]
    for user, item in zip(*stream(1500), strict=True):
        shop.learn([user], [item])
        if example.data["candidates"][0] > 10:
            break
    shop.commit()
    [[candidates]] = [each["example_candidates"] for each in told(redis_url, user)["shards"]]
    assert len(set(candidates)) == example.data["candidates"][0]


def test_of_an_erased_user_only_the_time_is_left_and_an_unreadable_model_is_named(redis_url):
    shop, other = Stored(redis_url), Stored(redis_url, {"model": {"name": "v2"}})
    shop.learn(["ann", "bob"], ["tea", "cup"])
    erase(shop, "ann")
    shop.commit()
    other.commit()
    other.stamp_format(999)
    stored = told(redis_url, "ann")
    [shard] = stored["shards"]
    assert {name for name, value in shard.items() if value} == {"model", "ids", "erased_at"}
    assert "'v2' is left out" in stored["notes"][0]
    assert {name for name, value in told(redis_url, "nobody").items() if value} == {"ids", "notes"}


def test_it_has_the_merges_that_wait_and_the_time_of_the_others(redis_url):
    stored = Stored(redis_url)
    stored.learn(["ann", "cookie"], ["tea", "cup"])
    stored.apply(done := ControlOp("merge", "ann", "cookie", 10**6))
    stored.state.merges.note_applied([done])
    stored.state.merges.add(ControlOp("merge", "ann", "tablet", 2 * 10**6), 2 * 10**6)
    stored.commit()
    assert told(redis_url, "ann")["shards"][0]["merges"] == [
        {"user": "ann", "from": "cookie", "at": 1.0, "waits": False},
        {"user": "ann", "from": "tablet", "at": 2.0, "waits": True},
    ]
