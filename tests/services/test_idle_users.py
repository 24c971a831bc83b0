"""What the reader does for users with no new event: keys that give way, and wake-ups."""

from prometheus_client import CollectorRegistry

from bpr_stream.records import ControlOp
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader
from tests.support.models import stream
from tests.support.pipelines import Kafka, Training
from tests.support.site import Site
from tests.support.stored import stored_bytes


def test_old_keys_give_way_at_a_busy_site_and_return_when_it_is_quiet(redis_url):
    site = Site(redis_url, {"sweep_cpu_share": 1, "named": {"short": {"size": 3}}}, with_catalogue=False)
    idle = [f"v{k}" for k in range(2500)]
    site.stored.feed(idle, [f"rare{k}" for k in range(2500)])
    site.stored.feed(["fan"], [site.bestseller()])
    site.stored.apply(ControlOp("merge", "v0", "cookie"))
    site.settle()
    site.reader._loop._scheduler._policy.age_limit = 1000
    site.stored.feed(*stream(1500, users=100, items=300, seed=1))
    absent = set()
    for _ in range(60):
        site.seconds += 0.001
        site.reader.step()
        watched = ["v0", "cookie", "v1", "v2", "fan"]
        values = site.client.mget([f"bpr:user:{user}" for user in watched])
        absent |= {user for user, value in zip(watched, values, strict=True) if not value}
        assert (values[0] is None) == (values[1] is None)
        assert site.client.exists("bpr:list:short:user:v1")
    assert site.metric("bpr_lists_given_way_total") > 100
    assert absent
    assert "fan" not in absent
    site.reader._loop._scheduler._sweep._budget.writes = 0
    site.seconds += 5
    site.settle()
    assert site.lists().keys() >= {*idle, "cookie"}


def test_the_old_keys_that_a_burst_leaves_give_way_without_each_being_ranked(redis_url):
    site = Site(redis_url, {"sweep_cpu_share": 1}, with_catalogue=False)
    site.stored.feed([f"v{k}" for k in range(6000)], [f"rare{k % 2500}" for k in range(6000)])
    site.stored.feed(["fan"], [site.bestseller()])
    site.settle()
    site.reader._loop._scheduler._policy.age_limit = 1000
    site.stored.feed(*stream(1500, users=100, items=300, seed=1))
    for _ in range(20):
        site.seconds += 0.001
        site.reader.step()
    assert site.metric("bpr_lists_given_way_total") > 4000  # twenty ranked batches hold 2,560
    assert site.client.exists("bpr:user:fan")


def test_a_reader_that_catches_up_deletes_no_key_of_another_part(redis_url, monkeypatch):
    site = Site(redis_url, {"sweep_cpu_share": 1}, with_catalogue=False)
    idle = [f"v{k}" for k in range(6000)]
    site.stored.feed(idle, [f"rare{k % 2500}" for k in range(6000)])
    site.settle()
    scheduler = site.reader._loop._scheduler
    monkeypatch.setattr(type(scheduler._context), "in_part", lambda _, users: users % 4 > 0)
    scheduler._policy.age_limit = 1000
    site.stored.feed(*stream(1500, users=100, items=300, seed=1))
    for _ in range(20):
        site.seconds += 0.001
        site.reader.step()
    rows = site.stored.state.model.user_ids.find(idle)
    others = [f"bpr:user:{user}" for user, row in zip(idle, rows, strict=True) if row % 4 == 0]
    assert site.metric("bpr_lists_given_way_total") > 2560
    assert site.client.exists(*others) == len(others)


def test_no_key_gives_way_once_a_site_is_silent_though_the_sweep_has_not_caught_up(redis_url):
    site = Site(redis_url, {"sweep_cpu_share": 1}, with_catalogue=False)
    idle = [f"v{k}" for k in range(6000)]
    site.stored.feed(idle, [f"rare{k % 2500}" for k in range(6000)])
    site.settle()
    site.reader._loop._scheduler._policy.age_limit = 1000
    site.stored.feed(*stream(1500, users=100, items=300, seed=1))
    site.reader.step()
    site.seconds += 5
    site.settle()
    assert site.lists().keys() >= set(idle)


def test_any_message_that_names_a_known_user_refreshes_their_list_and_teaches_nothing(redis_url):
    kafka = Kafka()
    for user, item in zip(*stream(300), strict=True):
        kafka.click(user, item)
    training = Training(redis_url, kafka).catch_up().save()
    settings = training.settings.replace({"lists.sweep_cpu_share": 0})
    reader = Reader(settings, training.client, ReaderMetrics(CollectorRegistry()), kafka)
    before = stored_bytes(training.state)

    def woken_by(*messages):
        training.client.delete(*(f"bpr:user:u{k}" for k in range(40)))
        for message in messages:
            kafka.produce(message)
        training.catch_up()
        reader.step()
        return {key.decode() for key in training.client.keys("bpr:user:*")}

    woken_by()
    page = {"type": "page", "userId": "u1"}
    search = {"type": "track", "event": "Products Searched", "anonymousId": "u2"}
    login = {"type": "identify", "userId": "u3"}
    assert woken_by(page, search, login, page | {"userId": "stranger"}) == {"bpr:user:u1", "bpr:user:u2", "bpr:user:u3"}
    assert woken_by(page) == set()
    kafka.now += 5
    assert woken_by(page) == {"bpr:user:u1"}
    assert stored_bytes(training.state) == before
    assert "stranger" not in training.state.model.user_ids
