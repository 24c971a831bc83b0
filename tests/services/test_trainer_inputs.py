"""A real trainer and Redis: revenue and duplicates through crashes, a backfill's overlap, and runs of rejections."""

import json
import random
import time

import pytest
from click.testing import CliRunner

from bpr_stream.commands.main import cli
from bpr_stream.errors import ServerError
from bpr_stream.experiments.report import make_report
from bpr_stream.model.control import ids_of_person
from bpr_stream.model.table import Since
from tests.support.orders import NOW_MS, ListTrainer, login, order, refund, view
from tests.support.search import keys_holding

SEGMENT = {"preset": "segment", "merge_identities": True, "ignore_items": "postage"}


def test_a_refunded_order_and_a_reloaded_one_give_the_true_revenue(redis_url):
    weights = {"Product Viewed": 1, "Order Completed": 3, "Order Refunded": -1}
    shop = ListTrainer(redis_url, {"preset": "segment", "value": "properties.total", "weights": weights})
    shop.start_experiment()
    shop.send(view("ann"), view("bob"))
    shop.send(order("ann", "o1", 50), refund("ann", "o1", 50, "mug"), *[order("bob", "o2", 50)] * 3)
    assert shop.registry.get_sample_value("bpr_ignored_total", {"reason": "duplicate"}) == 2
    arms = make_report(shop.outcomes(), "value").as_json()["arms"]
    assert sum(arm["value"] for arm in arms.values()) == 50


@pytest.mark.parametrize(("waiting", "batch_size", "rests"), [(0, 9, 0), (2, 9, 1), (50, 50, 0), (50, 2, 0)])
def test_a_trainer_rests_only_after_a_few_events_with_no_more_waiting(redis_url, waiting, batch_size, rests):
    shop = ListTrainer(redis_url, SEGMENT, batch_size)
    shop.send(view("ann"))
    shop.produce(*(view(f"u{n}") for n in range(waiting)))
    assert (shop.trainer.step() > 0) == bool(rests)


def test_a_report_keeps_its_goal_when_another_is_stored(redis_url):
    shop = ListTrainer(redis_url, SEGMENT, experiment={"goal": "Product Viewed"})
    shop.start_experiment()
    shop.save()
    command = ["experiment", "report", "trial", "--json", "--redis", redis_url]
    assert "Product Viewed" in CliRunner().invoke(cli, ["config", "show", "--redis", redis_url]).stdout
    assert json.loads(CliRunner().invoke(cli, command).stdout)["goal"] == "value"
    assert json.loads(CliRunner().invoke(cli, [*command, "--set=experiment.goal=buy"]).stdout)["goal"] == "buy"


def test_an_amount_alone_counts_for_the_person_if_they_have_joined(redis_url):
    shop = ListTrainer(redis_url, SEGMENT)
    shop.start_experiment()
    shop.send(
        refund("stranger", "o0", 1000),
        refund("ann", "o0", 1000),
        view("ann"),
        refund("cookie", "o0", 1000),
        login("ann", "cookie"),
        refund("cookie", "o1", 7),
        order("ann", "o2", 50, "postage", "mug"),
    )
    outcomes = shop.outcomes()
    assert outcomes.of_goal("value").tolist() == [43]
    assert {name: each.tolist() for name, each in outcomes.events.items()} == {"Order Completed": [1]}


def shopping(count):
    chance = random.Random(0)
    for _ in range(count):
        user = f"u{chance.randrange(40)}"
        number = chance.randrange(3)
        yield chance.choice(
            [
                view(user, f"i{number}", message_id=f"m{chance.randrange(4)}"),
                order(user, f"o{number}", 0.1 + number, "postage", f"i{number}"),
                order(user, f"p{number}", 0.7 + number, "postage"),
                refund(user, "o0", 0.3, message_id=f"r{number}"),
                login(f"u{chance.randrange(200)}", user) if chance.random() < 0.3 else view(user),
            ]
        )


def test_batch_sizes_and_crashes_change_nothing(redis_url):
    messages = list(shopping(300))
    found = []
    for size in 1000, 1, 7:
        shop = ListTrainer(redis_url, SEGMENT, size, prefix=f"by-{size}", limits={"max_users": 36})
        shop.start_experiment()
        if size == 1000:
            shop.send(*messages)
        else:
            for start in range(0, len(messages), 100):
                shop.send(*messages[start : start + 50])
                shop.save()
                shop.send(*messages[start + 50 : start + 100])
                shop.restart()
            shop.send()
        state = shop.save()
        arrays = state.ledgers.dump(Since.START) | state.recent_messages.dump(Since.START)
        found.append(({name: each.tobytes() for name, each in arrays.items()}, state.manifest.counts.ignored_reasons))
    assert found[0] == found[1] == found[2]
    assert found[0][1]["duplicate"] > 20


