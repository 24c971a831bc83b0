"""A model that is trained later, or after a loss, ends with the people that the live one has."""

import random

import pytest
from msgspec.structs import replace

from bpr_stream.errors import ServerError
from bpr_stream.events.erasures import as_inherited
from bpr_stream.records import ControlOp
from bpr_stream.store.dead_letters import read_dead_letters
from bpr_stream.store.erased import read_bounds, read_erasures
from tests.support.pipelines import Kafka, Training
from tests.support.search import keys_holding

ANN, BOB, TABLET = "ann@example.org", "bob@example.org", "shared-tablet"


def merge(kafka, how, account, alias):
    kafka.command("merge", account, alias) if how == "command" else kafka.log_in(account, alias)


def share_a_tablet(kafka, how, after_each=lambda: None):
    for user, items in (ANN, "ab"), (BOB, "cd"):
        merge(kafka, how, user, TABLET)
        after_each()
        for item in items:
            kafka.click(TABLET, item)
            after_each()


@pytest.mark.parametrize("batch_records", [1, 3, 1000])
def test_a_devices_clicks_stay_with_the_account_that_it_had_then(redis_url, batch_records):
    kafka = Kafka()
    kafka.click("other", "z", ahead_seconds=600)
    share_a_tablet(kafka, "command")
    kafka.command("merge", ANN, TABLET)
    kafka.click(TABLET, "e")
    kafka.compact()
    if batch_records == 1:
        del kafka.events[0][0]  # alone in its batch, it does bring the merges forward
    model = Training(redis_url, kafka, batch_records=batch_records).catch_up()
    assert (model.items_of(ANN), model.items_of(BOB)) == (set("abe"), set("cd"))


def test_merges_that_wait_outlast_a_restart_and_keep_no_erased_id(redis_url):
    kafka = Kafka()
    share_a_tablet(kafka, "command")
    kafka.command("erase", ANN)
    first = Training(redis_url, kafka, batch_records=1)
    while not first.state.erasures.times_us:
        first.step()
    assert first.save().state.manifest.waiting_since_us
    assert not keys_holding(first.client, ANN)
    second = Training(redis_url, kafka, batch_records=1).catch_up().save()
    assert (second.items_of(BOB), second.state.manifest.waiting_since_us) == (set("cd"), None)


@pytest.mark.parametrize("how", ["command", "login"])
@pytest.mark.parametrize(("erased", "other", "items"), [(ANN, BOB, "cd"), (BOB, ANN, "ab"), (TABLET, ANN, "ab")])
def test_an_erasure_spares_the_other_user_of_a_shared_device(redis_url, how, erased, other, items):
    kafka = Kafka()
    live = Training(redis_url, kafka)
    share_a_tablet(kafka, how, live.catch_up)
    kafka.click(other, "own")
    kafka.command("erase", erased)
    later = [Training(redis_url, kafka, prefix="alone").catch_up()]
    live.catch_up()
    later += [Training(redis_url, kafka, "v2").catch_up(), Training(redis_url, kafka, prefix="flushed").catch_up()]
    for _ in range(2):
        kafka.now += 5
        live.catch_up()
    for model in live, *later:
        assert not model.items_of(BOB if other == ANN else ANN)
        assert {"own"} <= model.items_of(other) <= {"own", *items}
    assert live.items_of(other) == {"own", *items}


def test_an_alias_stays_erased_when_redis_and_the_login_are_lost(redis_url):
    kafka = Kafka()
    kafka.log_in(ANN, TABLET)
    kafka.click(TABLET, "a")
    live = Training(redis_url, kafka).catch_up()
    kafka.command("erase", ANN)
    live.catch_up()
    live.client.flushall()
    del kafka.events[0][0]
    kafka.compact()
    rebuilt = Training(redis_url, kafka).catch_up().save()
    assert not keys_holding(rebuilt.client, ANN, TABLET)
    assert len(kafka.control) == 2


def test_an_erasure_holds_while_kafka_refuses_its_aliases_messages(redis_url, caplog, monkeypatch):
    def refuse(ops):
        raise ServerError("Kafka did not take them.")

    kafka = Kafka()
    kafka.log_in(ANN, TABLET)
    live = Training(redis_url, kafka).catch_up()
    kafka.command("erase", ANN)
    with monkeypatch.context() as patch:
        patch.setattr(kafka, "send", refuse)
        assert not keys_holding(live.catch_up().save().client, ANN, TABLET)
    assert caplog.text.count("Kafka did not take them.") == 1
    kafka.now += 60
    live.catch_up()
    assert TABLET.encode() in kafka.control[-1].value


