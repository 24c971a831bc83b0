"""What the services publish is what `Recommender` gives for the same events."""

import pytest

from bpr_stream import Recommender
from tests.model.twins import WEIGHTS, mixed_events


@pytest.mark.parametrize("repeats", [False, ["buy"]], ids=["no repeats", "repeats by type"])
def test_published_lists_equal_those_of_a_recommender(deployment, broker, repeats):
    events = [(f"u{user}", f"i{item}", name) for user, item, name in mixed_events(3000, 60, 500, seed=5)]
    messages = [dict(zip(("user", "item", "event"), event, strict=True)) for event in events]
    model = Recommender({"events": {"weights": WEIGHTS}, "lists": {"repeats": repeats}})
    model.learn(*zip(*events, strict=True))
    expected = {user: model.recommend(user or "unknown", 20) for user in {None, *(event[0] for event in events)}}

    def is_published(user):
        found, (items, scores) = deployment.read_list(user), zip(*expected[user], strict=True)
        return found and found["items"] == list(items) and found["scores"] == pytest.approx(scores, abs=1e-4)

    broker.create_topic(deployment.topic, 1)
    settings = {f"events.weights.{name}": weight for name, weight in WEIGHTS.items()}
    service = deployment.start("run", settings=settings | {"lists.repeats": repeats, "lists.size": 20})
    deployment.produce(messages[:1500])
    service.wait_for(deployment.read_list)  # the reader is following, so the rest reaches it through the feed
    deployment.produce(messages[1500:])
    service.wait_for(lambda: all(map(is_published, expected)))