def test_a_batch_that_waited_for_the_control_topic_is_no_duplicate_of_itself(redis_url):
    failures = [ServerError("Kafka is down.")]

    def relay(ops):
        if failures:
            raise failures.pop()

    shop = ListTrainer(redis_url, SEGMENT)
    shop.relay = relay
    shop.restart()
    shop.send(login("ann", "cookie"), order("ann", "o1", 5))
    assert (shop.save().model.clock, failures) == (1, [])


def test_the_window_keeps_no_id(redis_url):
    shop = ListTrainer(redis_url, SEGMENT)
    shop.send(order("ann@example.com", "order-4711", 5), view("bob"))
    shop.control({"op": "erase", "user": "ann@example.com"}, NOW_MS + 1)
    shop.save()
    assert not keys_holding(shop.client, "ann@example.com") | keys_holding(shop.client, "order-4711")


def backfill(redis_url, path, messages, *arguments):
    path.write_text("".join(json.dumps(each) + "\n" for each in messages))
    settings = "--set=events.preset=segment", "--set=events.merge_identities=true"
    result = CliRunner().invoke(cli, ["backfill", str(path), "--redis", redis_url, *settings, *arguments])
    assert not result.exit_code, result.output
    return result.output


def at(seconds, message):
    return message | {"timestamp": int(seconds)}


def test_a_record_that_came_after_a_backfill_is_never_taken_for_its_copy(redis_url, tmp_path):
    now = time.time()
    had = [at(now - 3600, order("ann", "o1", 5)), at(now - 1800, view("ann")), at(now + 23 * 3600, view("fast"))]
    assert "1 events are dated in the future" in backfill(redis_url, tmp_path / "past.jsonl", had)
    shop = ListTrainer(redis_url, SEGMENT)
    shop.send(*had[:2], at(now - 60, view("after-the-export")), time_ms=int(1000 * now) - 60_000)
    shop.save()
    live = at(now - 7200, view("slow-clock")), at(now, order("ann", "o1", 5))
    shop.send(*live, time_ms=int(1000 * time.time()) + 1)
    state = shop.save()
    assert state.manifest.counts.ignored_reasons == {"before_backfill": 2, "duplicate": 1}
    assert set(state.model.user_ids.texts) == {"ann", "fast", "after-the-export", "slow-clock"}


def test_a_backfill_applies_its_logins_in_time_order_and_knows_its_orders(redis_url, tmp_path):
    timeline = [
        *(view("tablet", "mug"), login("ann", "tablet"), view("tablet", "jam"), login("ann", "tablet")),
        *(login("bob", "tablet"), order("tablet", "o1", 5, "tea"), login("cyd", "phone")),
    ]
    messages = [at(1_700_000_000 + number, each) for number, each in enumerate(timeline)]
    backfill(redis_url, tmp_path / "past.jsonl", reversed(messages))
    shop = ListTrainer(redis_url, SEGMENT)
    shop.send(order("tablet", "o1", 5, "tea"), time_ms=int(1000 * time.time()) + 1)
    model = shop.save().model
    totals = model.history.users.data["total"][model.user_ids.find(["ann", "bob", "tablet"])]
    assert (totals.tolist(), model.clock) == ([2, 1, 0], 3)
    assert ("tablet" in ids_of_person(model, "bob"), "phone" in ids_of_person(model, "cyd")) == (True, True)


def test_a_backfill_forgets_the_cookie_of_an_erased_account(redis_url, tmp_path):
    first = ListTrainer(redis_url, SEGMENT)
    first.control({"op": "erase", "user": "ann"})
    first.save()
    timeline = view("cookie-17"), view("bob"), login("ann", "cookie-17"), view("cookie-17", "jam")
    messages = [at(1_700_000_000 + number, each) for number, each in enumerate(timeline)]
    backfill(redis_url, tmp_path / "past.jsonl", messages, "--set=model.name=second")
    assert not keys_holding(first.client, "cookie-17")


GOOD, BAD = {"user": "ann", "item": "mug"}, {"userId": "ann"}


@pytest.mark.parametrize("batch_size", [100, 10_000])
def test_a_trainer_that_rejects_nearly_everything_is_not_ready(redis_url, caplog, batch_size):
    shop = ListTrainer(redis_url, {}, batch_size)
    shop.send(*[GOOD, *[BAD] * 9] * 200)
    assert shop.trainer.problem is None
    shop.send(*[GOOD] * 200, *[GOOD, *[BAD] * 99] * 20)
    assert shop.trainer.problem == "it rejects nearly all of the latest 1,000 messages, mostly as missing_user"
    assert caplog.text.count("The trainer rejects nearly all") == 1
    assert shop.registry.get_sample_value("bpr_trainer_ready") == 0
    shop.send(*[GOOD] * 60)
    assert shop.trainer.problem is None


def test_a_model_that_has_never_learned_only_warns(redis_url, caplog):
    shop = ListTrainer(redis_url, {})
    shop.send(*[BAD] * 1000)
    assert (shop.trainer.problem, "rejects nearly all" in caplog.text) == (None, True)