@pytest.mark.parametrize("gives_ends", [True, False], ids=["command", "own producer"])
@pytest.mark.parametrize("lags", [True, False])
def test_an_erasure_covers_a_record_that_is_dated_after_it(redis_url, gives_ends, lags):
    kafka = Kafka()
    live = Training(redis_url, kafka)
    kafka.click(ANN, "early", ahead_seconds=600)
    kafka.click(ANN, ["no id"] * 2 + [{}], ahead_seconds=600)
    kafka.click(BOB, "early", ahead_seconds=600)
    if not lags:
        live.catch_up()
    kafka.command("erase", ANN, gives_ends=gives_ends)
    kafka.click(ANN, "back")
    live.catch_up()
    kafka.now += 3600
    models = [live, Training(redis_url, kafka, "v2").catch_up()]
    if gives_ends:
        models.append(Training(redis_url, kafka, prefix="flushed").catch_up())
    for model in models:
        assert (model.items_of(ANN), model.items_of(BOB)) == ({"back"}, {"early"})
        assert [letter.value for letter in read_dead_letters(model.save().client, model.keys)] == [""]


def test_the_offsets_of_an_erasure_go_with_the_records(redis_url):
    kafka = Kafka()
    live = Training(redis_url, kafka)
    for user in ANN, BOB:
        kafka.first_offset = len(kafka.events[0])
        kafka.click(user, "a")
        kafka.command("erase", user)
        live.catch_up()
    assert [bound.end.offset for bound in read_bounds(live.client, live.keys)] == [2]
    assert live.state.erasures.arrivals.bounds == read_bounds(live.client, live.keys)


def test_a_trainer_and_redis_give_each_other_the_erasures_that_they_lack(redis_url):
    kafka, elsewhere = Kafka(), Kafka()
    kafka.click(ANN, "a")
    kafka.produce({"type": "track", "event": "Product Viewed", "userId": BOB})
    ours, theirs = Training(redis_url, kafka).catch_up().save(), Training(redis_url, elsewhere, "other")
    elsewhere.now += 100
    for user in ANN, BOB:
        elsewhere.command("erase", user)
    recorded = theirs.catch_up().save().state.erasures.times_us
    for _ in range(2):
        kafka.now += 5
        ours.catch_up()
    assert not keys_holding(ours.save().client, ANN, BOB)

    ours.client.delete(ours.keys.erased)
    kafka.now += 5
    assert read_erasures(ours.catch_up().client, ours.keys) == recorded


def test_an_id_that_was_erased_by_name_and_as_an_alias_keeps_its_later_events(redis_url):
    kafka = Kafka()
    kafka.log_in(ANN, TABLET)
    live = Training(redis_url, kafka)
    kafka.now += 1
    kafka.send([ControlOp("erase", TABLET, time_us=(time_us := int(kafka.now) * 10**6))])
    kafka.click(TABLET, "back")
    live.catch_up()
    kafka.send([ControlOp("erase", TABLET, time_us=as_inherited(time_us))])
    assert live.catch_up().items_of(TABLET) == {"back"}


def test_shards_apply_logins_in_order_and_a_rebuild_leaves_the_live_model_alone(redis_url):
    kafka = Kafka(partitions=2)
    live = [Training(redis_url, kafka, shard=shard) for shard in range(2)]
    for user, items in (ANN, "ab"), (BOB, "cd"):
        kafka.log_in(user, TABLET)
        for partition, item in enumerate(items):
            kafka.click(TABLET, item, partition=partition)
    for shard in *live, *live:
        shard.catch_up()
    sent = len(kafka.control)
    rebuilt = [Training(redis_url, kafka, "v2", shard=shard).catch_up() for shard in range(2)]
    assert len(kafka.control) == sent == 2
    kafka.control.append(replace(kafka.control[0], offset=2))  # the first login, late
    for shards in live, rebuilt:
        assert [shard.catch_up().items_of(ANN) for shard in shards] == [{"a"}, {"b"}]
        assert [shard.items_of(TABLET) for shard in shards] == [{"c"}, {"d"}]


@pytest.mark.parametrize("seed", range(12))
def test_a_rebuild_has_no_event_that_the_live_model_has_erased_or_gives_to_someone_else(redis_url, seed):
    chance = random.Random(seed)
    accounts, devices = ["u0", "u1", "u2"], ["d0", "d1"]
    kafka = Kafka()
    live = Training(redis_url, kafka)
    own_items = set()
    for number in range(40):
        [action] = chance.choices(["click", "command", "login", "erase"], [12, 2, 2, 1])
        user = chance.choice(accounts + devices)
        if action == "click":
            kafka.click(user, f"i{number}")
            own_items |= {f"i{number}"} if user in accounts else set()
        elif action == "erase":
            kafka.command("erase", user)
        else:
            merge(kafka, action, chance.choice(accounts), chance.choice(devices))
        live.catch_up()
    kafka.compact()
    for options in {"name": "v2"}, {"prefix": "flushed"}:
        rebuilt = Training(redis_url, kafka, batch_records=chance.choice([1, 4, 1000]), **options).catch_up()
        for user in accounts + devices:
            assert live.items_of(user) & own_items <= rebuilt.items_of(user) <= live.items_of(user)
        assert rebuilt.state.erasures.times_us == live.state.erasures.times_us
